"""An exception or a cancellation at every step of a call, a stream, a lock and a session."""

import asyncio
import contextlib
import itertools
import os
import sys

import pytest

import paxos.client
from paxos import AsyncClient, Compacted, Conflict
from support import mishaps
from support.waiting import wait_until

FOLDER = os.path.dirname(paxos.client.__file__)
PLUMBING = ("core.py", "channel.py", "route.py")  # the same for every step
NUMBERS = list(range(2001))


class Interrupt(BaseException):
    pass


def struck(job, step):
    """Run `job`, and raise before a line of the client's, as a signal would. False if it had none.

    A line counts once for each step of an operation that runs it.
    """
    seen, performed = set(), 0

    def trace(frame, event, _):
        nonlocal performed
        code = frame.f_code
        if not code.co_filename.startswith(FOLDER):
            return None
        if event == "call":
            performed += code.co_name == "_perform"
        elif event == "line":
            per_step = os.path.basename(code.co_filename) not in PLUMBING
            seen.add((code, frame.f_lineno, per_step and performed))
            if len(seen) > step:
                raise Interrupt
        return trace

    sys.settrace(trace)
    try:
        job()
    except Interrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def at_every_line(trial):
    assert next(step for step in itertools.count() if not trial(step)) > 100


@pytest.fixture(scope="module")
def db(lone):
    async def fill():
        async with AsyncClient(lone.addresses, timeout=20) as db:
            for start in range(0, len(NUMBERS), 1000):
                page = NUMBERS[start : start + 1000]
                await db.transact(save={f"s/{n:04}": n for n in page})
                await db.append("log", *page)
                await asyncio.gather(*(db.save("h", n) for n in page))

    asyncio.run(fill())
    return lone.client()


@pytest.mark.parametrize("story", ["streams", "holds"])
@pytest.mark.parametrize("front", ["asyncio", "twisted"])
def test_the_clients_that_do_not_block(lone, db, front, story):
    assert mishaps.run(front, story, lone.addresses) == ["the end"]


@pytest.fixture(scope="module")
def paged(lone):
    """A client of two pages of each kind. They are short, for the sake of the many trials."""
    db, filler = lone.client(), bytes(600_000)
    for n in range(3):
        db.transact(save={f"big/{n}": [n, filler], "versions": [n, filler]})
        db.append("long", [n, filler])
    return db


STREAMS = {
    "list": lambda db: db.list("big/"),
    "history": lambda db: db.history("versions"),
    "records": lambda db: db.records("long"),
    "follow": lambda db: db.records("long", follow=True),
    "watch": lambda db: db.watch("big/", after=0),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_a_blocking_stream_goes_on(paged, kind):
    expected = [2, 1, 0] if kind == "history" else [0, 1, 2]

    def trial(step):
        stream, seen = STREAMS[kind](paged), []

        def take():
            for each in itertools.islice(stream, 3 - len(seen)):
                seen.append(each.value[0])

        hit = struck(take, step)
        take()
        assert seen == expected, step
        assert kind in ("follow", "watch") or not list(stream)
        return hit

    at_every_line(trial)


def test_a_stream_of_leaders_goes_on(db):
    def trial(step):
        leaders = db.leaders("office")
        assert next(leaders) is None
        with db.elect("office", step):
            seen = []
            hit = struck(lambda: seen.append(next(leaders)), step)
            assert (seen or [next(leaders)])[0].value == step
        assert next(leaders) is None
        return hit

    at_every_line(trial)


def test_a_stream_that_cannot_go_on_says_so_every_time(db):
    db.append("trimmed", 1, 2)
    db.trim("trimmed", before=2)
    stream = db.records("trimmed", start=1)
    for _ in range(2):
        with pytest.raises(Compacted):
            next(stream)


def test_a_write_is_applied_at_most_once_and_the_next_gets_its_own_answer(db):
    def trial(step):
        hit = struck(lambda: db.append("once", step), step)
        assert db.save("next", step) == db.read("next").revision
        return hit

    at_every_line(trial)
    values = [record.value for record in db.records("once")]
    assert values and len(values) == len(set(values))


@pytest.mark.parametrize("kind", ["lock", "waiter", "session"])
def test_nothing_stays_held(lone, kind):
    db, names = lone.client(), []

    def use(name):
        if kind == "session":
            with db.session(ttl=600) as session:
                db.save(name, 1, session=session)
        else:
            with contextlib.suppress(Conflict), db.lock(name, ttl=600, wait=0):
                pass

    def trial(step):
        names.append(name := f"{kind}/{step}")
        with db.lock(name) if kind == "waiter" else contextlib.nullcontext():
            return struck(lambda: use(name), step)

    at_every_line(trial)
    wait_until(lambda: not db.read_many(names) and not any(map(db.leader, names)), "their end")


@pytest.mark.parametrize("function", ["__exit__", "_leave"])
def test_a_block_whose_exit_never_runs_is_over_all_the_same(db, function):
    def trace(frame, *_):
        if frame.f_code.co_filename.startswith(FOLDER) and frame.f_code.co_name == function:
            raise Interrupt

    for held in db.lock("unleft", ttl=600), db.session(ttl=600):
        with pytest.raises(Interrupt), held:
            db.save("unleft", 1, session=getattr(held, "session", held))
            sys.settrace(trace)
        wait_until(lambda: not db.read_many(["unleft"]), "its end")


def test_a_signals_time_out_is_not_taken_for_the_sockets(db, monkeypatch):
    def recv(*_):
        raise TimeoutError("from an alarm")

    monkeypatch.setattr("socket.socket.recv", recv)
    with pytest.raises(TimeoutError, match="alarm"):
        db.status()
