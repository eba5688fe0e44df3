"""One client's connection.

Back-pressure is one rule: the socket is read only while nothing that came from it is waiting for
room, for time, or for the client to take its answers.
"""

from collections import deque
from functools import partial
from typing import Any

import msgpack
from twisted.internet.protocol import connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure

from paxos import limits
from paxos.errors import CommandFailed, Forbidden, InvalidRequest, PaxosError, Unavailable
from paxos.formats.client import ALIVE, VERSION, WELCOME, opening, with_items
from paxos.formats.frames import FrameError, pack, proved, unpack
from paxos.fronts.native.screening import Screen, Screened
from paxos.fronts.scheduler import Scheduler
from paxos.group.caller import Gate, ReadBatch
from paxos.group.group import Group
from paxos.host import Worker
from paxos.machine.base import NotYet
from paxos.machine.failures import failure
from paxos.net.framing import FramedProtocol
from paxos.tls import Permit, TLSError, permit_of

log = Logger()

LARGE_FRAME_BYTES = 256 * limits.KIB  # checking more than this could hold up a heartbeat
REPLY_BYTES = 256 * limits.KIB
_RESULTS = opening("results")
_SHALLOW_BYTES = 1000  # a row this short cannot exceed msgpack's 1,024 levels of nesting
# A packer keeps its buffer, so all connections share one. They run on one thread.
_pack = msgpack.Packer().pack


