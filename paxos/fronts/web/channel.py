"""HTTP connections with a bound on everything: their number, their memory and their time."""

# mypy: allow-untyped-calls

import json
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from http import HTTPMethod, HTTPStatus
from typing import Any
from urllib.parse import parse_qs, unquote_to_bytes

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ServerFactory, connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure
from twisted.web import http

from paxos import limits
from paxos.errors import InvalidRequest
from paxos.fronts.web import syntax
from paxos.fronts.web.conditions import is_unchanged
from paxos.fronts.web.syntax import Refusal as Refusal
from paxos.host import Clock
from paxos.net.internals import on_bad_request

log = Logger()

JSON = "application/json"
PIECE_BYTES = 64 * limits.KIB  # any request may hold this much, and writes this much at a time
SWEEP_S = 1.0
BLANK_LINES = 4  # before a request; some clients send one after a body
LINGER_S = 2.0  # for a client to read why its request was malformed


class HungUp(Exception):
    """Nobody is left to answer."""


class Answered(Exception):
    """The headers that are set are the whole answer."""


class Server(ServerFactory[Any]):
    """Accepts HTTP connections, and keeps the totals that bound them."""

    idle_s = limits.HTTP_HEADERS_S  # from an answer to the headers of the next request

    def __init__(
        self,
        clock: Clock,
        answer: Callable[["Request"], Awaitable[None]],
        max_connections: int,
        buffer_bytes: int,
    ) -> None:
        self.max_connections, self.buffer_bytes = max_connections, buffer_bytes
        self.clock = clock
        self.answer = answer
        self.channels: set[Channel] = set()
        self.in_progress = 0  # Counted apart, since a request may outlive its connection.
        self.held_bytes = 0

    def logPrefix(self) -> str:
        return "HTTP"

    def buildProtocol(self, addr: object) -> "Channel":
        return Channel(self)

    def startFactory(self) -> None:
        self._sweep()

    def stopFactory(self) -> None:
        for channel in list(self.channels):
            channel.transport.abortConnection()

    def _sweep(self) -> None:
        now = self.clock.now()
        for channel in [channel for channel in self.channels if channel.deadline < now]:
            channel.transport.abortConnection()
        self.clock.call_later(SWEEP_S, self._sweep)


