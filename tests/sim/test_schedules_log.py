"""Schedules that break a natural but wrong reading of the log's rules. Random search seldom finds
them. scripts/remove_rules.py shows that each fails without its rule."""

from paxos.consensus.messages import (
    Accept,
    Fetch,
    Fetched,
    Forward,
    Grant,
    LeaseRequest,
    PreVote,
    Promise,
)
from paxos.errors import Unavailable
from paxos.sim.cluster import Cluster
from support.stories import (
    LEASE_S,
    MOMENT_S,
    admit,
    applied,
    everyone_reads,
    impatient_client,
    mend,
    next_slot,
    read,
    save,
    story,
)


def all_but(*kinds):
    return lambda message: not isinstance(message, kinds)


def test_a_deposed_leader_does_not_announce_a_slot_that_it_fetched():
    with story(5) as cluster:
        a, b, mail, slot = cluster["a"], cluster["b"], cluster.mail, next_slot(cluster)
        # A can still fetch from C, D and E, and so believes that it leads. B hears only A.
        mail.drop(sender="a", to="cde", where=all_but(LeaseRequest, Fetch))
        mail.drop(sender="cde", to="a", where=all_but(Grant, Fetched))
        cluster.cut("b", "cde")
        mail.drop(Fetched, to="b")

        # A proposes v, and only B accepts.
        v = cluster.via["a"].save("other", "v")
        cluster.wait(lambda: slot in b.paxos.acceptor.votes)

        # C, D and E release w in that slot, and A fetches it.
        cluster.elect("c")
        assert a.paxos.leader
        assert save(cluster, "c", "w") == slot
        cluster.wait(lambda: applied(a) == slot)

        # An announcement under A's ballot would make B apply v.
        cluster.run(LEASE_S)
        assert applied(b) < slot
        everyone_reads(cluster, "w")
        cluster.finish(v)


def test_a_candidate_that_learns_of_new_voters_discards_its_promises():
    with story(3) as cluster:
        a, c, mail = cluster["a"], cluster["c"], cluster.mail
        # ABC grows to ABCDE behind C's back. Then B, D and E release a write behind A's.
        away = [mail.drop(sender="c", to="abde"), mail.drop(sender="abde", to="c")]
        admit(cluster), admit(cluster)
        cluster.run(LEASE_S)
        cluster.cut("ac", "bde")
        cluster.elect("b")
        slot = save(cluster, "b", "new")
        cluster.wait(lambda: not a.paxos.leader)

        # C has a write to propose, and promises from A and itself: a majority of ABC.
        mail.drop(PreVote, sender="a")
        catch_up, promises = mail.hold(Fetched, to="c"), mail.watch(Promise, sender="a", to="c")
        for rule in away:
            rule.lift()
        cluster.wait(lambda: c.paxos.detector.in_touch(c.paxos.membership.voters))
        rival = cluster.via["c"].save("other", "rival")
        cluster.wait(lambda: promises.caught)
        cluster.run(MOMENT_S)

        # It catches up from A, as far as the slot before that write.
        assert len(c.paxos.membership.voters) == 3
        catch_up.release()
        cluster.wait(lambda: applied(c) >= slot - 1)
        cluster.run(LEASE_S)
        everyone_reads(cluster, "new")
        cluster.finish(rival)


def test_a_restart_does_not_apply_a_value_that_was_never_chosen():
    with story(3) as cluster:
        client = impatient_client(cluster, "a")
        a, slot = cluster["a"], next_slot(cluster)
        cluster.isolate("a")
        client.save("k", "never chosen")
        cluster.run(LEASE_S)

        a.restart()
        assert read(cluster, "a", consistency="stale") == "old"
        assert slot in a.paxos.acceptor.votes

        # Nor when the next leader announces that slot, with another value in it.
        assert save(cluster, "b", "new") == slot
        cluster.mail.drop(Fetched, to="a")
        cluster.heal()
        cluster.wait(lambda: a.paxos.learner.behind or applied(a) == slot)
        assert read(cluster, "a", consistency="stale") == "old"
        everyone_reads(cluster, "new")


def test_no_cluster_forms_until_every_founder_has_recorded_it():
    with Cluster(3) as cluster:
        a, b, c = cluster.hosts.values()
        # A and C record the founders. B, which started late, freezes before it has.
        a.start(), c.start()
        cluster.run(1)
        b.start()
        cluster.wait(lambda: a.folder.identity.founders and c.folder.identity.founders)
        b.pause()
        assert not b.folder.identity.founders

        # A write now would be known to A and C alone...
        write = cluster.client("ac", timeout_s=2).save("k", "first")
        cluster.wait(lambda: write.done)
        assert isinstance(write.error, Unavailable), "two founders of three formed a cluster"

        # ...and nothing on the disks of B and a wiped C would speak of it.
        a.kill(), c.wipe(), c.start(), b.resume()
        cluster.run(2)
        assert not b.serving and not c.serving

        # As no node has served, the operator may start afresh.
        for host in (a, b, c):
            host.wipe()
        cluster.form()
        cluster.finish(cluster.client().save("k", "second"))
        everyone_reads(cluster, "second")


def test_a_late_accept_does_not_alter_a_fetched_slot():
    with story(5) as cluster:
        client = impatient_client(cluster, "a")
        a, c, mail, slot = cluster["a"], cluster["c"], cluster.mail, next_slot(cluster)
        # A proposes v and dies. Its Accept to C is slow, and the others are lost.
        late = mail.hold(Accept, sender="a", to="c")
        mail.drop(Accept, sender="a")
        client.save("k", "v")
        cluster.wait(lambda: late.caught)
        a.kill()

        # B, D and E release w in that slot. C fetches it, and has promised them nothing.
        mail.drop(to="c", where=all_but(Grant, Fetched, LeaseRequest))
        mail.drop(Forward, sender="c")
        cluster.elect("b")
        assert save(cluster, "b", "w") == slot
        cluster.wait(lambda: applied(c) == slot)
        assert c.paxos.acceptor.promised == late.caught[0].message.ballot
        late.deliver()
        cluster.run(LEASE_S)

        # C still has w after a restart, and w is what it teaches A.
        c.restart()
        mend(cluster)
        cluster.cut("a", "bde")
        a.start()
        cluster.wait(lambda: applied(a) >= slot)
        everyone_reads(cluster, "w")
