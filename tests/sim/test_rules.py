"""One story for each plain safety rule. scripts/remove_rules.py shows that it fails without it."""

import pytest

from paxos.client.operation import Admin
from paxos.consensus.messages import (
    Accept,
    Accepted,
    Fetched,
    Forward,
    Grant,
    Invalidate,
    LeaseRequest,
    Prepare,
    PreVote,
    Promise,
)
from paxos.consensus.timing import DRIFT_MARGIN
from paxos.errors import Unavailable
from support.stories import (
    ANNOUNCEMENTS,
    LEASE_S,
    MOMENT_S,
    NEWS_OF_A_SLOT,
    admit,
    applied,
    ends_with,
    everyone_reads,
    held_up_read,
    impatient_client,
    leased,
    mend,
    next_slot,
    read,
    save,
    story,
)

# The log


def test_a_write_is_not_acknowledged_until_a_majority_has_synced_it():
    with story(3) as cluster:
        cluster["b"].hold_syncs(), cluster["c"].hold_syncs()
        write = cluster.via["a"].save("k", "new")
        cluster.run(2 * LEASE_S)
        assert not write.done
        cluster["b"].restart(), cluster["c"].restart()
        cluster.finish(write)
        everyone_reads(cluster, "new")


def test_a_promise_is_synced_before_it_is_sent():
    with story(3) as cluster:
        c, promises = cluster["c"], cluster.mail.watch(Promise, sender="c", to="b")
        cluster["a"].kill()
        cluster.mail.drop(PreVote, sender="c")
        c.hold_syncs()
        cluster.run(2 * LEASE_S)
        assert c.paxos.acceptor.promised.node == cluster["b"].replica.id
        assert not promises.caught
        c.restart()
        save(cluster, "b", "new")
        everyone_reads(cluster, "new")


def test_a_ballot_is_not_used_again_after_a_restart():
    with story(3) as cluster:
        b, mail = cluster["b"], cluster.mail
        cluster["a"].kill()
        mail.drop(PreVote, sender="c")
        slow = mail.hold(Prepare, sender="b", to="c")
        b.hold_syncs()
        cluster.run(2 * LEASE_S)
        b.restart()
        cluster.wait(lambda: slow.caught and slow.caught[-1].message.ballot == promised(b))
        cluster.run(2 * LEASE_S)
        ballots = [letter.message.ballot for letter in slow.caught]
        assert len(set(ballots)) == len(ballots)
        slow.release()
        save(cluster, "b", "new")


def promised(host):
    return host.paxos.acceptor.promised


def test_a_deposed_leaders_accept_is_refused():
    with story(3) as cluster:
        client, mail = impatient_client(cluster, "a"), cluster.mail
        late = mail.hold(Accept, sender="a")
        client.save("other", "late")
        cluster.run(MOMENT_S)
        mail.drop(sender="a", to="bc"), mail.drop(sender="bc", to="a")
        cluster.elect("b")
        late.deliver()
        cluster.run(MOMENT_S)
        assert not cluster["c"].paxos.acceptor.votes
        save(cluster, "b", "new")
        everyone_reads(cluster, "new")


def test_a_late_prepare_does_not_lower_a_promise():
    with story(3) as cluster:
        c, mail = cluster["c"], cluster.mail
        prepares = mail.watch(Prepare, to="c")
        for name in "ba":
            cluster.finish(cluster.via["c"].call(Admin("transfer", name)))
        latest = promised(c)
        prepares.caught[0].deliver()
        cluster.run(MOMENT_S)
        assert promised(c) == latest > prepares.caught[0].message.ballot
        save(cluster, "c", "new")


def test_an_accept_is_a_promise_even_after_a_restart():
    with story(3) as cluster:
        c, mail = cluster["c"], cluster.mail
        old = mail.watch(Accept, sender="a", to="c")
        save(cluster, "a", "first")
        # C never sees B's Prepare, but accepts at its ballot.
        mail.drop(Prepare, to="c")
        cluster.finish(cluster.via["a"].call(Admin("transfer", "b")))
        save(cluster, "b", "new")
        for _ in range(2):
            accepted = mail.watch(Accepted, sender="c", to="a")
            old.caught[0].deliver()
            cluster.run(2 * LEASE_S)
            assert not accepted.caught and promised(c) == promised(cluster["b"])
            c.restart()
        everyone_reads(cluster, "new")


