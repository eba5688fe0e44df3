"""What disks do to real daemons. Power cuts are left to tests/storage and the simulator."""

import os
import resource
import threading
from random import Random

import pytest

from paxos import CommandFailed, OutcomeUnknown, Replay, Unavailable
from support import tally
from support.waiting import wait_until

MIB = 1 << 20


def edit_log(node, change):
    (path,) = node.data_dir.glob("log-*")
    path.write_bytes(change(path.read_bytes()))


def test_a_node_with_a_torn_last_record_starts_and_catches_up(cluster):
    db, node = cluster.client(), cluster.followers()[0]
    identity = cluster.members()[node.name]["id"]
    reach = (node.data_dir / "begun").read_bytes()
    db.save("key", "TORN" * 1000)
    cluster.client(node).read("key")
    node.kill()
    # As if the power had failed before the sync: the log keeps its size, and has noted nothing.
    edit_log(node, lambda data: data[: data.rindex(b"TORN") - 1777].ljust(len(data), b"?"))
    (node.data_dir / "begun").write_bytes(reach)
    db.save("later", 1)
    cluster.start()
    assert cluster.client(node).read("key").value == "TORN" * 1000
    assert cluster.members()[node.name]["id"] == identity
    cluster.cli("verify")


@pytest.mark.parametrize("fault", ["flipped", "wiped"])
def test_a_write_on_a_and_b_alone_outlives_the_loss_of_b(cluster, fault):
    a, b, c = cluster
    c.kill()
    db = cluster.client()
    db.save("key", "PRECIOUS")
    db.save("later", 1)
    a.kill()
    b.kill()
    if fault == "wiped":
        b.wipe()
    else:
        edit_log(b, lambda data: data.replace(b"PRECIOUS", b"PRECIOUR"))
    b.start()
    c.start()
    wait_until(lambda: ("damaged" if fault == "flipped" else "asking to join") in b.log)
    impatient = cluster.client(b, c, timeout=1.5)
    with pytest.raises(Unavailable):
        impatient.read("key")
    assert not list(b.data_dir.glob("damaged-*"))
    cluster.start()
    assert [cluster.client(node).read("key").value for node in cluster] == ["PRECIOUS"] * 3


def test_kills_during_increments_checkpoints_and_trimming(cluster):
    db, random, stopping, counted = cluster.client(timeout=60), Random(1), threading.Event(), []

    def increment():
        while not stopping.is_set():
            counted.append(db.append("ticks", len(counted)))
            db.save(f"ballast/{len(counted) % 4}", os.urandom(MIB // 2))

    writer = threading.Thread(target=increment, daemon=True)
    writer.start()
    for _ in range(6):
        goal = len(counted) + random.randrange(20, 45)
        wait_until(lambda goal=goal: len(counted) > goal, "more increments")
        victims = random.sample(cluster.nodes, random.randint(1, 3))
        for node in victims:
            node.kill()
        for node in victims:
            node.start()
    stopping.set()
    writer.join()
    cluster.settle()
    assert [record.value for record in db.records("ticks")] == list(range(len(counted)))
    cluster.cli("verify")
    assert not all((node.data_dir / "log-0000000001").exists() for node in cluster)
    assert not any("damaged" in node.log for node in cluster)


def limit_files(node, size_bytes):
    """To the node, this is a full disk: the write that passes the limit is cut short and fails."""
    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (size_bytes, size_bytes))


def stopped_for_want_of_room(node):
    assert node.wait(30) == 1
    assert "The node has stopped: " in node.log and "Traceback" not in node.log


# A segment ends before 18 MiB, so only the state can meet the higher limit.
@pytest.mark.parametrize("room_bytes", [3 * MIB, 20 * MIB], ids=["append", "checkpoint"])
def test_a_full_disk_stops_the_node_and_room_is_all_it_needs(make_cluster, room_bytes):
    cluster = make_cluster(1)
    db, saved = cluster.client(timeout=3), {}
    limit_files(cluster["a"], room_bytes)
    with pytest.raises((Unavailable, OutcomeUnknown)):
        for number in range(200):
            value = os.urandom(MIB // 2)
            db.save(f"k{number}", value)
            saved[f"k{number}"] = value
    stopped_for_want_of_room(cluster["a"])
    db = cluster.start().client()
    assert saved and saved.items() <= {d.key: d.value for d in db.list()}.items()
    db.save("more", 1)


def test_a_disk_that_fills_during_a_snapshot(make_cluster):
    cluster = make_cluster(1)
    db = cluster.client()
    for number in range(80):
        db.save(f"k{number % 20}", os.urandom(MIB))
    wait_until(lambda: not (cluster["a"].data_dir / "log-0000000001").exists(), "a trim")
    node = cluster.join("b", wait=False)
    limit_files(node, 5 * MIB)
    stopped_for_want_of_room(node)
    assert "staged.mdb" in node.log
    db.save("meanwhile", 1)
    cluster.start()
    assert b"a, b" in cluster.cli("verify").stdout


def test_a_command_that_raises_fails_alone_and_alike_everywhere(make_cluster):
    cluster = make_cluster(options=tally.MACHINE, env=tally.ENV)
    db = cluster.client()
    db.execute(1)
    with pytest.raises(CommandFailed, match="as asked"):
        db.execute("fail")
    assert db.execute(1) == 2
    cluster.cli("verify")
    for node in cluster:
        node.kill()
    with Replay(cluster["b"].data_dir, tally.Tally()) as past:
        past.run()
        assert past.query(None) == 2
    cluster.start()
    assert db.execute(1) == 3
    cluster.cli("verify")
