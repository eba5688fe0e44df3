"""Frames over a Twisted transport, for peers and clients alike."""

from typing import Any

from twisted.internet.interfaces import IPushProducer, ITransport
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from zope.interface import implementer

from paxos.formats.frames import FrameError, FrameReader, frame
from paxos.limits import MAX_HELLO_BYTES
from paxos.net.internals import backlog, drop_backlog, prompt_writer, tcp_under


@implementer(IPushProducer)
class FramedProtocol(Protocol):
    """Subclasses define `frame_received`, and call up from `connectionLost`."""

    max_frame_bytes = MAX_HELLO_BYTES
    transport: Any

    def __init__(self) -> None:
        self.closed = False
        self._reader = FrameReader()
        self._tcp: Any = None
        self.paused = False
        self._successor: FramedProtocol | None = None

    def frame_received(self, payload: bytes) -> None:
        """May raise FrameError, which ends in `bad_frame`."""
        raise NotImplementedError

    def frame_incomplete(self) -> None:
        """Bytes came, and a frame is part-way in."""

    def bad_frame(self, reason: str) -> None:
        self.abort()

    def drained(self) -> None:
        """A backlog of over 64 KiB has been written out."""

    def send_frame(self, payload: bytes) -> None:
        if not self.closed:
            self._write(frame(payload))

    @property
    def backlog_bytes(self) -> int:
        """Sent, but not yet taken by the operating system."""
        return 0 if self._tcp is None else backlog(self._tcp)

    @property
    def unread_bytes(self) -> int:
        """Received, but not yet given to `frame_received`."""
        return len(self._reader.unread)

    def pause_reading(self) -> None:
        if not self.paused and not self.closed:
            self.paused = True
            self.transport.pauseProducing()

    def resume_reading(self) -> None:
        if self.paused and not self.closed:
            self.paused = False
            self.transport.resumeProducing()
            self.dataReceived(b"")

    def hand_to(self, successor: "FramedProtocol", payload: bytes | None = None) -> None:
        """Give the connection away, with `payload` as the successor's first frame."""
        self._successor = successor
        successor._reader, self._reader = self._reader, FrameReader()
        self.transport.unregisterProducer()
        successor.makeConnection(self.transport)
        if payload is not None and not successor.closed:
            try:
                successor.frame_received(payload)
            except FrameError as error:
                successor.bad_frame(str(error))
        successor.dataReceived(b"")

    def close(self) -> None:
        """Hang up once the backlog is written."""
        if not self.closed:
            self.closed = True
            self.transport.unregisterProducer()
            self.transport.loseConnection()

    def abort(self) -> None:
        self.closed = True
        if self.connected:  # a TLS transport raises once it is gone
            self.transport.abortConnection()

    def makeConnection(self, transport: ITransport) -> None:
        self.transport = transport
        self._tcp, self._write = tcp_under(transport), prompt_writer(transport)
        self.transport.registerProducer(self, True)
        self.connected = True
        self.connectionMade()  # type: ignore[no-untyped-call]

    def dataReceived(self, data: bytes) -> None:
        if self._successor is not None:
            self._successor.dataReceived(data)
            return
        if self.paused:
            self._reader.unread += data
        try:
            while not self.paused and not self.closed and (data or self._reader.unread):
                payload, data = self._reader.next(self.max_frame_bytes, data), b""
                if payload is None:
                    self.frame_incomplete()
                    return
                self.frame_received(payload)
        except FrameError as error:
            self.bad_frame(str(error))

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.closed, self.connected = True, False
        # Protocol and transport form a cycle, and megabytes must not wait for the collector.
        self._reader = FrameReader()
        if self._tcp is not None:
            drop_backlog(self._tcp)
            self._tcp = None
        if self._successor is not None:
            self._successor.connectionLost(reason)

    def resumeProducing(self) -> None:
        self.drained()

    def pauseProducing(self) -> None:
        """Senders look at `backlog_bytes` instead."""

    def stopProducing(self) -> None:
        """`connectionLost` follows."""
