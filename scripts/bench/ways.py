"""What the features that are timed at two sizes share: three ways in, a bystander and a row."""

import asyncio
import json
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from report import BenchError
from rig import PATIENCE_S, Rig, run_python

from paxos import AsyncClient

T = TypeVar("T")

IN_FLIGHT = 256
BYSTANDER_PAUSE_S = 0.005
COMMAND_TRIES = 3  # each starts Python anew


class Row(NamedTuple):
    """One measurement."""

    name: str
    through: str = "Python"
    time_s: float | None = None
    per_s: float | None = None
    bystander_s: float | None = None  # the slowest write that another client made meanwhile


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise BenchError(f"wrong answer: {what}")


def timed(action: Callable[[], T]) -> tuple[T, float]:
    began = perf_counter()
    return action(), perf_counter() - began


def fetch(address: str, method: str, path: str, body: str | None = None) -> bytes:
    connection = HTTPConnection(address, timeout=PATIENCE_S)
    try:
        connection.request(method, path, body)
        answer = connection.getresponse()
        if answer.status >= 300:
            raise BenchError(f"{method} {path} gave {answer.status}: {answer.read()!r}")
        return answer.read()
    finally:
        connection.close()


class Ways:
    """One follower, through Python, the command line and HTTP."""

    def __init__(self, rig: Rig, repeats: int) -> None:
        self.rig, self.repeats = rig, repeats
        node = rig.leader_first()[-1]
        self.db, self._node, self._web = rig.client(node), node, rig.settings[node.name]["http"]

    def command(self, *words: object) -> str:
        options = "--nodes", self._node.address, "--timeout", self.db.timeout
        return run_python("-m", "paxos", *words, *options).decode()

    def http(self, method: str, path: str, body: str | None = None) -> Any:
        return json.loads(fetch(self._web, method, f"/docs/{path}", body))

    def each(self, name: str, wanted: object, *calls: Callable[[], object]) -> Iterator[Row]:
        """The median time of a call in each way. All must give the same answer."""
        for through, call in zip(THROUGH, calls, strict=True):
            tries = min(self.repeats, COMMAND_TRIES) if through == THROUGH[1] else self.repeats
            answers, times_s = zip(*(timed(call) for _ in range(tries)), strict=True)
            expect(list(answers), [wanted] * tries, f"{name}, through {through}")
            yield Row(name, through, median(times_s))

    def together(self, work: Callable[[AsyncClient], Awaitable[object]], count: int) -> float:
        """The time for `count` runs of `work` at once, at the leader."""

        async def run(address: str) -> float:
            async with AsyncClient(address, **self.rig.options) as db:
                await db.save("warm", 0)
                began = perf_counter()
                await asyncio.gather(*(work(db) for _ in range(count)))
                return perf_counter() - began

        return asyncio.run(run(self.rig.leader_first()[0].address))

    @contextmanager
    def bystander(self) -> Iterator[list[float]]:
        """The time of each small write that another client makes during the block."""
        times_s: list[float] = []
        over = threading.Event()

        def write() -> None:
            while not (times_s and over.wait(BYSTANDER_PAUSE_S)):
                times_s.append(timed(lambda: db.save("bystander", 0))[1])

        with self.rig.client() as db, ThreadPoolExecutor(1) as pool:
            db.save("bystander", 0)
            writing = pool.submit(write)
            try:
                yield times_s
            finally:
                over.set()
            writing.result()


THROUGH = "Python", "command line", "HTTP"
