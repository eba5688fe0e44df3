import pytest

from support.cluster import Cluster


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Three nodes with HTTP, for tests that break nothing and use keys of their own."""
    with Cluster(tmp_path_factory.mktemp("site"), http=True) as cluster:
        yield cluster.start()
        assert not [node.log for node in cluster if "Traceback" in node.log]
