"""Faults that random runs found. Each test failed before its fix."""

import pytest
from attrs import evolve

from paxos import PaxosError
from paxos.client.operation import Admin, Write
from paxos.consensus.messages import (
    Accept,
    ChangeRequest,
    Fetch,
    Fetched,
    Grant,
    Heartbeat,
    Released,
    Report,
    Verdict,
)
from paxos.sim.cluster import TINY, Cluster
from support.stories import admit, everyone_reads, save, story


def test_the_revision_never_goes_back_over_a_command_that_touches_no_key():
    with Cluster(3) as cluster:
        cluster.form()
        at_a, at_b = cluster.client("a"), cluster.client("b")
        cluster.finish(at_a.save("k", 1))
        cluster.finish(at_b.revision())
        news = cluster.mail.hold((Released, Heartbeat), to="b")
        cluster.finish(at_a.call(Write(("open_session", 60))))
        latest = cluster.finish(at_a.revision())
        asking = at_b.revision()
        cluster.run(0.01)
        news.release()
        assert cluster.finish(asking) == latest


def test_a_deposed_leaders_membership_change_cannot_undo_a_later_one():
    with Cluster(5) as cluster:
        a, b, *_ = cluster.form()
        at_a = cluster.client("a")
        cluster.finish(at_a.save("k", 1))
        cluster.run(0.1)
        slot = len(cluster.audit.log) + 1

        # A's write reaches nobody. If it proposes a change behind that write, only B hears.
        cluster.mail.drop(Accept, sender="a", where=lambda accept: accept.slot == slot)
        cluster.mail.drop(Accept, sender="a", to="cde")
        at_a.save("k", 2)
        cluster.run(0.01)
        at_a.call(Admin("remove", "d"))
        cluster.run(0.05)
        a.kill()
        b.pause()

        # C fills the write's slot with another change, and then meets B's vote in the next.
        cluster.elect("c")
        cluster.client("c").call(Admin("remove", "a"))
        cluster.wait(lambda: len(cluster.audit.log) == slot)
        cluster["e"].kill()
        b.resume()
        cluster.finish(cluster.client("c").save("k", 3))
        assert [member.name for member in cluster.audit.membership.members] == list("bcde")


def keep_in_the_dark(cluster, leader, follower):
    """The follower goes on voting, but never hears that anything is released."""

    def deliver(letter):
        news = "through" if isinstance(letter.message, Released) else "released"
        follower.receive(leader.replica.id, evolve(letter.message, **{news: 0}))

    cluster.mail.drop(Fetch, sender=follower.name)
    cluster.mail.hold((Accept, Heartbeat, Released), leader.name, follower.name, action=deliver)


def test_a_voter_learns_of_a_newcomer_from_the_newcomer():
    with Cluster(2) as cluster:
        a, b = cluster.form()
        cluster.finish(cluster.client("a").save("k", "old"))
        keep_in_the_dark(cluster, a, b)
        witness = cluster.join("witness")
        cluster.wait(lambda: witness.serving and len(witness.paxos.membership.voters) == 3)
        a.kill()
        cluster.mail.rules.clear()
        assert len(b.paxos.membership.members) == 2

        cluster.finish(cluster.client("b").save("k", "new"))
        assert cluster.leader() is b


def test_a_witness_gets_no_vote_while_a_full_replica_is_behind_its_snapshot():
    with Cluster(2, tuning=TINY) as cluster:
        a, b = cluster.form()
        at_a = cluster.client("a")
        cluster.finish(at_a.save("k", "old"))
        keep_in_the_dark(cluster, a, b)
        for _ in range(50):
            cluster.finish(at_a.save("k", "x" * 1500))
        witness = cluster.join("witness")
        cluster.wait(lambda: witness.serving and witness.paxos.member)
        cluster.run(1)
        assert witness.replica.log.first > b.paxos.acceptor.released + 1
        assert not witness.paxos.member.voting

        cluster.mail.rules.clear()
        cluster.wait(lambda: witness.paxos.member.voting)
        a.kill()
        cluster.finish(cluster.client("b").save("k", "new"))


