"""Real daemons on volumes that really fill."""

import json
import os
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from paxos import NoSpace, PaxosError
from paxos.archive.online import hold
from support.volumes import fill_up, small_volume
from support.waiting import wait_until

MIB = 1 << 20


@pytest.fixture
def volume(tmp_path):
    with small_volume(tmp_path / "volume", 256) as path:
        yield path


@pytest.fixture
def alone(make_cluster, volume):
    cluster = make_cluster(1, start=False, http=True)
    cluster["a"].data_dir = volume / "a"
    return cluster.start()


def get(node, path):
    with urlopen(f"http://{node.http}{path}", timeout=10) as reply:
        return reply.read().decode()


def saves(db):
    with suppress(NoSpace):
        return db.save("again", os.urandom(MIB))


def test_documents_fill_the_volume_and_deleting_them_is_the_cure(alone):
    node, db, keys, warnings = alone["a"], alone.client(), [], []
    with db.lock("held", ttl=10) as lock:
        with pytest.raises(NoSpace, match="the disk of a is full"):
            while True:
                warnings.append(json.loads(get(node, "/health")).get("warning"))
                db.save(f"k{len(keys)}", os.urandom(MIB))
                keys.append(f"k{len(keys)}")
        assert warnings[0] is None and "the disk of a is nearly full" in warnings
        assert f"paxos_keys {len(keys)}.0" in get(node, "/metrics")
        assert "paxos_disk_low 1.0" in get(node, "/metrics")
        assert f"Documents: {len(keys)}\nWarning: ".encode() in alone.cli("status").stdout
        db.set_retention(versions=0, size_bytes=0)
        db.transact(delete=keys)
        wait_until(lambda: saves(db), "room")
        assert not lock.lost


def test_somebody_else_fills_the_volume(alone, volume):
    node, db = alone["a"], alone.client()
    db.transact(save={f"k{number}": os.urandom(MIB) for number in range(6)})
    wait_until(lambda: (node.data_dir / "reserve").exists(), "the reserve")
    fill_up(volume)
    wait_until(lambda: db.status()["warning"], "the node to notice")
    db.delete("k0")
    node.kill()
    filler = fill_up(volume)
    db = alone.start().client()
    with pytest.raises(HTTPError, match="507"):
        urlopen(Request(f"http://{node.http}/docs/k", b"1", method="PUT"), timeout=10)
    assert "is full" in json.loads(get(node, "/health"))["warning"]
    db.delete("k1")
    assert [each.key for each in db.list()] == ["k2", "k3", "k4", "k5"]
    filler.unlink()
    wait_until(lambda: saves(db), "room")


def test_a_backup_that_is_filling_the_volume_is_dropped(alone, volume):
    db = alone.client()
    db.set_retention(versions=0, size_bytes=0)
    fill_up(volume, 150 * MIB)
    with hold(db) as held, pytest.raises(PaxosError, match="filling the disk"):
        for _ in range(400):
            saves(db)
            held.chunk(0)
    wait_until(lambda: saves(db), "room")


def test_a_slow_backup_does_not_swell_the_state_file(make_cluster):
    cluster = make_cluster(1)
    db, state_file, largest = cluster.client(), cluster["a"].data_dir / "state.mdb", 0
    db.set_retention(versions=0, size_bytes=0)
    db.save("k", "before")
    with hold(db) as held:
        for number in range(300):
            db.save(f"k{number % 12}", os.urandom(MIB))
            held.chunk(0)
            largest = max(largest, state_file.stat().st_size)
        assert b"before" in b"".join(held.chunks())
    assert largest < 120 * MIB and "Rewrote the state file" in cluster["a"].log


def test_a_snapshot_that_does_not_fit_does_not_stop_the_node(make_cluster, volume):
    cluster = make_cluster(1)
    db = cluster.client()
    for number in range(40):
        db.save(f"k{number}", os.urandom(MIB))
    filler = fill_up(volume, 30 * MIB)
    (cluster.folder / "b").symlink_to(volume)
    node = cluster.join("b", "read-only", wait=False)
    wait_until(lambda: "no room" in node.log, "the snapshot to be dropped")
    filler.unlink()
    wait_until(lambda: "Installed a snapshot" in node.log, "a second snapshot")
