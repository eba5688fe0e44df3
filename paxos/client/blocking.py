"""The blocking client. Each call does its I/O on the caller's thread, over a pooled connection."""

import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from paxos.client.base import BaseClient
from paxos.client.channel import Channel
from paxos.client.core import CLOSED
from paxos.client.operation import Call, Sleep, Steps, StreamSteps, until_emit
from paxos.errors import PaxosError, Unavailable

T = TypeVar("T")


class Client(BaseClient):
    """Safe across threads, and after `fork`."""

    _blocks = True

    def _prepare(self) -> None:
        self._process = os.getpid()
        self._idle: list[Channel] = []
        self._busy: set[Channel] = set()
        self._closing = threading.Event()
        self._stops: set[threading.Event] = set()  # one for each background thread

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that other threads have in progress fail."""
        self._closed = True
        for stop in (self._closing, *self._stops.copy()):
            stop.set()
        for channel in self._busy.copy():
            channel.abandoned = True
        while channel_left := self._take_idle():
            channel_left.close()

    def _take_idle(self) -> Channel | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _perform(
        self, step: Call | Sleep, stop: threading.Event | None
    ) -> tuple[PaxosError | None, Any]:
        if self._process != os.getpid():
            # The parent goes on using those connections, and their client ids.
            inherited = self._idle
            self._prepare()
            for stale in inherited:
                stale.close()
        if isinstance(step, Sleep):
            return Unavailable(CLOSED) if (stop or self._closing).wait(step.delay_s) else None, None
        channel = self._take_idle() or Channel(self._new_core, self._credentials)
        self._busy.add(channel)
        try:
            if self._closed:
                channel.core.close()
            outcome = channel.call(step)
        except BaseException:
            channel.close()
            raise
        finally:
            self._busy.discard(channel)
        self._idle.append(channel)
        if self._closed:
            self.close()
        return outcome

    def _run(self, steps: Steps[T], stop: threading.Event | None = None) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    error, result = self._perform(step, stop)
                except KeyboardInterrupt as interrupt:
                    step = steps.throw(interrupt)  # an operation may have something to undo
                else:
                    step = steps.send(result) if error is None else steps.throw(error)
        except StopIteration as end:
            value: T = end.value
            return value

    def _stream(self, steps: StreamSteps[T]) -> Iterator[T]:
        while (items := self._run(until_emit(steps))) is not None:
            yield from items

    def _spawn(self, steps: Steps[None]) -> Callable[[], object]:
        def run() -> None:
            try:
                self._run(steps, stop)
            finally:
                self._stops.discard(stop)

        stop = threading.Event()
        self._stops.add(stop)
        threading.Thread(target=run, name="paxos-session", daemon=True).start()
        return stop.set