@pytest.mark.parametrize("heir", "ac")
def test_a_new_leader_adopts_the_vote_with_the_highest_ballot(heir):
    with story(3) as cluster:
        client, mail = impatient_client(cluster, "a"), cluster.mail
        a, slot = cluster["a"], next_slot(cluster)
        # A alone holds a losing value. B and C choose another, and only B knows that they have.
        cluster.isolate("a")
        client.save("k", "lost")
        cluster.elect("b")
        mail.drop((*ANNOUNCEMENTS, Fetched), to="c")
        assert save(cluster, "b", "new") == slot
        cluster["b"].cut_power()
        a.restart()
        mend(cluster)
        cluster.elect(heir)
        everyone_reads(cluster, "new")


def test_a_candidate_that_is_behind_catches_up_before_it_proposes():
    with story(3) as cluster:
        mail = cluster.mail
        mail.drop((*NEWS_OF_A_SLOT, *ANNOUNCEMENTS), to="c")
        slot = save(cluster, "a", "new")
        cluster.wait(lambda: applied(cluster["b"]) == slot)
        cluster["a"].kill()
        # B has released the slot, so its promise reports no vote there.
        mail.drop(PreVote, sender="b")
        promises, rival = mail.watch(Promise, sender="b"), cluster.via["c"].save("other", "rival")
        cluster.wait(lambda: promises.caught)
        cluster.run(MOMENT_S)
        assert not cluster["c"].paxos.leader
        everyone_reads(cluster, "new")
        cluster.finish(rival)


@pytest.mark.parametrize("newcomer", [False, True])
def test_only_a_majority_of_the_voters_chooses(newcomer):
    with story(3) as cluster:
        if newcomer:
            cluster.mail.drop(Grant, sender="d", to="a")
            admit(cluster, voting=False)
        cluster.mail.drop(Accept, to="bc")
        write = cluster.via["a"].save("k", "new")
        cluster.run(2 * LEASE_S)
        assert not write.done
        mend(cluster)
        cluster.finish(write)
        everyone_reads(cluster, "new")


def test_nothing_is_proposed_past_a_membership_change():
    with story(3) as cluster:
        mail, slot = cluster.mail, next_slot(cluster)
        slow, accepts = mail.hold(Accepted, to="a"), mail.watch(Accept, to="b")
        cluster.via["a"].call(Admin("remove", "c"))
        cluster.wait(lambda: accepts.caught)
        write = cluster.via["a"].save("k", "new")
        cluster.run(MOMENT_S)
        assert {letter.message.slot for letter in accepts.caught} == {slot}
        slow.release()
        cluster.finish(write)
        assert accepts.caught[-1].message.ballot > accepts.caught[0].message.ballot


@pytest.mark.parametrize("loss", ["wiped", "damaged"])
def test_a_voter_that_lost_its_only_other_copy_does_not_vote(loss):
    with story(3) as cluster:
        a, b, c = cluster.hosts.values()
        # A write is on A and B alone. A goes down, and B loses it.
        c.kill()
        save(cluster, "a", "new")
        cluster.run(LEASE_S)
        a.kill(), b.kill()
        if loss == "wiped":
            b.wipe()
        else:
            disk, b.damaged = b.folder.disk, True
            segment = next(name for name in disk.list() if name.startswith("log-"))
            disk.flip_bit(segment, disk.pread(segment, 0, disk.size(segment)).index(b"new"))

        b.start(), c.start()
        task = cluster.client("bc", timeout_s=2).read("k")
        cluster.wait(lambda: task.done)
        assert isinstance(task.error, Unavailable), f"b and c answered {task.result}"
        a.start()
        everyone_reads(cluster, "new")


def test_a_write_that_arrives_twice_is_applied_once():
    with story(3) as cluster:
        forwards = cluster.mail.watch(Forward, sender="b")
        write = cluster.via["b"].append("journal", "once")
        cluster.wait(lambda: forwards.caught)
        forwards.caught[0].deliver()
        position = cluster.finish(write)
        assert cluster.finish(cluster.via["a"].append("journal", "next")) == position + 1


def test_a_very_late_copy_of_a_write_is_not_applied():
    with story(3) as cluster:
        forwards = cluster.mail.watch(Forward, sender="b")
        save(cluster, "b", "first"), save(cluster, "b", "second")
        forwards.caught[0].deliver()
        cluster.run(MOMENT_S)
        everyone_reads(cluster, "second")


# Reads


