"""Followers hear of releases late only where nobody can tell. Times here are simulated."""

import pytest

from paxos.client.operation import Read
from paxos.consensus.announcer import ANNOUNCE_S
from paxos.consensus.messages import Fetch, Heartbeat, Released
from paxos.consensus.timing import Timing
from paxos.tuning import PRODUCTION
from support.stories import LEASE_S, MOMENT_S, Writer, applied, save, story


@pytest.fixture
def cluster():
    with story(3) as cluster:
        cluster.run(PRODUCTION.eager_ticks * Timing().heartbeat_s)  # Setting up hurried them.
        cluster.network.latency_s = ANNOUNCE_S / 100
        for host in cluster.hosts.values():
            host.sync_s = ANNOUNCE_S / 100
        cluster.mail.drop(Heartbeat)  # They carry the news too. Each story ends before an election.
        yield cluster


def is_prompt(cluster, task):
    cluster.run(ANNOUNCE_S / 2)
    return task.done and not task.error


def test_a_steady_writer_at_the_leader_costs_no_announcement_until_it_stops(cluster):
    announced, fetches = cluster.mail.watch(Released), cluster.mail.watch(Fetch)
    writer = Writer(cluster, "a", pause_s=0.001)
    cluster.run(5 * MOMENT_S)
    assert not announced.caught and not fetches.caught
    assert 0 < applied(cluster["a"]) - applied(cluster["c"]) < 16
    writer.stop()
    cluster.run(3 * ANNOUNCE_S)
    assert [letter.to for letter in announced.caught] == ["b", "c"]
    assert applied(cluster["a"]) == applied(cluster["b"]) == applied(cluster["c"])


def test_a_write_at_a_follower_hurries_that_follower_alone(cluster):
    announced = cluster.mail.watch(Released)
    assert is_prompt(cluster, cluster.via["b"].save("k", "new"))
    assert [letter.to for letter in announced.caught] == ["b"]


@pytest.mark.parametrize("consistency", ["current", "quorum"])
@pytest.mark.parametrize("later_writes", [0, 1])
def test_a_read_that_must_wait_hurries_its_node(cluster, consistency, later_writes):
    slot = save(cluster, "a", "new")
    for _ in range(later_writes):  # Then the follower has the news, and has put it off.
        save(cluster, "a", "other", key="other")
    assert applied(cluster["c"]) < slot
    task = cluster.via["c"].read("k", consistency=consistency)
    assert is_prompt(cluster, task)
    assert task.result.value == "new"


def test_a_watcher_keeps_its_node_eager(cluster):
    revision = cluster.finish(cluster.via["c"].read("k")).revision
    task = cluster.via["c"].call(Read(("watch", "k", revision), patient=True))
    cluster.mail.rules.clear()
    cluster.run(2 * LEASE_S)
    cluster.mail.drop(Heartbeat)
    save(cluster, "a", "new")
    assert is_prompt(cluster, task)
