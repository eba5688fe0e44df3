"""Schedules in which a write must keep enough copies: through witnesses, growth and removals."""

import pytest

from paxos import PaxosError
from paxos.client.operation import Admin
from paxos.consensus.ballot import Ballot
from paxos.consensus.messages import (
    Accept,
    Chunk,
    Fetch,
    Fetched,
    Heartbeat,
    Prepare,
    Promise,
    Released,
    Trimmed,
)
from paxos.consensus.proposer import Proposer
from paxos.sim.cluster import TINY
from support.stories import admit, everyone_reads, outrun_the_log, read, save, story

NEWS_OF_A_RELEASE = (Released, Heartbeat, Fetched, Prepare)


def succeeds(cluster, task):
    cluster.wait(lambda: task.done, 30)
    return task.error is None


def voting(host):
    return [row["name"] for row in host.replica.status()["members"] if row["voting"]]


def test_a_witness_that_takes_a_snapshot_keeps_the_votes_under_it():
    with story(types={"c": "witness"}, tuning=TINY, clients="ab") as cluster:
        a, b, witness = cluster.hosts.values()
        witness.kill()
        outrun_the_log(cluster)
        b.kill()
        late = cluster.mail.drop(Fetch, sender="c")
        witness.start()
        for number in range(5):  # More than one Promise can list.
            save(cluster, "a", str(number) * 1500, "filler")
        slot = save(cluster, "a", "acknowledged")
        a.checkpoint()
        late.lift()
        cluster.wait(lambda: witness.replica.log.first > slot)
        save(cluster, "a", "later", "filler")
        cluster.run(0.2)
        witness.restart()

        a.wipe()
        b.start()
        reading = cluster.client("b", 10).read("k")
        assert succeeds(cluster, reading) and reading.result.value == "acknowledged"


def test_old_votes_do_not_decide_a_slot_that_was_chosen_after_them():
    """It takes five nodes and four pauses to get here, so the proposer is asked directly."""
    lost = (1, Ballot(1, "a"), b"lost")
    candidate = Proposer(ballot := Ballot(2, "b"), "abcde")
    candidate.handle_promise("b", Promise(ballot, 0, (lost,)))
    candidate.handle_promise("c", Promise(ballot, 0, ()))
    # Since then a, c and d may have chosen another value, which the witness e has skipped.
    candidate.handle_promise("e", Promise(ballot, 1, (), passed_through=1))
    assert list(candidate.deduce(0, chosen=0)) == []
    assert list(candidate.deduce(0, chosen=1)) == [b"lost"]


def test_a_promise_counts_only_if_it_covers_the_slots_asked_for():
    candidate = Proposer(ballot := Ballot(3, "a"), "a", released=30)
    candidate.handle_promise("a", Promise(ballot, 30, (), first=32))
    assert not candidate.may_recover(30)
    candidate.handle_promise("a", Promise(ballot, 30, ((31, Ballot(2, "a"), b"chosen"),), first=31))
    assert [accept.value for accept in candidate.recover(30)] == [b"chosen"]


def test_a_slot_is_deduced_only_from_the_votes_of_a_majority():
    lost = (1, Ballot(1, "a"), b"lost")
    candidate = Proposer(ballot := Ballot(3, "b"), "abcde")
    candidate.handle_promise("b", Promise(ballot, 0, (lost,)))
    candidate.handle_promise("c", Promise(ballot, 1, ()))  # It has forgotten how it voted.
    candidate.handle_promise("e", Promise(ballot, 1, (), passed_through=1))
    assert list(candidate.deduce(0, chosen=1)) == []
    candidate.handle_promise("d", Promise(ballot, 0, ((1, Ballot(2, "d"), b"chosen"),)))
    assert list(candidate.deduce(0, chosen=1)) == [b"chosen"]