def test_a_write_waits_out_a_holder_that_cannot_be_reached():
    with story(3) as cluster:
        cluster.isolate("c")
        save(cluster, "a", "new")
        ends_with(cluster, held_up_read(cluster, "c"), "new")


def test_a_read_waits_for_a_pending_slot_only_if_it_touches_the_key():
    with story(3) as cluster:
        save(cluster, "c", "beside", key="other")
        cluster.mail.drop((*ANNOUNCEMENTS, Fetched), to="c")
        slot = save(cluster, "a", "new")
        assert read(cluster, "c", "other") == "beside" and applied(cluster["c"]) < slot
        listing, task = cluster.client("c").list(""), held_up_read(cluster, "c")
        assert not listing.done
        ends_with(cluster, task, "new")


def test_an_invalidated_holder_answers_nothing_until_it_has_applied_the_slot():
    with story(3) as cluster:
        invalidates = cluster.mail.watch(Invalidate, to="c")
        cluster.mail.drop((Accept, Fetched), to="c")
        save(cluster, "a", "new")
        assert invalidates.caught and leased(cluster["c"])
        ends_with(cluster, held_up_read(cluster, "c"), "new")


@pytest.mark.parametrize("consistency", ["current", "quorum"])
def test_a_grant_is_of_no_use_below_its_floor(consistency):
    with story(3) as cluster:
        mail = cluster.mail
        # C's grants lapse. A and B release a write without naming it, and B is not told.
        mail.drop(LeaseRequest, sender="c", to="a")
        asking = mail.drop(LeaseRequest, sender="c", to="b")
        cluster.run(LEASE_S + MOMENT_S)
        mail.drop(NEWS_OF_A_SLOT, to="c"), mail.drop((*ANNOUNCEMENTS, Fetched), to="b")
        save(cluster, "a", "new")
        asking.lift()
        ends_with(cluster, held_up_read(cluster, "c", consistency=consistency), "new")


def slow_grants_then_a_write(cluster, before_the_write=lambda: None):
    """B's grants to C are delayed until they have run out, and a write has passed C by."""
    mail = cluster.mail
    mail.drop(LeaseRequest, sender="c", to="a")
    slow = mail.hold(Grant, sender="b", to="c")
    cluster.wait(lambda: slow.caught)
    mail.drop(LeaseRequest, sender="c", to="b")
    before_the_write()
    cluster.run(LEASE_S + MOMENT_S)
    mail.drop(NEWS_OF_A_SLOT, to="c")
    save(cluster, "a", "new")
    return slow


def test_a_grant_runs_from_when_it_was_asked_for():
    with story(3) as cluster:
        slow_grants_then_a_write(cluster).deliver()
        ends_with(cluster, held_up_read(cluster, "c"), "new")


def test_a_round_that_began_before_a_read_does_not_confirm_it():
    with story(3) as cluster:
        slow = slow_grants_then_a_write(cluster)
        task = held_up_read(cluster, "c", consistency="quorum")
        slow.deliver()
        cluster.run(MOMENT_S)
        assert not task.done, f"c answered {task.result}"
        ends_with(cluster, task, "new")


def test_a_grant_from_before_a_restart_is_ignored():
    with story(3) as cluster:
        c = cluster["c"]
        c.restart()
        cluster.wait(lambda: leased(c))
        slow = slow_grants_then_a_write(cluster)
        c.restart()
        for _ in range(10):
            slow.caught[0].deliver()
            cluster.run(MOMENT_S)
            assert not leased(c)
        everyone_reads(cluster, "new")


def test_a_lease_ends_in_time_on_a_clock_that_runs_slow():
    with story(3) as cluster:
        c = cluster["c"]
        c.life.set_clock(c.life.reading, 1 - 0.95 * DRIFT_MARGIN)
        cluster.run(LEASE_S)
        cluster.mail.drop(LeaseRequest, sender="c"), cluster.mail.drop(NEWS_OF_A_SLOT, to="c")
        # The write comes just as the last grant has run out at the voters.
        identity, voters = c.replica.id, [cluster[name] for name in "ab"]
        cluster.wait(lambda: ends_within(voters[0], identity, MOMENT_S))
        while any(not ends_within(voter, identity, 0) for voter in voters):
            cluster.run(0.0001)
        save(cluster, "a", "new")
        ends_with(cluster, held_up_read(cluster, "c"), "new")


def ends_within(voter, holder, seconds):
    return holder not in dict(voter.paxos.voter.grantor.holders(voter.life.reading + seconds))
