"""Schedules that break a natural but wrong reading of the rules for local reads. Random search
seldom finds them. scripts/remove_rules.py shows that each fails without its rule."""

from paxos.client.operation import Admin
from paxos.consensus.messages import (
    Accept,
    Accepted,
    Fetched,
    Grant,
    LeaseRequest,
    PreVote,
    Released,
)
from support.stories import (
    ANNOUNCEMENTS,
    LEASE_S,
    MOMENT_S,
    NEWS_OF_A_SLOT,
    admit,
    applied,
    ends_with,
    held_up_read,
    leased,
    next_slot,
    read,
    save,
    story,
)


def names(accepted, host):
    return host.replica.id in dict(accepted.message.holders)


def test_a_quorum_read_does_not_shorten_the_readers_grant():
    with story(3) as cluster:
        b, c, mail = cluster["b"], cluster["c"], cluster.mail
        # C's lease rests on B. The leader stops hearing C, so B grants it no further term.
        mail.drop(LeaseRequest, sender="c", to="a")
        cluster.run(LEASE_S)
        cluster.cut("a", "c")
        cluster.wait(lambda: c.replica.id not in b.paxos.voter.grantor.roster)
        grants = mail.watch(Grant, sender="b", to="c")
        assert read(cluster, "c", consistency="quorum") == "old"
        assert grants.caught[-1].message.duration_s == 0 and leased(c)

        # B must go on naming C, for as long as the earlier grant lasts.
        mail.drop(Fetched, to="c")
        accepted = mail.watch(Accepted, sender="b")
        save(cluster, "a", "new")
        task = held_up_read(cluster, "c")
        assert names(accepted.caught[0], c)
        ends_with(cluster, task, "new")


def test_voters_that_restart_do_not_release_a_write_behind_a_newcomers_back():
    with story(3) as cluster:
        b, c, mail = cluster["b"], cluster["c"], cluster.mail
        # D joins, and holds grants from B and C, but none from A.
        mail.drop(LeaseRequest, sender="d", to="a")
        d = admit(cluster)
        cluster.wait(lambda: leased(d))
        cluster.run(2 * LEASE_S)

        # B and C forget those grants, and their checkpoints know nothing of D.
        mail.drop(LeaseRequest, sender="d")
        mail.drop(NEWS_OF_A_SLOT, to="d")
        for host in (b, c):
            host.restart()
            assert host.replica.state.checkpointed == 0
        assert leased(d)

        save(cluster, "a", "new")
        ends_with(cluster, held_up_read(cluster, "d"), "new")


def test_a_grant_between_an_accept_and_its_sync_is_not_overlooked():
    with story(3) as cluster:
        b, c, mail, slot = cluster["b"], cluster["c"], cluster.mail, next_slot(cluster)
        # C holds no grant as B accepts the slot.
        mail.drop(LeaseRequest, sender="c", to="a")
        asking = mail.drop(LeaseRequest, sender="c", to="b")
        cluster.run(LEASE_S + MOMENT_S)
        mail.drop(NEWS_OF_A_SLOT, to="c")
        b.hold_syncs()
        write = cluster.via["a"].save("k", "new")
        cluster.wait(lambda: slot in b.paxos.acceptor.votes)

        # B grants it one, and only then syncs.
        grants, accepted = mail.watch(Grant, sender="b", to="c"), mail.watch(Accepted, sender="b")
        asking.lift()
        cluster.wait(lambda: grants.caught)
        b.release_syncs()
        cluster.finish(write)

        task = held_up_read(cluster, "c")
        assert names(accepted.caught[0], c) or grants.caught[0].message.floor >= slot
        ends_with(cluster, task, "new")


def test_a_vote_from_before_a_restart_still_holds_up_reads():
    with story(5) as cluster:
        c, mail = cluster["c"], cluster.mail
        # C accepts a slot that B, D and E have yet to see.
        slow, accepted = mail.hold(Accept, to="bde"), mail.watch(Accepted, sender="c")
        write = cluster.via["a"].save("k", "new")
        cluster.wait(lambda: accepted.caught)

        # It restarts, and their floors are low enough for a lease.
        mail.drop((*NEWS_OF_A_SLOT, Released), to="c")
        c.restart()
        cluster.wait(lambda: leased(c))

        # Its earlier Accepted lets the leader release the slot at once.
        mail.drop(ANNOUNCEMENTS, to="c")
        slow.release()
        cluster.finish(write)
        assert leased(c)
        ends_with(cluster, held_up_read(cluster, "c"), "new")


