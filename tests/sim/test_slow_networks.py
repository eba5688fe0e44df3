"""Distant sites, thin links and slow disks, with the default settings."""

from itertools import combinations

import pytest

from paxos import limits
from paxos.consensus.messages import Accept
from paxos.consensus.timing import Timing
from paxos.replica.lease_limit import CALM_S
from paxos.tuning import PRODUCTION
from support.stories import Writer, everyone_reads, leased, save, story

SEEDS = range(4)


def spread(cluster, *round_trips_s, jitter=0.3):
    """The longest round trips, for a-b, a-c, b-c and then to any newcomer."""
    network, pairs = cluster.network, ["ab", "ac", "bc", *combinations("abcd", 2)]
    network.jitter = jitter
    for share in (0.3, 0.6, 1):  # A leap would be a silence as long as a dead leader's.
        for index, (one, other) in reversed(list(enumerate(pairs))):
            trip_s = share * round_trips_s[min(index, len(round_trips_s) - 1)]
            network.distance[one, other] = network.distance[other, one] = trip_s / 2
        cluster.run(0.5)


def total(cluster, counter):
    return sum(host.replica.counters[counter] for host in cluster.hosts.values() if host.up)


def ballot(cluster):
    return max(host.paxos.acceptor.promised for host in cluster.hosts.values())


def failover_s(cluster):
    """From the leader's death until a write that is sent then has been answered."""
    client = cluster.client("b", timeout_s=30.0)
    cluster.finish(client.save("k", "before"))
    cluster["a"].cut_power()
    began = cluster.scheduler.now
    cluster.finish(client.save("k", "after"))
    return cluster.scheduler.now - began


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("trips_s", [(0.06,), (0.2,), (0.4,), (0.02, 0.4, 0.38), (0.4, 0.3, 0.01)])
def test_distant_replicas_read_locally_and_replace_a_dead_leader(trips_s, seed):
    with story(seed=seed) as cluster:
        first = ballot(cluster)
        spread(cluster, *trips_s)
        writers = [Writer(cluster, name, pause_s=0.02) for name in "aab"]
        cluster.run(5)
        asked = total(cluster, "quorum_reads")
        for _ in range(100):
            for name in "abc":
                began = cluster.scheduler.now
                cluster.finish(cluster.via[name].read("k"))
                assert cluster.scheduler.now - began < 0.01
            cluster.run(0.07)
        assert total(cluster, "quorum_reads") == asked and ballot(cluster) == first
        assert failover_s(cluster) < 1 + 6 * max(trips_s)
        writers[-1].stop()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("sync_s", [0.1, 0.5])
@pytest.mark.parametrize("busy", [False, True])
def test_slow_disks_delay_a_failover_by_a_few_syncs(sync_s, busy, seed):
    with story(seed=seed) as cluster:
        first = ballot(cluster)
        for host in cluster.hosts.values():
            host.sync_s, host.steady_disk = sync_s, True
        if busy:
            Writer(cluster, "a")
        cluster.run(3 + seed / 7)
        cluster.run(2)
        for _ in range(30):
            assert all(leased(host) for host in cluster.hosts.values())
            cluster.run(0.07)
        assert ballot(cluster) == first
        assert failover_s(cluster) < 1 + 5 * sync_s


