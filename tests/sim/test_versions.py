"""The cluster's version, and what a node does with a log that it does not understand."""

import msgpack
import pytest

from paxos import InvalidRequest
from paxos.client.operation import Admin, Write
from paxos.consensus.messages import Fetched
from paxos.documents.store import DocumentStore
from paxos.formats.entries import Batch
from paxos.formats.versions import NEWEST
from paxos.sim.scheduler import Violation
from support.stories import ANNOUNCEMENTS, LEASE_S, NEWS_OF_A_SLOT, everyone_reads, mend, story

NEXT = NEWEST + 1


def upgrade(cluster, names):
    for name in names:
        cluster[name].upgrade()
        cluster[name].restart()
        cluster.run(1)


@pytest.fixture
def deleting_is_new(monkeypatch):
    def needs(self, request):
        return NEXT if request[0] == "delete" else 1

    monkeypatch.setattr(DocumentStore, "version_needed", needs)


def test_the_version_waits_for_a_member_that_is_down_until_it_is_removed():
    with story() as cluster:
        cluster["c"].kill()
        upgrade(cluster, "ab")
        assert cluster.audit.membership.version == NEWEST
        cluster.finish(cluster.client("a").call(Admin("remove", "c")))
        cluster.wait(lambda: cluster.audit.membership.version == NEXT)
        everyone_reads(cluster, "old")


def test_a_new_command_is_refused_until_the_version_has_risen(deleting_is_new):
    with story() as cluster:
        upgrade(cluster, "ab")
        with pytest.raises(InvalidRequest, match=f"needs cluster version {NEXT}"):
            cluster.finish(cluster.client("a").delete("k"))
        cluster.history.pop()  # The judge expects each answered write to be in the log.
        everyone_reads(cluster, "old")
        upgrade(cluster, "c")
        assert cluster.finish(cluster.client("a").delete("k"))


def test_a_node_that_is_behind_does_not_refuse_what_the_others_may_have_applied(deleting_is_new):
    with story() as cluster:
        upgrade(cluster, "ab")
        cluster.mail.drop((*NEWS_OF_A_SLOT, *ANNOUNCEMENTS), to="c")
        upgrade(cluster, "c")
        assert cluster["c"].paxos.membership.version < cluster.audit.membership.version
        deleting = cluster.via["c"].delete("k")
        cluster.run(LEASE_S)
        assert not deleting.done
        mend(cluster)
        assert cluster.finish(deleting)


@pytest.mark.parametrize(
    "value",
    [
        msgpack.packb(Batch(0.0, [msgpack.packb(["due", ["later verb"]])], 0.0)),
        msgpack.packb(Batch(0.0, [msgpack.packb(["due", ["delete", "k", {"later": 1}]])], 0.0)),
        msgpack.packb(Batch(0.0, [msgpack.packb(["due", ["tidy", "later argument"]])], 0.0)),
        msgpack.packb(Batch(0.0, [msgpack.packb(["later entry", 1])], 0.0)),
        msgpack.packb(Batch(0.0, [msgpack.packb(["mark", b"", "later field"])], 0.0)),
        msgpack.packb([*Batch(0.0, [], 0.0), "later field"]),
        b"Later kind of slot",
    ],
)
def test_a_node_stops_at_what_it_does_not_know(value):
    with story() as cluster:
        cluster.audit.suspend()
        a, _, c = cluster.hosts.values()
        c.receive(a.replica.id, Fetched(c.paxos.applied + 1, (value,)))
        with pytest.raises(Violation, match=f"c stopped with VersionError.*cluster version {NEXT}"):
            cluster.run(LEASE_S)


def test_the_leaders_own_command_waits_for_the_version(monkeypatch):
    def needs(self, request):
        return NEXT if request[0] == "upkeep" else 1

    monkeypatch.setattr(DocumentStore, "version_needed", needs)
    with story() as cluster:
        upgrade(cluster, "ab")
        cluster.finish(cluster.client("a").call(Admin("transfer", "a")))
        cluster.finish(cluster.client("a").call(Write(("open_session", 0.1))))
        cluster.run(1)
        assert not any(b"upkeep" in value for value in cluster.audit.log)
        upgrade(cluster, "c")
        assert any(b"upkeep" in value for value in cluster.audit.log)


def test_a_node_that_is_kept_on_the_old_release_holds_the_version_while_it_is_replaced():
    with story() as cluster:
        upgrade(cluster, "ab")
        c = cluster["c"]
        c.wipe()
        c.start()
        cluster.wait(lambda: c.identity in cluster.audit.membership.voters)
        assert (cluster.audit.membership.version, c.config.newest) == (NEWEST, NEWEST)