class ClientProtocol(FramedProtocol):
    """Takes a client's frames to the group, as its `Caller`, and sends back the answers."""

    def __init__(
        self, group: Group, worker: Worker, scheduler: Scheduler, permit: Permit | None = None
    ) -> None:
        """Unless a `permit` is given, the client's certificate decides."""
        super().__init__()
        self._group, self._clock = group, group.clock
        self._worker, self._scheduler = worker, scheduler
        self._given_permit = permit
        self._screen: Screen | None = None  # until the client has said hello
        self._held: bytes | None = None  # a frame that is not yet taken on
        self._screened: Screened | None = None
        self._screening = False
        self._room: Gate | None = None  # that the held frame was screened with
        self._spoke = False  # since the last tick
        self.ready: deque[ReadBatch] = deque()  # reads that may be answered now
        self._owed = 0  # requests taken on and unanswered, long polls included
        self.polls: dict[ReadBatch, None] = {}
        self._read_bytes = 0
        self.moved_at = self._clock.now()  # when the client last sent or took something
        self._buffers = (0, 0)  # outgoing and incoming, at the last tick

    def buffered_bytes(self) -> int:
        return self.unread_bytes + self.backlog_bytes + self._read_bytes + len(self._held or b"")

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        self._scheduler.connections.pop(self, None)
        for poll in list(self.polls):
            self._group.stop_waiting(poll)
        self.ready.clear()
        self._held = self._screened = None

    # Taking requests

    def frame_received(self, payload: bytes) -> None:
        if self._screen is None:
            self._greet(unpack(proved(payload)))
        else:
            self._held = payload
            self.work()

    def frame_incomplete(self) -> None:
        self._scheduler.attend(self)

    def _greet(self, hello: Any) -> None:
        if hello != ["hello", VERSION]:
            raise FrameError(f'the first frame must be ["hello", {VERSION}], the only version here')
        most = self._scheduler.max_connections
        if not self._given_permit and len(self._scheduler.connections) >= most:
            self._dismiss(Unavailable(f"it has its limit of {most:,} clients"))
            return
        try:
            permit = self._given_permit or permit_of(self.transport)
        except TLSError as error:
            self._dismiss(Forbidden(str(error)))
            return
        self._screen = Screen(self._group.machine, permit)
        self._scheduler.connections[self] = None
        self.max_frame_bytes = limits.MAX_FRAME_BYTES
        self.send_frame(WELCOME)

    def wake(self) -> None:
        self._scheduler.schedule(self)

    def work(self) -> None:
        """Do what there is time and room for, and read on if that was everything."""
        if self.closed:
            return
        scheduler = self._scheduler
        if scheduler.slice_left_s > 0:
            now = self._clock.now
            began = now()
            if self._held is not None and self._screen and not self._screening:
                self.moved_at = began
                self._take(self._held, self._screen, began)
            if self.ready and not self.backlogged:
                self._answer_reads(began + scheduler.slice_left_s)
            scheduler.spend(now() - began)
        else:
            self.wake()
        backlogged = self.backlogged
        if self.ready and not backlogged:
            self.wake()
        if (
            self._held is not None
            or self.ready
            or backlogged
            or self._owed - len(self.polls) > limits.MAX_CONNECTION_REQUESTS
            or self._read_bytes > limits.MAX_FRAME_BYTES
        ):
            scheduler.attend(self)
            self.pause_reading()
        else:
            if self._owed:
                scheduler.attend(self)
            if self.paused:
                self.resume_reading()

    def _take(self, payload: bytes, screen: Screen, now: float) -> None:
        screened, room = self._screened, self._group.space_gate
        if screened is None or (room and not self._room):  # A disk may fill while a frame waits.
            gate, self._room = self._group.version_gate(), room
            if len(payload) > LARGE_FRAME_BYTES:
                self._screening = True
                check = partial(screen.check, payload, gate, room)
                self._worker.run(check, self._screened_on_worker)
                return
            screened = self._screened = screen.check(payload, gate, room)
        kind, head, passed = screened.kind, screened.head, screened.passed
        if kind == "write" and (passed or self._room) and not self._group.admit(self):
            return
        self._held = self._screened = None
        if rejected := screened.rejected:
            self._owed += len(rejected)
            self._reject(rejected)
        if kind == "write":
            for entry in passed:
                self._owed += len(entry.numbers)
                self._group.write(self, entry, head, now)
        elif kind == "malformed":
            self.bad_frame(head)
        elif passed:
            self._owed += len(passed)
            if kind == "read":
                self._read_bytes += len(payload)
                self._group.read(self, head, passed, len(payload))
            else:
                self._admin(head, *passed[0])

    def _reject(self, rows: list[Any]) -> None:
        if elsewhere := [row for row in rows if row[1] == Unavailable.code]:
            self.refuse([row[0] for row in elsewhere], elsewhere[0][2])
        if len(elsewhere) < len(rows):
            self.answer([row for row in rows if row[1] != Unavailable.code])

    def _screened_on_worker(self, screened: Screened) -> None:
        self._screening = False
        self._screened = screened
        self.wake()

    def _admin(self, verb: str, number: int, argument: object) -> None:
        def done(error: PaxosError | None, result: object) -> None:
            if isinstance(error, Unavailable):
                self.refuse([number], str(error))
            else:
                self.answer([[number, error.code, error.detail] if error else [number, 0, result]])

        self._group.admin(verb, argument, done)

    # Answering

    @property
    def backlogged(self) -> bool:
        return self.backlog_bytes > limits.MAX_CONNECTION_BACKLOG_BYTES

    def answer(self, rows: list[Any]) -> None:
        """Send rows of [number, error, result]."""
        payload = _pack(("results", rows))
        if len(payload) <= limits.MAX_REPLY_BYTES:
            self._reply(payload, len(rows))
        else:
            for row in rows:
                self._reply(with_items(_RESULTS, [_pack_row(row)]), 1)

    def _answer_reads(self, until: float) -> None:
        """Fill one frame at most, so that a client which does not read costs little memory."""
        query, now, ready = self._group.query, self._clock.now, self.ready
        rows: list[bytes] = []
        size = 0
        while ready:
            batch = ready[0]
            request = batch.requests.popleft()
            if not batch.requests:
                ready.popleft()
                self._read_bytes -= batch.size
                self._group.on_read(now() - batch.arrived_at, batch.count)
            row: Any
            try:
                row = request[0], 0, query(request[1])
            except NotYet as not_yet:
                row = self._group.wait(batch, request, not_yet.fallback)
            except Unavailable as error:
                row = None
                self.refuse([request[0]], str(error))
            except Exception as error:
                row = request[0], *failure(error)
            if row is not None:
                packed = _pack_row(row)
                rows.append(packed)
                size += len(packed)
            if size >= REPLY_BYTES or (ready and now() >= until):
                break
        if rows:
            self._reply(with_items(_RESULTS, rows), len(rows))

    def refuse_reads(self, batch: ReadBatch, reason: str) -> None:
        self._read_bytes -= batch.size
        self.refuse([number for number, _ in batch.requests], reason)

    def refuse(self, numbers: list[int], reason: str, proposed: bool = False) -> None:
        """Send the client elsewhere with these requests."""
        addresses = self._group.other_addresses()
        self._reply(pack(["refused", numbers, proposed, reason, addresses]), len(numbers))

    def _reply(self, payload: bytes, requests: int) -> None:
        self._owed -= requests
        self._spoke = True
        self.send_frame(payload)
        if self.paused:
            self.wake()

    def drained(self) -> None:
        self.moved_at = self._clock.now()
        self.wake()

    def tick(self, now: float) -> bool:
        """Show that we are alive, and see that the client is. False once nothing is going on."""
        if self.closed:
            return False
        backlog = self.backlog_bytes
        buffers, self._buffers = self._buffers, (backlog, self.unread_bytes)
        awaiting_client = backlog or (self.unread_bytes and not self.paused)
        if not awaiting_client or backlog < buffers[0] or self.unread_bytes > buffers[1]:
            self.moved_at = now
        elif now - self.moved_at > limits.STALLED_CLIENT_S:
            self.drop("it stopped reading, or stopped in the middle of a frame")
        active = bool(self._owed or self.paused or self.unread_bytes or backlog)
        if active and not self._spoke and not backlog:
            self.send_frame(ALIVE)
        self._spoke = False
        return active

    # Hanging up

    def bad_frame(self, reason: str) -> None:
        self._dismiss(InvalidRequest(reason))

    def _dismiss(self, error: PaxosError) -> None:
        self.send_frame(pack(["error", error.code, str(error)]))
        self.close()
        self._clock.call_later(limits.HANDSHAKE_S, self.abort)  # in case it never reads

    def drop(self, reason: str) -> None:
        log.warn("Dropped a client: {reason}", reason=reason)
        self.abort()


def _pack_row(row: Any) -> bytes:
    """A result that is too deep or too large for a reply becomes an error."""
    try:
        packed: bytes = _pack(row)
        if len(packed) > _SHALLOW_BYTES:
            _pack([[row]])  # as deep as it will lie in the reply
    except (TypeError, ValueError, OverflowError) as error:
        return pack([row[0], CommandFailed.code, f"msgpack cannot hold the result: {error}"])
    if len(packed) > limits.MAX_REPLY_BYTES - REPLY_BYTES - limits.KIB:
        return pack([row[0], CommandFailed.code, f"a result of {len(packed):,} bytes is too large"])
    return packed
