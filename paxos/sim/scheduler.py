"""Simulated time, and the processes that live in it."""

from collections.abc import Callable
from heapq import heappop, heappush
from random import Random

from attrs import Factory, define

Event = Callable[[], object]


class Violation(BaseException):
    """The cluster broke a promise. Not an Exception, so that no handler under test swallows it."""


class Halt(BaseException):
    """Unwinds the stack of a process that dies part-way through a step."""


class Scheduler:
    """Runs events in order of true time, and of arrival where times are equal."""

    def __init__(self) -> None:
        self.now = 0.0
        self.steps = 0
        self._count = 0
        self._events: list[tuple[float, int, Process | None, Event]] = []

    def at(self, time: float, event: Event, process: "Process | None" = None) -> None:
        self._count += 1
        heappush(self._events, (time, self._count, process, event))

    def after(self, delay_s: float, event: Event, process: "Process | None" = None) -> None:
        self.at(self.now + delay_s, event, process)

    def run(self, limit_s: float, until: Callable[[], object] | None = None) -> bool:
        """Run for `limit_s`, or stop early, and return True, at the step where `until()` holds."""
        events, end = self._events, self.now + limit_s
        while until is None or not until():
            if not events or events[0][0] > end:
                self.now = max(self.now, end)
                return False
            self.now, _, process, event = heappop(events)
            self.steps += 1
            if process is None:
                event()
            else:
                process.step(event)
        return True


@define(eq=False)
class Process:
    """One life of a program, from start to death. It is also that program's Clock."""

    scheduler: Scheduler
    name: str
    _on_error: Callable[[Exception], object] | None = None
    alive: bool = True
    paused: bool = False
    stall_s: float = 0.0  # Freeze for this long in mid-step, just after reading the clock.
    stepping: bool = False
    _overdue: list[Event] = Factory(list)
    _rate: float = 1.0
    _offset_s: float = 0.0

    @property
    def reading(self) -> float:
        """The clock as an observer sees it."""
        return self._offset_s + self.scheduler.now * self._rate

    def now(self) -> float:
        reading = self.reading
        if self.stall_s and self.stepping:
            self._stall()
        return reading

    def date(self) -> float:
        return 1e9 + self.reading

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        # The nanosecond stops rounding from firing a timer just before its time.
        self.scheduler.after(delay_s / self._rate + 1e-9, callback, self)

    def set_clock(self, reading_s: float, rate: float) -> None:
        self._rate = rate
        self._offset_s = reading_s - self.scheduler.now * rate

    def step(self, event: Event) -> None:
        if not self.alive:
            return
        if self.paused or self.stepping:
            self._overdue.append(event)
            return
        self.stepping = True
        try:
            event()
        except Halt:
            pass
        except Exception as error:
            if self._on_error is None:
                raise
            self._on_error(error)
        finally:
            self.stepping = False

    def resume(self, random: Random | None = None) -> None:
        """Run what fell due during a pause; with `random`, in any order."""
        self.paused = False
        overdue, self._overdue = self._overdue, []
        if random:
            random.shuffle(overdue)
        for event in overdue:
            self.scheduler.after(0.0, event, self)

    def _stall(self) -> None:
        stall_s, self.stall_s = self.stall_s, 0.0
        self.scheduler.run(stall_s)
        if not self.alive:
            raise Halt
        if not self.paused:
            self.resume()
