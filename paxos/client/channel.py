"""A core with a socket and a small event loop, run by whichever thread has borrowed it."""

from __future__ import annotations

import heapq
import itertools
import select
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from paxos.client.core import HUNG_UP, Core, Dial
from paxos.client.operation import Call
from paxos.errors import PaxosError
from paxos.host import Clock
from paxos.limits import KIB
from paxos.wire.address import Address

if TYPE_CHECKING:
    from paxos.tls import Credentials

RECEIVE_BYTES = 96 * KIB  # more than a TLS record, so none is left half read; below malloc's mmap


class Channel:
    """Serves as its core's clock and link. It carries one call at a time."""

    now = staticmethod(time.monotonic)

    def __init__(
        self, new_core: Callable[[Clock, Dial], Core], credentials: Credentials | None
    ) -> None:
        self._credentials = credentials
        self._soon: list[Callable[[], object]] = []
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._target: Address | None = None
        self._socket: socket.socket | None = None
        self._poll = select.poll()
        self._unsent = memoryview(b"")
        self._would_block: tuple[type[OSError], ...] = (BlockingIOError,)
        if credentials is not None:
            from ssl import SSLWantReadError, SSLWantWriteError

            self._would_block += (SSLWantReadError, SSLWantWriteError)
        self._outcome: tuple[PaxosError | None, Any] | None = None
        self.abandoned = False  # another thread may set this, to end the call
        self.core = new_core(self, self._dial)

    def call(self, call: Call) -> tuple[PaxosError | None, Any]:
        """Returns the call's error and result. After an exception the channel is of no use."""
        if call.mode == "write" and self._socket is not None:
            # Notice a node that hung up while we were idle, before the write is put in doubt.
            self._wait(0)
        try:
            self.core.submit(call, self._finish)
        except PaxosError as error:
            return error, None
        timers = self._timers
        while self._outcome is None:
            if self.abandoned:
                self.core.close()
            elif self._soon:
                self._soon.pop(0)()
            elif (wait_s := timers[0][0] - self.now()) <= 0:
                heapq.heappop(timers)[2]()
            elif self._target is not None:
                self._connect(self._target, call.deadline - self.now())
            else:
                self._wait(wait_s)
        outcome, self._outcome = self._outcome, None
        return outcome

    def _finish(self, error: PaxosError | None, result: Any) -> None:
        self._outcome = error, result

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        if delay_s <= 0:
            self._soon.append(callback)
        else:
            heapq.heappush(self._timers, (self.now() + delay_s, next(self._order), callback))

    def _dial(self, address: Address, core: Core) -> Channel:
        self._target = address
        return self

    def _connect(self, address: Address, left_s: float) -> None:
        self._target = None
        try:
            timeout_s = max(0.001, min(self.core.route.silence_s, left_s))
            connection = socket.create_connection(address, timeout_s)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._credentials is not None:
                context = self._credentials.client_context()
                connection = context.wrap_socket(connection, server_hostname=address.host)
        except OSError as error:
            self.core.lost(error.strerror or str(error), silent=isinstance(error, TimeoutError))
            return
        connection.setblocking(False)
        self._socket = connection
        self._poll.register(connection, select.POLLIN)
        self.core.connected()

    def send(self, data: bytes) -> None:
        self._unsent = memoryview(bytes(self._unsent) + data if self._unsent else data)
        self._write(was_blocked=False)

    def _write(self, was_blocked: bool) -> None:
        if self._socket is None:
            return
        try:
            while self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except self._would_block:
            self._poll.modify(self._socket, select.POLLIN | select.POLLOUT)
            return
        except OSError:
            self._unsent = memoryview(b"")  # reading finds the error, and any last words
        if was_blocked:
            self._poll.modify(self._socket, select.POLLIN)

    def _wait(self, wait_s: float) -> None:
        for _, events in self._poll.poll(wait_s * 1000):
            if events & select.POLLOUT:
                self._write(was_blocked=True)
            if events != select.POLLOUT and self._socket is not None:
                self._read(self._socket)

    def _read(self, connection: socket.socket) -> None:
        try:
            data = connection.recv(RECEIVE_BYTES)
        except self._would_block:
            return
        except OSError as error:
            self.core.lost(error.strerror or str(error))
            return
        if data:
            self.core.received(data)
        else:
            self.core.lost(HUNG_UP)

    def close(self) -> None:
        if self._socket is not None:
            self._poll.unregister(self._socket)
            self._socket.close()
        self._socket = self._target = None
        self._unsent = memoryview(b"")
