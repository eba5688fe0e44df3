"""A core with a socket and a small event loop, run by whichever thread has borrowed it."""

from __future__ import annotations

import heapq
import itertools
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from paxos.client.core import Core
from paxos.client.link import HUNG_UP, LinkObserver
from paxos.client.names import ConnectTo
from paxos.client.operation import Call
from paxos.client.polling import READABLE, WRITABLE, new_poll
from paxos.client.route import MAX_SILENCE_S
from paxos.errors import PaxosError
from paxos.formats.address import Address
from paxos.host import Clock
from paxos.limits import KIB
from paxos.net.lookup import certified_as
from paxos.net.threads import in_thread

if TYPE_CHECKING:
    from paxos.tls import Credentials

RECEIVE_BYTES = 96 * KIB  # holds a whole TLS record, and is too small for malloc to use mmap
DIAL_POLL_S = 0.001


class Channel:
    """An event loop for one call at a time. It is its core's clock, and makes its links."""

    now = staticmethod(time.monotonic)

    def __init__(
        self, new_core: Callable[[Clock, ConnectTo], Core], credentials: Credentials | None
    ) -> None:
        self._credentials = credentials
        self._soon: list[Callable[[], object]] = []
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._sockets = _Sockets()
        self._target: _SocketLink | None = None  # the core's own, until it is dialled
        self._outcome: tuple[PaxosError | None, Any] | None = None
        self.abandoned = False  # another thread may set this, to end the call
        self.core = new_core(self, self._dial)

    def call(self, call: Call) -> tuple[PaxosError | None, Any]:
        """Returns the call's error and result. After an exception the channel is of no use."""
        sockets, timers = self._sockets, self._timers
        if call.mode == "write" and sockets.open:
            # Notice a node that hung up while we were idle, before the write is put in doubt.
            sockets.wait(0)
        try:
            self.core.submit(call, self._finish)
        except PaxosError as error:
            return error, None
        while self._outcome is None:
            if call.until.is_set:
                self.core.withdraw(call)
            if self.abandoned:
                self.core.close()
            elif self._soon:
                self._soon.pop(0)()
            elif (wait_s := timers[0][0] - self.now()) <= 0:
                heapq.heappop(timers)[2]()
            elif self._target is not None:
                link, self._target = self._target, None
                link.dial(max(0.001, min(self.core.route.silence_s, call.deadline - self.now())))
                link.report()
            else:
                sockets.wait(wait_s)
        outcome, self._outcome = self._outcome, None
        return outcome

    def _finish(self, error: PaxosError | None, result: Any) -> None:
        self._outcome = error, result

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        if delay_s <= 0:
            self._soon.append(callback)
        else:
            heapq.heappush(self._timers, (self.now() + delay_s, next(self._order), callback))

    def _dial(
        self, address: Address, listener: LinkObserver, number: Address, racing: bool
    ) -> _SocketLink:
        link = _SocketLink(self._sockets, address.host, number, listener, self._credentials)
        needed = address == self.core.route.address
        if needed and not racing:
            self._target = link
            return link
        try:
            link.dial_aside()
        except RuntimeError as error:  # no thread can start, as when the interpreter is exiting
            if needed:
                self._target = link
            else:
                link.fail(str(error))
        return link

    def close(self) -> None:
        for link in [*self._sockets.open.values(), *self._sockets.dialling]:
            link.close()


class _Sockets:
    """A loop's links, and the poll object that waits for them."""

    def __init__(self) -> None:
        self.poll = new_poll()
        self.open: dict[int, _SocketLink] = {}
        self.dialling: set[_SocketLink] = set()  # on threads of their own

    def wait(self, wait_s: float) -> None:
        if self.dialling:
            wait_s = min(wait_s, DIAL_POLL_S)
            for dialling in self.dialling.copy():
                dialling.report()
        for descriptor, events in self.poll.poll(wait_s * 1000):
            if link := self.open.get(descriptor):
                if events & WRITABLE:
                    link.write(was_blocked=True)
                if events != WRITABLE:
                    link.read()


class _SocketLink:
    """A link over a plain socket. An OSError with no number came from a signal's handler."""

    def __init__(
        self,
        sockets: _Sockets,
        host: str,
        address: Address,
        listener: LinkObserver,
        credentials: Credentials | None,
    ) -> None:
        self._sockets = sockets
        self._host, self._address = host, address
        self._listener = listener
        self._credentials = credentials
        self._closed = False
        self._dialled: list[socket.socket | OSError] = []  # the thread that pops it owns it
        self._socket: socket.socket | None = None
        self._unsent = memoryview(b"")
        self._would_block: tuple[type[OSError], ...] = (BlockingIOError,)
        if credentials is not None:
            from ssl import SSLWantReadError, SSLWantWriteError

            self._would_block += (SSLWantReadError, SSLWantWriteError)

    def dial_aside(self) -> None:
        """For an address that a call can do without, and so must not wait for."""
        self._sockets.dialling.add(self)
        in_thread("paxos-dial", self.dial)

    def fail(self, reason: str) -> None:
        self._dialled.append(OSError(reason))

    def dial(self, timeout_s: float = MAX_SILENCE_S) -> None:
        if self._closed:
            return
        late_at = time.monotonic() + timeout_s
        try:
            connection = socket.create_connection(self._address, timeout_s)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._credentials is not None:
                context = self._credentials.client_context()
                connection = context.wrap_socket(
                    connection, server_hostname=certified_as(self._host)
                )
            connection.setblocking(False)
            self._dialled.append(connection)
        except OSError as error:
            if error.errno is None and time.monotonic() < late_at:
                raise
            self._dialled.append(error)
        if self._closed:
            self._discard_dialled()

    def report(self) -> None:
        """Tell the listener how the dialling ended, if it has."""
        if self._closed or not self._dialled:
            return
        self._sockets.dialling.discard(self)
        result = self._dialled.pop()
        if isinstance(result, OSError):
            self._listener.lost(result.strerror or str(result), isinstance(result, TimeoutError))
        else:
            self._socket = result
            self._sockets.open[result.fileno()] = self
            self._sockets.poll.register(result, READABLE)
            self._listener.connected()

    def send(self, data: bytes) -> None:
        self._unsent = memoryview(bytes(self._unsent) + data if self._unsent else data)
        self.write(was_blocked=False)

    def write(self, was_blocked: bool) -> None:
        if self._socket is None:
            return
        try:
            while self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except self._would_block:
            self._sockets.poll.modify(self._socket, READABLE | WRITABLE)
            return
        except OSError as error:
            if error.errno is None:
                raise
            self._unsent = memoryview(b"")  # the next read reports the error, after any final reply
        if was_blocked:
            self._sockets.poll.modify(self._socket, READABLE)

    def read(self) -> None:
        if self._socket is None:
            return
        try:
            data = self._socket.recv(RECEIVE_BYTES)
        except self._would_block:
            return
        except OSError as error:
            if error.errno is None:
                raise
            self._listener.lost(error.strerror or str(error))
            return
        if data:
            self._listener.received(data)
        else:
            self._listener.lost(HUNG_UP)

    def close(self) -> None:
        self._closed = True
        self._sockets.dialling.discard(self)
        self._discard_dialled()
        connection, self._socket = self._socket, None
        if connection is not None:
            self._sockets.open.pop(connection.fileno(), None)
            with suppress(KeyError):  # an exception may have come before it was registered
                self._sockets.poll.unregister(connection)
            connection.close()
        self._unsent = memoryview(b"")

    def _discard_dialled(self) -> None:
        with suppress(IndexError):
            if isinstance(result := self._dialled.pop(), socket.socket):
                result.close()
