"""The asyncio client."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self

from paxos.client.base import BaseClient
from paxos.client.core import CLOSED, Core
from paxos.client.forks import blank_out, on_fork
from paxos.client.link import HUNG_UP, LinkObserver
from paxos.client.operation import AsyncioRunner, Call, Sleep, Steps
from paxos.errors import PaxosError, Unavailable
from paxos.formats.address import Address
from paxos.net.lookup import certified_as


class AsyncClient(BaseClient, AsyncioRunner):
    """The client whose methods are coroutines. Concurrent calls share frames."""

    _core: Core

    def _prepare(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: dict[asyncio.Task[None], Steps[None] | None] = {}
        self._callbacks: set[asyncio.Future[object]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Ends its sessions and locks. Calls in progress fail."""
        await self._run(self._close())
        if self._at_home():
            others = self._tasks.keys() - {asyncio.current_task()}
            await asyncio.gather(*others, asyncio.sleep(0), return_exceptions=True)

    def _at_home(self) -> bool:
        return self._loop is not None and self._loop is asyncio.get_running_loop()

    def _disconnect(self) -> None:
        self._closed = True
        if self._at_home():
            self._core.close()
            for task in self._tasks:
                task.cancel()

    def _move_to(self, loop: asyncio.AbstractEventLoop) -> None:
        """For the first call, a second `asyncio.run`, or a forked child."""
        left, self._loop, self._tasks = self._tasks, loop, {}
        self._core = self._new_core(_LoopClock(loop), self._dial)
        for steps in filter(None, left.values()):
            steps.close()
        on_fork(self)

    def _leave_parent(self) -> None:
        """The parent goes on with that core's calls, and its client id."""
        self._loop, self._core.closed = None, True

    @staticmethod
    def _method(make_steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
        async def method(self: "AsyncClient", *args: Any, **kwargs: Any) -> Any:
            steps = make_steps(self, *args, **kwargs)
            try:
                step = next(steps)
                while True:
                    try:
                        loop = asyncio.get_running_loop()
                        if loop is not self._loop:
                            self._move_to(loop)
                        if isinstance(step, Sleep):
                            result = None
                            await _sleep(step, loop)
                            if self._closed:
                                raise Unavailable(CLOSED)
                        else:
                            future: asyncio.Future[Any] = asyncio.Future(loop=loop)
                            self._core.submit(step, partial(_settle, future))
                            result = await future
                    except GeneratorExit:
                        steps.close()
                        raise
                    except BaseException as error:
                        if isinstance(error, asyncio.CancelledError) and isinstance(step, Call):
                            self._core.withdraw(step)
                        step = steps.throw(error)
                    else:
                        step = steps.send(result)
            except StopIteration as stop:
                return stop.value

        return method

    # A coroutine that only awaited another would add to the cost of every call.
    _run = _method(lambda self, steps: steps)

    def _spawn(self, steps: Steps[None]) -> Callable[[], object]:
        if not self._at_home():
            self._move_to(asyncio.get_running_loop())
        task = asyncio.create_task(self._run(steps))
        task.add_done_callback(lambda _: steps.close())  # it may be cancelled before it starts
        self._keep(task, steps)
        return task.cancel

    def _spawn_awaitable(self, awaitable: Awaitable[object]) -> None:
        task = asyncio.ensure_future(awaitable)
        self._callbacks.add(task)
        task.add_done_callback(self._callbacks.discard)

    def _keep(self, task: "asyncio.Task[None]", steps: Steps[None] | None = None) -> None:
        self._tasks[task] = steps
        task.add_done_callback(lambda done: self._tasks.pop(done, None))

    def _dial(
        self, address: Address, listener: LinkObserver, number: Address, racing: bool
    ) -> "_AsyncioLink":
        tls: dict[str, Any] = {}
        if self._credentials is not None:
            context = self._credentials.client_context()
            tls = {"ssl": context, "server_hostname": certified_as(address.host)}
        link = _AsyncioLink(listener, number, tls)
        self._keep(link.connecting)
        return link


async def _sleep(step: Sleep, loop: asyncio.AbstractEventLoop) -> None:
    future: asyncio.Future[None] = asyncio.Future(loop=loop)

    def wake() -> None:
        if not future.done() and not loop.is_closed():
            future.set_result(None)

    timer = loop.call_later(step.delay_s, wake) if step.delay_s < math.inf else None
    try:
        step.until.listen(wake)
        await future
    finally:
        step.until.wakers.discard(wake)
        if timer is not None:
            timer.cancel()


def _settle(future: "asyncio.Future[Any]", error: PaxosError | None, result: Any) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


class _LoopClock:
    """An asyncio loop as a core's clock."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    now = staticmethod(time.monotonic)

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        if delay_s <= 0:
            self._loop.call_soon(callback)
        else:
            self._loop.call_later(delay_s, callback)


class _AsyncioLink(asyncio.Protocol):
    """A link over an asyncio transport."""

    def __init__(self, listener: LinkObserver, address: Address, tls: Any) -> None:
        self._listener: LinkObserver | None = listener  # None once closed
        self._transport: Any = None
        self.connecting = asyncio.create_task(self._connect(address, tls))

    async def _connect(self, address: Address, tls: Any) -> None:
        try:
            await asyncio.get_running_loop().create_connection(lambda: self, *address, **tls)
        except OSError as error:
            self.connection_lost(error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        if self._listener is None:
            self.close()
        else:
            self._socket = transport.get_extra_info("socket")
            on_fork(self)
            self._listener.connected()

    def data_received(self, data: bytes) -> None:
        if self._listener is not None:
            self._listener.received(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self._listener is not None:
            self._listener.lost(str(error or "") or HUNG_UP)

    def send(self, data: bytes) -> None:
        self._transport.write(data)

    def _leave_parent(self) -> None:
        self._listener = None
        blank_out(self._socket)

    def close(self) -> None:
        self._listener = None
        if self._transport is None:
            self.connecting.cancel()
        else:
            self._transport.abort()
