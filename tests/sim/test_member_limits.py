"""A full cluster refuses newcomers."""

from paxos.consensus.membership import Member
from paxos.formats.versions import NEWEST
from paxos.limits import MAX_MEMBERS, MAX_VOTERS
from paxos.replica import admission
from paxos.sim.cluster import Cluster


def newcomer(type):
    return Member("f" * 32, "new", "127.0.0.1:9", type, False)


def test_past_the_most_voters_only_a_read_only_replica_joins():
    with Cluster(MAX_VOTERS) as cluster:
        leader, *_ = cluster.form()
        for type in ("full", "witness"):
            assert f"{MAX_VOTERS} voters" in leader.replica.admit(newcomer(type), NEWEST)
        cluster.join("read-only")
        cluster.wait(lambda: len(cluster.audit.membership.members) == MAX_VOTERS + 1)


def test_past_the_most_members_nobody_joins(monkeypatch):
    assert admission.MAX_MEMBERS == MAX_MEMBERS
    monkeypatch.setattr(admission, "MAX_MEMBERS", 4)
    with Cluster(3) as cluster:
        leader, *_ = cluster.form()
        cluster.join("read-only")
        cluster.wait(lambda: len(leader.paxos.membership.members) == 4)
        assert "4 members" in leader.replica.admit(newcomer("read-only"), NEWEST)