def test_only_a_member_can_tell_a_replica_that_it_is_outvoted():
    with Cluster(3) as cluster:
        a, *_ = cluster.form()
        cluster.finish(cluster.client("a").save("k", 1))
        digests = a.replica.divergence.digests()._replace(effects=1)
        grant = Grant(0, 0.0, 2**40, Report(top=2**40, digests=digests, verdict=Verdict.OUTVOTED))
        slots = len(cluster.audit.log)
        a.receive("stranger", grant)
        cluster.run(1)
        assert len(cluster.audit.log) == slots
        assert cluster.finish(cluster.client("a").read("k")).value == 1


def test_a_read_only_founder_can_be_removed():
    with Cluster(2, types={"b": "read-only"}) as cluster:
        cluster.form()
        cluster.run(0.2)
        cluster.finish(cluster.client("a").call(Admin("remove", "b")))
        assert not cluster.audit.membership.named("b")


def test_a_newcomer_whose_seeds_are_all_gone_is_shown_the_way_by_a_member():
    with story() as cluster:
        a, b, c = cluster.hosts.values()
        admit(cluster), admit(cluster)
        for gone in (b, c):
            cluster.finish(cluster.client("d").call(Admin("remove", gone.name)))
            gone.scrap()
        unheard = cluster.mail.drop(ChangeRequest, sender="de", to="de")
        a.wipe()
        a.start()
        cluster.wait(lambda: a.serving)
        # It now knows only the founders. It dials its former self, and so hears from itself first.
        cluster.isolate("a")
        a.restart()
        cluster.run(1)
        unheard.lift()
        cluster.heal()
        cluster.wait(lambda: a.paxos.member and a.paxos.member.voting)
        everyone_reads(cluster, "old")


@pytest.mark.parametrize("disk", ["state", "log"])
def test_a_leader_whose_disk_is_briefly_behind_keeps_leading(disk):
    with story() as cluster:
        a, leader = cluster["a"], cluster["a"].paxos.leader
        clients = [cluster.client("a", 30) for _ in range(15)]
        for client in clients:
            cluster.finish(client.save("k", "old"))
        a.workers[disk].hold()
        large = "x" * 500_000
        tasks = [clients[number // 8].save(str(number), large) for number in range(120)]
        cluster.wait(lambda: a.replica.checkpoints.congested, 1)
        cluster.run(0.05)
        assert set(leader.proposer.proposals) <= set(a.paxos.acceptor.votes)
        a.workers[disk].release()
        for task in tasks:
            cluster.finish(task)
        assert a.paxos.leader is leader


def test_a_dispute_that_a_verify_found_is_judged_by_the_verify_after_a_restart():
    with story() as cluster:
        a, b, c = cluster.hosts.values()
        cluster.audit.differences_expected = a.damaged = True
        slot, sound = a.paxos.applied, b.identity
        c.replica.divergence.audited(slot, 2)
        c.checkpoint()
        c.kill()
        a.replica.divergence.audited(slot, 1)
        b.replica.divergence.audited(slot, 2)
        cluster.run(1)
        a.kill(), b.kill()
        c.start(), a.start()
        cluster.run(1)
        b.start()
        cluster.wait(lambda: cluster.counters["folders_set_aside"] and not a.damaged)
        assert b.identity == sound
        everyone_reads(cluster, "old")


def test_a_removal_that_could_not_settle_is_refused_beforehand():
    with story(4, types={"d": "witness"}, clients="ab") as cluster:
        cluster["c"].kill()
        cluster.run(1)
        with pytest.raises(PaxosError, match="too few copies of the data, with c"):
            cluster.finish(cluster.client("a").call(Admin("remove", "b")))
        cluster["c"].start()
        cluster.finish(cluster.client("a").call(Admin("remove", "b")))


def test_a_removal_is_refused_while_a_full_voter_answers_but_is_behind():
    with story(4, types={"d": "witness"}, clients="ab") as cluster:
        late = cluster.mail.hold((Accept, Fetched), to="c")
        save(cluster, "a", "new")
        cluster.run(1)
        with pytest.raises(PaxosError, match="too few copies of the data, with c"):
            cluster.finish(cluster.client("a").call(Admin("remove", "b")))
        late.release()
        cluster.finish(cluster.client("a").call(Admin("remove", "b")))
