"""Writes on their way through the log.

A client's frame goes to the leader as it is, and is answered when this node applies it. So no
reply is routed, and sending it again is always safe: the executor applies each write once.
"""

from __future__ import annotations

from operator import itemgetter
from typing import TYPE_CHECKING, Any

from attrs import define

from paxos import limits
from paxos.errors import UnknownClient

if TYPE_CHECKING:
    from paxos.fronts.native.connection import ClientProtocol
    from paxos.fronts.native.screening import Entry
    from paxos.fronts.native.server import ClientServer

_number = itemgetter(0)


@define(eq=False)
class _Frame:
    connection: ClientProtocol
    entry: bytes
    weight: int
    client_id: bytes
    numbers: list[int]
    arrived_at: float
    tries: int = 0  # that may have reached a leader
    retry_at: float = 0.0


class Writes:
    def __init__(self, server: ClientServer) -> None:
        self._server = server
        self._by_client: dict[bytes, list[_Frame]] = server.executor.waiting
        self._frames: dict[_Frame, None] = {}
        self._requests = self._bytes = 0
        self._queue: dict[ClientProtocol, None] = {}  # those waiting for room, in order
        server.executor.on_results = self._applied
        server.replica.on_new_leader.append(self._new_leader)

    @property
    def busy(self) -> bool:
        return bool(self._frames or self._queue)

    def admit(self, connection: ClientProtocol) -> bool:
        """Whether it may start a frame now. If not, it is scheduled when its turn comes."""
        if self._has_room() and (not self._queue or next(iter(self._queue)) is connection):
            if self._queue:
                del self._queue[connection]
                self._call_next()
            return True
        self._queue[connection] = None
        return False

    def _has_room(self) -> bool:
        return (
            self._requests < limits.MAX_NODE_REQUESTS
            and self._bytes < limits.MAX_NODE_REQUEST_BYTES
        )

    def _call_next(self) -> None:
        while self._queue and self._has_room():
            first = next(iter(self._queue))
            if not first.closed:
                self._server.schedule(first)
                return
            del self._queue[first]

    def start(self, connection: ClientProtocol, entry: Entry, client_id: bytes, now: float) -> None:
        payload, numbers, weight = entry
        if trouble := self._server.trouble():
            connection.refuse(numbers, trouble)
            return
        frame = _Frame(connection, payload, weight, client_id, numbers, now)
        self._frames[frame] = None
        self._by_client.setdefault(client_id, []).append(frame)
        self._requests += len(numbers)
        self._bytes += len(payload)
        self._submit(frame, now)

    def _submit(self, frame: _Frame, now: float) -> None:
        replica = self._server.replica
        frame.tries += 1  # first, since a cluster of one may apply it before `submit` returns
        if replica.router.submit(frame.entry, frame.weight):
            frame.retry_at = now + replica.timing.patience_s * frame.tries
        else:
            frame.tries -= 1
            frame.retry_at = now

    def _applied(self, client_id: bytes, rows: list[Any]) -> None:
        numbers, server = list(map(_number, rows)), self._server
        for frame in self._by_client[client_id].copy():
            if frame.numbers != numbers:
                continue
            if frame.tries > 1 and any(row[1] == UnknownClient.code for row in rows):
                # The record may have ended between two of our own tries.
                frame.connection.refuse(numbers, "the client's record is gone", proposed=True)
            else:
                frame.connection.answer(rows)
                server.on_answered("write", len(rows), server.clock.now() - frame.arrived_at)
            self._finish(frame)

    def _finish(self, frame: _Frame) -> None:
        del self._frames[frame]
        frames = self._by_client[frame.client_id]
        frames.remove(frame)
        if not frames:
            del self._by_client[frame.client_id]
        self._requests -= len(frame.numbers)
        self._bytes -= len(frame.entry)
        if self._queue:
            self._call_next()

    def _new_leader(self) -> None:
        for frame in self._frames:
            frame.retry_at = 0.0
        self._server.clock.call_later(0, lambda: self.tick(self._server.clock.now()))

    def tick(self, now: float) -> None:
        for frame in list(self._frames):
            if frame not in self._frames:
                continue
            if trouble := self._server.trouble(now - frame.arrived_at):
                self._finish(frame)
                frame.connection.refuse(frame.numbers, trouble, proposed=frame.tries > 0)
            elif now >= frame.retry_at:
                if frame.connection.closed:
                    self._finish(frame)
                else:
                    self._submit(frame, now)
        self._call_next()
