from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cluster import Cluster


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    """One node, for a module whose tests use keys of their own."""
    with Cluster(tmp_path_factory.mktemp("lone"), 1) as cluster:
        yield cluster.start()
