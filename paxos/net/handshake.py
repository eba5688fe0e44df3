"""The start of a connection to a peer: one greeting each way."""

from collections.abc import Callable

from service_identity import VerificationError
from twisted.internet.protocol import connectionDone
from twisted.python.failure import Failure

from paxos.formats.greeting import BadGreeting, Greeting, NodeInfo
from paxos.net.framing import FramedProtocol
from paxos.net.network import Network
from paxos.tls import TLSError, permit_of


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
