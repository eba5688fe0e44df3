"""The fixtures `paxos_client` and `paxos_cluster`. See docs/your-tests.md.

pytest loads this for every project that has the package, so the rest is imported only when used.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from paxos.client.blocking import Client
    from paxos.testing import Cluster


@pytest.fixture
def paxos_client(monkeypatch: pytest.MonkeyPatch) -> Iterator[Client]:
    """A `Client` of an empty store, whose address is in PAXOS_NODES during the test."""
    from paxos.testing import Store

    with Store() as store:
        _point_at(store.address, monkeypatch)
        with store.client() as client:
            yield client


@pytest.fixture
def paxos_cluster(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Cluster]:
    """Three real nodes to kill and restart, whose addresses are in PAXOS_NODES during the test."""
    from paxos.testing import Cluster

    with Cluster(tmp_path_factory.mktemp("paxos")) as cluster:
        _point_at(cluster.addresses, monkeypatch)
        yield cluster
        for node in cluster.nodes:  # pytest shows this only if the test failed.
            print(f"--- the end of {node.log_path} ---\n{node.log[-2000:]}")


def _point_at(nodes: str, monkeypatch: pytest.MonkeyPatch) -> None:
    """So that the program under test cannot reach the cluster that the shell points at."""
    monkeypatch.setenv("PAXOS_NODES", nodes)
    monkeypatch.delenv("PAXOS_TLS_DIR", raising=False)
