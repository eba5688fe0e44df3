"""The blocking client. Each call does its I/O on the caller's thread, over a pooled connection."""

import os
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from paxos.client.base import BaseClient
from paxos.client.channel import Channel
from paxos.client.core import CLOSED
from paxos.client.operation import BlockingRunner, Call, Flag, Sleep, Steps
from paxos.errors import PaxosError, Unavailable
from paxos.net.threads import in_thread

T = TypeVar("T")


class Client(BaseClient, BlockingRunner):
    """The client whose methods block. It is safe across threads, and after `fork`."""

    def _prepare(self) -> None:
        self._idle: list[Channel] = []
        self._busy: set[Channel] = set()
        self._hung_up = Flag()
        self._process = os.getpid()  # last, or a child's other thread could use the old pool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends its sessions and locks. Calls that other threads have in progress fail."""
        self._run(self._close())

    def _leave_parent(self) -> None:
        """The parent goes on using those connections, and their client ids."""
        inherited = self._idle
        self._prepare()
        for stale in inherited:
            stale.close()

    def _disconnect(self) -> None:
        self._closed = True
        if self._process != os.getpid():
            self._leave_parent()
        self._hung_up.set()
        for channel in self._busy.copy():
            channel.abandoned = True
        while channel_left := self._take_idle():
            channel_left.close()

    def _take_idle(self) -> Channel | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _perform(self, step: Call | Sleep, stop: Flag) -> tuple[PaxosError | None, Any]:
        if self._process != os.getpid():
            self._leave_parent()
        if isinstance(step, Sleep):
            if not self._closed:
                _sleep(step.delay_s, step.until, stop)
            return Unavailable(CLOSED) if self._closed else None, None
        channel = self._take_idle() or Channel(self._new_core, self._credentials)
        try:
            self._busy.add(channel)
            if self._closed:
                channel.core.close()
            outcome = channel.call(step)
            self._busy.discard(channel)
        except BaseException:
            self._busy.discard(channel)
            channel.close()
            raise
        self._idle.append(channel)
        if self._closed:
            self._disconnect()
        return outcome

    def _run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    error, result = self._perform(step, self._hung_up)
                except BaseException as interrupt:  # a signal's handler may raise anything
                    step = steps.throw(interrupt)  # an operation may have something to undo
                else:
                    step = steps.send(result) if error is None else steps.throw(error)
        except StopIteration as end:
            value: T = end.value
            return value

    def _spawn(self, steps: Steps[None]) -> object:
        return in_thread("paxos-session", partial(self._run, steps))

    def _spawn_awaitable(self, awaitable: Awaitable[object]) -> None:
        import asyncio  # slow to import

        waiting = asyncio.wait_for(awaitable, None)
        in_thread("paxos-callback", partial(copy_context().run, asyncio.run, waiting))


def _sleep(delay_s: float, *flags: Flag) -> None:
    woken: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is safe against signals
    wake = partial(woken.put, None)
    try:
        for flag in flags:
            flag.listen(wake)
        with suppress(Empty):
            woken.get(timeout=delay_s)
    finally:
        for flag in flags:
            flag.wakers.discard(wake)
