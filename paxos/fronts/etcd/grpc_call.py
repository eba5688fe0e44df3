"""One gRPC call, which is one stream of HTTP/2: its messages each way, and its flow control."""

import math
import re
from contextlib import suppress
from struct import Struct
from typing import Any, Protocol
from urllib.parse import quote

from google.protobuf.message import DecodeError

from paxos import limits
from paxos.fronts.etcd.calls import Call, CallError, Code, Method, parts_of
from paxos.fronts.etcd.http2 import STREAM_WINDOW_BYTES, Http2Error, Session
from paxos.fronts.etcd.hub import Hub
from paxos.tls import Permit

_PREFIX = Struct(">BI")  # of each message: whether it is compressed, and its size
_pack_prefix, _unpack_prefix = _PREFIX.pack, _PREFIX.unpack_from
_COPIED_BYTES = limits.MIB  # A larger message stays in its parts: copying it would take long.
_HEAD = ((b":status", b"200"), (b"content-type", b"application/grpc"))
_OK = ((b"grpc-status", b"0"),)
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_TIMEOUT = re.compile(rb"([0-9]{1,8})([HMSmun])")
_UNIT_S = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}


class Carrier(Protocol):
    """What a call needs of its connection."""

    hub: Hub
    session: Session
    permit: Permit
    calls: dict[int, "GrpcCall"]
    blocked: dict["GrpcCall", None]  # Each is told when it is no longer backlogged.
    runnable: dict["GrpcCall", None]  # Each has messages to deliver.
    unsent_bytes: int
    request_bytes: int
    upload_bytes: int
    dirty: bool

    def write_soon(self) -> None: ...
    def wake(self) -> None: ...


