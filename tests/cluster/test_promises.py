import pytest

from paxos import OutcomeUnknown, Unavailable
from support.load import Load
from support.promises import PROMISES


@pytest.mark.parametrize("promise", PROMISES)
def test_promise(cluster, promise):
    promise(cluster)


@pytest.mark.parametrize("size", [1, 5, 7])
def test_a_bare_majority_keeps_every_write(make_cluster, size):
    cluster = make_cluster(size)
    with Load(cluster.client(timeout=60)) as load:
        leader = cluster.leader()
        for node in [leader, *cluster.followers()][: size // 2 + 1]:
            node.kill()
        leader.start()
    load.check(cluster.client(leader))


def test_without_a_majority_only_stale_reads_answer(make_cluster):
    cluster = make_cluster(proxied=True)
    cluster.client().save("key", "old")
    lonely, others = cluster.leader(), cluster.followers()
    alone = cluster.client(lonely, timeout=1.0)
    assert alone.read("key").value == "old"

    cluster.links.isolate(lonely.name)
    cluster.client(*others).save("key", "new")

    assert alone.read("key", consistency="stale").value == "old"
    for consistency in ("current", "quorum"):
        with pytest.raises(Unavailable):
            alone.read("key", consistency=consistency)
    with pytest.raises((Unavailable, OutcomeUnknown)):
        alone.save("other", "value")
    assert b"no leader" in cluster.cli("status", "--nodes", lonely.address, status=5).stderr

    cluster.links.heal()
    assert cluster.client(lonely).read("key").value == "new"
