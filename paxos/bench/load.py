"""Steady loads against any cluster, through the public clients."""

import asyncio
import itertools
import random
from array import array
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from time import perf_counter
from typing import Any, Literal, NamedTuple

from paxos import AsyncClient, Client, PaxosError, Unavailable

PREFIX = "paxos-bench/"
KEYS = [f"{PREFIX}{number:04d}" for number in range(10_000)]  # 16 bytes each
VALUE_BYTES = 256
PLANNED_REQUESTS = 1 << 17

Options = dict[str, Any]  # for the clients' constructors
Result = dict[str, Any]


class Load(NamedTuple):
    """One workload: where its calls go, how many at once, and of what kind."""

    target: Literal["leader", "follower", "all"]
    connections: int  # to each node of the target
    in_flight: int  # over all connections
    read_percent: int = 0
    value_bytes: int = VALUE_BYTES
    consistency: Literal["current", "stale"] = "current"


# large-write is last because it leaves large values behind.
LOADS = {
    "write-latency": Load("leader", 1, 1),
    "write-throughput": Load("leader", 4, 256),
    "read-latency": Load("follower", 1, 1, read_percent=100),
    "stale-read-latency": Load("follower", 1, 1, read_percent=100, consistency="stale"),
    "read-throughput": Load("all", 1, 256, read_percent=100),
    "mixed": Load("all", 1, 256, read_percent=90),
    "many-clients": Load("leader", 64, 64),
    "large-write": Load("leader", 4, 16, value_bytes=65536),
}


def leader_first(client: Client) -> list[str]:
    """The addresses of the full replicas that are up."""
    status = client.status()
    members = [each for each in status["members"] if each["type"] == "full" and each["reachable"]]
    members.sort(key=lambda member: member["name"] != status["leader"])
    if not members or members[0]["name"] != status["leader"]:
        raise Unavailable("the cluster has no leader")
    return [member["address"] for member in members]


def fill(address: str, options: Options) -> None:
    _for_each_key(address, options, lambda db, key: db.save(key, random.randbytes(VALUE_BYTES)))


def clear(address: str, options: Options) -> None:
    _for_each_key(address, options, lambda db, key: db.delete(key))


def _for_each_key(
    address: str, options: Options, call: Callable[[AsyncClient, str], Awaitable[object]]
) -> None:
    async def run() -> None:
        async with AsyncClient(address, **options) as client:
            for at in range(0, len(KEYS), 250):
                await asyncio.gather(*(call(client, key) for key in KEYS[at : at + 250]))

    asyncio.run(run())


def measure(load: Load, nodes: Sequence[str], options: Options, seconds: float) -> Result:
    """Warm up for a fifth of `seconds`, then measure for `seconds`. `nodes` is leader first."""
    targets = {"leader": nodes[:1], "follower": nodes[-1:], "all": nodes}[load.target]
    run = _Run(load, seconds)
    if load.in_flight == 1:
        with Client(targets[0], **options) as client:
            run.block(client)
    else:
        asyncio.run(run.pipeline([*targets] * load.connections, options))
    return run.result()


class _Run:
    """One run of a load. It shares a processor with the nodes, so it draws its inputs first."""

    def __init__(self, load: Load, seconds: float) -> None:
        self._load = load
        self._seconds = seconds
        self._requests = _plan(load)
        self._start = perf_counter() + seconds / 5
        self._end = self._start + seconds
        self._latencies_s = array("d")
        self._errors = 0
        self._last_error: PaxosError | None = None

    def block(self, client: Client) -> None:
        began = perf_counter()
        for key, value in self._requests:
            try:
                if value is None:
                    client.read(key, consistency=self._load.consistency)
                else:
                    client.save(key, value)
            except PaxosError as error:
                now = self._failed(error)
            else:
                if self._start < (now := perf_counter()) < self._end:
                    self._latencies_s.append(now - began)
            if (began := now) >= self._end:
                return

    async def pipeline(self, addresses: Sequence[str], options: Options) -> None:
        async with AsyncExitStack() as stack:
            clients = [
                await stack.enter_async_context(AsyncClient(address, **options))
                for address in addresses
            ]
            shares = itertools.islice(itertools.cycle(clients), self._load.in_flight)
            await asyncio.gather(*map(self._one_at_a_time, shares))

    async def _one_at_a_time(self, client: AsyncClient) -> None:
        read, save, record = client.read, client.save, self._latencies_s.append
        start, end, consistency = self._start, self._end, self._load.consistency
        began = perf_counter()
        for key, value in self._requests:
            try:
                await (read(key, consistency=consistency) if value is None else save(key, value))
            except PaxosError as error:
                now = self._failed(error)
            else:
                if start < (now := perf_counter()) < end:
                    record(now - began)
            if (began := now) >= end:
                return

    def _failed(self, error: PaxosError) -> float:
        self._errors += 1
        self._last_error = error
        return perf_counter()

    def result(self) -> Result:
        if not (ordered := sorted(self._latencies_s)):
            raise self._last_error or Unavailable(f"no call finished in {self._seconds} s")
        rate = len(ordered) / self._seconds
        return {
            "ops_per_s": round(rate, 1),
            "mb_per_s": round(rate * self._load.value_bytes / 1e6, 2),
            "p50_ms": round(ordered[len(ordered) // 2] * 1000, 3),
            "p99_ms": round(ordered[len(ordered) * 99 // 100] * 1000, 3),
            "errors": self._errors,
        }


def _plan(load: Load) -> Iterator[tuple[str, bytes | None]]:
    """Endless requests: a key, and the value to save or None to read."""
    values = [random.randbytes(load.value_bytes) for _ in range(100 - load.read_percent)]
    choices = [*values, *[None] * load.read_percent]
    keys = random.choices(KEYS, k=PLANNED_REQUESTS)
    return itertools.cycle(list(zip(keys, random.choices(choices, k=len(keys)), strict=True)))
