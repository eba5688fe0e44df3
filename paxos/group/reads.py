"""Reads that wait: until the local copy is recent enough, or until it has something new.

A read that has been cleared may be answered at any later moment. The state only moves forward,
through released slots, so a later answer is never an older one.
"""

import math
from collections import defaultdict, deque
from functools import partial
from typing import Any

from paxos import limits
from paxos.errors import InvalidRequest
from paxos.formats.client import ALIVE_S
from paxos.formats.frames import pack
from paxos.group.caller import Caller, ReadBatch, Trouble
from paxos.group.ticker import Ticker
from paxos.machine.base import StateMachine
from paxos.machine.failures import failure
from paxos.machine.waiters import attempt
from paxos.replica import Replica


class ReadGate:
    """Holds each batch of reads until it is cleared, and then adds it to its caller's `ready`."""

    def __init__(
        self, replica: Replica, machine: StateMachine, trouble: Trouble, ticker: Ticker
    ) -> None:
        self._replica, self._reads, self._counters = replica, replica.paxos.reads, replica.counters
        self._now, self._timing = replica.turn.now, replica.paxos.timing
        self._machine, self._trouble, self._ticker = machine, trouble, ticker
        # When to ask for another round. For a batch that waits for a slot, that is never.
        self._waiting: dict[ReadBatch, float] = {}

    def start(self, caller: Caller, mode: str, requests: list[Any], size: int = 0) -> None:
        """The caller is not woken for reads that are ready by the time that this returns."""
        count = len(requests)
        batch = ReadBatch(caller, mode, deque(requests), self._now(), size, count)
        if refusal := self._replica.refusal:
            caller.refuse_reads(batch, refusal)
        elif mode == "stale":
            self._counters["stale_reads"] += count
            caller.ready.append(batch)
        elif mode == "current" and self._reads.leased():
            self._counters["local_reads"] += count
            self._clear(batch)
        elif trouble := self._trouble():
            caller.refuse_reads(batch, trouble)
        else:
            self._counters["quorum_reads"] += count
            self._confirm(batch, batch.arrived_at)
            self._ticker.start()

    def _confirm(self, batch: ReadBatch, now: float) -> None:
        self._waiting[batch] = now + self._timing.patience_s
        self._reads.confirm(partial(self._confirmed, batch), batch.mode == "current")

    def _confirmed(self, batch: ReadBatch) -> None:
        if self._waiting.pop(batch, None) is not None:
            self._clear(batch)
            batch.caller.wake()

    def _clear(self, batch: ReadBatch) -> None:
        """A lease or a round has vouched for the copy. Each read now waits for pending slots."""
        reads, caller = self._reads, batch.caller
        if not reads.unsettled():
            caller.ready.append(batch)
            return
        by_slot: defaultdict[int, deque[Any]] = defaultdict(deque)
        for request in batch.requests:
            by_slot[reads.blocker(attempt(self._machine.scope, request[1], None))].append(request)
        last = max(by_slot)
        for slot, requests in by_slot.items():
            size = batch.size if slot == last else 0
            part = ReadBatch(caller, batch.mode, requests, batch.arrived_at, size, len(requests))
            if slot:
                self._waiting[part] = math.inf
                reads.when_applied(slot, partial(self._unblocked, part))
                self._ticker.start()
            else:
                caller.ready.append(part)

    def _unblocked(self, batch: ReadBatch) -> None:
        if self._waiting.pop(batch, None) is not None:
            batch.caller.ready.append(batch)
            batch.caller.wake()

    def tick(self, now: float) -> bool:
        for batch in list(self._waiting):
            if trouble := self._trouble(now - batch.arrived_at):
                del self._waiting[batch]
                batch.caller.refuse_reads(batch, trouble)
            elif now >= self._waiting[batch]:
                self._confirm(batch, now)
        return bool(self._waiting)


class Polls:
    """The waiting queries. The machine's index says which of them a slot concerns."""

    def __init__(
        self, replica: Replica, machine: StateMachine, trouble: Trouble, ticker: Ticker
    ) -> None:
        self._replica, self._executor = replica, replica.executor
        self._now, self._hurry = replica.turn.now, replica.paxos.hurry
        self._waiters, self._trouble, self._ticker = machine.waiters(), trouble, ticker
        self._polls: dict[ReadBatch, int] = {}  # The size of each.
        self._by_arrival: dict[int, dict[ReadBatch, None]] = {}
        self._bytes = 0
        self._executor.on_changed = self._changed

    def __len__(self) -> int:
        return len(self._polls)

    def add(self, batch: ReadBatch, request: list[Any], fallback: object) -> Any:
        """Hold a query that raised NotYet. Returns its row if it must be answered now instead."""
        number, query = request
        if self._now() >= batch.arrived_at + limits.LONG_POLL_S:
            return number, 0, fallback
        size = len(pack(query))
        if len(self._polls) >= limits.MAX_POLLS or self._bytes + size > limits.MAX_POLL_BYTES:
            reason = f"the node has its limit of {limits.MAX_POLLS:,} watchers and other waiters"
            return number, *failure(InvalidRequest(reason))
        poll = ReadBatch(batch.caller, batch.mode, deque([request]), batch.arrived_at)
        self._polls[poll] = size
        self._bytes += size
        poll.caller.polls[poll] = None
        self._by_arrival.setdefault(_period(poll.arrived_at), {})[poll] = None
        self._waiters.add(poll, query)
        self._executor.watching = True
        self._hurry()
        self._ticker.start()
        return None

    def remove(self, poll: ReadBatch) -> None:
        self._bytes -= self._polls.pop(poll)
        del poll.caller.polls[poll]
        period = _period(poll.arrived_at)
        del self._by_arrival[period][poll]
        if not self._by_arrival[period]:
            del self._by_arrival[period]
        self._waiters.remove(poll)
        self._executor.watching = bool(self._polls)

    def _changed(self, keys: set[str] | None) -> None:
        # None may mean a snapshot. That stands for many slots, so `resume` would skip changes.
        if keys is None:
            for poll in list(self._polls):
                self._wake(poll)
        else:
            for poll in list(self._waiters.touched_by(keys)):
                self._resume(poll, touched=True)

    def _resume(self, poll: ReadBatch, touched: bool) -> None:
        request = poll.requests[0]
        request[1] = self._waiters.resume(request[1], touched)
        self._wake(poll)

    def _wake(self, poll: ReadBatch) -> None:
        self.remove(poll)
        poll.caller.ready.append(poll)
        poll.caller.wake()

    def tick(self, now: float) -> bool:
        # Polls are refused in trouble, or a node that is cut off would look like a quiet one.
        if self._polls and (trouble := self._trouble()):
            for poll in list(self._polls):
                if poll in self._polls and (poll.mode != "stale" or self._replica.refusal):
                    self.remove(poll)
                    poll.caller.refuse_reads(poll, trouble)
        expired = _period(now - limits.LONG_POLL_S)
        for period in [each for each in self._by_arrival if each < expired]:
            for poll in list(self._by_arrival[period]):
                self._resume(poll, touched=False)
        return bool(self._polls)


def _period(time: float) -> int:
    """Polls are filed by when they came, so that a tick need not look at them all."""
    return math.floor(time / ALIVE_S)
