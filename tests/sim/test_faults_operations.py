"""Faults from the field: power cuts, addresses, and time."""

import pytest
from attrs import evolve

from paxos.client.operation import Read, Write
from paxos.errors import NotFound
from paxos.sim.cluster import TINY, Cluster
from support.stories import (
    LEASE_S,
    MOMENT_S,
    Writer,
    everyone_reads,
    impatient_client,
    read,
    save,
    story,
)


@pytest.mark.parametrize("size", [1, 3])
def test_every_node_loses_power_just_as_a_write_is_acknowledged(size):
    """The writes roll segments and cause checkpoints, so some cuts come just after those."""
    with story(size, tuning=TINY) as cluster:
        for number in range(25):
            save(cluster, "a", [number, "x" * 1500], key=f"key{number}")
            for host in cluster.hosts.values():
                host.cut_power(survival=number % 2 / 2)
            for host in cluster.hosts.values():
                host.start()
        assert cluster["a"].replica.log.first > 1
        for number in range(25):
            assert read(cluster, "a", f"key{number}")[0] == number


def test_a_mistyped_address_is_added_while_a_node_is_down():
    with story(3) as cluster:
        cluster["c"].kill()
        cluster.run(2 * LEASE_S)
        writer, d = Writer(cluster, "ab"), cluster.join()
        d.kill()
        d.config = evolve(d.config, listen=d.config.address, address="typo:7401")
        d.start()
        cluster.run(2)
        membership = cluster.audit.membership
        assert not membership.named("d").voting and len(membership.voters) == 3
        assert not writer.stop().stalls()


def test_a_peer_that_cannot_be_reached_at_first_and_later_moves():
    with Cluster(3) as cluster:
        a, b, c = cluster.hosts.values()
        a.start(), b.start()
        cluster.run(10)  # Long enough for a node to give up, if it ever did.
        cluster.form()
        c.kill()
        cluster.run(1)
        moved = {**c.config.cluster, "c": "elsewhere:7401"}
        c.config = evolve(c.config, address=moved["c"], cluster=moved)
        c.start()
        cluster.wait(lambda: cluster.audit.membership.named("c").address == moved["c"])
        b.kill()
        cluster.finish(cluster.client("c").save("k", "moved"))
        everyone_reads(cluster, "moved")


def test_a_write_recovered_from_an_earlier_leader_does_not_expire_a_lock_early():
    ttl_s = 3.0
    with story(3) as cluster:
        a, b, c = cluster.hosts.values()
        client = impatient_client(cluster, "a")
        # A restart leaves B's idea of cluster time well behind A's.
        cluster.run(ttl_s + 2)
        b.restart()
        cluster.run(LEASE_S)

        # A stamps three slots that nobody else accepts. B fills two of them, with a lock.
        cluster.isolate("a")
        for value in range(3):
            client.save("other", value)
            cluster.run(MOMENT_S)
        cluster.elect("b")
        a.restart()
        cluster.run(LEASE_S)  # So that no write is sent twice, and fills a slot more.
        asked_at, holder = cluster.scheduler.now, cluster.via["c"]
        session = cluster.finish(holder.call(Write(("open_session", ttl_s))))
        token = cluster.finish(holder.call(Write(("acquire", "lock", session))))

        # The next leader recovers the third, which knows nothing of when the lock was taken.
        b.kill()
        cluster.heal()
        cluster.wait(lambda: cluster.leader() in (a, c))
        cluster.run(LEASE_S)
        assert read(cluster, "c", "other") == 2
        with pytest.raises(NotFound):
            while cluster.scheduler.now < asked_at + 2 * ttl_s:
                cluster.finish(holder.call(Read(("turn", "lock", token))))
                cluster.run(0.1)
        assert cluster.scheduler.now > asked_at + ttl_s