def test_a_removal_waits_until_the_others_hold_the_data():
    with story(5) as cluster:
        a, b, c, d, e = cluster.hosts.values()
        d.kill()
        e.kill()
        save(cluster, "a", "acknowledged")
        slow = cluster.mail.drop((Fetched, Chunk), to="de")
        d.start()
        e.start()
        cluster.run(1)
        cluster.finish(cluster.via["a"].call(Admin("remove", "b")))
        b.scrap()

        with pytest.raises(PaxosError) as refusal:
            cluster.finish(cluster.via["a"].call(Admin("remove", "c")))
        assert "too few copies of the data, with d, e down or catching up" in str(refusal.value)
        slow.lift()
        cluster.finish(cluster.via["a"].call(Admin("remove", "c")))
        c.scrap()
        a.scrap()
        assert read(cluster, "d") == "acknowledged"


def test_a_removal_returns_only_once_the_new_voters_durably_know():
    with story(2) as cluster:
        a, b = cluster.hosts.values()
        removing = cluster.via["b"].call(Admin("remove", "b"))
        cluster.wait(lambda: len(a.paxos.membership.voters) == 1)
        a.hold_syncs()
        cluster.run(1)
        assert not removing.done
        a.release_syncs()
        cluster.finish(removing)
        b.scrap()
        a.restart()
        save(cluster, "a", "after")


def test_a_node_that_is_behind_does_not_say_that_a_voter_is_gone():
    with story() as cluster:
        late = cluster.mail.hold((Accept, Trimmed, *NEWS_OF_A_RELEASE), to="c")
        d = admit(cluster)
        cluster.run(1)
        assert not cluster["c"].paxos.membership.named("d")
        removing = cluster.via["c"].call(Admin("remove", "d"))
        cluster.run(1)
        assert not removing.done
        late.release()
        cluster.finish(removing)
        assert d.identity in cluster.audit.membership.retired


def test_a_newcomer_is_shown_to_vote_only_once_a_disk_may_be_lost():
    with story(2) as cluster:
        a, b = cluster.hosts.values()
        c = admit(cluster, voting=False)
        cluster.wait(lambda: a.paxos.leader and a.paxos.leader.proposer.closed)
        late = cluster.mail.drop(NEWS_OF_A_RELEASE, to="bc")
        cluster.wait(lambda: len(a.paxos.membership.voters) == 3)
        cluster.run(0.1)
        assert voting(a) == ["a", "b"]
        late.lift()
        cluster.wait(lambda: voting(a) == ["a", "b", "c"])
        a.scrap()
        b.restart()
        c.restart()
        save(cluster, "b", "after")


def test_a_lost_voter_is_shown_until_another_disk_may_be_lost():
    with story(4) as cluster:
        a, b, c, d = cluster.hosts.values()
        d.wipe()
        d.start()
        cluster.wait(lambda: a.paxos.leader and a.paxos.leader.proposer.closed)
        late = cluster.mail.drop(NEWS_OF_A_RELEASE, to="bc")
        cluster.wait(lambda: len(a.paxos.membership.voters) == 3)
        d.scrap()
        cluster.run(0.1)
        assert "d" in voting(a)
        late.lift()
        cluster.wait(lambda: voting(a) == ["a", "b", "c"])
        a.scrap()
        b.restart()
        c.restart()
        save(cluster, "b", "after")


@pytest.mark.parametrize(("founders", "voters"), [(1, 3), (2, 5), (3, 7)])
def test_no_start_line_founds_a_second_cluster_after_a_loss_that_the_first_survives(
    founders, voters
):
    with story(founders) as cluster:
        first = list(cluster.hosts.values())
        while len(cluster.hosts) < voters:
            cluster.join()
        while len(cluster.audit.membership.voters) < voters:
            cluster.run(0.5)
            assert cluster.scheduler.now < 30
            for host in first:
                if host.serving and host.replica.admission.must_rejoin:
                    host.restart_joining()
        cluster.run(1)

        for host in cluster.hosts.values():
            host.wipe() if host in first else host.kill()
        for host in first:
            host.start()
        cluster.run(3)
        for host in cluster.hosts.values():
            host.start()
        cluster.wait(lambda: all(host.serving and not host.replica.refusal for host in first), 30)
        everyone_reads(cluster, "old")


