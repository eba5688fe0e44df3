"""Runs calls that wait or take long, a step at a time, within the node's share of a turn.

Such a call is a generator. It yields None where others may have a turn. It yields a `Wait` to
start something, and goes on with its outcome. What it returns is the reply.
"""

from collections import deque
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypeVar

from paxos.fronts.etcd.calls import Call
from paxos.fronts.scheduler import Scheduler
from paxos.host import Clock

T = TypeVar("T")
Done = Callable[[Exception | None, Any], object]  # Takes an error, or None and a result.
Wait = Callable[[Done], object]
Steps = Generator[Wait | None, Any, T]


class Tasks:
    def __init__(
        self, clock: Clock, scheduler: Scheduler, fail: Callable[[Call, Exception], object]
    ) -> None:
        self._now, self._scheduler, self._fail = clock.now, scheduler, fail
        self._ready: deque[tuple[Call | None, Steps[Any], Exception | None, Any]] = deque()
        self._running = self._stopped = False

    def start(self, call: Call | None, steps: Steps[Any]) -> None:
        """It begins at the next `run`. Steps with no call must deal with their own errors."""
        if call:
            call.on_closed = steps.close
        self._ready.append((call, steps, None, None))

    def stop(self) -> None:
        self._stopped = True
        self._ready.clear()

    def work(self) -> None:
        began = self._now()
        self.run()
        self._scheduler.spend(self._now() - began)

    def run(self) -> None:
        until = self._now() + self._scheduler.slice_left_s
        self._running = True
        try:
            while self._ready and self._now() < until:
                self._step(*self._ready.popleft())
        finally:
            self._running = False
        if self._ready:
            self._scheduler.schedule(self)

    def _step(
        self, call: Call | None, steps: Steps[Any], error: Exception | None, result: Any
    ) -> None:
        if call and call.closed:
            steps.close()
            return
        try:
            if wait := steps.throw(error) if error else steps.send(result):
                wait(partial(self._resume, call, steps))
            else:
                self._ready.append((call, steps, None, None))
        except StopIteration as end:
            if call and end.value is not None:
                call.reply(end.value)
        except Exception as failed:
            if call is None:
                raise
            steps.close()
            self._fail(call, failed)

    def _resume(
        self, call: Call | None, steps: Steps[Any], error: Exception | None, result: Any
    ) -> None:
        if self._stopped:
            return
        self._ready.append((call, steps, error, result))
        if not self._running:
            self._scheduler.schedule(self)


def drained(call: Call) -> Steps[None]:
    """Waits until the client has taken most of what it was sent."""

    def wait(done: Done) -> None:
        def once() -> None:
            call.on_drained = lambda: None
            done(None, None)

        call.on_drained = once

    while call.backlogged:
        yield wait


class Seats:
    """Lets only so many calls build a large reply at once, which bounds the memory that takes."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._seated: set[Call] = set()
        self._waiting: dict[Call, Done] = {}

    def __contains__(self, call: Call) -> bool:
        return call in self._seated

    def take(self, call: Call) -> Steps[None]:
        """A client that is behind gets none. The call must `leave`, even if never seated."""
        while call not in self._seated:
            yield from drained(call)
            if len(self._seated) < self._count:
                self._seated.add(call)
            else:
                yield partial(self._waiting.__setitem__, call)
                if call.backlogged:
                    self.leave(call)

    def leave(self, call: Call) -> None:
        self._waiting.pop(call, None)
        self._seated.discard(call)
        while self._waiting and len(self._seated) < self._count:
            call = next(iter(self._waiting))
            self._seated.add(call)
            self._waiting.pop(call)(None, None)
