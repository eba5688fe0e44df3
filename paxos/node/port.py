"""One port serves peers and clients. The first frame says which has come."""

from collections.abc import Callable
from typing import Protocol

from twisted.internet.protocol import connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure

from paxos.errors import Forbidden, InvalidRequest, PaxosError, Unavailable
from paxos.formats.frames import pack, proved, unpack
from paxos.formats.greeting import BadGreeting, Greeting, NodeInfo
from paxos.host import Clock
from paxos.limits import HANDSHAKE_S, MAX_HANDSHAKES
from paxos.net.framing import FramedProtocol
from paxos.net.handshake import GuardedProtocol
from paxos.tls import TLSError, permit_of

log = Logger()

COMPLAINT_S = 10.0


class Callee(Protocol):
    """The node, to those who call on it."""

    def greeted(self, connection: FramedProtocol, greeting: Greeting) -> None: ...

    def info(self, refusal: str) -> NodeInfo: ...

    def client_protocol(self) -> FramedProtocol:
        """Raises Unavailable."""


class Port:
    """The connections that have come in, with a bound on those that have said nothing."""

    def __init__(
        self,
        node: Callee,
        clock: Clock,
        fail: Callable[[Exception], object],
        max_handshakes: int = MAX_HANDSHAKES,
    ) -> None:
        self._max_handshakes = max_handshakes
        self.node, self.clock, self.fail = node, clock, fail
        self.connections: dict[IncomingHandshake, None] = {}
        self.unknown: dict[IncomingHandshake, float] = {}  # Deadlines for a first frame.
        self._sweeping = False
        self._quiet_until = 0.0

    def accept(self) -> "IncomingHandshake":
        return IncomingHandshake(self)

    def enter(self, connection: "IncomingHandshake") -> None:
        self.connections[connection] = None
        self.unknown[connection] = self.clock.now() + HANDSHAKE_S
        if len(self.unknown) > self._max_handshakes:
            # The oldest goes, so that idle connections cannot lock a peer out.
            self._drop(next(iter(self.unknown)))
        if not self._sweeping:
            self._sweep()

    def close(self) -> None:
        for connection in list(self.connections):
            connection.abort()

    def complain(self, reason: str) -> None:
        if self.clock.now() >= self._quiet_until:
            self._quiet_until = self.clock.now() + COMPLAINT_S
            log.warn("Refused a connection: {reason}", reason=reason)

    def _sweep(self) -> None:
        self._sweeping = False
        for connection, deadline in list(self.unknown.items()):
            if deadline > self.clock.now():
                self._sweeping = True
                self.clock.call_later(HANDSHAKE_S / 10, self._sweep)
                break
            self._drop(connection)

    def _drop(self, connection: "IncomingHandshake") -> None:
        del self.unknown[connection]
        connection.abort()


class IncomingHandshake(GuardedProtocol):
    def __init__(self, port: Port) -> None:
        super().__init__(port.fail)
        self._port = port

    def connectionMade(self) -> None:
        self._port.enter(self)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._port.connections.pop(self, None)
        self._port.unknown.pop(self, None)
        try:
            super().connectionLost(reason)
        except Exception as error:
            self._fail(error)

    def hand_to(self, successor: FramedProtocol, payload: bytes | None = None) -> None:
        super().hand_to(successor, payload)
        if not successor.closed:  # One that was turned away holds a file until it has gone.
            self._port.unknown.pop(self, None)

    def frame_received(self, payload: bytes) -> None:
        try:
            permit = permit_of(self.transport)
        except TLSError as error:
            self._refuse(Forbidden(str(error)))
            return
        match unpack(proved(payload)):
            case ["peer", *_] if permit.role != "node":
                self._refuse(Forbidden("only a node's certificate can speak as a peer"))
            case ["peer", *_]:
                self._greet(payload)
            case ["hello", *_]:
                self._welcome(payload)
            case _:
                self.bad_frame('the first frame must be ["hello", version]')

    def bad_frame(self, reason: str) -> None:
        self._hang_up(InvalidRequest(reason))

    def _welcome(self, payload: bytes) -> None:
        try:
            protocol = self._port.node.client_protocol()
        except Unavailable as error:
            self._hang_up(error)
        else:
            self.hand_to(protocol, payload)

    def _greet(self, payload: bytes) -> None:
        try:
            greeting = Greeting.decode(payload)
        except BadGreeting as error:
            self._port.complain(str(error))
            self.send_frame(self._port.node.info(str(error)).encode())
            self.close()
        else:
            self._port.node.greeted(self, greeting)

    def _refuse(self, error: PaxosError) -> None:
        self._port.complain(str(error))
        self._hang_up(error)

    def _hang_up(self, error: PaxosError) -> None:
        self.send_frame(pack(["error", error.code, error.detail]))
        self.close()
