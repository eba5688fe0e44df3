"""The Twisted client."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, Self, TypeVar

from twisted.internet.defer import CancelledError, Deferred, succeed
from twisted.internet.endpoints import HostnameEndpoint, wrapClientTLS
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure

from paxos.client.base import BaseClient
from paxos.client.core import CLOSED, Core
from paxos.client.operation import Sleep, Steps, StreamSteps
from paxos.client.stream import AsyncStream
from paxos.clock import SteadyClock
from paxos.errors import PaxosError, Unavailable
from paxos.host import Clock
from paxos.wire.address import Address
from paxos.wire.sending import prompt_writer

T = TypeVar("T")
log = Logger()


class TwistedClient(BaseClient):
    """Methods return Deferreds. Concurrent calls share frames."""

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
        """Calls in progress fail."""
        self._closed = True
        self._core.close()
        return succeed(None)

    def _run(self, steps: Steps[T]) -> Deferred[T]:
        run = _Run(self, steps)
        run.resume(None, None)
        return run.outcome

    def _stream(self, steps: StreamSteps[T]) -> AsyncStream[T]:
        return AsyncStream(self, steps)

    def _spawn(self, steps: Steps[None]) -> Callable[[], object]:
        def report(failure: Failure) -> None:
            if not isinstance(failure.value, CancelledError):
                log.failure("A session failed", failure)

        return self._run(steps).addErrback(report).cancel

    def _dial(self, address: Address, core: Core) -> Any:
        endpoint: Any = HostnameEndpoint(_reactor(), *address)
        if self._credentials is not None:
            endpoint = wrapClientTLS(self._credentials.client_options(address.host), endpoint)
        return _Link(core, endpoint, self._clock)


class _Run:
    """One operation in progress, with one Deferred however many steps it takes."""

    __slots__ = ("_client", "_steps", "outcome")

    def __init__(self, client: TwistedClient, steps: Steps[Any]) -> None:
        self._client = client
        self._steps = steps
        self.outcome: Deferred[Any] = Deferred(self._cancel)

    def resume(self, error: Exception | None, result: Any) -> None:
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
        if isinstance(step, Sleep):
            self._client._clock.call_later(step.delay_s, self._wake)
            return
        try:
            self._client._core.submit(step, self.resume)
        except PaxosError as refusal:
            self.resume(refusal, None)

    def _wake(self) -> None:
        self.resume(Unavailable(CLOSED) if self._client._closed else None, None)

    def _cancel(self, outcome: Deferred[Any]) -> None:
        """The caller hears at once; whatever the operation has to undo goes on behind it."""
        undoing = _Run(self._client, self._steps)
        undoing.outcome.addErrback(lambda cancelled: None)
        undoing.resume(CancelledError(), None)


class _Link(Protocol):
    transport: Any

    def __init__(self, core: Core, endpoint: Any, clock: Clock) -> None:
        self._core: Core | None = core  # None once closed
        self._connecting = endpoint.connect(Factory.forProtocol(lambda: self))
        # It can fail at once, and the core must not hear before it has the link.
        self._connecting.addErrback(
            lambda failure: clock.call_later(0, lambda: self.connectionLost(failure))
        )

    def connectionMade(self) -> None:
        if self._core is None:
            self.close()
        else:
            self._write = prompt_writer(self.transport)
            self._core.connected()

    def dataReceived(self, data: bytes) -> None:
        if self._core is not None:
            self._core.received(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if self._core is not None:
            self._core.lost(reason.getErrorMessage())

    def send(self, data: bytes) -> None:
        self._write(data)

    def close(self) -> None:
        self._core = None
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
