"""Resizing, replica types and restarts, with real daemons under steady writes."""

import json
import re

from support.load import Load
from support.ports import free_address
from support.waiting import wait_until


def voters(cluster):
    return sorted(name for name, member in cluster.members().items() if member["voting"])


def test_grow_from_one_to_five_and_shrink_back(make_cluster):
    cluster = make_cluster(1)
    with Load(cluster.client()) as load:
        for name in "bcde":
            cluster.join(name, via=cluster.nodes[-1])
            if name == "b":
                cluster.rejoin(cluster["a"])
            load.progress()
        assert voters(cluster) == list("abcde")

        cluster.cli("member", "transfer", "e")
        assert cluster.leader().name == "e"
        for name in "edcb":
            cluster.cli("member", "remove", name, "--nodes", cluster["a"].address)
            wait_until(lambda name=name: "removed" in cluster[name].log, "it to learn of it")
            load.progress()

    listing = cluster.cli("member", "list", "--json", "--nodes", cluster["a"].address)
    assert [member["name"] for member in json.loads(listing.stdout)] == ["a"]


def test_a_removal_that_would_lose_the_majority_is_refused(cluster):
    dead, alive = cluster.followers()
    dead.kill()
    wait_until(lambda: not cluster.members(cluster.leader())[dead.name]["reachable"], "silence")

    assert (
        f"not ready: {dead.name}" in cluster.cli("status", "--wait", 0.1, status=5).stderr.decode()
    )
    assert b"majority" in cluster.cli("member", "remove", alive.name, status=1).stderr
    assert b"nobody" in cluster.cli("member", "remove", "nobody", status=1).stderr
    cluster.cli("member", "remove", dead.name)

    # It was removed behind its back, and finds out without unseating anyone.
    ballot = wait_until(lambda: cluster.client(alive).save("k", 1) and cluster.status()["ballot"])
    dead.start()
    wait_until(lambda: "removed" in dead.log, "it to learn of its removal")
    cluster.client().save("k", 2)
    assert cluster.status(alive)["ballot"] == ballot


def test_a_node_moves_to_a_new_address(cluster):
    with Load(cluster.client()) as load:
        mover = cluster["c"]
        mover.stop()
        old, mover.address = mover.address, free_address()
        mover.options = [option.replace(old, mover.address) for option in mover.options]
        cluster.start()
        wait_until(lambda: cluster.members(cluster["a"])["c"]["address"] == mover.address, "a move")
        cluster["a"].kill()
    load.check(cluster.client(mover))


def test_two_full_replicas_and_a_witness_survive_the_loss_of_any_one(make_cluster):
    cluster = make_cluster(2)
    witness = cluster.join("w", type="witness")
    with Load(cluster.client()) as load:
        for node in cluster:
            node.kill()
            load.progress()
            assert cluster.leader() is not witness
            cluster.start()
    load.check(cluster.client(witness))  # it holds no data, and sends the client on


def test_a_read_only_replica_serves_every_mode_and_holds_up_nobody(cluster):
    replica = cluster.join("r", type="read-only")
    far = cluster.join("s", type="read-only", via=replica)
    writer, reader = cluster.client(cluster["a"]), cluster.client(far)
    for number in range(10):
        writer.save("key", number)
        assert reader.read("key", consistency=("current", "quorum")[number % 2]).value == number
    assert reader.read("key", consistency="stale").value == 9
    reader.save("through", "a read-only replica")
    assert voters(cluster) == list("abc")
    assert not cluster.members(far)["s"]["local_reads"]  # so no writer ever waits for it

    for node in (replica, far):
        node.freeze()
    cluster["c"].kill()
    writer.save("key", "two of five")
    far.thaw()
    assert reader.read("key").value == "two of five"


def test_a_rolling_restart_fails_no_call(cluster):
    with Load(cluster.client()) as load:
        for _ in cluster:
            leader = cluster.leader()
            leader.stop()
            # It heard of its successor before it left, so nobody waited for a time-out.
            assert re.findall(r"(\w+) leads", leader.log)[-1] != leader.name
            load.progress()
            cluster.start()
        for follower in cluster.followers():
            follower.stop()
            cluster.start()
