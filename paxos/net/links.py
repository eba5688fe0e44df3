"""The connections between two nodes, one class for each role.

A node dials each peer as proposer, and answers as acceptor. Bulk catch-up runs between learners
on a connection of its own, so that it never delays a heartbeat.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from service_identity import VerificationError
from twisted.internet.protocol import connectionDone
from twisted.python.failure import Failure

from paxos.formats.greeting import BadGreeting, Greeting, NodeInfo
from paxos.formats.peer import decode
from paxos.limits import KIB, MAX_PEER_BACKLOG_BYTES, MAX_PEER_FRAME_BYTES, MIB
from paxos.net.framing import FramedProtocol
from paxos.net.network import Network
from paxos.tls import TLSError, permit_of

if TYPE_CHECKING:
    from paxos.net.peers import Peers

KEEPALIVE = b"\x90"  # an empty array
SILENT_TICKS = 6
# Twisted moves this much per turn of the loop. A large buffer costs more to set up for each read,
# so it is used only while data comes in bulk.
READ_BYTES, BULK_BYTES = 64 * KIB, MIB


class GuardedProtocol(FramedProtocol):
    """Twisted would log an exception and carry on. A node must stop."""

    def __init__(self, fail: Callable[[Exception], object]) -> None:
        super().__init__()
        self._fail = fail

    def dataReceived(self, data: bytes) -> None:
        try:
            super().dataReceived(data)
        except Exception as error:
            self._fail(error)


class OutgoingHandshake(GuardedProtocol):
    """Dials a node and greets it. Exactly one of `answered` and `failed` follows, or `cancel`."""

    def __init__(
        self,
        greeting: Greeting,
        answered: Callable[["OutgoingHandshake", NodeInfo], object],
        failed: Callable[[str], object],
        fail: Callable[[Exception], object],
    ) -> None:
        super().__init__(fail)
        self._greeting = greeting
        self._answered = answered
        self._failed = failed
        self._over = False

    def dial(self, network: Network, address: str) -> None:
        network.connect(address, self, self.give_up)

    def give_up(self, reason: str = "it did not answer") -> None:
        if not self._over:
            self.cancel()
            self._failed(reason)

    def cancel(self) -> None:
        self._over = True
        if self.connected and not self.closed:
            self.abort()

    def connectionMade(self) -> None:
        if self._over:
            self.abort()
        else:
            self.send_frame(self._greeting.encode())

    def frame_received(self, payload: bytes) -> None:
        try:
            if permit_of(self.transport).role != "node":
                raise TLSError("its certificate is not a node's")
            info = NodeInfo.decode(payload)
        except (BadGreeting, TLSError) as error:
            self.give_up(str(error))
        else:
            self._over = True
            self._answered(self, info)

    def bad_frame(self, reason: str) -> None:
        self.give_up(reason)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        if not self._over:
            if reason.check(VerificationError):
                self.give_up("its certificate does not list the host that we dialled")
            else:
                self.give_up(reason.getErrorMessage())


class Link(FramedProtocol):
    """Carries messages, once greetings have been exchanged."""

    max_frame_bytes = MAX_PEER_FRAME_BYTES
    sends: str
    receives: str

    def __init__(self, peers: "Peers", peer_id: str) -> None:
        super().__init__()
        self._peers = peers
        self.peer_id = peer_id
        self._silent_ticks = 0
        self._sent = False

    def dataReceived(self, data: bytes) -> None:
        if self._tcp is self.transport:
            self._tcp.SEND_LIMIT = BULK_BYTES
            self._tcp.bufferSize = BULK_BYTES if len(data) >= READ_BYTES else READ_BYTES
        super().dataReceived(data)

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
        self._silent_ticks = 0
        if payload == KEEPALIVE:
            return
        try:
            message = decode(payload)
        except ValueError:
            message = None
        if message is None or message.channel != self.receives:
            self.bad_frame("a malformed message")
        else:
            self._peers.replica.receive(self.peer_id, message)

    def frame_incomplete(self) -> None:
        self._silent_ticks = 0
        self._peers.replica.hearing(self.peer_id)

    def bad_frame(self, reason: str) -> None:
        self._peers.complain(self.peer_id, f"it sent {reason}")
        self.abort()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        self._peers.link_lost(self)


class ProposerProtocol(Link):
    """The end that dialled: Prepare, Accept and the other requests go out."""

    sends, receives = "request", "reply"


class AcceptorProtocol(Link):
    """The end that answered: Promise, Accepted and the other replies go out."""

    sends, receives = "reply", "request"


class LearnerProtocol(Link):
    """The end that dialled: it asks for released slots and snapshots."""

    sends, receives = "fetch", "fetched"


class TeacherProtocol(Link):
    """The end that answered a learner."""

    sends, receives = "fetched", "fetch"
