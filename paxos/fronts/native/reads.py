"""Reads: cleared a frame at a time, then answered as fast as the client takes them.

A read that has been cleared may be answered at any later moment. The state only moves forward,
through released slots, so a later answer is never an older one.
"""

from __future__ import annotations

import math
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any

from attrs import define

from paxos import limits
from paxos.errors import InvalidRequest, Unavailable
from paxos.formats.frames import pack
from paxos.fronts.native.connection import REPLY_BYTES, ClientProtocol, pack_row
from paxos.fronts.native.polls import Polls
from paxos.machine.base import NotYet, Scope, StateMachine
from paxos.machine.failures import failure

if TYPE_CHECKING:
    from paxos.fronts.native.server import ClientServer


@define(eq=False)
class Batch:
    connection: ClientProtocol
    mode: str
    requests: deque[Any]  # of [number, query]
    arrived_at: float
    size: int  # what it adds to its connection's `read_bytes`
    count: int = 0  # what it adds to the metrics: a long poll counts only when it first comes


class Reads:
    def __init__(self, server: ClientServer) -> None:
        self._server = server
        self._replica = server.replica
        self._waiting: dict[Batch, None] = {}  # for a round, or for a pending slot
        self._confirm_again_at: dict[Batch, float] = {}
        self.polls: Polls[Batch] = Polls()
        server.executor.on_changed = self._changed

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self.polls)

    @property
    def _machine(self) -> StateMachine:
        machine = self._server.executor.machine
        if machine is None:
            raise RuntimeError("a witness has taken on a read")
        return machine

    # Clearing

    def start(self, connection: ClientProtocol, mode: str, requests: list[Any], size: int) -> None:
        replica = self._replica
        batch = Batch(connection, mode, deque(requests), self._server.clock.now(), size)
        batch.count = len(requests)
        connection.read_bytes += size
        if refusal := replica.refusal:
            self._refuse(batch, refusal)
        elif mode == "stale":
            replica.counters["stale_reads"] += len(requests)
            connection.ready.append(batch)
        elif mode == "current" and replica.reads.leased():
            replica.counters["local_reads"] += len(requests)
            self._clear(batch)
        elif trouble := self._server.trouble():
            self._refuse(batch, trouble)
        else:
            replica.counters["quorum_reads"] += len(requests)
            self._waiting[batch] = None
            self._confirm(batch, batch.arrived_at)

    def _confirm(self, batch: Batch, now: float) -> None:
        self._confirm_again_at[batch] = now + self._replica.timing.patience_s
        self._replica.reads.confirm(partial(self._confirmed, batch), batch.mode == "current")

    def _confirmed(self, batch: Batch) -> None:
        if self._confirm_again_at.pop(batch, None) is not None:
            del self._waiting[batch]
            self._clear(batch)
            self._server.schedule(batch.connection)

    def _clear(self, batch: Batch) -> None:
        """The lease, or a round, is good: all that remains is to outwait pending slots."""
        reads, connection = self._replica.reads, batch.connection
        if not reads.unsettled():
            connection.ready.append(batch)
            return
        by_slot: dict[int, list[Any]] = {}
        for request in batch.requests:
            by_slot.setdefault(reads.blocker(self._scope(request[1])), []).append(request)
        last = max(by_slot)
        for slot, requests in by_slot.items():
            size = batch.size if slot == last else 0
            part = Batch(connection, batch.mode, deque(requests), batch.arrived_at, size)
            part.count = len(requests)
            if slot:
                self._waiting[part] = None
                reads.when_applied(slot, partial(self._unblocked, part))
            else:
                connection.ready.append(part)

    def _unblocked(self, batch: Batch) -> None:
        if batch in self._waiting:
            del self._waiting[batch]
            batch.connection.ready.append(batch)
            self._server.schedule(batch.connection)

    def _scope(self, query: Any) -> Scope:
        try:
            return self._machine.scope(query)
        except Exception as error:
            failure(error)  # raises if the node must stop
            return None

    def _refuse(self, batch: Batch, reason: str) -> None:
        batch.connection.read_bytes -= batch.size
        batch.connection.refuse([number for number, _ in batch.requests], reason)

    # Answering

    def answer(self, connection: ClientProtocol, until: float) -> None:
        """Fill one frame at most, so that a client which does not read costs little memory."""
        if connection.backlogged:
            return
        query, now, ready = self._machine.query, self._server.clock.now, connection.ready
        rows: list[bytes] = []
        size = 0
        while ready:
            batch = ready[0]
            request = batch.requests.popleft()
            if not batch.requests:
                ready.popleft()
                connection.read_bytes -= batch.size
                self._server.on_answered("read", batch.count, now() - batch.arrived_at)
            row: Any
            try:
                row = request[0], 0, query(request[1])
            except NotYet as not_yet:
                row = self._park(batch, request, not_yet.fallback)
            except Unavailable as error:
                row = None
                connection.refuse([request[0]], str(error))
            except Exception as error:
                row = request[0], *failure(error)
            if row is not None:
                packed = pack_row(row)
                rows.append(packed)
                size += len(packed)
            if size >= REPLY_BYTES or (ready and now() >= until):
                break
        if rows:
            connection.answer_packed(rows)

    # Long polls

    def _park(self, batch: Batch, request: list[Any], fallback: object) -> Any:
        """Hold a query until its scope changes. Returns its row if it is to be answered now."""
        number, query = request
        if self._server.clock.now() >= batch.arrived_at + limits.LONG_POLL_S:
            return number, 0, fallback
        connection = batch.connection
        poll = Batch(connection, batch.mode, deque([request]), batch.arrived_at, 0)
        if not self.polls.add(poll, self._scope(query), len(pack(query))):
            reason = f"the node has its limit of {limits.MAX_POLLS:,} watchers and other waiters"
            return number, *failure(InvalidRequest(reason))
        connection.polls[poll] = None
        self._server.executor.watching = True
        self._replica.listener.hurry()
        return None

    def _changed(self, keys: set[str] | None) -> None:
        for poll in self.polls.touched_by(keys):
            # None may mean a snapshot, which stands for any number of slots.
            self._wake(poll, resume=keys is not None)

    def _wake(self, poll: Batch, resume: bool) -> None:
        self._unpark(poll)
        if resume:
            request = poll.requests[0]
            try:
                request[1] = self._machine.resume(request[1])
            except Exception as error:
                failure(error)  # raises if the node must stop; the query is still good as it was
        poll.connection.ready.append(poll)
        self._server.schedule(poll.connection)

    def _unpark(self, poll: Batch) -> None:
        self.polls.remove(poll)
        del poll.connection.polls[poll]
        self._server.executor.watching = bool(self.polls)

    def forget(self, connection: ClientProtocol) -> None:
        for poll in list(connection.polls):
            self._unpark(poll)

    def tick(self, now: float) -> None:
        for batch in list(self._waiting):
            if batch not in self._waiting:
                continue
            if trouble := self._server.trouble(now - batch.arrived_at):
                del self._waiting[batch]
                self._confirm_again_at.pop(batch, None)
                self._refuse(batch, trouble)
            elif now >= self._confirm_again_at.get(batch, math.inf):
                self._confirm(batch, now)
        if self.polls:
            # A node that is cut off would otherwise look like one where nothing happens.
            trouble = self._server.trouble()
            expired_at = now - limits.LONG_POLL_S
            for poll in [each for each in self.polls if trouble or each.arrived_at <= expired_at]:
                if trouble and (poll.mode != "stale" or self._replica.refusal):
                    self._unpark(poll)
                    self._refuse(poll, trouble)
                elif poll.arrived_at <= expired_at:
                    self._wake(poll, resume=True)
