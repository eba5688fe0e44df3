"""The Twisted client."""

import math
from collections.abc import Awaitable, Callable
from functools import cache, cached_property
from typing import Any, Self, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.endpoints import HostnameEndpoint, wrapClientTLS
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure

from paxos.client.base import BaseClient
from paxos.client.core import CLOSED, Core
from paxos.client.forks import blank_out, on_fork
from paxos.client.link import Listener
from paxos.client.operation import Call, Sleep, Steps, StreamSteps
from paxos.client.stream import AsyncStream
from paxos.errors import PaxosError, Unavailable
from paxos.formats.address import Address
from paxos.host import Clock
from paxos.net.clock import SteadyClock
from paxos.net.internals import prompt_writer, tcp_under

T = TypeVar("T")
log = Logger()


class TwistedClient(BaseClient):
    """Methods return Deferreds. Concurrent calls share frames."""

    _has_callbacks = True

    def _prepare(self) -> None:
        """Everything waits for the first call: twistd builds its services before it forks."""

    @cached_property
    def _clock(self) -> Clock:
        return _steady_clock()

    @cached_property
    def _core(self) -> Core:
        return self._new_core(self._clock, self._dial)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def close(self) -> Deferred[None]:
        """Ends its sessions and locks. Calls in progress fail."""
        return self._run(self._close())

    def _disconnect(self) -> None:
        self._closed = True
        self._core.close()

    def _run(self, steps: Steps[T]) -> Deferred[T]:
        run = _Run(self, steps)
        run.resume(None, None)
        return run.outcome

    def _iterate(self, start: Callable[..., StreamSteps[T]]) -> AsyncStream[T]:
        return AsyncStream(self, start)

    def _spawn(self, steps: Steps[None]) -> Callable[[], object]:
        return self._run(steps).addErrback(_report).cancel

    def _spawn_awaitable(self, awaitable: Awaitable[object]) -> None:
        async def wait() -> None:
            await awaitable

        Deferred.fromCoroutine(wait()).addErrback(_report)

    def _dial(self, address: Address, listener: Listener) -> Any:
        endpoint: Any = HostnameEndpoint(_reactor(), *address)
        if self._credentials is not None:
            endpoint = wrapClientTLS(self._credentials.client_options(address.host), endpoint)
        return _Link(listener, endpoint, self)

    def _leave_parent(self) -> None:
        """The parent goes on with that core's calls, and its client id."""
        if core := self.__dict__.pop("_core", None):
            core.closed = True


def _report(failure: Failure) -> None:
    if not isinstance(failure.value, CancelledError):
        log.failure("A client's work in the background failed", failure)


class _Run:
    """One operation in progress, with one Deferred however many steps it takes."""

    __slots__ = ("_client", "_step", "_steps", "outcome")

    def __init__(self, client: TwistedClient, steps: Steps[Any]) -> None:
        self._client = client
        self._steps = steps
        self._step: Call | Sleep | None = None
        self.outcome: Deferred[Any] = Deferred(self._cancel)

    def resume(self, error: Exception | None, result: Any) -> None:
        self._step = None
        if self.outcome.called:
            return
        try:
            step = self._steps.send(result) if error is None else self._steps.throw(error)
        except StopIteration as stop:
            self.outcome.callback(stop.value)
            return
        except Exception:
            self.outcome.errback()
            return
        self._step = step
        if isinstance(step, Sleep):
            self._sleep(step)
            return
        try:
            self._client._core.submit(step, self.resume)
        except PaxosError as refusal:
            self.resume(refusal, None)

    def _sleep(self, step: Sleep) -> None:
        clock = self._client._clock
        # A timer cannot be cancelled, so it holds only this, which is emptied on waking.
        asleep = [self]

        def wake() -> None:
            step.until.wakers.discard(wake_soon)
            if asleep:
                run = asleep.pop()
                run.resume(Unavailable(CLOSED) if run._client._closed else None, None)

        def wake_soon() -> None:
            clock.call_later(0, wake)

        if step.delay_s < math.inf:
            clock.call_later(step.delay_s, wake)
        step.until.listen(wake_soon)

    def _cancel(self, outcome: Deferred[Any]) -> None:
        """The caller hears at once; whatever the operation has to undo goes on behind it."""
        if isinstance(self._step, Call):
            self._client._core.withdraw(self._step)
        undoing = _Run(self._client, self._steps)
        undoing.outcome.addErrback(lambda cancelled: None)
        undoing.resume(CancelledError(), None)


class _Link(Protocol):
    transport: Any

    def __init__(self, listener: Listener, endpoint: Any, client: TwistedClient) -> None:
        self._client = client
        self._listener: Listener | None = listener  # None once closed
        self._connecting = endpoint.connect(Factory.forProtocol(lambda: self))
        # It can fail at once, and the core must not hear before it has the link.
        self._connecting.addErrback(
            lambda failure: client._clock.call_later(0, lambda: self.connectionLost(failure))
        )

    def connectionMade(self) -> None:
        if self._listener is None:
            self.close()
        else:
            self._write = prompt_writer(self.transport)
            self._socket = tcp_under(self.transport).getHandle()
            # No sooner: twistd forks before its reactor runs, and that child inherits the calls.
            on_fork(self, self._client)
            self._listener.connected()

    def dataReceived(self, data: bytes) -> None:
        if self._listener is not None:
            self._listener.received(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if self._listener is not None:
            self._listener.lost(reason.getErrorMessage())

    def send(self, data: bytes) -> None:
        self._write(data)

    def _leave_parent(self) -> None:
        self._listener = None
        blank_out(self._socket)

    def close(self) -> None:
        self._listener = None
        if self.transport is None:
            self._connecting.cancel()
        else:
            self.transport.abortConnection()


def _reactor() -> Any:
    from twisted.internet import reactor  # importing it installs one

    return reactor


@cache
def _steady_clock() -> Clock:
    return SteadyClock(_reactor(), lambda error: log.failure("A client failed"))
