"""Reads and writes from clients that sit beside their nodes."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import report
from network import HOSTS, Network
from stores import CALL_LIMIT_S, Store

from paxos.bench.load import VALUE_BYTES
from paxos.bench.scratch import wait_until

READ_EVERY_S = 0.04
WRITE_EVERY_S = 0.2
MAX_IN_FLIGHT = 1000  # at each node


class Outcome(NamedTuple):
    began: float
    ended: float
    failed: bool

    @property
    def took_s(self) -> float:
        return self.ended - self.began


Calls = list[Future[Outcome]]


def _timed(call: Callable[[], None]) -> Outcome:
    began, failed = time.monotonic(), False
    try:
        call()
    except report.FAILURES:
        failed = True
    return Outcome(began, time.monotonic(), failed)


class Traffic:
    """Calls start on a schedule. If each waited for the last, a stall would count only once."""

    def __init__(self, cleanup: ExitStack, network: Network, store: Store) -> None:
        self._store = store
        self._pools = [
            ThreadPoolExecutor(MAX_IN_FLIGHT, initializer=partial(network.enter, node))
            for node in range(len(HOSTS))
        ]
        for pool in self._pools:
            cleanup.callback(pool.shutdown, wait=False, cancel_futures=True)
        # Connecting is kept out of the figures.
        for start in (partial(self.write, key="read"), self.read):
            if any(call.result().failed for call in [*map(start, range(len(HOSTS)))]):
                raise report.BenchError("a first call failed")

    def read(self, node: int) -> Future[Outcome]:
        return self._pools[node].submit(_timed, partial(self._store.read, node, "read"))

    def write(self, node: int, key: str = "small", size: int = VALUE_BYTES) -> Future[Outcome]:
        call = partial(self._store.write, node, key, random.randbytes(size))
        return self._pools[node].submit(_timed, call)

    @contextmanager
    def flowing(self, nodes: Sequence[int]) -> Iterator[tuple[Calls, Calls]]:
        """Yields the reads and the small writes."""
        with ExitStack() as stack:
            reads = stack.enter_context(_repeated(self.read, nodes, READ_EVERY_S))
            yield reads, stack.enter_context(_repeated(self.write, nodes, WRITE_EVERY_S))

    def failover_s(self) -> float:
        """From the leader's freezing until each survivor has answered a write sent after it."""
        leader, *survivors = self._store.leader_first()

        def answered_at(writes: Calls) -> list[float]:
            outcomes = [write.result() for write in writes if write.done()]
            return [each.ended for each in outcomes if not each.failed]

        with self.flowing(survivors), ExitStack() as stack:
            time.sleep(random.uniform(0.5, 1))  # so as to fall anywhere in a sync or a heartbeat
            began = time.monotonic()
            self._store.freeze(leader)
            probes = [
                stack.enter_context(_repeated(self.write, [node], self._store.resend_s))
                for node in survivors
            ]
            wait_until(lambda: all(map(answered_at, probes)), "a failover", limit_s=CALL_LIMIT_S)
        return max(min(answered_at(writes)) for writes in probes) - began


@contextmanager
def _repeated(
    start: Callable[[int], Future[Outcome]], nodes: Sequence[int], every_s: float
) -> Iterator[Calls]:
    calls, stopping = [*map(start, nodes)], threading.Event()

    def repeat() -> None:
        while not stopping.wait(every_s / len(nodes)):
            calls.append(start(nodes[len(calls) % len(nodes)]))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield calls
    finally:
        stopping.set()
        thread.join()
