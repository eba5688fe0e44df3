"""The etcd port. A connection's first bytes say whether it speaks gRPC or JSON."""

# mypy: allow-untyped-calls

from functools import partial
from typing import Any

from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure

from paxos import limits
from paxos.fronts.etcd.gateway import Gateway
from paxos.fronts.etcd.grpc import GrpcConnection
from paxos.fronts.etcd.http2 import PREFACE
from paxos.fronts.etcd.hub import Hub
from paxos.fronts.web.channel import Channel, Server
from paxos.net.internals import tcp_under


class EtcdPort(Server):
    idle_s = limits.ETCD_IDLE_S

    def __init__(self, hub: Hub, gateway: Gateway, max_connections: int, buffer_bytes: int) -> None:
        super().__init__(hub.clock, gateway.answer, max_connections, buffer_bytes)
        self.hub = hub
        self.silent: dict[Arrival, None] = {}  # the oldest first
        self.grpc: set[GrpcConnection] = set()

    def logPrefix(self) -> str:
        return "etcd"

    def buildProtocol(self, addr: object) -> Any:
        return Arrival(self)

    def make_room(self) -> bool:
        """The longest silent makes way, so that strangers with no certificate keep nobody out."""
        if len(self.silent) + len(self.grpc) + len(self.channels) < self.max_connections:
            return True
        if oldest := next(iter(self.silent), None):
            oldest.dismiss()
        return oldest is not None

    def go_away(self) -> None:
        for connection in self.grpc:
            connection.go_away()

    def stop(self, reason: str) -> None:
        for arrival in list(self.silent):
            arrival.dismiss()
        for connection in list(self.grpc):
            connection.stop(reason)
        super().stopFactory()

    def stopFactory(self) -> None:
        """Calls outlive the listening, until `stop`."""


class Arrival(Protocol):
    """Passes everything on to the right protocol, once it can tell which that is."""

    transport: Any

    def __init__(self, port: EtcdPort) -> None:
        self._port = port
        self._first = b""
        self._protocol: Protocol | None = None

    def connectionMade(self) -> None:
        port = self._port
        if port.make_room():
            port.silent[self] = None
            port.clock.call_later(limits.HTTP_HEADERS_S, partial(_dismiss, port, self))
        else:
            self.transport.abortConnection()

    def dismiss(self) -> None:
        del self._port.silent[self]
        self.transport.abortConnection()

    def dataReceived(self, data: bytes) -> None:
        if self._protocol is not None:
            self._protocol.dataReceived(data)
        elif self in self._port.silent:
            self._first += data
            if not PREFACE[:-1].startswith(self._first):
                self._choose()

    def _choose(self) -> None:
        port, first, self._first = self._port, self._first, b""
        if first.startswith(PREFACE):
            self._protocol = connection = GrpcConnection(port.hub)
            port.grpc.add(connection)
        else:
            self._protocol = Channel(port)
            if tcp := tcp_under(self.transport):
                tcp.setTcpNoDelay(True)
        del port.silent[self]
        self._protocol.makeConnection(self.transport)
        self._protocol.dataReceived(first)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._port.silent.pop(self, None)
        protocol, self._protocol = self._protocol, None
        if protocol is not None:
            self._port.grpc.discard(protocol)
            protocol.connectionLost(reason)


def _dismiss(port: EtcdPort, arrival: Arrival) -> None:
    if arrival in port.silent:
        arrival.dismiss()
