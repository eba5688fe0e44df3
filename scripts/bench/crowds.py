"""The speed of writes while a crowd waits for something else. See features.py."""

import asyncio
import itertools
import multiprocessing
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from rig import PATIENCE_S, Rig
from sizes import HOUR_S, VALUE
from ways import IN_FLIGHT, Row, Ways, expect, fetch

from paxos import AsyncClient
from paxos.bench.scratch import wait_until

CONNECTIONS = 30
WRITTEN_KEYS = 1000
PARKED_SHARE = 0.95  # the rest are between one long poll and the next
LOCK = "crowd/lock/{size}"  # the waiters of the last size are still in that one's queue

# What each member of a crowd awaits. The selectors' prefix is the one that is being written.
KINDS: dict[str, Callable[[AsyncClient, int, int], Awaitable[object]]] = {
    "watchers of a key": lambda db, n, _: anext(db.watch(f"crowd/idle/{n}", exact=True)),
    "watchers of a prefix": lambda db, n, _: anext(db.watch(f"crowd/idle/{n}/")),
    "watchers of a selector": lambda db, n, _: anext(db.watch("crowd/", selector=f"team=t{n}")),
    "waiters for a lock": lambda db, n, size: db.lock(LOCK.format(size=size), ttl=HOUR_S).acquire(),
}


def _wait(addresses: list[str], kind: str, size: int) -> None:
    """Runs in a process of its own, which ends if any of the crowd is woken or fails."""

    async def run() -> None:
        nodes = itertools.islice(itertools.cycle(addresses), CONNECTIONS)
        clients = itertools.cycle([AsyncClient(node, timeout=PATIENCE_S) for node in nodes])
        crowd = [asyncio.ensure_future(KINDS[kind](next(clients), n, size)) for n in range(size)]
        await next(asyncio.as_completed(crowd))

    asyncio.run(run())


def _has_parked(rig: Rig, least: float, most: float) -> bool:
    pages = [fetch(each["http"], "GET", "/metrics") for each in rig.settings.values()]
    counts = re.findall(rb"^paxos_watchers (\S+)", b"\n".join(pages), re.MULTILINE)
    return least <= sum(map(float, counts)) <= most


def _writes(ways: Ways, name: str, for_s: float) -> Row:
    numbers, ends = itertools.count(), []

    async def work(db: AsyncClient) -> None:
        ends.append(time.monotonic() + for_s)
        while time.monotonic() < ends[0]:
            key = f"crowd/busy/{next(numbers) % WRITTEN_KEYS}"
            await db.save(key, VALUE, labels={"team": "other"})

    with ways.bystander() as writes_s:
        time_s = ways.together(work, IN_FLIGHT)
    return Row(name, per_s=next(numbers) / time_s, bystander_s=max(writes_s))


def crowds(ways: Ways, size: int, for_s: float) -> Iterator[Row]:
    rig = ways.rig
    yield _writes(ways, "saves with nobody waiting", for_s)
    with ways.db.lock(LOCK.format(size=size), ttl=HOUR_S):
        for kind in KINDS:
            arguments = [node.address for node in rig.daemons], kind, size
            crowd = multiprocessing.get_context("spawn").Process(target=_wait, args=arguments)
            wait_until(partial(_has_parked, rig, 0, 0), "the last crowd to go", limit_s=PATIENCE_S)
            crowd.start()
            try:
                parked = partial(_has_parked, rig, PARKED_SHARE * size, size)
                wait_until(parked, f"the {kind}", limit_s=PATIENCE_S)
                row = _writes(ways, f"saves beside {kind}", for_s)
                expect(crowd.is_alive(), True, f"one of the {kind} was woken, or failed")
            finally:
                crowd.kill()
                crowd.join()
            yield row
