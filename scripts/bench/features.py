"""Measure the document store's features on three nodes, through the public clients.

  watch        from starting a save until the last of --watchers has the change
  lock         from starting a release until a waiter at another node holds the lock
  transaction  100 documents of 1 KiB, each with a condition
  merge        a save of a 1 MB text, where each side has changed 100 lines since the base
  past         after --documents small writes, at most 100,000, to a tenth as many keys and a busy
               one: a watch that replays them, that key's history, and a listing as of halfway
  list         over --documents of 1 KiB: all, a prefix, and a selector that matches 100

These are timed at two sizes: a tenth of --documents, and then all. Where they can,
they go through Python, the command line (whose times include starting Python) and HTTP.

  ttl            saves with a time to live, beside plain ones
  expiry         from one deadline that all the documents share, until the last is gone
  ranges         count; a short listing in reverse; all the keys; a listing after deletions
  delete-prefix  of all the documents
  increment      one counter and 16 processes, beside plain saves; a tenth as many calls
  mirror, queue  starting a mirror and following a save; putting and taking jobs
  holders        a semaphore and a registration, beside a hundredth as many others
  own-types      encode=, decode= and merge=, on a set of as many numbers
  crowds         saves for --seconds, while --crowd, or a tenth as many, wait for something else

Each checks its answer.
"""

import argparse
import asyncio
import itertools
import random
import resource
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from time import perf_counter

import report
import sizes
from crowds import crowds
from rig import Rig, cluster, key
from ways import Row, Ways, expect

from paxos import AsyncClient, Document
from paxos.bench.load import VALUE_BYTES
from paxos.limits import DEFAULT_HISTORY_VERSIONS, LONG_POLL_S

Timings = Iterator[tuple[str, list[float]]]  # what was measured, and each time in seconds

DOCUMENT_BYTES = 1024
TEXT_BYTES = 1_000_000
SELECTED = 100
ROUND_WRITES = 100
PARKING_S = 0.25  # for watchers to ask again, or a waiter to join the queue
LINES: dict[str, Callable[[int], str]] = {
    "distinct lines": lambda number: f"line {number:034d}",
    "identical lines": lambda number: "all alike",
    "short lines of three kinds": lambda number: random.choice(["", "}", "end"]),
}


def watch(rig: Rig, arguments: argparse.Namespace) -> Timings:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    addresses = [daemon.address for daemon in rig.leader_first()]

    async def measure(connections: int) -> list[float]:
        async with AsyncExitStack() as stack:
            writer, *clients = [
                await stack.enter_async_context(AsyncClient(address, **rig.options))
                for address in itertools.islice(itertools.cycle(addresses), connections + 1)
            ]
            after = await writer.revision()
            shares = itertools.islice(itertools.cycle(clients), arguments.watchers)
            streams = [db.watch("watched", after=after) for db in shares]
            times_s = []
            for number in range(arguments.repeats + 1):
                changes = asyncio.gather(*map(anext, streams))
                await asyncio.sleep(PARKING_S)
                began = perf_counter()
                await writer.save("watched", number)
                seen = await changes
                times_s.append(perf_counter() - began)
                expect({change.value for change in seen}, {number}, "a watcher's change")
            return times_s[1:]  # the first includes connecting

    for connections in (len(addresses), arguments.watchers):
        name = f"one write to {arguments.watchers:,} watchers on {connections:,} connections"
        yield name, asyncio.run(measure(connections))


def lock(rig: Rig, arguments: argparse.Namespace) -> Timings:
    async def measure(first: str, second: str) -> list[float]:
        async with (
            AsyncClient(first, **rig.options) as one,
            AsyncClient(second, **rig.options) as other,
        ):
            held, times_s = one.lock("lock"), []
            await held.acquire()
            for db in itertools.islice(itertools.cycle([other, one]), arguments.repeats):
                wanted = db.lock("lock")
                taking = asyncio.create_task(wanted.acquire())
                await asyncio.sleep(PARKING_S)
                expect(taking.done(), False, "a waiter did not wait")
                began = perf_counter()
                releasing = asyncio.create_task(held.release())
                await taking
                times_s.append(perf_counter() - began)
                await releasing
                expect(wanted.token > held.token, True, "the token did not rise")
                held = wanted
            await held.release()
            return times_s

    _, *followers = (daemon.address for daemon in rig.leader_first())
    yield "lock hand-over", asyncio.run(measure(*followers))


def transaction(rig: Rig, arguments: argparse.Namespace) -> Timings:
    values = {f"many/{number}": random.randbytes(DOCUMENT_BYTES) for number in range(100)}
    with rig.client(rig.leader_first()[0]) as db:
        revision, times_s = db.transact(save=values), []
        for _ in range(arguments.repeats):
            began = perf_counter()
            revision = db.transact(expect=dict.fromkeys(values, revision), save=values)
            times_s.append(perf_counter() - began)
        expect({doc.revision for doc in db.list("many/")}, {revision}, "the revisions")
    yield "transaction of 100 documents", times_s


def edited(lines: list[str], *sides: int) -> str:
    """Sides 1 and 3 each replace 100 lines, spread evenly and well apart from the other's."""
    lines, gap = list(lines), len(lines) // 400
    for side, number in itertools.product(sides, range(100)):
        lines[(4 * number + side) * gap] = f"edit {number} by side {side}"
    return "\n".join(lines)


def merge(rig: Rig, arguments: argparse.Namespace) -> Timings:
    for kind, line in LINES.items():
        lines: list[str] = []
        size = 0
        while size < TEXT_BYTES:
            lines.append(line(len(lines)))
            size += len(lines[-1]) + 1
        ours, times_s = edited(lines, 3), []
        with rig.client(rig.leader_first()[0]) as db:
            for _ in range(min(arguments.repeats, 5)):
                base = db.save("text", edited(lines))
                db.save("text", edited(lines, 1))
                began = perf_counter()
                db.save("text", ours, base=base)
                times_s.append(perf_counter() - began)
                expect(db.read("text").value, edited(lines, 1, 3), f"the merge of {kind}")
        yield f"merge of 1 MB, {kind}", times_s


