"""One client's connection.

Back-pressure is one rule: the socket is read only while nothing that came from it is waiting for
room, for time, or for the client to take its answers.
"""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any

import msgpack
from twisted.internet.protocol import connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure

from paxos import limits
from paxos.errors import CommandFailed, Forbidden, InvalidRequest, PaxosError, Unavailable
from paxos.formats.client import ALIVE, VERSION, WELCOME, opening, with_items
from paxos.formats.frames import FrameError, pack, proved, unpack
from paxos.fronts.native.screening import Screen, Screened
from paxos.net.framing import FramedProtocol
from paxos.tls import Permit, TLSError, permit_of

if TYPE_CHECKING:
    from paxos.fronts.native.reads import Batch
    from paxos.fronts.native.server import ClientServer

log = Logger()

LARGE_FRAME_BYTES = 256 * limits.KIB  # checking more than this could hold up a heartbeat
REPLY_BYTES = 256 * limits.KIB
_RESULTS = opening("results")
_SHALLOW_BYTES = 1000  # each level takes a byte, and msgpack allows 1,024
# One event loop uses it, and it is not re-entered. It keeps its buffer, so there is only one.
_pack = msgpack.Packer().pack


class ClientProtocol(FramedProtocol):
    _screen: Screen

    def __init__(self, server: ClientServer, permit: Permit | None = None) -> None:
        """Unless a `permit` is given, the client's certificate decides."""
        super().__init__()
        self._server = server
        self._given_permit = permit
        self._greeted = False
        self._held: bytes | None = None  # a frame that is not yet taken on
        self._screened: Screened | None = None
        self._screening = False
        self._spoke = False
        self.ready: deque[Batch] = deque()  # reads that may be answered now
        self.owed = 0  # requests taken on and unanswered, long polls included
        self.polls: dict[Batch, None] = {}
        self.read_bytes = 0
        self.moved_at = server.clock.now()  # when the client last sent or took something
        self._buffers = (0, 0)  # outgoing and incoming, at the last tick

    @property
    def buffered_bytes(self) -> int:
        return self.unread_bytes + self.backlog_bytes + self.read_bytes + len(self._held or b"")

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        self._server.connections.pop(self, None)
        self._server.reads.forget(self)
        self.ready.clear()
        self._held = self._screened = None

    # Taking requests

    def frame_received(self, payload: bytes) -> None:
        if not self._greeted:
            self._greet(unpack(proved(payload)))
        else:
            self._held = payload
            self.work()

    def frame_incomplete(self) -> None:
        self._server.attend(self)

    def _greet(self, hello: Any) -> None:
        if hello != ["hello", VERSION]:
            raise FrameError(f'the first frame must be ["hello", {VERSION}], the only version here')
        if not self._given_permit and len(self._server.connections) >= limits.MAX_CONNECTIONS:
            self._dismiss(Unavailable(f"it has its limit of {limits.MAX_CONNECTIONS:,} clients"))
            return
        try:
            permit = self._given_permit or permit_of(self.transport)
        except TLSError as error:
            self._dismiss(Forbidden(str(error)))
            return
        self._screen = Screen(self._server.executor.machine, permit)
        self._greeted = True
        self._server.connections[self] = None
        self.max_frame_bytes = limits.MAX_FRAME_BYTES
        self.send_frame(WELCOME)

    def work(self) -> None:
        """Do what there is time and room for, and read on if that was everything."""
        if self.closed:
            return
        server = self._server
        if server.slice_left_s > 0:
            now = server.clock.now
            began = now()
            if self._held is not None and not self._screening:
                self.moved_at = began
                self._take(self._held, began)
            if self.ready:
                server.reads.answer(self, began + server.slice_left_s)
            server.spend(now() - began)
        else:
            server.schedule(self)
        backlogged = self.backlogged
        if self.ready and not backlogged:
            server.schedule(self)
        if (
            self._held is not None
            or self.ready
            or backlogged
            or self.owed - len(self.polls) > limits.MAX_CONNECTION_REQUESTS
            or self.read_bytes > limits.MAX_FRAME_BYTES
        ):
            server.attend(self)
            self.pause_reading()
        else:
            if self.owed:
                server.attend(self)
            if self.paused:
                self.resume_reading()

    def _take(self, payload: bytes, now: float) -> None:
        server = self._server
        if self._screened is None:
            if len(payload) > LARGE_FRAME_BYTES:
                self._screening = True
                server.worker.run(partial(self._screen, payload), self._screened_on_worker)
                return
            self._screened = self._screen(payload)
        kind, head, passed, rejected = self._screened
        if kind == "write" and passed and not server.writes.admit(self):
            return
        self._held = self._screened = None
        if rejected:
            self.owed += len(rejected)
            self.answer(rejected)
        if kind == "write":
            for entry in passed:
                self.owed += len(entry[1])
                server.writes.start(self, entry, head, now)
        elif kind == "malformed":
            self.bad_frame(head)
        elif passed:
            self.owed += len(passed)
            if kind == "read":
                server.reads.start(self, head, passed, len(payload))
            else:
                self._admin(head, *passed[0])

    def _screened_on_worker(self, screened: Screened) -> None:
        self._screening = False
        self._screened = screened
        self._server.schedule(self)

    def _admin(self, verb: str, number: int, argument: object) -> None:
        def done(error: PaxosError | None, result: object) -> None:
            if isinstance(error, Unavailable):
                self.refuse([number], str(error))
            else:
                self.answer([[number, error.code, error.detail] if error else [number, 0, result]])

        server = self._server
        replica = server.replica
        # A witness has no data, but as a member its view of the cluster is as good as any.
        as_witness = verb == "status" and replica.me.type == "witness" and replica.member
        if replica.absence and not as_witness:
            self.refuse([number], replica.absence)
        elif verb not in server.admin_verbs:
            done(InvalidRequest(f"the admin verbs are {', '.join(server.admin_verbs)}"), None)
        else:
            try:
                server.admin_verbs[verb](argument, done)
            except PaxosError as error:
                done(error, None)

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
                self.answer_packed([pack_row(row)])

    def answer_packed(self, rows: list[bytes]) -> None:
        self._reply(with_items(_RESULTS, rows), len(rows))

    def refuse(self, numbers: list[int], reason: str, proposed: bool = False) -> None:
        """Send the client elsewhere with these requests."""
        addresses = self._server.other_addresses()
        self._reply(pack(["refused", numbers, proposed, reason, addresses]), len(numbers))

    def _reply(self, payload: bytes, requests: int) -> None:
        self.owed -= requests
        self._spoke = True
        self.send_frame(payload)
        if self.paused:
            self._server.schedule(self)

    def drained(self) -> None:
        self.moved_at = self._server.clock.now()
        self._server.schedule(self)

    def tick(self, now: float) -> bool:
        """Show that we are alive, and see that the client is. False once nothing is going on."""
        if self.closed:
            return False
        backlog = self.backlog_bytes
        buffers, self._buffers = self._buffers, (backlog, self.unread_bytes)
        its_move = backlog or (self.unread_bytes and not self.paused)
        if not its_move or backlog < buffers[0] or self.unread_bytes > buffers[1]:
            self.moved_at = now
        elif now - self.moved_at > limits.STALLED_CLIENT_S:
            self.drop("it stopped reading, or stopped in the middle of a frame")
        active = bool(self.owed or self.paused or self.unread_bytes or backlog)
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
        self._server.clock.call_later(limits.HANDSHAKE_S, self.abort)  # in case it never reads

    def drop(self, reason: str) -> None:
        log.warn("Dropped a client: {reason}", reason=reason)
        self.abort()


def pack_row(row: Any) -> bytes:
    """A result that cannot travel becomes an error."""
    try:
        packed: bytes = _pack(row)
        if len(packed) > _SHALLOW_BYTES:
            _pack([[row]])  # as deep as it will lie in the reply
    except (TypeError, ValueError, OverflowError) as error:
        return pack([row[0], CommandFailed.code, f"msgpack cannot hold the result: {error}"])
    if len(packed) > limits.MAX_REPLY_BYTES - REPLY_BYTES - limits.KIB:
        return pack([row[0], CommandFailed.code, f"a result of {len(packed):,} bytes is too large"])
    return packed
