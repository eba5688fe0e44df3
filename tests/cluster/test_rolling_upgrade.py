"""Real daemons move to a later release one at a time, and no call fails."""

import msgpack
import pytest

from paxos import InvalidRequest, NotFound
from paxos.formats.versions import NEWEST
from support.cluster import run_cli
from support.load import Load
from support.releases import NEW_VERB, NEXT, next_release
from support.waiting import wait_until

NEW_COMMAND = [NEW_VERB, "new", msgpack.packb("yes")]
NEW_OPTION = ["save", *NEW_COMMAND[1:], {"later": True}]
NEEDS_NEXT = f"needs a release that supports cluster version {NEXT}"


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    return {"PYTHONPATH": str(next_release(tmp_path_factory.mktemp("release")))}


def restart(cluster, node, env):
    node.stop()
    node.env = env
    cluster.start()


def test_a_loaded_cluster_is_upgraded_and_then_gets_the_new_feature(make_cluster, later):
    cluster = make_cluster(node_options={"c": ["--type", "witness"]})
    reader = cluster.join("d", "read-only")
    earlier, db = reader.env, cluster.client(timeout=5.0)
    with Load(db) as load:
        for name, env in (("a", later), ("a", earlier), ("a", later), ("b", later), ("c", later)):
            restart(cluster, cluster[name], earlier | env)
            load.progress()
            assert cluster.status()["version"] == NEWEST
        assert b"once these are upgraded and running: d\n" in cluster.cli("status").stdout
        for command in (NEW_COMMAND, NEW_OPTION):
            with pytest.raises(InvalidRequest, match=f"needs cluster version {NEXT}"):
                cluster.client(cluster["a"]).execute(command)
        with pytest.raises(NotFound):
            db.read("new")

        restart(cluster, reader, earlier | later)
        wait_until(lambda: cluster.status()["version"] == NEXT, "the version to rise")
        for command in (NEW_COMMAND, NEW_OPTION):
            cluster.client(reader).execute(command)
    assert db.read("new").value == "yes"
    assert f"Cluster version {NEXT}\n".encode() in cluster.cli("status").stdout
    cluster.cli("verify")
    assert not any("malformed" in node.log or "disagree" in node.log for node in cluster)

    # There is no way back, for a member or for a newcomer.
    for node in (cluster["b"], cluster["c"]):
        node.stop()
        node.env = earlier
        node.start()
        assert node.wait() == 1 and NEEDS_NEXT in node.log and "Traceback" not in node.log
        restart(cluster, node, earlier | later)
    newcomer = cluster.join("e", wait=False)
    assert newcomer.wait() == 1 and NEEDS_NEXT in newcomer.log
    assert "e" not in cluster.members(cluster["a"])
    load.check(db)


def test_a_new_cluster_starts_at_its_release_and_an_earlier_one_refuses_its_data(
    make_cluster, later, tmp_path
):
    cluster = make_cluster(1, env=later)
    cluster.client().execute(NEW_COMMAND)
    assert "now at version" not in cluster["a"].log
    cluster.cli("backup", tmp_path / "backup")
    cluster["a"].kill()
    for source in (tmp_path / "backup", cluster["a"].data_dir):
        for command in (("replay", source), ("restore", source, "--data-dir", tmp_path / "new")):
            assert NEEDS_NEXT.encode() in run_cli(*command, status=1).stderr
    assert not list((tmp_path / "new").glob("*"))

    restored = make_cluster(1, start=False)
    node = restored["a"]
    run_cli("restore", tmp_path / "backup", "--data-dir", node.data_dir, env=later, cwd=tmp_path)
    node.start()
    assert node.wait() == 1 and NEEDS_NEXT in node.log
    restart(restored, node, node.env | later)
    wait_until(lambda: restored.status()["version"] == NEXT, "the version to rise")
    assert restored.client().read("new").value == "yes"