def past(rig: Rig, arguments: argparse.Namespace) -> Timings:
    writes = min(arguments.documents, DEFAULT_HISTORY_VERSIONS)
    keys = [f"past/{number}" for number in range(max(1, writes // 10))]
    value, rounds = random.randbytes(VALUE_BYTES), range(-(-writes // ROUND_WRITES))

    async def write() -> list[int]:
        """Returns the busy key's revisions."""
        async with AsyncClient(rig.nodes, **rig.options) as db:
            revisions = []
            for _ in rounds:
                chosen = [*random.choices(keys, k=ROUND_WRITES - 1), "past/busy"]
                revisions += (await asyncio.gather(*(db.save(k, value) for k in chosen)))[-1:]
            return revisions

    with rig.client(rig.leader_first()[-1]) as db:
        before, busy = db.revision(), asyncio.run(write())
        changes = len(rounds) * ROUND_WRITES
        watched, times_s = _drained(itertools.islice(db.watch("past/", after=before), changes))
        expect(watched[-1].revision, busy[-1], "the last change")
        yield f"watch: replay {changes:,} changes", times_s
        versions, times_s = _drained(db.history("past/busy"))
        expect([each.revision for each in versions], busy[::-1], "the history")
        yield f"history: {len(busy):,} versions among them", times_s
        halfway = busy[len(busy) // 2]
        listed, times_s = _drained(db.list("past/", at=halfway))
        then = {each.key: each for each in watched if each.revision <= halfway}
        expect(listed, [then[name] for name in sorted(then)], "the listing")
        yield f"list about {len(keys):,} documents as they were halfway", times_s


def _drained(stream: Iterator[Document]) -> tuple[list[Document], list[float]]:
    began = perf_counter()
    return list(stream), [perf_counter() - began]


def listing(rig: Rig, arguments: argparse.Namespace) -> Timings:
    count = arguments.documents
    rare = set(random.sample(range(count), min(SELECTED, count)))
    rig.fill(count, DOCUMENT_BYTES, lambda n: {"env": "prod", "tier": "db" if n in rare else "web"})
    with rig.client(rig.leader_first()[-1]) as db:
        few = arguments.repeats
        for name, stream, wanted, repeats in [
            ("list all", partial(db.list, "bench/"), count, 1),
            ("list a prefix", partial(db.list, key(0)[:-2]), min(100, count), few),
            ("selector", partial(db.list, "bench/", selector="env=prod,tier=db"), len(rare), few),
        ]:
            times_s = []
            for _ in range(repeats):
                began = perf_counter()
                found = sum(1 for _ in stream())
                times_s.append(perf_counter() - began)
                expect(found, wanted, name)
            yield f"{name}: {wanted:,} of {count:,} documents", times_s


FEATURES = {
    "watch": watch,
    "lock": lock,
    "transaction": transaction,
    "merge": merge,
    "past": past,
    "list": listing,
}
SIZED: dict[str, Callable[..., Iterator[Row]]] = {
    "ttl": sizes.ttl,
    "expiry": sizes.expiry,
    "ranges": sizes.ranges,
    "delete-prefix": sizes.delete_prefix,
    "increment": sizes.increment,
    "mirror": sizes.mirror,
    "holders": sizes.holders,
    "own-types": sizes.own_types,
    "queue": sizes.queue,
    "crowds": crowds,
}


def main(arguments: argparse.Namespace) -> None:
    if chosen := [name for name in arguments.names if name in FEATURES]:
        with cluster() as rig:
            report.heading("Feature", "Median, ms", "Slowest, ms", "Tries")
            for feature in chosen:
                for name, times_s in FEATURES[feature](rig, arguments):
                    ranks = (report.percentile_ms(times_s, percent) for percent in (50, 100))
                    report.row(name, *ranks, len(times_s))
    if chosen := [name for name in arguments.names if name in SIZED]:
        measures = "Time, ms", "A second", "Slowest other write, ms", "Elections"
        report.heading("Feature", "Size", "Through", *measures)
        for feature in chosen:
            at_two_sizes(feature, arguments)


def at_two_sizes(feature: str, arguments: argparse.Namespace) -> None:
    measure, large = SIZED[feature], arguments.documents
    if feature == "crowds":
        measure, large = partial(measure, for_s=arguments.seconds), arguments.crowd
    with cluster(http=True) as rig:
        ways, elections = Ways(rig, arguments.repeats), rig.elections()
        with ways.db:
            for size in large // 10 or 1, large:
                for row in measure(ways, size):
                    before, elections = elections, rig.elections()
                    time_ms, other_ms = (s and s * 1000 for s in (row.time_s, row.bystander_s))
                    cells = time_ms, row.per_s, other_ms, elections - before
                    report.row(row.name, size, row.through, *cells)


if __name__ == "__main__":
    parser = report.command_line(__doc__)
    parser.add_argument("--documents", type=report.positive(int), default=100_000, help="(100000)")
    parser.add_argument("--watchers", type=report.positive(int), default=1000, help="(1000)")
    parser.add_argument("--repeats", type=report.positive(int), default=20, help="(20)")
    parser.add_argument("--crowd", type=report.positive(int), default=10_000, help="(10000)")
    parser.add_argument(
        "--seconds", type=report.positive(float), default=LONG_POLL_S, help="(5: one long poll)"
    )
    report.run(main, parser, [*FEATURES, *SIZED])
