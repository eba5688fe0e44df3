"""What every connection between two nodes does, whatever its role: see `roles.py`."""

from collections.abc import Callable

from twisted.internet.protocol import connectionDone
from twisted.python.failure import Failure

from paxos.consensus.messages import Accept
from paxos.formats.peer import KEEPALIVE, decode
from paxos.limits import KIB, MAX_PEER_BACKLOG_BYTES, MAX_PEER_FRAME_BYTES, MIB
from paxos.net.framing import FramedProtocol
from paxos.net.internals import set_buffers
from paxos.replica.replica import Handler, Replica

SILENT_TICKS = 6
# Twisted moves this much per turn of the loop. A large buffer costs more to set up for each read,
# so it is used only while data comes in bulk.
READ_BYTES, BULK_BYTES = 64 * KIB, MIB

Handlers = dict[type, Handler]


class Link(FramedProtocol):
    """Carries messages, once greetings have been exchanged."""

    max_frame_bytes = MAX_PEER_FRAME_BYTES

    @staticmethod
    def handlers(replica: Replica) -> Handlers:
        """The messages that this role takes, and where each goes."""
        raise NotImplementedError

    def __init__(
        self, replica: Replica, peer_id: str, lost: Callable[["Link", str], object]
    ) -> None:
        """`lost` is told when the link ends, and what the peer did wrong, if anything."""
        super().__init__()
        self._replica, self.peer_id, self._lost = replica, peer_id, lost
        self._handlers = self.handlers(replica)
        self._complaint = ""
        self._busy_since = 0.0  # Since when every read has ended within a frame.
        self._frame_since, self._read_bytes = 0.0, 0
        self._silent_ticks = 0
        self._sent = False

    def dataReceived(self, data: bytes) -> None:
        read_bytes = BULK_BYTES if len(data) >= READ_BYTES else READ_BYTES
        if read_bytes != self._read_bytes and self._tcp is self.transport:
            self._read_bytes = read_bytes
            set_buffers(self._tcp, read_bytes, BULK_BYTES)
        super().dataReceived(data)
        if self._busy_since and not self.unread_bytes:
            self._busy_since = 0.0

    def send(self, framed: bytes) -> None:
        """It is framed already, so that all links share one copy."""
        if self.backlog_bytes > MAX_PEER_BACKLOG_BYTES:
            self.abort()
        elif not self.closed:
            self._sent = True
            self._write(framed)

    def tick(self) -> None:
        """TCP can take minutes to give up on a path, or to notice that it works again."""
        # Ticks, not seconds: our own pause is no evidence against the peer.
        self._silent_ticks += 1
        if self._silent_ticks > SILENT_TICKS:
            self.abort()
        elif not self._sent:
            self.send_frame(KEEPALIVE)
        self._sent = False

    def frame_received(self, payload: bytes) -> None:
        self._silent_ticks, self._frame_since = 0, 0.0
        replica = self._replica
        try:
            message = decode(payload, replica.executor.knows)
            if message is None:  # A keep-alive, or a message from a later release.
                return
            handler = self._handlers[type(message)]
        except (ValueError, KeyError):
            self.bad_frame("a malformed message")
        else:
            replica.turn.run(replica.receive, handler, self.peer_id, message)

    def frame_incomplete(self) -> None:
        self._silent_ticks = 0
        now, accepts = self._replica.turn.now(), Accept in self._handlers
        self._busy_since, self._frame_since = self._busy_since or now, self._frame_since or now
        self._replica.hearing(self.peer_id, self._busy_since, self._frame_since, accepts)

    def bad_frame(self, reason: str) -> None:
        self._complaint = f"it sent {reason}"
        self.abort()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        self._lost(self, self._complaint)
