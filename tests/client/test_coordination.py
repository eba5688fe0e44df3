import signal
import subprocess
import sys
import threading

import pytest

from paxos import AsyncClient, Conflict, InvalidRequest, LockLost, NotFound
from paxos.launch import spawn
from support.waiting import wait_until

HOLDER = """
import sys, paxos
db = paxos.Client(sys.argv[1], timeout=20)
try:
    with db.lock(sys.argv[2], ttl=1.0) as lock:
        print(lock.token, flush=True)
        input()
        print(lock.lost)
        db.save(sys.argv[2], "late", fence=lock)
except paxos.LockLost as error:
    print(error)
"""


@pytest.fixture
def holder():
    """Starts a process that takes a lock, and writes under it when given a line."""
    started = []

    def start(cluster, name):
        command = [sys.executable, "-c", HOLDER, cluster.addresses, name]
        started.append(spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def queue_up(pool, lock, then):
    def run():
        with lock:
            return then(lock)

    future = pool.submit(run)
    wait_until(lambda: hasattr(lock, "token"), "a place in the queue")
    return future


def test_waiters_are_served_in_order_with_rising_tokens(shared_cluster, pool):
    db, served = shared_cluster.client(), []
    with db.lock("fair") as first:
        locks = [db.lock("fair") for _ in range(5)]
        futures = [queue_up(pool, lock, served.append) for lock in locks]
        with pytest.raises(Conflict, match="held by another"):
            db.lock("fair", wait=0).acquire()
        assert not served
    for future in futures:
        future.result()
    tokens = [lock.token for lock in (first, *locks)]
    assert served == locks and tokens == sorted(set(tokens))
    assert db.leader("fair") is None and not first.lost
    with first, db.lock("free", wait=0):
        assert first.token > tokens[-1]
        with pytest.raises(InvalidRequest, match="already holds"):
            first.acquire()


def test_released_locks_leave_no_threads(shared_cluster):
    db, before = shared_cluster.client(), set(threading.enumerate())
    for _ in range(20):
        with db.lock("brief", ttl=600):
            assert set(threading.enumerate()) - before
    wait_until(lambda: set(threading.enumerate()) <= before, "the threads to end")


def test_an_election_is_followed(shared_cluster):
    db = shared_cluster.client()
    leaders = db.leaders("boss")
    assert next(leaders) is None
    with db.elect("boss", {"address": "x:1"}) as office:
        assert next(leaders) == (office.token, {"address": "x:1"})
    assert next(leaders) is None


def test_a_session_is_renewed_until_its_client_goes(shared_cluster):
    db, other = shared_cluster.client(), shared_cluster.client()
    session = db.session(ttl=1.0).open()
    revision = db.save("registry/a", 1, session=session)
    # One that is opened later, lives longer and is not renewed shows that the time has passed.
    other.save("registry/b", 1, session=other.execute(["open_session", 1.5]))
    deletions = (each.key for each in other.watch("registry/", after=revision) if each.deleted)
    assert next(deletions) == "registry/b" and not session.lost
    db.close()
    assert session.lost and next(deletions) == "registry/a"


def test_a_holder_paused_past_expiry_is_refused_by_its_token(shared_cluster, holder):
    db, paused = shared_cluster.client(), holder(shared_cluster, "paused")
    token = int(paused.stdout.readline())
    paused.send_signal(signal.SIGSTOP)
    with db.lock("paused") as lock:
        paused.send_signal(signal.SIGCONT)
        lost, refusal = paused.communicate("\n", timeout=30)[0].splitlines()
        assert lock.token > token and lost == "True" and "paused" in refusal
    with pytest.raises(NotFound):
        db.read("paused")


def test_a_waiter_whose_session_ends_gets_an_error(shared_cluster, pool):
    db = shared_cluster.client()
    with db.lock("busy"):
        lock = db.lock("busy")
        waiting = queue_up(pool, lock, lambda lock: "held")
        db.execute(["close_session", lock.session.id, "busy"])
        with pytest.raises(LockLost, match="while waiting"):
            waiting.result()


def test_a_lock_outlives_the_leader_and_its_holder_hears_of_a_lost_majority(cluster):
    db, told = cluster.client(), threading.Event()
    with db.lock("kept", ttl=3.0) as lock:
        lock.on_lost(told.set)
        cluster.leader().kill()
        assert db.save("k", 1, fence=lock) and not lock.lost
        second = cluster.leader()
        second.freeze()
        assert told.wait(30) and lock.lost
        second.thaw()
    with db.lock("kept") as again:
        assert again.token > lock.token


def test_a_dead_holders_lock_expires_though_leaders_keep_changing(cluster, holder):
    db, dead = cluster.client(), holder(cluster, "orphan")
    assert int(dead.stdout.readline())
    dead.kill()
    changes = []

    def change_leader():
        changes.append(db.admin("transfer", cluster.followers()[0].name))
        return db.leader("orphan") is None

    wait_until(change_leader, "the lock to expire")
    assert len(changes) > 1


def test_the_wrong_kind_of_with_is_named(shared_cluster):
    with pytest.raises(TypeError, match="async with"), AsyncClient().lock("x"):
        pass
