"""Fixtures for tests with real daemons; see support/cluster.py."""

import contextlib

import pytest

pytest.register_assert_rewrite("support")


@contextlib.contextmanager
def _running(folder, size=3, start=True, **options):
    # Imported here, so that tests of the pure parts load neither client nor launcher.
    from support.cluster import Cluster

    with Cluster(folder, size, **options) as cluster:
        try:
            yield cluster.start() if start else cluster
        finally:
            for node in cluster:  # pytest shows this only for a test that failed
                print(f"--- log of {node.name} ---\n{node.log[-4000:]}")


@pytest.fixture
def make_cluster(tmp_path_factory):
    """`make_cluster(size=3, start=True, **options of Cluster)`"""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            _running(tmp_path_factory.mktemp("cluster"), *arguments, **options)
        )


@pytest.fixture
def cluster(make_cluster):
    """Three ready nodes for this test alone."""
    return make_cluster()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """Three ready nodes for a module whose tests break nothing and use keys of their own."""
    with _running(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def _release_ports():
    from support.ports import release_addresses

    yield
    release_addresses()
