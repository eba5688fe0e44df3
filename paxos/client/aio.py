"""The asyncio client."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from paxos.client.base import BaseClient
from paxos.client.core import CLOSED, HUNG_UP, Core
from paxos.client.operation import Sleep, Steps, StreamSteps
from paxos.client.stream import AsyncStream
from paxos.errors import PaxosError, Unavailable
from paxos.wire.address import Address

T = TypeVar("T")


class AsyncClient(BaseClient):
    """Concurrent calls share frames."""

    _core: Core

    def _prepare(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Calls in progress fail."""
        self._closed = True
        if self._loop is asyncio.get_running_loop():
            self._core.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, asyncio.sleep(0), return_exceptions=True)

    @staticmethod
    def _method(make_steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
        async def method(self: "AsyncClient", *args: Any, **kwargs: Any) -> Any:
            steps = make_steps(self, *args, **kwargs)
            loop = asyncio.get_running_loop()
            if loop is not self._loop:  # the first call, a second `asyncio.run`, or a forked child
                self._loop, self._tasks = loop, set()
                self._core = self._new_core(_LoopClock(loop), self._dial)
            try:
                step = next(steps)
                while True:
                    try:
                        if isinstance(step, Sleep):
                            result = None
                            await asyncio.sleep(step.delay_s)
                            if self._closed:
                                raise Unavailable(CLOSED)
                        else:
                            future: asyncio.Future[Any] = asyncio.Future(loop=loop)
                            self._core.submit(step, partial(_settle, future))
                            result = await future
                    except (PaxosError, asyncio.CancelledError) as error:
                        step = steps.throw(error)
                    else:
                        step = steps.send(result)
            except StopIteration as stop:
                return stop.value

        return method

    # A coroutine that only awaited another would add to the cost of every call.
    _run = _method(lambda self, steps: steps)

    def _stream(self, steps: StreamSteps[T]) -> AsyncStream[T]:
        return AsyncStream(self, steps)

    def _spawn(self, steps: Steps[None]) -> Callable[[], object]:
        task = asyncio.create_task(self._run(steps))
        self._keep(task)
        return task.cancel

    def _keep(self, task: "asyncio.Task[None]") -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _dial(self, address: Address, core: Core) -> "_Link":
        link = _Link(core, address, self._credentials and self._credentials.client_context())
        self._keep(link.connecting)
        return link


def _settle(future: "asyncio.Future[Any]", error: PaxosError | None, result: Any) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


class _LoopClock:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    now = staticmethod(time.monotonic)

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        if delay_s <= 0:
            self._loop.call_soon(callback)
        else:
            self._loop.call_later(delay_s, callback)


class _Link(asyncio.Protocol):
    def __init__(self, core: Core, address: Address, tls: Any) -> None:
        self._core: Core | None = core  # None once closed
        self._transport: Any = None
        self.connecting = asyncio.create_task(self._connect(address, tls))

    async def _connect(self, address: Address, tls: Any) -> None:
        try:
            await asyncio.get_running_loop().create_connection(lambda: self, *address, ssl=tls)
        except OSError as error:
            self.connection_lost(error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        if self._core is None:
            self.close()
        else:
            self._core.connected()

    def data_received(self, data: bytes) -> None:
        if self._core is not None:
            self._core.received(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self._core is not None:
            self._core.lost(str(error or "") or HUNG_UP)

    def send(self, data: bytes) -> None:
        self._transport.write(data)

    def close(self) -> None:
        self._core = None
        if self._transport is None:
            self.connecting.cancel()
        else:
            self._transport.abort()
