"""What a node needs from the machine it runs on. The simulator hands in its own."""

from collections import deque
from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Clock(Protocol):
    """Time that never steps, whatever happens to the date."""

    def now(self) -> float: ...

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        """A delay of zero means the end of this turn of the event loop."""


class NodeClock(Clock, Protocol):
    def date(self) -> float:
        """Seconds since 1970. It may step, so it is only ever shown to people."""


class Logger(Protocol):
    """Takes a format string, and its fields by name."""

    def info(self, format: str, **fields: object) -> None: ...
    def warn(self, format: str, **fields: object) -> None: ...
    def error(self, format: str, **fields: object) -> None: ...


class Worker(Protocol):
    """Runs blocking jobs in order, away from the event loop."""

    def run(self, job: Callable[[], T], done: Callable[[T], object], wait_s: float = 0.0) -> None:
        """Call `done` on the event loop with the job's result. If either raises, the node stops.

        The caller blocks for up to `wait_s`, which spares a quick job a turn of the loop, so
        `done` may be called before this returns.
        """


class InlineWorker:
    """The worker for a program with no event loop. All is done when the outermost call returns."""

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()

    def run(self, job: Callable[[], T], done: Callable[[T], object], wait_s: float = 0.0) -> None:
        self._jobs.append(lambda: done(job()))
        if len(self._jobs) == 1:  # Else one job has led to another, and recursion has a limit.
            try:
                while self._jobs:
                    self._jobs[0]()
                    self._jobs.popleft()
            finally:
                self._jobs.clear()
