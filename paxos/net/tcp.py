"""The real network: mutual TLS, or else plain TCP on loopback only."""

import errno
import ipaddress
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from twisted.internet.defer import Deferred, DeferredList, maybeDeferred
from twisted.internet.protocol import Factory, Protocol
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.python.failure import Failure

from paxos.errors import StartError, needs_tls
from paxos.formats.address import Address, parse_address
from paxos.limits import MAX_ACCEPTS, VANISHED_S
from paxos.net.dialling import Cancel, Dialling, Turns
from paxos.net.endpoints import endpoint_for
from paxos.net.internals import limit_accepts
from paxos.net.lookup import look_up
from paxos.tls import Credentials

CONNECT_S = 1.0
BACKLOG = 1024


class TcpNetwork:
    def __init__(
        self,
        reactor: Any,
        credentials: Credentials | None,
        time_scale: float,
        accepts: int = MAX_ACCEPTS,
    ) -> None:
        self._accepts = accepts
        self._reactor = reactor
        self._credentials = credentials
        self._connect_s = CONNECT_S * max(1, time_scale)
        self._closing: list[Deferred[Any]] = []
        self._dialling: set[Dialling] = set()
        self._turns = Turns()

    def listen(self, address: str, accept: Callable[[], Protocol]) -> Callable[[], object]:
        return self.serve(address, _Making(accept))

    def serve(
        self, address: str, factory: Any, public: bool = False, http2: bool = False
    ) -> Callable[[], object]:
        """A `public` port has no TLS, and yet may be beyond loopback."""
        factory.noisy = False
        if self._credentials is not None and not public:
            factory = _Securing(self._credentials, factory, http2)
        with _bind(address, anywhere=public or self._credentials is not None) as listener:
            # The reactor takes a copy of the socket.
            port = self._reactor.adoptStreamPort(listener.fileno(), listener.family, factory)
        limit_accepts(port, self._accepts)
        return lambda: self._closing.append(port.stopListening())

    def connect(self, address: str, protocol: Protocol, failed: Callable[[str], object]) -> None:
        # The address may be a peer's word, so whatever is wrong with it fails only this attempt.
        try:
            target = parse_address(address)
        except ValueError as error:
            failed(str(error))
            return

        def attempt(number: Address) -> Cancel:
            def connect() -> Any:
                reactor, credentials = self._reactor, self._credentials
                endpoint = endpoint_for(reactor, target.host, number, credentials, self._connect_s)
                return endpoint.connect(_Making(partial(won, number)))

            connecting: Deferred[Any] = maybeDeferred(connect)
            return connecting.addErrback(lost, number).cancel

        def won(number: Address) -> Protocol:
            self._dialling.discard(dialling)
            dialling.won(number)
            return protocol

        def lost(failure: Failure, number: Address) -> None:
            self._reactor.callLater(0, dialling.lost, number, failure.getErrorMessage())

        def all_lost(reason: str) -> None:
            self._dialling.discard(dialling)
            failed(reason)

        dialling = Dialling(target, self._turns, self._reactor.callLater, attempt, all_lost)
        self._dialling.add(dialling)

    def close(self) -> Deferred[Any]:
        """Fires once the ports that were told to stop are free."""
        while self._dialling:
            self._dialling.pop().cancel()
        return DeferredList(self._closing)


def _bind(address: str, anywhere: bool) -> socket.socket:
    """Listen at the first of the host's addresses that this machine has, IPv4 before IPv6."""
    host, port = parse_address(address)
    name = look_up(host)
    name.wait()
    if not (numbers := sorted(name.addresses, key=lambda each: ":" in each)):
        raise StartError(f"cannot listen on {address}: {name.trouble}")
    numbers = [each for each in numbers if anywhere or ipaddress.ip_address(each).is_loopback]
    if not numbers:
        raise needs_tls(address)
    for number in numbers:
        try:
            return _listener(number, port)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0].lower()
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                break
    raise StartError(f"cannot listen on {address}: {cause}; free it, or choose another address")


def _listener(number: str, port: int) -> socket.socket:
    family, _, _, _, where = socket.getaddrinfo(number, port, flags=socket.AI_NUMERICHOST)[0]
    both = where[0] == "::" and socket.has_dualstack_ipv6()
    listener = socket.create_server(where, family=family, backlog=BACKLOG, dualstack_ipv6=both)
    listener.setblocking(False)
    _notice_vanishing(listener)
    return listener


def _notice_vanishing(listener: socket.socket) -> None:
    """Have the kernel end connections whose far end is gone. They inherit these options."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        ("TCP_KEEPIDLE", VANISHED_S // 2),
        ("TCP_KEEPALIVE", VANISHED_S // 2),  # The same, on macOS.
        ("TCP_KEEPINTVL", max(1, VANISHED_S // 6)),
        # This ends the keep-alive probes, and also covers data that is never acknowledged.
        ("TCP_USER_TIMEOUT", VANISHED_S * 1000),
    ):
        if hasattr(socket, option):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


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

    def __init__(self, credentials: Credentials, inner: Any, http2: bool) -> None:
        self._credentials = credentials
        self._inner, self._http2 = inner, http2

    def buildProtocol(self, addr: Any) -> Any:
        options = self._credentials.server_options(self._http2)
        return TLSMemoryBIOFactory(options, False, self._inner).buildProtocol(addr)

    def startFactory(self) -> None:
        self._inner.doStart()

    def stopFactory(self) -> None:
        self._inner.doStop()
