"""Faults from the field that threaten progress. Times here are simulated, and so exact."""

from functools import partial

import pytest
from attrs import evolve

from paxos import limits
from paxos.client.operation import Sleep, Write
from paxos.consensus.messages import Accept, Fetched, Prepare, Promise
from paxos.consensus.timing import DRIFT_MARGIN, Timing
from paxos.errors import OutcomeUnknown, Unavailable
from paxos.formats.peer import encode
from paxos.sim.cluster import TINY
from support.stories import (
    ANNOUNCEMENTS,
    LEASE_S,
    MOMENT_S,
    Writer,
    applied,
    everyone_reads,
    leased,
    read,
    save,
    story,
)

ONE_TERM_S = LEASE_S * (1 + DRIFT_MARGIN) + MOMENT_S


def test_a_read_queued_at_a_frozen_replica_gets_the_new_value():
    for seed in range(10):  # The seed decides what the thawed process sees first.
        with story(3, seed=seed) as cluster:
            cluster["c"].pause()
            save(cluster, "a", "new")
            task = cluster.via["c"].read("k")
            cluster.run(MOMENT_S)
            cluster["c"].resume()
            assert cluster.finish(task).value == "new"


@pytest.mark.parametrize("links", [["ac"], ["ca"], ["ac", "ca"]], ids="+".join)
def test_one_cut_link_between_the_leader_and_a_follower(links):
    with story(3) as cluster:
        for source, target in links:
            cluster.cut(source, target, both_ways=False)
        cluster.run(1)
        prepares, writer = cluster.mail.watch(Prepare), Writer(cluster, "a")
        for value in range(10):
            save(cluster, "ac"[value % 2], value)
            assert read(cluster, "c") == value
        cluster.run(1)
        assert cluster.leader() is cluster["a"] and not prepares.caught
        assert not writer.stop().stalls()


@pytest.mark.parametrize("hub", "be")
@pytest.mark.parametrize("behind", [False, True])
def test_the_only_node_that_reaches_a_majority_becomes_the_leader(hub, behind):
    with story(5) as cluster:
        if behind:
            cluster.isolate(hub)
            for value in range(5):
                save(cluster, "a", value)
            cluster.heal()
        spokes = "abcde".replace(hub, "")
        cluster.cut(spokes, spokes)
        cluster.wait(lambda: cluster.leader() is cluster[hub], 2.0, "the hub to lead")
        prepares = cluster.mail.watch(Prepare)
        client = cluster.client()
        for value in range(5):
            cluster.finish(client.save("k", value))
            assert read(cluster, hub) == value
        cluster.run(1)
        assert not prepares.caught


@pytest.mark.parametrize("fault", ["kill", "cut_power", "pause", "hold_syncs", "slow", "cut"])
def test_a_dead_or_slow_replica_stalls_the_writers_once(fault):
    with story(3) as cluster:
        writer = Writer(cluster, "a")
        cluster.run(0.1)
        if fault == "cut":
            cluster.cut("a", "c")
        elif fault == "slow":
            cluster.network.slow.update({("a", "c"): 0.3, ("c", "a"): 0.3})
        else:
            getattr(cluster["c"], fault)()
        cluster.run(3)
        stalls = writer.stop().stalls()
        # If only its link to the leader is bad, it renews with B until the leader has missed it.
        noticed_s = Timing().election_s + Timing().heartbeat_s if fault in ("slow", "cut") else 0
        assert len(stalls) == (fault != "hold_syncs") and sum(stalls) < noticed_s + ONE_TERM_S


def test_a_replica_that_keeps_flapping_stops_stalling_the_writers():
    with story(3) as cluster:
        c, writer, stalls = cluster["c"], Writer(cluster, "a", pause_s=0.02), []
        for _ in range(20):
            c.pause()
            cluster.run(0.3)
            c.resume()
            cluster.run(0.3)
            stalls.append(len(writer.stalls()))
        assert max(writer.stop().stalls()) < ONE_TERM_S
        assert stalls[-1] == stalls[4] <= 3
        cluster.wait(lambda: leased(c), 3.0, "c to be trusted again")


def test_writes_go_on_and_locks_are_kept_while_the_leaders_disk_stalls():
    with story(3) as cluster:
        holder = cluster.client("abc")
        session = cluster.finish(holder.call(Write(("open_session", 1.0))))
        token = cluster.finish(holder.call(Write(("acquire", "lock", session))))

        def renew():
            for _ in range(35):
                yield Sleep(0.3)
                yield Write(("renew", session))

        renewing, writer = holder.run(renew()), Writer(cluster, "abc", pause_s=0.05)
        for worker in cluster["a"].workers.values():
            worker.hold()
        cluster.run(10)
        for worker in cluster["a"].workers.values():
            worker.release()
        cluster.finish(renewing)
        assert cluster.finish(holder.call(Write(("acquire", "lock", session)))) == token
        assert sum(writer.stop().stalls()) < ONE_TERM_S


