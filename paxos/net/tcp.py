"""The real network: mutual TLS, or else plain TCP on loopback only."""

import ipaddress
import socket
from collections.abc import Callable
from typing import Any

from twisted.internet.abstract import isIPAddress
from twisted.internet.defer import Deferred, DeferredList, maybeDeferred
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint, wrapClientTLS
from twisted.internet.protocol import Factory, Protocol
from twisted.protocols.tls import TLSMemoryBIOFactory

from paxos.errors import StartError, needs_tls
from paxos.formats.address import parse_address
from paxos.tls import Credentials

CONNECT_S = 1.0
BACKLOG = 1024


class TcpNetwork:
    def __init__(self, reactor: Any, credentials: Credentials | None, time_scale: float) -> None:
        self._reactor = reactor
        self._credentials = credentials
        self._connect_s = CONNECT_S * max(1, time_scale)
        self._closing: list[Deferred[Any]] = []
        self._dialling: set[Deferred[Any]] = set()

    def listen(self, address: str, accept: Callable[[], Protocol]) -> Callable[[], object]:
        return self.serve(address, _Making(accept))

    def serve(self, address: str, factory: Any) -> Callable[[], object]:
        factory.noisy = False
        if self._credentials is not None:
            factory = _Securing(self._credentials, factory)
        with self._bind(address) as listener:
            # The reactor takes a copy of the socket.
            port = self._reactor.adoptStreamPort(listener.fileno(), listener.family, factory)
        return lambda: self._closing.append(port.stopListening())

    def connect(self, address: str, protocol: Protocol, failed: Callable[[str], object]) -> None:
        # The address may be a peer's word, so whatever is wrong with it fails only this attempt.
        attempt: Deferred[Any] = maybeDeferred(self._connect, address, protocol)
        self._dialling.add(attempt)
        attempt.addErrback(lambda failure: failed(failure.getErrorMessage()))
        attempt.addBoth(self._dialled, attempt)

    def close(self) -> Deferred[Any]:
        """Fires once the ports that were told to stop are free."""
        for attempt in list(self._dialling):
            attempt.cancel()
        return DeferredList(self._closing)

    def _connect(self, address: str, protocol: Protocol) -> Any:
        host, port = parse_address(address)
        # A name is looked up afresh each time, on a thread. A number needs none.
        kind = TCP4ClientEndpoint if isIPAddress(host) else HostnameEndpoint
        endpoint: Any = kind(self._reactor, host, port, self._connect_s)
        if self._credentials is not None:
            endpoint = wrapClientTLS(self._credentials.client_options(host), endpoint)
        return endpoint.connect(_Making(lambda: protocol))

    def _dialled(self, result: object, attempt: Deferred[Any]) -> object:
        self._dialling.discard(attempt)
        return result

    def _bind(self, address: str) -> socket.socket:
        host, port = parse_address(address)
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, _, _, _, where = min(found, key=lambda each: each[0] != socket.AF_INET)
            if self._credentials is None and not ipaddress.ip_address(where[0]).is_loopback:
                raise needs_tls(address)
            listener = socket.create_server(where, family=family, backlog=BACKLOG)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0].lower()
            raise StartError(
                f"cannot listen on {address}: {cause}; free it, or choose another address"
            ) from None
        listener.setblocking(False)
        return listener


class _Quiet(Factory):
    noisy = False

    def logPrefix(self) -> str:
        return "paxos"


class _Making(_Quiet):
    def __init__(self, make: Callable[[], Protocol]) -> None:
        self._make = make

    def buildProtocol(self, addr: object) -> Protocol:
        return self._make()


class _Securing(_Quiet):
    """Asks for the certificates at each connection, so that a renewal needs no restart."""

    def __init__(self, credentials: Credentials, inner: Any) -> None:
        self._credentials = credentials
        self._inner = inner

    def buildProtocol(self, addr: Any) -> Any:
        options = self._credentials.server_options()
        return TLSMemoryBIOFactory(options, False, self._inner).buildProtocol(addr)

    def startFactory(self) -> None:
        self._inner.doStart()

    def stopFactory(self) -> None:
        self._inner.doStop()
