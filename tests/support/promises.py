"""The main promises, each as a story on three real daemons.

tests/cluster/test_promises.py runs them on the checkout, and test_install.py on installed copies.
"""

import socket

import msgpack
import pytest

from paxos import OutcomeUnknown, Unavailable
from support.load import Load
from support.ports import split
from support.waiting import wait_until


def counters(client):
    return client.status()["counters"]


def a_save_is_read_at_once_everywhere(cluster):
    clients = [cluster.client(node) for node in cluster]
    for number, writer in enumerate(clients * 10):
        revision = writer.save("shared", number)
        for reader in clients:
            document = reader.read("shared")
            assert (document.value, document.revision) == (number, revision)


def reads_after_a_save_ask_no_peer(cluster):
    clients = [cluster.client(node) for node in cluster]

    def rounds_used(consistency):
        before = [counters(client).get("read_rounds", 0) for client in clients]
        for number, writer in enumerate(clients * 3):
            writer.save("local", number)
            for reader in clients:
                assert reader.read("local", consistency=consistency).value == number
        after = [counters(client).get("read_rounds", 0) for client in clients]
        return [end - start for start, end in zip(before, after, strict=True)]

    # A busy machine can starve a replica of its lease, and it then rightly asks its peers.
    wait_until(lambda: rounds_used("current") == [0, 0, 0], "reads with no round trip")
    assert all(used >= 9 for used in rounds_used("quorum"))


def killing_a_follower_is_only_a_pause(cluster):
    with Load(cluster.client()) as load:
        follower = cluster.followers()[0]
        follower.kill()
        load.progress()
        cluster.start()
    load.check(cluster.client(follower))


def killing_the_leader_is_only_a_pause(cluster):
    with Load(cluster.client()) as load:
        leader = cluster.leader()
        leader.kill()
        load.progress()
        cluster.start()
    load.check(cluster.client(leader))


def killing_every_node_is_only_a_pause(cluster):
    with Load(cluster.client(timeout=60)) as load:
        for node in cluster:
            node.freeze()  # so that all die at one instant, as far as any can tell
        for node in cluster:
            node.kill()
        cluster.start()
    for node in cluster:
        load.check(cluster.client(node))


def a_former_leader_returns_as_a_follower(cluster):
    former = cluster.leader()
    former.kill()
    cluster.client().save("succession", "new reign")
    successor = cluster.leader()
    ballot = cluster.status(successor)["ballot"]

    cluster.start()

    returned = cluster.client(former)
    assert returned.read("succession").value == "new reign"
    returned.save("succession", "accepted")
    assert (returned.status()["leader"], returned.status()["ballot"]) == (successor.name, ballot)


def _send(link, *frames):
    for frame in map(msgpack.packb, frames):
        link.sendall(len(frame).to_bytes(4, "big") + frame)


def _result(replies):
    while True:
        frame = msgpack.unpackb(replies.read(int.from_bytes(replies.read(4), "big")))
        if frame[0] == "results":
            ((_, error, result),) = frame[1]
            return None if error else msgpack.unpackb(result[0])


def a_thawed_replica_never_returns_an_old_value(cluster):
    read = ["read", "current", [[1, ["read", "thaw"]]]]
    for choose in (cluster.leader, lambda: cluster.followers()[0]):
        cluster.client().save("thaw", "old")
        cluster.settle()
        sleeper = choose()
        # A bare socket, so that the read is certainly waiting there when the node wakes.
        with socket.create_connection(split(sleeper.address), 30) as link:
            replies = link.makefile("rb")
            _send(link, ["hello", 1], read)
            assert _result(replies) == "old"

            sleeper.freeze()
            cluster.client(*(n for n in cluster if n is not sleeper)).save("thaw", "new")
            _send(link, read)
            sleeper.thaw()

            assert _result(replies) in ("new", None)
            replies.close()
        assert cluster.client(sleeper).read("thaw").value == "new"
    cluster.settle()


def a_node_with_an_emptied_folder_does_not_vote(cluster):
    a, b, c = cluster
    c.kill()
    cluster.client(a, b).save("precious", "on a and b only")
    a.kill()
    b.wipe()
    b.start()
    c.start()
    wait_until(lambda: cluster.status(c), "c to answer")

    without_a = cluster.client(b, c, timeout=2.0)
    with pytest.raises((Unavailable, OutcomeUnknown)):
        without_a.save("other", "needs a majority")
    with pytest.raises(Unavailable):
        without_a.read("precious")
    assert b.running

    cluster.start()
    for node in cluster:
        assert cluster.client(node).read("precious").value == "on a and b only"


PROMISES = [
    a_save_is_read_at_once_everywhere,
    reads_after_a_save_ask_no_peer,
    killing_a_follower_is_only_a_pause,
    killing_the_leader_is_only_a_pause,
    killing_every_node_is_only_a_pause,
    a_former_leader_returns_as_a_follower,
    a_thawed_replica_never_returns_an_old_value,
    a_node_with_an_emptied_folder_does_not_vote,
]