def test_a_holder_is_not_invalidated_before_the_slot_is_chosen():
    with story(3) as cluster:
        c, mail = cluster["c"], cluster.mail
        # Only A has accepted, and it names C. An Invalidate now would be answered from memory...
        mail.drop((Accept, Fetched), to="c")
        slow = mail.hold(Accept, to="b")
        write = cluster.via["a"].save("k", "new")
        cluster.run(MOMENT_S)

        # ...and forgotten, and the floors of B and C would not make up for it.
        c.restart()
        cluster.wait(lambda: leased(c))

        slow.release()
        cluster.finish(write)
        assert leased(c)
        ends_with(cluster, held_up_read(cluster, "c"), "new")


def test_a_read_waits_for_the_highest_pending_slot():
    with story(3) as cluster:
        c, mail, first = cluster["c"], cluster.mail, next_slot(cluster)
        # Two slots touch k. C accepts both, and hears of neither's release.
        mail.drop(Fetched, to="c")
        unheard, replies = mail.hold(ANNOUNCEMENTS, to="c"), mail.hold(Accepted, to="a")
        for value in ("first", "second"):
            write = cluster.via["a"].save("k", value)
            cluster.run(MOMENT_S / 2)
        for letter in replies.caught:
            letter.deliver()
            cluster.run(0.001)
        cluster.finish(write)

        # The read arrives after the second write has ended. Then C learns of the first.
        assert leased(c)
        task = held_up_read(cluster, "c")
        released = [each for each in unheard.caught if isinstance(each.message, Released)]
        released[0].deliver()
        cluster.run(MOMENT_S)
        assert applied(c) == first
        assert not task.done, f"c answered {task.result}"
        ends_with(cluster, task, "second")


def test_a_slot_stays_pending_while_it_is_fetched_again():
    with story(3) as cluster:
        c, mail = cluster["c"], cluster.mail
        # C accepts a slot at A's ballot, and does not hear of its release.
        mail.drop(ANNOUNCEMENTS, sender="a", to="c")
        mail.drop(Fetched, to="c")
        save(cluster, "a", "new")

        # B takes over and announces it. C cannot trust a vote at an older ballot, and fetches.
        cluster.via["a"].call(Admin("transfer", "b"))
        cluster.wait(lambda: c.paxos.learner.behind)
        assert leased(c)
        ends_with(cluster, held_up_read(cluster, "c"), "new")


def test_a_read_that_waited_across_two_membership_changes_asks_again():
    with story(3) as cluster:
        c, mail = cluster["c"], cluster.mail
        # D and E are members, but A cannot tell that they have caught up, so they have no vote.
        mail.drop(LeaseRequest, sender="c", to="ade")
        unpromoted = mail.drop(Grant, sender="de", to="a")
        admit(cluster, voting=False), admit(cluster, voting=False)
        cluster.run(2 * LEASE_S)

        # C, whose lease rests on B, accepts both promotions and applies neither.
        mail.drop((*ANNOUNCEMENTS, PreVote), to="c")
        catch_up, second = mail.hold(Fetched, to="c"), next_slot(cluster) + 1
        unpromoted.lift()
        cluster.wait(lambda: second in c.paxos.acceptor.votes and applied(cluster["b"]) == second)

        # A, D and E are a majority now. They release a write, and none of them names C.
        mail.drop(Accept, to="bc")
        mail.drop(Fetched, to="b")
        save(cluster, "a", "new")
        assert leased(c) and len(c.paxos.membership.voters) == 3
        task = held_up_read(cluster, "c")

        # The slots that the read waited for are applied. The write is not among them.
        catch_up.lift()
        mail.drop(Fetched, sender="ade", to="c")
        cluster.wait(lambda: applied(c) == second)
        cluster.run(MOMENT_S)
        assert not task.done, f"c answered {task.result}"
        ends_with(cluster, task, "new")
