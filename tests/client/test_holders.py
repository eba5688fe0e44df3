"""Who holds a lock: among threads, across a fork, and when the client closes."""

import asyncio
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from paxos import Conflict, InvalidRequest, LockLost, Unavailable
from support import mishaps
from support.waiting import wait_until

FORKER = """
import gc, os, sys, paxos
with paxos.Client(sys.argv[1], timeout=20) as db, db.lock("forked", ttl=600, wait=0) as lock:
    session = db.session(ttl=600).open()
    db.save("forked", 1, session=session)
    lock.on_lost(lambda: print("told", flush=True))
    if not os.fork():
        assert lock.lost and session.lost
        try:
            lock.acquire()
        except paxos.Conflict:
            print("the child must wait", flush=True)
        lock.release(), session.close(), gc.collect()
        db.lock("the child's", ttl=600).acquire()
        sys.exit()
    assert os.wait()[1] == 0
    assert db.read("forked") and db.leader("the child's") is None
    db.save("forked", 2, fence=lock)
    print("the parent holds:", not lock.lost)
"""


@pytest.mark.parametrize("story", ["sharing", "closing", "forking"])
@pytest.mark.parametrize("front", ["asyncio", "twisted"])
def test_the_clients_that_do_not_block(lone, front, story):
    child = ["the child has lost it: True"] if story == "forking" else []
    assert mishaps.run(front, story, lone.addresses) == [*child, "the end"]


@pytest.mark.parametrize("as_coroutine", [False, True])
def test_a_turn_that_on_lost_takes_is_the_holders_next(lone, as_coroutine):
    db, taken = lone.client(), threading.Semaphore(0)
    lock = db.lock(f"again/{as_coroutine}", ttl=1.5)

    def again():
        lock.acquire()
        lock.on_lost(callback)
        taken.release()

    async def again_later():
        again()

    lock.on_lost(callback := again_later if as_coroutine else again)
    lock.acquire()
    for _ in range(2):
        db.execute(["close_session", lock.session.id, lock.name])
        assert taken.acquire(timeout=20)
        assert not lock.lost
        db.save("again", 1, fence=lock)
    lock.release()
    assert db.leader(lock.name) is None


def test_a_block_may_be_entered_without_a_with_statement(lone):
    db = lone.client()
    lock = db.lock("stacked")
    with ExitStack() as stack:
        stack.enter_context(lock)
        db.save("stacked", 1, fence=lock)
    assert db.leader("stacked") is None and hasattr(lock, "__exit__")
    unrelated = db.lock("unrelated").__exit__
    lock.__enter__()
    del unrelated
    with pytest.raises(InvalidRequest, match="already holds"):
        lock.acquire()
    lock.__exit__(None, None, None)
    assert db.leader("stacked") is None


def test_threads_that_share_a_lock_take_turns(lone, pool):
    db, inside = lone.client(), []
    lock = db.lock("shared")

    def work(n):
        with lock:
            inside.append(n)
            db.save("shared", n, fence=lock)
            assert inside == [n]
            return inside.pop(), lock.token

    served, tokens = zip(*pool.map(work, range(40)), strict=True)
    assert served == tuple(range(40)) and len(set(tokens)) == 40


def test_a_thread_that_gives_up_leaves_the_holder_alone(lone, pool):
    db = lone.client()
    lock = db.lock("patience", wait=0.02)

    def give_up():
        with pytest.raises(Conflict):
            lock.acquire()
        lock.release()
        with pytest.raises(LockLost):
            db.save("patience", "not mine", fence=lock)

    with lock:
        helper = threading.Thread(target=lambda: db.save("patience", "helped", fence=lock))
        pool.submit(give_up).result()
        helper.start()
        helper.join()
        assert db.read("patience").value == "helped"
        assert db.leader("patience").token == lock.token


def test_leaving_a_block_does_not_release_another_threads_turn(lone, pool):
    db = lone.client()
    lock = db.lock("early", wait=0)
    with lock:
        lock.release()
        token = pool.submit(lambda: lock.__enter__().token).result()
        with pytest.raises(Conflict):
            lock.acquire()
    assert db.leader("early").token == token


def test_the_next_thread_waits_for_one_that_lost_the_lock_to_leave(lone, pool):
    db, events = lone.client(), []
    lock = db.lock("doorway", ttl=1.0)

    def follow():
        with lock:
            events.append("entered")
            return db.save("doorway", 2, fence=lock)

    with lock:
        db.execute(["close_session", lock.session.id, "doorway"])
        follower = pool.submit(follow)
        wait_until(lambda: lock.lost and db.leader("doorway"), "the lock to pass")
        with pytest.raises(LockLost):
            db.save("doorway", 1, fence=lock)
        events.append("left")
    assert follower.result() and events == ["left", "entered"]


def test_a_lock_that_was_lost_can_be_asked_for_again(lone):
    db = lone.client()
    lock = db.lock("again", ttl=0.5).acquire()
    db.execute(["close_session", lock.session.id, "again"])
    wait_until(lambda: lock.lost)
    assert lock.acquire().token == db.leader("again").token


def test_a_forked_child_neither_holds_nor_releases(lone):
    command = [sys.executable, "-c", FORKER, lone.addresses]
    output = subprocess.check_output(command, text=True, timeout=60)
    assert output.splitlines() == ["the child must wait", "the parent holds: True"]


def test_closing_lets_go_of_everything_and_tells_every_callback(lone, pool, caplog):
    db, other, told = lone.client(), lone.client(), threading.Event()

    async def on_lost():
        await asyncio.sleep(0)
        told.set()

    lock = db.lock("held", ttl=600).acquire()
    lock.on_lost(lambda: 1 / 0)
    lock.on_lost(on_lost)
    with pytest.raises(InvalidRequest, match="takes a function"):
        lock.on_lost(None)
    db.save("held", 1, session=db.session(ttl=600).open())
    with other.lock("awaited"):
        waiter = db.lock("awaited", ttl=600)
        waiting = pool.submit(waiter.acquire)
        wait_until(lambda: hasattr(waiter, "token"), "a place in the queue")
        db.close()
        with pytest.raises(LockLost):
            waiting.result()
    assert not (other.leader("held") or other.leader("awaited") or other.read_many(["held"]))
    assert lock.lost and told.wait(20) and "ZeroDivisionError" in caplog.text
    with pytest.raises(Unavailable, match="closed"):
        lock.acquire()


def test_a_release_outlasts_an_outage_and_closing_does_not_wait_for_one(make_cluster, pool):
    cluster = make_cluster(1)
    staying, leaving = cluster.client(timeout=0.5), cluster.client(timeout=600)
    lock = staying.lock("outage", ttl=600).acquire()
    for _ in range(20):
        leaving.session(ttl=600).open()
    cluster["a"].kill()
    closing = pool.submit(leaving.close)
    lock.release()
    closing.result(timeout=20)
    cluster.start()
    wait_until(lambda: staying.leader("outage") is None, "the release")