class Channel(http.HTTPChannel):
    """One connection. It keeps deadlines, since Twisted's time-out starts again at each byte."""

    transport: Any
    MAX_LENGTH = totalHeadersSize = limits.MAX_HTTP_HEAD_BYTES
    maxHeaders = limits.MAX_HTTP_HEADERS

    def __init__(self, server: Server) -> None:
        super().__init__()
        self.server = server
        self.requestFactory: Any = Request
        self.deadline = math.inf
        self.open = True
        self._full = False
        self._room: Deferred[None] | None = None
        self._refused = False
        # Of the request that is being read.
        self._first_line = b""
        self._url_host: bytes | None = None
        self._head_bytes = self._headers = self._blank_lines = 0
        self._fault = ""  # what is wrong if Twisted refuses the part that it is reading
        on_bad_request(self, lambda: self._refuse(Refusal(400, self._fault)))

    def allow(self, seconds: float) -> None:
        self.deadline = self.server.clock.now() + seconds

    def connectionMade(self) -> None:
        super().connectionMade()
        if len(self.server.channels) >= self.server.max_connections:
            self.transport.abortConnection()
        else:
            self.server.channels.add(self)
            self.allow(limits.HTTP_HEADERS_S)

    def dataReceived(self, data: bytes) -> None:
        if not self._refused:
            super().dataReceived(data)

    def lineReceived(self, line: bytes) -> None:
        try:
            if not self.requests:
                self._first_line = line
                if not line and self._blank_lines < BLANK_LINES:
                    self._blank_lines += 1
                    return
                self._head_bytes = self._headers = self._blank_lines = 0
                line, self._url_host = syntax.request_line(line)
                self._fault = "the method is not a word, or the path is not percent-encoded"
            self._head_bytes += len(line)
            if self._head_bytes > limits.MAX_HTTP_HEAD_BYTES:
                self.lineLengthExceeded(line)
            else:
                super().lineReceived(line)
        except Refusal as refusal:
            self._refuse(refusal)

    def lineLengthExceeded(self, line: bytes) -> None:
        reason = f"a request's path and headers are at most {limits.MAX_HTTP_HEAD_BYTES:,} bytes"
        if not self.requests:
            self._first_line = line[:8]
        self._refuse(Refusal(431 if self.requests else 414, reason))

    def headerReceived(self, line: bytes) -> bool:
        self._headers += 1
        if self._headers > limits.MAX_HTTP_HEADERS:
            raise Refusal(431, f"a request has at most {limits.MAX_HTTP_HEADERS} headers")
        syntax.check_framing(line, self._first_line.endswith(b"1.0"))
        name = line.partition(b":")[0][:40].decode("latin-1")
        self._fault = f"the header {name!r} is malformed, or gives the body a second length"
        try:
            return bool(super().headerReceived(line))
        except ValueError:  # a Content-Length with more digits than `int` takes
            raise Refusal(400, self._fault) from None

    def checkPersistence(self, request: "Request", version: bytes) -> bool:
        # Twisted does not read this header as a list.
        if b"close" in syntax.elements(request.requestHeaders.getRawHeaders(b"Connection", [])):
            request.requestHeaders.setRawHeaders(b"Connection", [b"close"])
        return bool(super().checkPersistence(request, version))

    def allHeadersReceived(self) -> None:
        request: Request = self.requests[-1]
        syntax.check_headers(request.requestHeaders, self._first_line.endswith(b"1.0"))
        if self._url_host is not None:
            request.requestHeaders.setRawHeaders(b"Host", [self._url_host])
        self._fault = "the body's chunks are malformed"
        too_large = (self.length or 0) > limits.MAX_VALUE_BYTES
        # A client reads no answer while it sends, so we read the body unless it awaits our leave.
        withheld = too_large and request.requestHeaders.hasHeader(b"Expect")
        if withheld:
            request.requestHeaders.setRawHeaders(b"Connection", [b"close"])
            request.requestHeaders.removeHeader(b"Expect")
            self.length = 0
        if too_large:
            request.refusal = _too_large()
        self.allow(limits.HTTP_BODY_S)
        super().allHeadersReceived()

    def _refuse(self, refusal: Refusal) -> None:
        """Answer a request that cannot be parsed. Nothing after it can be trusted to be one."""
        if self._refused:
            return
        self._refused = True
        self.clearLineBuffer()
        body = to_json({"error": str(refusal)}) + b"\n"
        head = (
            f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}\r\n"
            f"Date: {http.datetimeToString().decode()}\r\nConnection: close\r\n"
            f"Content-Type: {JSON}\r\nContent-Length: {len(body)}\r\n"
            "X-Content-Type-Options: nosniff\r\n\r\n"
        )
        self.write(head.encode() + (b"" if self._first_line.startswith(b"HEAD ") else body))
        # Only our half: closing with bytes unread would reset the connection, and lose the answer.
        self.allow(LINGER_S)
        if self.isSecure():
            self.loseConnection()
        else:
            self.transport.loseWriteConnection()

    def rawDataReceived(self, data: bytes) -> None:
        if self._full:  # Twisted would go on buffering for a client that sends and never reads.
            self.transport.pauseProducing()
        super().rawDataReceived(data)

    def pauseProducing(self) -> None:
        self._full = True
        super().pauseProducing()

    def resumeProducing(self) -> None:
        self._full = False
        super().resumeProducing()
        self._wake()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.open = False
        self.server.channels.discard(self)
        super().connectionLost(reason)
        self._wake()

    async def room(self) -> None:
        """Wait until the client has taken what was written."""
        if self._full and self.open:
            self.allow(limits.STALLED_CLIENT_S)
            self._room = Deferred()
            await self._room
            self.allow(math.inf)
        if not self.open:
            raise HungUp

    def _wake(self) -> None:
        room, self._room = self._room, None
        if room is not None:
            # Not from inside the transport's own write loop.
            self.server.clock.call_later(0, lambda: room.callback(None))


