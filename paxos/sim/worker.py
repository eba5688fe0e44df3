"""A worker thread, as a queue of jobs that each take simulated time."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from paxos.sim.scheduler import Process

T = TypeVar("T")


class Worker:
    def __init__(self, process: Process, duration_s: Callable[[], float]) -> None:
        self._process = process
        self._duration_s = duration_s
        self._jobs: deque[tuple[Callable[[], Any], Callable[[Any], object]]] = deque()
        self._busy = False
        self._held = False

    def run(self, job: Callable[[], T], done: Callable[[T], object], wait_s: float = 0.0) -> None:
        if self._busy or self._held:
            self._jobs.append((job, done))
        elif (duration_s := self._duration_s()) < wait_s:
            done(job())
        else:
            self._jobs.append((job, done))
            self._begin(duration_s)

    def hold(self) -> None:
        """Finish no job until `release`: a disk that hangs."""
        self._held = True

    def release(self) -> None:
        self._held = False
        if self._jobs and not self._busy:
            self._begin(self._duration_s())

    def _begin(self, duration_s: float) -> None:
        self._busy = True
        self._process.scheduler.after(duration_s, self._work, self._process)

    def _work(self) -> None:
        if self._held:
            self._busy = False
            return
        job, done = self._jobs.popleft()
        result = job()

        # The event loop runs on between a job's end and its callback.
        def deliver() -> None:
            self._busy = False
            if self._jobs:
                self._begin(self._duration_s())
            done(result)

        self._process.scheduler.after(0.0001, deliver, self._process)