@pytest.mark.parametrize("via", "ab")
@pytest.mark.parametrize("mbit", [10, 100])
def test_the_largest_value_crosses_a_thin_link_once_and_causes_no_election(mbit, via):
    with story(tuning=PRODUCTION) as cluster:
        first, client = ballot(cluster), cluster.client(via, timeout_s=60.0)
        small = cluster.client("c", timeout_s=60.0)
        cluster.finish(client.save("k", "old")), cluster.finish(small.save("k", "old"))
        fetched = total(cluster, "slots_fetched")
        large = cluster.mail.watch(Accept, where=lambda accept: len(accept.value) > limits.MIB)
        saving = client.save("large", bytes(limits.MAX_VALUE_BYTES))
        cluster.network.rates = dict.fromkeys("abc", mbit * 1e6 / 8)
        began, longest_s = cluster.scheduler.now, 0
        while not saving.done:
            asked = cluster.scheduler.now
            cluster.finish(small.save("k", "small"), 60)
            longest_s = max(longest_s, cluster.scheduler.now - asked)
        copy_s = limits.MAX_VALUE_BYTES / cluster.network.rates["a"]
        assert not saving.error and longest_s < 2.1 * copy_s
        assert copy_s < cluster.scheduler.now - began < 3.2 * copy_s
        cluster.run(3 * copy_s)
        assert len(large.caught) == 2 and total(cluster, "slots_fetched") == fetched
        assert ballot(cluster) == first and not total(cluster, "lease_losses")


def test_followers_that_get_a_large_value_at_different_times_keep_their_leases():
    with story(tuning=PRODUCTION) as cluster:
        cluster.network.rates = {"a": 10e6 / 8}
        cluster.network.shares = {"b": 2}
        saving = cluster.via["a"].save("large", bytes(2 * limits.MIB))
        while not saving.done:
            began = cluster.scheduler.now
            cluster.finish(cluster.via["c"].read("k"))
            assert cluster.scheduler.now - began < 0.1
            cluster.run(0.02)
        assert not saving.error and not total(cluster, "lease_losses")


@pytest.mark.parametrize("trip_s", [0.12, 0.4])
def test_a_distant_newcomer_gets_its_vote_while_writes_flow(trip_s):
    with story() as cluster:
        spread(cluster, trip_s)
        writers = [Writer(cluster, "a") for _ in range(20)]
        cluster.run(3)
        newcomer = cluster.join()
        cluster.wait(lambda: newcomer.identity in cluster.audit.membership.voters, 20)
        cluster.run(3)
        for writer in writers:
            writer.stop()


def test_a_longer_lease_is_granted_only_once_a_restart_would_wait_it_out():
    with story() as cluster:
        for host in cluster.hosts.values():
            host.workers["state"].hold()
        spread(cluster, 0.3)
        cluster.run(1)
        assert not leased(cluster["c"])
        for host in cluster.hosts.values():
            host.workers["state"].release()
        cluster.wait(lambda: leased(cluster["c"]))
        cluster["b"].restart()
        assert cluster["b"].paxos.voter.grantor.silent_until > cluster["b"].life.reading + 0.8


def test_a_slow_spell_that_is_over_delays_neither_a_resend_nor_a_failover():
    with story(tuning=PRODUCTION) as cluster:
        cluster.network.rates = {"a": 10e6 / 8}
        for host in cluster.hosts.values():
            host.sync_s, host.steady_disk = 0.5, True
        cluster.finish(cluster.client("a", 30.0).save("large", bytes(4 * limits.MIB)))
        cluster.network.rates = {}
        for host in cluster.hosts.values():
            host.sync_s = 0.001
        cluster.run(15)
        lost = cluster.mail.drop(Accept, to="bc")
        saving = cluster.via["a"].save("k", "new")
        cluster.wait(lambda: lost.caught)
        lost.lift()
        cluster.finish(saving, 0.25)
        assert failover_s(cluster) < 0.35


def test_a_frozen_node_stretches_nothing_and_a_quick_network_undoes_it_all():
    with story() as cluster:
        quick = Timing()
        cluster["c"].pause()
        cluster.run(2)
        cluster["c"].resume()
        cluster.wait(lambda: save(cluster, "c", "thawed"))
        cluster.run(0.3)
        assert all(host.paxos.timing.lease_s == quick.lease_s for host in cluster.hosts.values())
        spread(cluster, 0.4)
        cluster.run(3)
        assert cluster["b"].folder.identity.longest_term_s > 1
        cluster.network.distance.clear()
        cluster.run(CALM_S + 3)
        assert cluster["b"].folder.identity.longest_term_s == quick.lease_s
        assert failover_s(cluster) < 0.35
        everyone_reads(cluster, "after")