class Request(http.Request):
    """One request and its answer. Both count against the memory allowed for HTTP."""

    def __init__(self, channel: Channel, queued: bool) -> None:
        super().__init__(channel, queued)
        self.connection = channel  # Twisted forgets `channel` when the client hangs up.
        self.body = bytearray()
        self.refusal: Refusal | None = None  # found before the request was complete
        self._held_bytes = 0
        self._processing = False

    def header(self, name: str) -> str | None:
        values = self.requestHeaders.getRawHeaders(name.encode())
        return None if values is None else b",".join(values).decode("latin-1")

    def decoded_path(self) -> str:
        try:
            return unquote_to_bytes(self.path).decode()
        except UnicodeDecodeError:
            raise InvalidRequest("the path is not percent-encoded UTF-8") from None

    def require_method(self, *allowed: str) -> str:
        """Also answers OPTIONS."""
        method: str = self.method.decode("latin-1")
        if method in allowed:
            return method
        self.set_headers({"Allow": ", ".join([*allowed, "OPTIONS"])})
        if method == "OPTIONS":
            self.setResponseCode(204)
            raise Answered
        status = 405 if method in HTTPMethod.__members__ else 501
        raise Refusal(status, f"use {' or '.join(allowed)} here")

    def require_changed(self, revision: int | None = None) -> None:
        """Try the conditions of a GET or HEAD that would otherwise succeed."""
        if revision is not None:
            self.set_headers({"ETag": f'"{revision}"'})
        if is_unchanged(self.header, revision):
            self.setResponseCode(304)
            raise Answered

    def query(self) -> dict[str, list[str]]:
        """Twisted's `args` would drop a bare name, as in ?watch."""
        try:
            query = self.uri.partition(b"?")[2].decode()
            return parse_qs(query, keep_blank_values=True, errors="strict")
        except UnicodeDecodeError:
            raise InvalidRequest("the query is not percent-encoded UTF-8") from None

    def parameters(self, allowed: Iterable[str]) -> dict[str, str]:
        """A misspelt parameter is refused: ignoring it could turn a safe request into another."""
        found = self.query()
        for name, values in found.items():
            if name not in allowed:
                known = ", ".join(allowed) or "none"
                raise InvalidRequest(f"unknown parameter {name!r}; this takes {known}")
            if len(values) > 1:
                raise InvalidRequest(f"the parameter {name!r} is given twice")
        return {name: value for name, [value] in found.items()}

    def set_headers(self, headers: dict[str, str]) -> None:
        for name, value in headers.items():
            self.responseHeaders.setRawHeaders(name, [value])

    async def reply(self, body: bytes, content_type: str = JSON, status: int = 200) -> None:
        has_etag = self.responseHeaders.hasHeader(b"ETag")
        if status == 200 and self.method in (b"GET", b"HEAD") and not has_etag:
            self.require_changed()
        self.hold(len(body))
        self.setResponseCode(status)
        self.set_headers({"Content-Type": content_type, "Content-Length": str(len(body))})
        await self.send(body)

    async def reply_json(self, value: object, status: int = 200) -> None:
        await self.reply(to_json(value) + b"\n", JSON, status)

    def hold(self, size: int) -> None:
        """Say how much memory this request now takes. Refuses if the node has too little left."""
        server = self.connection.server
        size = size if size > PIECE_BYTES else 0
        total = server.held_bytes - self._held_bytes + size
        if total > server.buffer_bytes:
            raise Refusal(503, "this node's buffers for HTTP are full; try again")
        server.held_bytes, self._held_bytes = total, size

    async def send(self, data: bytes) -> None:
        """Write at the pace that the client reads."""
        for at in range(0, len(data), PIECE_BYTES):
            await self.connection.room()
            self.write(data[at : at + PIECE_BYTES])

    def write(self, data: bytes) -> None:
        if not self.startedWriting:
            self.responseHeaders.setRawHeaders(b"Date", [http.datetimeToString()])
        super().write(data)

    def gotLength(self, length: int | None) -> None:
        super().gotLength(0)  # Twisted would spool the body to disk, and parse it as a form.

    def handleContentChunk(self, data: bytes) -> None:
        if self.refusal is None:
            self.body += data
            try:
                if len(self.body) > limits.MAX_VALUE_BYTES:
                    raise _too_large()
                self.hold(len(self.body))
            except Refusal as refusal:
                self.refusal = refusal
                self.body.clear()
                self.hold(0)

    def process(self) -> None:
        self._processing = True
        self.connection.allow(math.inf)
        Deferred.fromCoroutine(self._run())

    def connectionLost(self, reason: Failure) -> None:
        super().connectionLost(reason)
        if not self._processing:
            self.hold(0)

    async def _run(self) -> None:
        connection, server = self.connection, self.connection.server
        if server.in_progress >= limits.MAX_HTTP_CONNECTIONS:
            self.refusal = Refusal(503, "this node has too many HTTP requests in progress")
        server.in_progress += 1
        try:
            with suppress(Answered):
                if self.uri == b"*":  # OPTIONS, asked of the whole server
                    self.require_method("GET", "HEAD", "POST", "PUT", "DELETE")
                await server.answer(self)
            await connection.room()
        except HungUp:
            return
        except Exception:
            log.failure("An HTTP request failed")
            connection.transport.abortConnection()
            return
        finally:
            server.in_progress -= 1
            self.hold(0)
        # On a later turn, so that a client's pipelined requests cannot hog this one.
        server.clock.call_later(0, self._finish)

    def _finish(self) -> None:
        if self.connection.open:
            self.connection.allow(self.connection.server.idle_s)
            try:
                self.finish()
            except Exception:  # It also parses the next request, which must not stop the node.
                log.failure("An HTTP request failed")
                self.connection.transport.abortConnection()


def to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def _too_large() -> Refusal:
    return Refusal(413, f"a value is at most {limits.MAX_VALUE_BYTES:,} bytes")
