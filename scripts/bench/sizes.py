"""Expiry, ranges, counters and recipes, each on a given number of documents. See features.py."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import Any

from rig import FILL_BATCH_DOCUMENTS, PATIENCE_S
from ways import IN_FLIGHT, THROUGH, Row, Ways, expect, timed

from paxos import AsyncClient, Client
from paxos.bench.load import VALUE_BYTES
from paxos.bench.scratch import wait_until

VALUE = "v" * VALUE_BYTES
PROCESSES = 16
SLOW_SHARE = 10  # what goes one call at a time is done for one document in so many
HOLDER_SHARE = 100
HOUR_S = 3600


def names(prefix: str, size: int) -> list[str]:
    return [f"{prefix}{number:010d}" for number in range(size)]


def in_batches(ways: Ways, keys: list[str], change: Callable[[list[str]], Any]) -> float:
    """`change` gives the arguments of each transaction. Returns the time taken."""
    step = FILL_BATCH_DOCUMENTS
    batches = (keys[at : at + step] for at in range(0, len(keys), step))

    async def work(db: AsyncClient) -> None:
        for batch in batches:
            await db.transact(**change(batch))

    return ways.together(work, 4)


def fill(ways: Ways, keys: list[str], ttl: Callable[[], float | None] = lambda: None) -> float:
    return in_batches(ways, keys, lambda some: {"save": dict.fromkeys(some, VALUE), "ttl": ttl()})


def _save_all(keys: Iterator[str], ttl: float | None) -> Callable[[AsyncClient], Any]:
    async def work(db: AsyncClient) -> None:
        for key in keys:
            await db.save(key, VALUE, ttl=ttl)

    return work


def ttl(ways: Ways, size: int) -> Iterator[Row]:
    for name, ttl_s in ("plain saves", None), ("saves with a ttl", HOUR_S):
        keys = names(f"ttl/{size}/{ttl_s}/", size)
        time_s = ways.together(_save_all(iter(keys), ttl_s), IN_FLIGHT)
        expect(ways.db.read(keys[-1]).expires_at is None, ttl_s is None, "the deadline")
        yield Row(f"{name}, {IN_FLIGHT} in flight", time_s=time_s, per_s=size / time_s)
    yield from ways.each(
        "one more save with a ttl",
        True,
        lambda: ways.db.save("ttl/one", VALUE, ttl=HOUR_S) > 0,
        lambda: int(ways.command("save", "ttl/one", VALUE, "--ttl", HOUR_S)) > 0,
        lambda: ways.http("PUT", f"ttl/one?ttl={HOUR_S}", VALUE)["revision"] > 0,
    )


def expiry(ways: Ways, size: int) -> Iterator[Row]:
    """The first fill shows how far off the deadline must be for the second to end before it."""
    keys, db = names(prefix := f"expiry/{size}/", size), ways.db
    lead_s = 2 * fill(ways, keys) + 1
    due = time.monotonic() + lead_s
    fill(ways, keys, lambda: max(0.1, due - time.monotonic()))
    expect(db.count(prefix), size, "keys expired early, or took too long to save")
    time.sleep(max(0, due - time.monotonic()))
    with ways.bystander() as writes_s:
        wait_until(lambda: not any(db.list(prefix, limit=1)), "the expiry", limit_s=PATIENCE_S)
        time_s = time.monotonic() - due
    yield Row("expiry of all at one deadline", "-", time_s, size / time_s, max(writes_s))


def ranges(ways: Ways, size: int) -> Iterator[Row]:
    keys, db = names(prefix := f"ranges/{size}/", size), ways.db
    fill(ways, keys)
    yield from ways.each(
        "count",
        size,
        lambda: db.count(prefix),
        lambda: int(ways.command("count", prefix)),
        lambda: ways.http("GET", f"?count&prefix={prefix}")["count"],
    )

    def keys_of(query: str) -> list[str]:
        page = ways.http("GET", f"?prefix={prefix}&keys_only&{query}")
        return [each["key"] for each in page["documents"]]

    end, command = keys[size // 2], partial(ways.command, "list", prefix, "--keys-only")
    yield from ways.each(
        "list 10 keys, back from the middle",
        keys[: size // 2][::-1][:10],
        lambda: [d.key for d in db.list(prefix, end=end, reverse=True, limit=10, keys_only=True)],
        lambda: command("--end", end, "--reverse", "--limit", 10).split(),
        lambda: keys_of(f"end={end}&reverse&limit=10"),
    )
    found, time_s = timed(lambda: [doc.key for doc in db.list(prefix, keys_only=True)])
    expect(found, keys, "the keys")
    yield Row("list all the keys", time_s=time_s, per_s=size / time_s)
    in_batches(ways, keys[:-1], lambda some: {"delete": some})
    yield from ways.each(
        "list the one key that deletions have left",
        keys[-1:],
        lambda: [doc.key for doc in db.list(prefix, limit=1, keys_only=True)],
        lambda: command("--limit", 1).split(),
        lambda: keys_of("limit=1"),
    )


def delete_prefix(ways: Ways, size: int) -> Iterator[Row]:
    prefix = f"deleted/{size}/"
    calls: list[Callable[[], int]] = [
        lambda: ways.db.delete_prefix(prefix),
        lambda: int(ways.command("delete", "--prefix", prefix)),
        lambda: ways.http("DELETE", f"?prefix={prefix}")["count"],
    ]
    for through, call in zip(THROUGH, calls, strict=True):
        fill(ways, names(prefix, size))
        with ways.bystander() as writes_s:
            count, time_s = timed(call)
        expect((count, ways.db.count(prefix)), (size, 0), "the number deleted")
        yield Row("delete a prefix", through, time_s, size / time_s, max(writes_s))


def _hammer(nodes: str, key: str, count: int, adding: bool, barrier: Any) -> tuple[float, float]:
    with Client(nodes, timeout=PATIENCE_S) as db:
        db.save("warm", 0)
        barrier.wait(PATIENCE_S)
        began = time.monotonic()
        for number in range(count):
            db.increment(key) if adding else db.save(key, number)
        return began, time.monotonic()


def increment(ways: Ways, size: int) -> Iterator[Row]:
    each, leader = max(1, size // SLOW_SHARE // PROCESSES), ways.rig.leader_first()[0].address
    total, counter = each * PROCESSES, f"counter/{size}"
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(PROCESSES) as pool:
        for name, key in ("saves", "saved"), ("increments", counter):
            job = partial(_hammer, leader, key, each, key == counter, manager.Barrier(PROCESSES))
            jobs = [pool.submit(job) for _ in range(PROCESSES)]
            began, ended = zip(*(job.result() for job in jobs), strict=True)
            time_s = max(ended) - min(began)
            name = f"{total:,} {name} of one key by {PROCESSES} processes"
            yield Row(name, time_s=time_s, per_s=total / time_s)
    expect(ways.db.read(counter).value, total, "the counter")
    yield from ways.each(
        "one more increment",
        total,
        lambda: ways.db.increment(counter, 0),
        lambda: int(ways.command("increment", counter, "--by", 0)),
        lambda: ways.http("POST", f"{counter}?increment&by=0")["value"],
    )


def mirror(ways: Ways, size: int) -> Iterator[Row]:
    keys, db = names(prefix := f"mirror/{size}/", size), ways.db
    fill(ways, keys)
    began = time.monotonic()
    with db.mirror(prefix) as local:
        time_s = time.monotonic() - began
        expect(len(local), size, "the mirror's size")
        yield Row("start a mirror", time_s=time_s, per_s=size / time_s)
        times_s = [
            timed(lambda: local.wait_for(db.save(keys[0], "new")))[1] for _ in range(ways.repeats)
        ]
        expect(local[keys[0]], "new", "the mirror's value")
    yield Row("a save, until the mirror has it", time_s=median(times_s))


def queue(ways: Ways, size: int) -> Iterator[Row]:
    name, count = f"queue/{size}", max(ways.repeats, size // SLOW_SHARE)
    numbers = iter(range(count))

    async def put(db: AsyncClient) -> None:
        for _ in numbers:
            await db.queue(name).put(VALUE)

    time_s = ways.together(put, IN_FLIGHT)
    yield Row(f"put {count:,} jobs, {IN_FLIGHT} in flight", time_s=time_s, per_s=count / time_s)
    jobs = ways.db.queue(name)

    def do_one() -> None:
        with jobs.take() as job:
            expect(job.value, VALUE, "the job")

    time_s = median(timed(do_one)[1] for _ in range(ways.repeats))
    expect(ways.db.count(jobs.prefix), count - ways.repeats, "the jobs that are left")
    yield Row("take and finish one of them", time_s=time_s)


def holders(ways: Ways, size: int) -> Iterator[Row]:
    db, name, count = ways.db, f"holders/{size}", max(1, size // HOLDER_SHARE)
    for _ in range(count):
        session = db.execute(["open_session", HOUR_S])
        db.execute(["acquire", name, session, b"\xc0", count + 1])
        db.save(f"{name}/{session}", VALUE, session=session)

    def take_permit() -> None:
        with db.semaphore(name, count + 1, wait=0):
            pass

    def register() -> None:
        with db.register(f"{name}/mine", VALUE):
            pass

    for what, call in ("take and return a permit", take_permit), ("register and leave", register):
        time_s = median(timed(call)[1] for _ in range(ways.repeats))
        yield Row(f"{what}, beside {count:,} others", time_s=time_s)
    expect(db.count(f"{name}/"), count, "the others' registrations")


def own_types(ways: Ways, size: int) -> Iterator[Row]:
    key, address, times_s = f"types/{size}", ways.rig.leader_first()[-1].address, []
    with Client(address, encode=sorted, decode=set, **ways.rig.options) as db:
        db.save(key, set(range(size)))
        for number in range(size, size + ways.repeats):
            base = db.read(key)
            db.save(key, base.value | {number})
            edit = partial(db.save, key, base.value | {-number}, base=base)
            times_s.append(timed(partial(edit, merge=lambda _, ours, theirs: ours | theirs))[1])
        expect(len(db.read(key).value), size + 2 * ways.repeats, "the merged set")
    yield Row("merge a set, with one's own codec and merge", time_s=median(times_s))
