"""One gRPC connection.

HTTP/2's windows hold back the calls one by one. The socket itself is left unread only while the
node has no time for it, or while the client does not read: pings and cancellations come that way.
"""

from collections import deque
from contextlib import suppress
from typing import Any

from twisted.internet.interfaces import IPushProducer
from twisted.internet.protocol import Protocol, connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from paxos import limits
from paxos.fronts.etcd import http2
from paxos.fronts.etcd.authority import Mender
from paxos.fronts.etcd.calls import Code
from paxos.fronts.etcd.grpc_call import GrpcCall, refuse
from paxos.fronts.etcd.http2 import DataReceived, Http2Error, RequestReceived, StreamClosed
from paxos.fronts.etcd.hub import Hub, too_many_calls
from paxos.net.internals import backlog, drop_backlog, prompt_writer, tcp_under
from paxos.tls import Permit, TLSError, permit_of

log = Logger()

DEADLINES_S = 0.25  # between looks at them. A client keeps its own, so ours only free memory.
WRITE_BYTES = limits.MIB  # in one turn
_GRPC = (b"application/grpc", b"application/grpc+proto")
_NOT_GRPC = ((b":status", b"415"), (b"content-type", b"text/plain"))


@implementer(IPushProducer)
class GrpcConnection(Protocol):
    transport: Any
    permit: Permit

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self._objection = ""  # to its certificate
        self.session = http2.open_session()
        self.calls: dict[int, GrpcCall] = {}  # by the number of the stream
        self.blocked: dict[GrpcCall, None] = {}
        self.runnable: dict[GrpcCall, None] = {}
        self.unsent_bytes = self.request_bytes = self.upload_bytes = 0
        self.dirty = False  # The session has something to write.
        self.moved_at = hub.clock.now()  # when the client last took something, or had nothing to
        self._events: deque[Any] = deque()
        self._mender = Mender()
        self._closed = self._paused = False
        self._may_owe = False  # The session may have something to write that is not urgent.
        self._deadlines_at = 0.0
        self._timed = False  # Some call may become overdue.

    def connectionMade(self) -> None:
        self._tcp, self._write = tcp_under(self.transport), prompt_writer(self.transport)
        self.transport.registerProducer(self, True)
        try:
            self.permit = permit_of(self.transport)
        except TLSError as error:  # Only the answer to a call would reach the user.
            self._objection = str(error)
            self.hub.clock.call_later(limits.HANDSHAKE_S, self.abort)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._end()
        if self._tcp is not None:
            drop_backlog(self._tcp)

    def _end(self) -> None:
        if not self._closed:
            self._closed = True
            self._events.clear()
            self.runnable.clear()
            for call in list(self.calls.values()):
                call.cancel()
            del self.session  # Its megabytes must not wait for the collector.

    # Taking calls

    def dataReceived(self, data: bytes) -> None:
        if self._closed:
            return
        if not self._mender.done:
            data = self._mender.mend(data)
        try:
            self.session.receive_data(data)
        except Http2Error:
            self.abort()
            return
        self._events += self.session.events()
        self.work()

    def wake(self) -> None:
        self.hub.scheduler.schedule(self)

    def work(self) -> None:
        """Do what there is time for, and read on if that was everything."""
        if self._closed:
            return
        scheduler, now = self.hub.scheduler, self.hub.clock.now
        if scheduler.slice_left_s > 0:
            began = now()
            until = began + scheduler.slice_left_s
            self._take_events(began, until)
            if self.runnable or self.blocked:
                self._run_streams(until)
            self.hub.flush()
            scheduler.spend(now() - began)
        else:
            self.wake()
        if self._closed:
            return
        if self._events or self.runnable:
            self.wake()
        scheduler.attend(self)
        if self.unsent_bytes or not self.calls:
            self.write_soon()
        else:  # Go clients ping after every answer. Our pong can go with the next, or at a tick.
            self._may_owe = True
        self._pace()

    def _pace(self) -> None:
        pause = bool(self._events) or self._backlog_bytes() > limits.MAX_ETCD_BACKLOG_BYTES
        if pause != self._paused:
            self._paused = pause
            (self.transport.pauseProducing if pause else self.transport.resumeProducing)()

    def _take_events(self, began: float, until: float) -> None:
        events, calls, now = self._events, self.calls, self.hub.clock.now
        while events:
            event = events.popleft()
            kind = type(event)
            if kind is RequestReceived:
                self._open(event, began)
            elif kind is DataReceived:
                if call := calls.get(event.stream_id):
                    call.receive(event.data, event.end_stream)
                else:
                    with suppress(Http2Error):
                        self.session.acknowledge_received_data(len(event.data), event.stream_id)
                    self.write_soon()
            elif kind is StreamClosed:
                if call := calls.get(event.stream_id):
                    call.cancel()
            elif kind is http2.TrailersReceived:
                if call := calls.get(event.stream_id):
                    call.receive(b"", True)
            elif kind is http2.ConnectionClosed:
                self._hang_up()
            if now() > until:
                return

    def _open(self, event: RequestReceived, now: float) -> None:
        hub, number, headers = self.hub, event.stream_id, dict(event.headers)
        method = hub.methods.get(path := headers.get(b":path", b""))
        # No page may send this type to another site, so this also keeps browsers out.
        if headers.get(b"content-type") not in _GRPC or headers[b":method"] != b"POST":
            with suppress(Http2Error):
                self.session.send_response(number, _NOT_GRPC)
                text = b"HTTP/2 is for gRPC here: send JSON over HTTP/1.1\n"
                self.session.send_data(number, text, end_stream=True)
        elif self._objection:
            refuse(self.session, number, Code.PERMISSION_DENIED, self._objection)
        elif method is None or hub.calls >= limits.MAX_ETCD_CALLS:
            error = too_many_calls() if method else hub.unknown(path.decode("latin-1"))
            refuse(self.session, number, error.code, error.text)
        else:
            call = GrpcCall(self, number, method, headers.get(b"grpc-timeout"), now)
            self._timed = True
            if b"hasleader" in headers:
                call.needs_leader = headers[b"hasleader"] == b"true"
            if method.streams:
                call.open_stream()
            if event.end_stream and not call.closed:
                call.receive(b"", True)
            return
        self.write_soon()

    def _run_streams(self, until: float) -> None:
        now = self.hub.clock.now
        for call in list(self.blocked):
            if self.unsent_bytes > limits.MAX_ETCD_BACKLOG_BYTES:
                break
            if now() > until:
                self.wake()
                break
            if call in self.blocked and not call.backlogged:
                del self.blocked[call]
                call.drained()
        for call in list(self.runnable):
            self.runnable.pop(call, None)
            while call.deliver():
                if now() > until:
                    self.runnable[call] = None
                    return

    # Answering

    def write_soon(self) -> None:
        if not self.dirty:
            self.dirty = True
            self.hub.write_soon(self)

    def write_out(self) -> None:
        self.dirty = self._may_owe = False
        if self._closed:
            return
        session = self.session
        try:
            data = session.data_to_send(WRITE_BYTES)
        except Http2Error:
            self.abort()
            return
        if data:
            self._write(data)
            if len(data) == WRITE_BYTES and self._backlog_bytes() < WRITE_BYTES:
                self.write_soon()  # Otherwise `resumeProducing` will come.
        unsent = session.queued_body_size() + self._backlog_bytes()
        if unsent < self.unsent_bytes:
            self.moved_at = self.hub.clock.now()
            if self.blocked:
                self.wake()
        self.unsent_bytes = unsent
        if unsent:
            self.hub.scheduler.attend(self)
        for event in session.events():
            # Nearly all say that a call which we have finished is over.
            if type(event) is not StreamClosed or event.error_code:
                self._events.append(event)
                self.wake()

    def _backlog_bytes(self) -> int:
        return 0 if self._tcp is None else backlog(self._tcp)

    def resumeProducing(self) -> None:
        self.wake()

    def pauseProducing(self) -> None:
        """Calls look at `unsent_bytes` instead."""

    def stopProducing(self) -> None:
        """`connectionLost` follows."""

    # Limits on time and memory

    def buffered_bytes(self) -> int:
        return self.unsent_bytes + self.request_bytes

    def tick(self, now: float) -> bool:
        """False once nothing is going on."""
        if self._closed:
            return False
        if self._may_owe:
            self.write_soon()
        if now > self._deadlines_at:
            self._deadlines_at = now + DEADLINES_S
            self._timed = any([call.tick(now) for call in list(self.calls.values())])  # noqa: C419
        if self.unsent_bytes <= limits.MAX_CONNECTION_BACKLOG_BYTES:
            self.moved_at = now
        else:
            self.write_soon()  # which sees whether the client has taken any
            stuck = self.unsent_bytes > limits.MAX_ETCD_BACKLOG_BYTES
            if stuck and now - self.moved_at > limits.STALLED_CLIENT_S:
                self.drop("it stopped reading")
        return bool(self._timed or self.unsent_bytes or self.request_bytes)

    # Hanging up

    def go_away(self) -> None:
        """Have the client take new calls elsewhere. It knows to resend any that are on the way."""
        if not self._closed:
            with suppress(Http2Error):
                self.session.send_goaway()
            self.write_soon()

    def stop(self, reason: str) -> None:
        for call in list(self.calls.values()):
            call.cancel(Code.UNAVAILABLE, reason)
        self.go_away()
        self._hang_up()

    def _hang_up(self) -> None:
        self.write_out()
        if self._closed or self._backlog_bytes():
            self.abort()
        else:
            self._end()
            self.transport.unregisterProducer()
            (self._tcp or self.transport).loseConnection()  # TLS would wait for the far end.

    def drop(self, reason: str) -> None:
        log.warn("Dropped an etcd client: {reason}", reason=reason)
        self.abort()

    def abort(self) -> None:
        if not self._closed:
            self._end()
            self.transport.abortConnection()
