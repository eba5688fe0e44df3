"""The process that holds the test stores. It ends when its input does.

A request is a line: a number, then `open` or the address of a store to close. The answer is the
same number, then the store's address.
"""

import gc
import heapq
import itertools
import os
import sys
import traceback
from collections.abc import Callable
from random import Random
from typing import Any, NoReturn, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.task import react

from paxos.documents.store import DocumentStore
from paxos.net.clock import SteadyClock
from paxos.net.reactor import install
from paxos.net.tcp import TcpNetwork
from paxos.net.threads import in_thread
from paxos.node.config import configure
from paxos.node.node import Node
from paxos.sim.disk import Folder
from paxos.testing.cluster import hold_port

T = TypeVar("T")


class _HurriedClock(SteadyClock):
    """It skips the time that a new node spends waiting to be elected, then runs as any other."""

    def __init__(self, reactor: Any) -> None:
        super().__init__(reactor, _crash)
        self._skipped_s = 0.0
        self._hurried = True
        self._held: list[tuple[float, int, Callable[[], object]]] = []
        self._turns = itertools.count()

    def now(self) -> float:
        return super().now() + self._skipped_s

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        if self._hurried:
            heapq.heappush(self._held, (self.now() + delay_s, next(self._turns), callback))
        else:
            super().call_later(delay_s, callback)

    def skip_until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            due, _, callback = heapq.heappop(self._held)
            self._skipped_s += max(0.0, due - self.now())
            callback()
        self._hurried = False
        for due, _, callback in sorted(self._held):
            self.call_later(due - self.now(), callback)

    def run(self, job: Callable[[], T], done: Callable[[T], object], wait_s: float = 0.0) -> None:
        """It is the node's worker too. A disk in memory needs no thread."""
        self.call_later(0, lambda: done(job()))


class _Stores:
    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._open: dict[str, Node] = {}

    def listen(self) -> NoReturn:
        for line in sys.stdin:
            self._reactor.callFromThread(self._answer, *line.split())
        os._exit(0)

    def _answer(self, number: str, address: str) -> None:
        try:
            if address == "open":
                address = self._start()
            elif node := self._open.pop(address, None):
                node.stop()
                node.clock.stop()  # type: ignore[attr-defined]
            print(number, address, flush=True)
        except Exception as error:
            _crash(error)

    def _start(self) -> str:
        gc.collect()  # Closed stores are cycles, and may be large.
        clock, network = _HurriedClock(self._reactor), TcpNetwork(self._reactor, None, 1.0)
        with hold_port() as address:
            config = configure(name="a", cluster=f"a={address}")
            node = Node(
                config, Folder(), DocumentStore(), clock, network, lambda _: clock, Random(), _crash
            )
            node.start()
        clock.skip_until(lambda: node.info().sound_leader)
        self._open[address] = node
        return address


def _crash(error: Exception) -> NoReturn:
    traceback.print_exception(error)
    os._exit(1)


def _serve(reactor: Any) -> Any:
    gc.freeze()  # This keeps each collection quick.
    in_thread("requests", _Stores(reactor).listen)
    return Deferred()


if __name__ == "__main__":
    install()
    react(_serve)