def test_a_founder_does_not_start_on_a_line_that_its_cluster_has_outgrown():
    with story(1) as cluster:
        a = cluster["a"]
        founding = a.config
        admit(cluster)
        a.restart_joining()
        admit(cluster)
        cluster.run(1)
        a.kill()
        a.config = founding
        a.start()
        assert not a.up
        cluster.wait(lambda: a.serving)  # Its operator does as the message says.
        everyone_reads(cluster, "old")


def test_a_floor_that_was_lost_with_its_vote_blocks_no_read():
    with story() as cluster:
        a, b, _ = cluster.hosts.values()
        writer = cluster.client("a", 0.3)
        cluster.finish(writer.save("x", 0))
        cluster.run(0.2)
        unheard = cluster.mail.drop(Accept, sender="a")
        a.hold_syncs()
        writer.save("x", 1)
        cluster.run(0.06)
        a.cut_power()
        unheard.lift()
        cluster.run(1)
        a.start()
        cluster.run(1)
        b.kill()
        for mode in ("current", "quorum"):
            assert succeeds(cluster, cluster.client("c").read("k", consistency=mode))


def test_the_only_full_replica_keeps_its_damaged_folder():
    with story(types={"b": "witness", "c": "witness"}, clients="a") as cluster:
        a = cluster["a"]
        a.kill()
        a.damaged = True
        a.folder.disk.flip_bit("log-0000000001", 30)
        a.start()
        cluster.run(10)
        assert cluster.counters["damage_found"] and not cluster.counters["folders_set_aside"]
        with pytest.raises(PaxosError, match="is damaged"):
            read(cluster, "a")

        a.kill()
        a.folder.disk.flip_bit("log-0000000001", 30)
        a.start()
        assert read(cluster, "a") == "old"


def test_a_lone_founder_is_not_removed_while_its_line_could_found_again():
    with story(1) as cluster:
        a, b = cluster["a"], admit(cluster)
        cluster.run(0.2)
        assert not succeeds(cluster, removing := cluster.via["b"].call(Admin("remove", "a")))
        assert "restart a with `--join b:7401 --listen a:7401`" in str(removing.error)
        a.restart_joining()
        cluster.run(1)
        cluster.finish(cluster.via["b"].call(Admin("remove", "a")))
        b.kill()
        a.wipe()
        a.start()
        cluster.run(2)
        b.start()
        everyone_reads(cluster, "old")


def test_a_node_that_was_removed_does_not_rejoin_to_mend_itself():
    with story() as cluster:
        c = cluster["c"]
        cluster.finish(cluster.via["a"].call(Admin("remove", "c")))
        c.damaged = True
        c.folder.disk.flip_bit("log-0000000001", 30)
        cluster.run(10)
        assert cluster.counters["damage_found"] and not cluster.audit.membership.named("c")
        save(cluster, "a", "after")


def test_a_promotion_is_not_settled_by_a_witness_while_the_newcomer_knows_nothing_of_it():
    with story(2, types={"b": "witness"}, clients="a") as cluster:
        a = cluster["a"]
        c = admit(cluster, voting=False)
        cluster.wait(lambda: a.paxos.leader and a.paxos.leader.proposer.closed)
        late = cluster.mail.hold((Accept, Trimmed, *NEWS_OF_A_RELEASE), to="c")
        cluster.wait(lambda: len(a.paxos.membership.voters) == 3)
        cluster.run(1)
        assert not c.paxos.member.voting and voting(a) == ["a", "b"]
        late.release()
        cluster.wait(lambda: voting(a) == ["a", "b", "c"])
        a.scrap()
        save(cluster, "c", "after")
