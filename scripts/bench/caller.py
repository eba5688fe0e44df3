"""Times saves, then reads, through one interface. Usage: caller.py JOB_AS_JSON

wide.py runs one of these for each row, since a reactor can run only once in a process.
"""

import asyncio
import http.client
import itertools
import json
import random
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from time import perf_counter
from typing import Any, NamedTuple

from report import BenchError, percentile_ms
from rig import key, run_python
from twisted.internet import defer, task

from paxos import AsyncClient, Client, NodeService, TwistedClient
from paxos.launch import is_ready
from paxos.tls import Credentials

PLANNED_KEYS = 1 << 17


class Job(NamedTuple):
    interface: str
    in_flight: int
    keys: int
    value_bytes: int
    seconds: float
    node: dict[str, str]  # the options of the node to call, or to embed
    options: dict[str, Any]  # for clients


class Blocking:
    """Gives `Client` the shape of the others, so that one loop times them all."""

    def __init__(self, job: Job) -> None:
        self._db = Client(job.node["listen"], **job.options)

    async def save(self, key: str, value: bytes) -> object:
        return self._db.save(key, value)

    async def read(self, key: str) -> object:
        return self._db.read(key)

    async def status(self) -> Any:
        return self._db.status()


class CommandLine(Blocking):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        given = job.options | {"nodes": job.node["listen"]}
        self._options = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]

    async def save(self, key: str, value: bytes) -> object:
        return run_python("-m", "paxos", "save", key, *self._options, given=value)

    async def read(self, key: str) -> object:
        return run_python("-m", "paxos", "read", key, *self._options)


class Http(Blocking):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._connection = http.client.HTTPConnection(job.node["http"], timeout=30)
        if tls_dir := job.options.get("tls_dir"):
            tls = Credentials(tls_dir).client_context()
            self._connection = http.client.HTTPSConnection(
                job.node["http"], timeout=30, context=tls
            )

    async def save(self, key: str, value: bytes) -> object:
        return self._request("PUT", key, value, {"Content-Type": "application/octet-stream"})

    async def read(self, key: str) -> object:
        return self._request("GET", key, None, {})

    def _request(self, verb: str, key: str, body: bytes | None, headers: dict[str, str]) -> bytes:
        self._connection.request(verb, f"/docs/{key}", body, headers)
        response = self._connection.getresponse()
        if response.status >= 300:
            raise BenchError(f"{verb} answered {response.status}: {response.read()!r}")
        return response.read()


async def measure(
    job: Job, keys: Iterator[str], db: Any, gather: Callable[[list[Any]], Awaitable[object]]
) -> None:
    """Prints the rate, p50 and p99 of saves, the same of reads, and the share of local reads."""
    value = random.randbytes(job.value_bytes)

    async def timed(call: Callable[[str], Awaitable[object]]) -> list[float]:
        times_s: list[float] = []

        async def one_at_a_time(end: float) -> None:
            began = perf_counter()
            for each in keys:
                await call(each)
                times_s.append((now := perf_counter()) - began)
                if (began := now) >= end:
                    return

        for seconds in (job.seconds / 5, job.seconds):  # the first warms up
            times_s.clear()
            start = perf_counter()
            await gather([one_at_a_time(start + seconds) for _ in range(job.in_flight)])
        rate = len(times_s) / (perf_counter() - start)
        return [rate, percentile_ms(times_s, 50), percentile_ms(times_s, 99)]

    saves = await timed(lambda each: db.save(each, value))
    before = (await db.status())["counters"]
    reads = await timed(db.read)
    after = (await db.status())["counters"]
    local, quorum = (after.get(n, 0) - before.get(n, 0) for n in ("local_reads", "quorum_reads"))
    print(json.dumps([*saves, *reads, 100 * local / (local + quorum)]))


async def on_asyncio(job: Job, keys: Iterator[str]) -> None:
    def gather(calls: list[Coroutine[Any, Any, None]]) -> Awaitable[object]:
        return asyncio.gather(*calls)

    if job.interface == "AsyncClient":
        async with AsyncClient(job.node["listen"], **job.options) as db:
            await measure(job, keys, db, gather)
    else:
        fronts = {"Client": Blocking, "command line": CommandLine, "HTTP": Http}
        await measure(job, keys, fronts[job.interface](job), gather)


async def on_twisted(reactor: Any, job: Job, keys: Iterator[str]) -> None:
    def gather(calls: list[Coroutine[Any, Any, None]]) -> Awaitable[object]:
        return defer.gatherResults(map(defer.Deferred.fromCoroutine, calls), consumeErrors=True)

    if job.interface == "TwistedClient":
        async with TwistedClient(job.node["listen"], **job.options) as db:
            await measure(job, keys, db, gather)
        return
    settings: dict[str, Any] = job.node
    node = NodeService(timeout=job.options["timeout"], **settings)
    node.startService()
    try:
        db = await node.client()
        while not all(map(is_ready, (await db.status())["members"])):
            await task.deferLater(reactor, 0.05)
        await measure(job, keys, db, gather)
    finally:
        await node.stopService()


if __name__ == "__main__":
    job = Job(*json.loads(sys.argv[1]))
    # Drawn first: holding up the reactor for this would cost an embedded node its lease.
    keys = itertools.cycle([*map(key, random.choices(range(job.keys), k=PLANNED_KEYS))])
    if job.interface in ("TwistedClient", "embedded"):
        task.react(on_twisted, [job, keys])
    else:
        asyncio.run(on_asyncio(job, keys))