@pytest.mark.parametrize("seed", range(5))
def test_after_connections_reset_at_random_an_idle_cluster_catches_up(seed):
    with story(3, seed=seed) as cluster:
        random, network, tasks = cluster.random, cluster.network, []
        network.splits = 0.5
        for value in range(60):
            tasks.append(cluster.via[random.choice("abc")].save("k", value))
            cluster.run(random.choice((0.0005, 0.001, 0.002, 0.03)))
            between_peers = [
                socket
                for socket in network.sockets
                if {socket.process.name, socket.other.process.name} <= set("abc")
            ]
            for socket in random.sample(between_peers, len(between_peers) // 4):
                socket.reset()
        cluster.wait(lambda: all(task.done for task in tasks), 5.1, "every call to end")
        assert all(isinstance(task.error, Unavailable | OutcomeUnknown | None) for task in tasks)
        assert any(task.result for task in tasks)

        def settled(host):
            return applied(host) == len(cluster.audit.log) and not host.paxos.acceptor.votes

        cluster.wait(lambda: all(map(settled, cluster.hosts.values())), 2.0, "all to catch up")


def test_a_former_leader_converges_over_a_slow_link_under_steady_writes():
    with story(3, tuning=TINY) as cluster:
        a = cluster["a"]
        cluster.isolate("a")
        for value in range(10):
            cluster.via["a"].save("unchosen", value)
            cluster.run(0.005)
        assert len(a.paxos.acceptor.votes) == 10
        cluster.elect("b")
        writer = Writer(cluster, "b", padding=300)
        cluster.wait(lambda: all(cluster[name].replica.log.first > 50 for name in "bc"))

        cluster.network.drop_sockets(a.life, silently=False)  # Or TCP would bring it every Accept.
        cluster.network.slow = dict.fromkeys(map(tuple, ("ab", "ba", "ac", "ca")), 0.04)
        cluster.heal()
        cluster.wait(a.paxos.reads.leased, 10.0, "a to keep up well enough for a lease")
        fetched = a.replica.counters["slots_fetched"]
        cluster.run(1)
        writer.stop()
        assert a.replica.counters["snapshots_installed"] == 1
        assert a.replica.counters["slots_fetched"] == fetched
        assert cluster.leader() is cluster["b"]
        everyone_reads(cluster, writer.last, writer.key)


@pytest.mark.parametrize("survival", [None, 0.5], ids=["kill", "power cut"])
def test_a_node_dies_at_each_step_of_installing_a_snapshot_while_it_is_written_through(survival):
    deaths = 0
    with story(3, tuning=TINY) as cluster:
        c = cluster["c"]
        c.kill()
        for number in range(150):
            save(cluster, "a", "x" * 300, key=f"key{number}")
        assert cluster["b"].replica.log.first > 20
        write = cluster.client("c", timeout_s=30).save("k", "through c")
        while not c.up:
            c.start()
            c.die_at_disk(deaths, survival)
            cluster.wait(lambda: not c.up or (applied(c) > 150 and write.done))
            deaths += 1
        c.spare_disk()
        assert deaths > 3 and cluster.finish(write)
        c.checkpoint()  # The judge compares it with a replay of the log.
        c.show_checkpoint()
        everyone_reads(cluster, "through c")


def test_a_backlog_of_the_largest_values_survives_a_leader_change():
    def without_its_announcement(letter):
        cluster["b"].receive(leader_id, evolve(letter.message, released=0))

    with story(3) as cluster:
        leader_id = cluster["a"].replica.id
        mail, largest = cluster.mail, bytes(limits.MAX_VALUE_BYTES)
        # B accepts one largest value after another, and never hears that any was released.
        big = mail.watch((Promise, Fetched))
        mail.drop(to="c"), mail.drop(Fetched, to="b")
        mail.drop(ANNOUNCEMENTS, to="b")
        mail.hold(Accept, to="b", action=without_its_announcement)
        for number in range(3):
            save(cluster, "a", largest, key=f"large{number}")
        assert len(cluster["b"].paxos.acceptor.votes) == 3
        cluster["a"].kill()
        mail.rules[1:] = []
        cluster.elect("c")
        for number in range(3):
            assert read(cluster, "c", f"large{number}") == largest
        sizes = [len(encode(letter.message)) for letter in big.caught]
        assert len(largest) < max(sizes) < 2 * len(largest) < limits.MAX_PEER_FRAME_BYTES


def test_a_leader_that_stalls_just_as_it_finds_a_holder_awaited_still_releases(monkeypatch):
    with story(3) as cluster:
        proposer = cluster["a"].paxos.leader.proposer
        release, stalls = proposer.release, [LEASE_S / 2]

        def release_then_stall(now):
            released = release(now)
            if not released and len(proposer.chosen()) == 1 and stalls:
                cluster.scheduler.run(stalls.pop())  # Long enough for c's grants to run out.
            return released

        cluster["c"].kill()
        cluster.run(LEASE_S * 0.6)
        cluster["a"].hold_syncs()  # So that no late Accepted prompts another look.
        cluster.mail.drop(Accept, to="c")
        monkeypatch.setattr(proposer, "release", release_then_stall)
        task = cluster.via["a"].save("k", "new")
        cluster.run(MOMENT_S)
        cluster["a"].release_syncs()
        cluster.wait(lambda: task.done, 2 * LEASE_S, "the write")
        assert not stalls and not task.error


def test_a_rolling_restart_stalls_no_writer_for_a_lease_term():
    with story(3) as cluster:
        writer = Writer(cluster, "abc")
        for name in "abcab":
            host = cluster[name]
            cluster.run(LEASE_S)
            host.terminate()
            cluster.wait(lambda host=host: not host.up, what=f"{name} to exit")
            host.start()
            cluster.wait(partial(leased, host), what=f"{name} to hold its lease again")
        assert max(writer.stop().stalls(), default=0) < LEASE_S / 2
        everyone_reads(cluster, writer.last, writer.key)