class GrpcCall(Call):
    # Most calls never change these, and so need not spend time on setting them.
    _started = _answering = _paused = _ended = False
    _unread: bytes | bytearray = b""
    _unacknowledged = 0  # The client's window stays shut by this much.
    _request_bytes = 0
    _upload_bytes = 0  # of the room for large requests, which it has or is waiting for
    _waiting = False
    _heard_at = 0.0

    def __init__(
        self, carrier: Carrier, number: int, method: Method, timeout: bytes | None, now: float
    ) -> None:
        self._carrier, self._number, self._method = carrier, number, method
        self._timeout, self._began_at = timeout, now
        self.permit = carrier.permit
        carrier.calls[number] = self
        carrier.hub.calls += 1

    # Receiving

    def open_stream(self) -> None:
        self._started = True
        self._carrier.hub.run(self, self._method.start, self, None)

    def receive(self, data: bytes, is_last: bool) -> None:
        carrier, size = self._carrier, len(data)
        self._request_bytes += size
        carrier.request_bytes += size
        try:
            whole = size >= 5 and _unpack_prefix(data) == (0, size - 5)
            if whole and not (self._started or self._unread):  # as nearly every request comes
                carrier.session.acknowledge_received_data(size, self._number)
                self._start(data[5:])
                return
            self._unread = self._unread or bytearray()
            self._unread += data
            self._unacknowledged += size
            self._ended = is_last
            self._heard_at = carrier.hub.clock.now()
            if self._method.streams:
                carrier.runnable[self] = None
            else:
                self._gather()
        except Exception as error:
            carrier.hub.failed(self, error)

    def _start(self, payload: bytes) -> None:
        self._started = True
        self._method.start(self, self._parse(payload))

    def _parse(self, payload: bytes) -> Any:
        try:
            return self._method.request.FromString(payload)
        except DecodeError as error:
            raise CallError(Code.INTERNAL, f"the request is malformed: {error}") from None

    def _next_size(self) -> int:
        """Of the first message that is unread, with its prefix."""
        if len(self._unread) < 5:
            return 5
        compressed, size = _unpack_prefix(self._unread)
        if compressed:
            raise CallError(Code.UNIMPLEMENTED, "this server takes no compression: turn it off")
        if size > (most := limits.MAX_ETCD_MESSAGE_BYTES):
            text = f"grpc: received message larger than max ({size} vs. {most})"
            raise CallError(Code.RESOURCE_EXHAUSTED, text)
        return int(5 + size)

    def _gather(self) -> None:
        """Take in a part of the only request."""
        size, unread = self._next_size(), self._unread
        if unread and (self._started or len(unread) > size):
            raise CallError(Code.INTERNAL, "this call takes only one request")
        if len(unread) == size:
            self._unread = b""
            self._acknowledge()
            self._start(bytes(memoryview(unread)[5:]))
        elif self._ended and not self._started:
            raise CallError(Code.INTERNAL, "the call ended without a whole request")
        elif size > STREAM_WINDOW_BYTES and not self._upload_bytes:
            self._upload_bytes, self._waiting = size, True
            self._carrier.hub.waiting_uploads[self] = None
            self.try_to_proceed()
        elif not self._waiting:
            self._acknowledge()

    def try_to_proceed(self) -> None:
        """Let the client send all of a large request, if there is room for it."""
        carrier, hub, size = self._carrier, self._carrier.hub, self._upload_bytes
        if hub.upload_room_bytes > 0 and carrier.upload_bytes < limits.MAX_ETCD_UPLOAD_BYTES:
            del hub.waiting_uploads[self]
            hub.upload_room_bytes -= size
            carrier.upload_bytes += size
            self._waiting, self._heard_at = False, hub.clock.now()
            with suppress(Http2Error):
                carrier.session.set_local_window_size(size, stream_id=self._number)
            self._acknowledge()

    def _acknowledge(self) -> None:
        size, self._unacknowledged = self._unacknowledged, 0
        with suppress(Http2Error):
            self._carrier.session.acknowledge_received_data(size, self._number)
        self._carrier.write_soon()

    def deliver(self) -> bool:
        """Hand a stream's next message to its service. False if there is none to hand over."""
        if self.closed or self._paused or self.backlogged:
            return False
        try:
            size, unread = self._next_size(), self._unread
            if len(unread) >= size and isinstance(unread, bytearray):
                payload = bytes(unread[5:size])
                del unread[:size]
                self._request_bytes -= size
                self._carrier.request_bytes -= size
                self.on_message(self._parse(payload))
                return True
            self._acknowledge()
            if self._ended:
                self._ended = False
                if unread:
                    raise CallError(Code.INTERNAL, "the call ended in the middle of a request")
                self.on_last_message()
        except Exception as error:
            self._carrier.hub.failed(self, error)
        return False

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        if self._paused and not self.closed:
            self._paused = False
            self._carrier.runnable[self] = None
            self._carrier.wake()

    # Answering. The session refuses a stream that the client has reset, before we hear of that.

    @property
    def backlogged(self) -> bool:
        carrier = self._carrier
        if carrier.unsent_bytes <= limits.MAX_CONNECTION_BACKLOG_BYTES or self.closed:
            return False
        full = carrier.unsent_bytes > limits.MAX_ETCD_BACKLOG_BYTES or (
            carrier.session.queued_body_size(self._number) > limits.MAX_CONNECTION_BACKLOG_BYTES
        )
        if full:
            carrier.blocked[self] = None
        return full

    def drained(self) -> None:
        if self._method.streams:
            self._carrier.runnable[self] = None
        self._carrier.hub.run(self, self.on_drained)

    def reply(self, message: Any) -> None:
        self.send(message)
        self.finish()

    def send(self, message: Any) -> None:
        if self.closed:
            return
        carrier = self._carrier
        if type(message) is bytes and (size := len(message)) <= _COPIED_BYTES:
            parts = [_pack_prefix(0, size) + message]
        else:
            parts = parts_of(message)
            size = sum(map(len, parts))
            parts = [_pack_prefix(0, size), *parts]
            parts = [b"".join(parts)] if size <= _COPIED_BYTES else parts
        try:
            if not self._answering:
                self._answering = True
                carrier.session.send_response(self._number, _HEAD)
            for part in parts:
                carrier.session.send_data(self._number, part)
        except Http2Error:
            return
        carrier.unsent_bytes += size
        if not carrier.dirty:
            carrier.write_soon()

    def finish(self, code: Code = Code.OK, text: str = "") -> None:
        if self.closed:
            return
        carrier = self._carrier
        if self._answering:
            try:  # noqa: SIM105  `suppress` is slow for so busy a path.
                carrier.session.send_trailers(self._number, _status(code, text) if code else _OK)
            except Http2Error:
                pass
        else:
            refuse(carrier.session, self._number, code, text)
        self._close()
        if not carrier.dirty:
            carrier.write_soon()

    # Ending

    def _close(self) -> None:
        carrier = self._carrier
        self.closed = True
        del carrier.calls[self._number]
        carrier.hub.calls -= 1
        carrier.request_bytes -= self._request_bytes
        if self._unread:
            self._unread = b""
        if self._unacknowledged:
            self._acknowledge()
        if self._waiting:
            del carrier.hub.waiting_uploads[self]
        elif self._upload_bytes:
            carrier.upload_bytes -= self._upload_bytes
            carrier.hub.free_upload(self._upload_bytes)
        if carrier.blocked:
            carrier.blocked.pop(self, None)

    def cancel(self, code: Code | None = None, text: str = "") -> None:
        """End it against the service's will. Without a code, nobody is left to tell."""
        if not self.closed:
            if code is None:
                self._close()
            else:
                self.finish(code, text)
            self._carrier.hub.run(self, self.on_closed)

    def tick(self, now: float) -> bool:
        """End it if it is overdue. False if it never can be."""
        uploading = self._upload_bytes and not self._started
        if self._timeout and now - self._began_at > _seconds(self._timeout):
            self.cancel(Code.DEADLINE_EXCEEDED, "context deadline exceeded")
        elif uploading and not self._waiting and now - self._heard_at > limits.STALLED_CLIENT_S:
            self.cancel(Code.DEADLINE_EXCEEDED, "the client stopped in the middle of a request")
        return bool(self._timeout or uploading)


def refuse(session: Session, number: int, code: Code, text: str) -> None:
    """Answer with only a status."""
    with suppress(Http2Error):
        session.send_response(number, _HEAD + _status(code, text), end_stream=True)


def _status(code: Code, text: str) -> tuple[tuple[bytes, bytes], ...]:
    message = quote(text[: limits.MAX_ERROR_LENGTH].strip(), _UNESCAPED, errors="replace")
    return (b"grpc-status", b"%d" % code), (b"grpc-message", message.encode())


def _seconds(timeout: bytes) -> float:
    parts = _TIMEOUT.fullmatch(timeout)
    return int(parts[1]) * _UNIT_S[parts[2]] if parts else math.inf
