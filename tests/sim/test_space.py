"""Disks that fill, and state files that hold more than they need."""

import pytest

from paxos import NoSpace, OutcomeUnknown, limits
from paxos.client.operation import Write
from paxos.consensus.messages import Accepted, Chunk
from paxos.limits import MIB
from paxos.sim.cluster import TINY, Cluster


def status(host):
    return host.replica.status()


def fill(cluster, name):
    cluster[name].folder.disk.free = 100 * MIB
    serving = [host for host in cluster.hosts.values() if host.serving]
    cluster.wait(lambda: all(host.replica.space.refusal for host in serving))


def wait_for_room(cluster):
    serving = [host for host in cluster.hosts.values() if host.serving]
    cluster.wait(lambda: not any(status(host)["warning"] for host in serving))


@pytest.mark.parametrize("type", ["full", "witness"])
def test_the_fullest_member_warns_then_refuses_growth_and_only_growth(type):
    with Cluster(3, types={"c": type}) as cluster:
        _, b, c = cluster.form()
        db, do = cluster.client("b"), cluster.finish
        do(db.transact(save={"x": 1, "y": 2, "z": 3}))
        do(db.append("log", 1))
        session = do(db.call(Write(["open_session", 60, ""])))
        c.folder.disk.free = 1000 * MIB
        cluster.wait(lambda: status(b)["warning"] == "the disk of c is nearly full")
        do(db.save("k", 1))

        fill(cluster, "c")
        assert [each["disk"]["room"] for each in status(b)["members"]] == ["ample", "ample", "full"]
        for write in (
            db.save("k", 2),
            db.append("log", 2),
            db.transact(save={"k": 2}, delete=["x"]),
        ):
            with pytest.raises(NoSpace, match="the disk of c is full"):
                do(write)
        assert do(db.read("k")).value == 1
        do(db.delete("x"))
        do(db.transact(delete=["y", "z"]))
        do(db.trim("log", 2))
        do(db.set_retention(versions=0))
        do(db.call(Write(["renew", session, ""])))
        token = do(db.call(Write(["acquire", "lock", session])))
        do(db.call(Write(["release", "lock", token])))
        do(db.call(Write(["close_session", session, ""])))

        c.folder.disk.free = c.folder.disk.total
        wait_for_room(cluster)
        do(db.save("k", 3))


def test_a_write_that_may_have_been_applied_is_not_said_to_be_refused():
    with Cluster(3) as cluster:
        a, _, _ = cluster.form()
        db = cluster.client("abc")
        cluster.finish(db.save("k", "old"))
        replies = cluster.mail.hold(Accepted, to="a")
        saving = db.save("k", "new")
        cluster.wait(lambda: len(replies.caught) == 2)
        fill(cluster, "c")
        replies.lift()
        a.kill()
        for name in "bc":
            cluster.network.drop_sockets(cluster[name].life, False)
        with pytest.raises(OutcomeUnknown, match="the disk of c is full"):
            cluster.finish(saving)
        assert cluster.finish(db.read("k")).value == "new"


def test_a_write_that_was_waiting_its_turn_is_refused_and_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODE_REQUESTS", 1)
    with Cluster(3) as cluster:
        a, _, _ = cluster.form()
        clients = [cluster.client("a") for _ in range(3)]
        for db in clients:
            cluster.finish(db.save("k", 0))
        replies = cluster.mail.hold(Accepted, to="a")
        first = clients[0].save("first", 1)
        cluster.wait(lambda: replies.caught)
        second, third = clients[1].save("second", 2), clients[2].delete("k")
        cluster.wait(lambda: len(a._node.group._writes._queue) == 2)
        fill(cluster, "a")
        replies.release()
        cluster.finish(first)
        with pytest.raises(NoSpace):
            cluster.finish(second)
        cluster.finish(third)


def test_a_full_member_that_is_down_refuses_nothing():
    with Cluster(3) as cluster:
        cluster.form()
        fill(cluster, "c")
        cluster["c"].kill()
        wait_for_room(cluster)
        cluster.finish(cluster.client("a").save("k", 1))


def test_a_node_with_no_room_for_its_log_waits_and_goes_on_reading():
    with Cluster(1) as cluster:
        (a,) = cluster.form()
        db, disk = cluster.client(), a.folder.disk
        cluster.finish(db.save("k", 1))
        disk.free = 0
        disk.reserve(0)
        cluster.wait(lambda: a.replica.checkpoints.exhausted)
        with pytest.raises(OutcomeUnknown):
            cluster.finish(db.delete("other"))
        assert cluster.finish(db.read("k")).value == 1
        disk.free = disk.total
        wait_for_room(cluster)
        cluster.finish(db.save("k", 2))


def load(cluster, db, count):
    for start in range(0, count, 20):
        keys = [f"k{number:04}" for number in range(start, start + 20)]
        cluster.finish(db.transact(save=dict.fromkeys(keys, "v" * 600)))


@pytest.mark.parametrize("operations", [None, *range(0, 60, 5)])
def test_space_comes_back_under_writes_and_through_a_power_cut(operations):
    with Cluster(3, tuning=TINY) as cluster:
        _, b, _ = cluster.form()
        db = cluster.client("a")
        cluster.finish(db.set_retention(versions=0))
        load(cluster, db, 400)
        b.checkpoint()
        before = b.replica.state.sizes.file
        cluster.finish(db.transact(delete=[f"k{number:04}" for number in range(100, 400)]))
        cluster.wait(lambda: b.replica.state.rewriting, 60)
        if operations is not None:
            b.die_at_disk(operations, survival=0.5)
        for number in range(30):
            cluster.finish(db.save(f"k{3 * number:04}", number))
        b.spare_disk()
        b.start()
        cluster.wait(lambda: b.serving and b.replica.state.sizes.file < before / 3, 60)
        assert len(cluster.finish(cluster.client("b").list())) == 100


def test_a_snapshot_that_is_filling_its_donors_disk_is_dropped_and_sent_again():
    with Cluster(1, tuning=TINY) as cluster:
        (a,) = cluster.form()
        load(cluster, cluster.client(), 200)
        slow = cluster.mail.hold(Chunk)
        b = cluster.join("read-only")
        cluster.wait(lambda: a.replica.space._free_before)
        (snapshot,) = a.replica.state.lent
        a.folder.disk.free = 300 * MIB
        cluster.wait(lambda: snapshot.closed and not a.replica.catch_up_server.pinned(), 0.2)
        assert not a.replica.space.refusal
        slow.release()
        cluster.wait(lambda: b.serving and status(b)["keys"] == 200, 60)


def test_documents_are_counted_while_they_change_and_after_a_restart():
    with Cluster(1) as cluster:
        (a,) = cluster.form()
        db = cluster.client()
        for part in "abcdef":
            cluster.finish(db.transact(save={f"{part}{n}": n for n in range(500)}))
        cluster.finish(db.transact(delete=["a1", "a2", "absent"], save={"a3": 0}))
        assert status(a)["keys"] == 2998
        a.restart()
        cluster.wait(lambda: a.serving)
        assert status(a)["keys"] is None
        cluster.finish(db.transact(delete=["a0", "f9"], save={"a1": 0, "a": 0, "z": 0}))
        cluster.wait(lambda: status(a)["keys"] is not None)
        assert status(a)["keys"] == 2999
