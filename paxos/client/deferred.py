"""The Twisted client."""

import math
from collections.abc import Awaitable, Callable
from functools import cache, cached_property, partial
from typing import Any, Self, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure

from paxos.client.base import BaseClient
from paxos.client.core import CLOSED, Core
from paxos.client.forks import Inheritable, blank_out, on_fork
from paxos.client.link import LinkObserver
from paxos.client.operation import Call, Sleep, Steps, TwistedRunner
from paxos.errors import PaxosError, Unavailable
from paxos.formats.address import Address
from paxos.host import Clock
from paxos.net.clock import SteadyClock
from paxos.net.endpoints import endpoint_for
from paxos.net.internals import prompt_writer, tcp_under

T = TypeVar("T")
log = Logger()


class TwistedClient(BaseClient, TwistedRunner):
    """The client whose methods return Deferreds. Concurrent calls share frames."""

    # These two wait for the first call, because twistd builds its services before it forks.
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

    def _spawn(self, steps: Steps[None]) -> Callable[[], object]:
        return self._run(steps).addErrback(_report).cancel

    def _spawn_awaitable(self, awaitable: Awaitable[object]) -> None:
        async def wait() -> None:
            await awaitable

        Deferred.fromCoroutine(wait()).addErrback(_report)

    def _dial(self, address: Address, listener: LinkObserver, number: Address, racing: bool) -> Any:
        endpoint = endpoint_for(_reactor(), address.host, number, self._credentials)
        return _TwistedLink(listener, endpoint, self._clock, self)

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
        self._client, self._steps = client, steps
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
        except Exception:
            self.outcome.errback()
        else:
            self._perform(step)

    def _perform(self, step: Call | Sleep) -> None:
        self._step = step
        if isinstance(step, Sleep):
            _sleep(step, self._client._clock, self._woken)
            return
        try:
            self._client._core.submit(step, self.resume)
        except PaxosError as refusal:
            self.resume(refusal, None)

    def _woken(self) -> None:
        self.resume(Unavailable(CLOSED) if self._client._closed else None, None)

    def _cancel(self, outcome: Deferred[Any]) -> None:
        """The caller hears at once; whatever the operation has to undo goes on behind it."""
        if isinstance(self._step, Call):
            self._client._core.withdraw(self._step)
        undoing = _Run(self._client, self._steps)
        undoing.outcome.addErrback(lambda cancelled: None)
        undoing.resume(CancelledError(), None)


def _sleep(step: Sleep, clock: Clock, woken: Callable[[], object]) -> None:
    # A timer cannot be cancelled. This is emptied on waking, so that the timer keeps nothing alive.
    asleep = [woken]

    def wake() -> None:
        step.until.wakers.discard(wake_soon)
        if asleep:
            asleep.pop()()

    wake_soon = partial(clock.call_later, 0, wake)
    if step.delay_s < math.inf:
        clock.call_later(step.delay_s, wake)
    step.until.listen(wake_soon)


class _TwistedLink(Protocol):
    """A link over a Twisted transport."""

    transport: Any

    def __init__(
        self, listener: LinkObserver, endpoint: Any, clock: Clock, client: Inheritable
    ) -> None:
        self._client = client
        self._listener: LinkObserver | None = listener  # None once closed
        self._connecting = endpoint.connect(Factory.forProtocol(lambda: self))
        # It can fail at once, and the core must not hear before it has the link.
        self._connecting.addErrback(
            lambda failure: clock.call_later(0, lambda: self.connectionLost(failure))
        )

    def connectionMade(self) -> None:
        if self._listener is None:
            self.close()
        else:
            self._write = prompt_writer(self.transport)
            self._socket = tcp_under(self.transport).getHandle()
            # Only now, since twistd forks before its reactor runs, and that child keeps the calls.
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
