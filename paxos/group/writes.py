"""Writes on their way through the log.

An entry goes to the leader as it is, and is answered when this node applies it. So no reply is
routed, and sending it again is always safe: the executor applies each write once.
"""

from math import inf
from operator import itemgetter
from typing import Any

from attrs import define

from paxos import limits
from paxos.errors import UnknownClient
from paxos.group.caller import Caller, Meter, Submission, Trouble
from paxos.group.ticker import Ticker
from paxos.replica import Replica

_number = itemgetter(0)


@define(eq=False)
class _Write:
    """An entry that this node has taken on, and not yet applied."""

    caller: Caller
    entry: Submission
    client_id: bytes
    arrived_at: float
    tries: int = 0  # Only those that may have reached a leader.
    sent_at: float = -inf  # Since the route last changed.


class WritesInFlight:
    """Submits writes until they are applied, and limits how many there are at once."""

    def __init__(self, replica: Replica, trouble: Trouble, ticker: Ticker) -> None:
        self._clock, self._timing = replica.clock, replica.paxos.timing
        self._send = replica.router.submit
        self._trouble, self._ticker = trouble, ticker
        self._by_client: dict[bytes, list[_Write]] = replica.executor.waiting
        self._writes: dict[_Write, None] = {}
        self._requests = self._bytes = 0
        self._queue: dict[Caller, None] = {}  # Callers that wait for room, in order.
        self.on_answered: Meter | None = None
        replica.executor.on_results = self._applied
        replica.router.on_new_route.append(self._new_leader)

    def admit(self, caller: Caller) -> bool:
        """Whether the caller may write now. If not, it is woken when its turn comes."""
        if self._has_room() and (not self._queue or next(iter(self._queue)) is caller):
            if self._queue:
                del self._queue[caller]
                self._wake_next()
            return True
        self._queue[caller] = None
        self._ticker.start()
        return False

    def _has_room(self) -> bool:
        return (
            self._requests < limits.MAX_NODE_REQUESTS
            and self._bytes < limits.MAX_NODE_REQUEST_BYTES
        )

    def _wake_next(self) -> None:
        while self._queue and self._has_room():
            first = next(iter(self._queue))
            if not first.closed:
                first.wake()
                return
            del self._queue[first]

    def start(self, caller: Caller, entry: Submission, client_id: bytes, now: float) -> None:
        """Ends in the caller's `answer` or `refuse`. A registration's `client_id` is its nonce."""
        if trouble := self._trouble():
            caller.refuse(entry.numbers, trouble)
            return
        write = _Write(caller, entry, client_id, now)
        self._writes[write] = None
        self._by_client.setdefault(client_id, []).append(write)
        self._requests += len(entry.numbers)
        self._bytes += len(entry.payload)
        self._submit(write, now)
        if not self._ticker.running:
            self._ticker.start()

    def _submit(self, write: _Write, now: float) -> None:
        if self._send(write.entry.payload, write.entry.weight):
            write.tries += 1
            write.sent_at = now

    def _applied(self, client_id: bytes, rows: list[Any]) -> None:
        numbers = list(map(_number, rows))
        for write in self._by_client[client_id].copy():
            if write.entry.numbers != numbers:
                continue
            if write.tries > 1 and any(row[1] == UnknownClient.code for row in rows):
                # An earlier try may have been applied before the client's record ended.
                write.caller.refuse(numbers, "the client's record is gone", proposed=True)
            else:
                write.caller.answer(rows)
                if self.on_answered:
                    self.on_answered(self._clock.now() - write.arrived_at, len(rows))
            self._finish(write)

    def _finish(self, write: _Write) -> None:
        del self._writes[write]
        writes = self._by_client[write.client_id]
        writes.remove(write)
        if not writes:
            del self._by_client[write.client_id]
        self._requests -= len(write.entry.numbers)
        self._bytes -= len(write.entry.payload)
        if self._queue:
            self._wake_next()

    def _new_leader(self) -> None:
        for write in self._writes:
            write.sent_at = -inf
        self._clock.call_later(0, lambda: self.tick(self._clock.now()))

    def tick(self, now: float) -> bool:
        for write in list(self._writes):
            if write not in self._writes:
                continue
            if trouble := self._trouble(now - write.arrived_at):
                self._finish(write)
                write.caller.refuse(write.entry.numbers, trouble, proposed=write.tries > 0)
            elif now >= write.sent_at + self._timing.retry_s * write.tries:
                if write.caller.closed:
                    self._finish(write)
                else:
                    self._submit(write, now)
        self._wake_next()
        return bool(self._writes or self._queue)
