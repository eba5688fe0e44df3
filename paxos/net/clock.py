"""The real clock: timers that neither fire early nor stall when the date is stepped.

Twisted schedules by the wall clock, so timers live in a heap of our own and the reactor is only
asked for a wake-up. An early wake-up finds nothing due. A late one is made up for by a watchdog
thread, which keeps its own time.
"""

import heapq
import itertools
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# It must count suspended time too, so that a lease cannot outlive a laptop's sleep. On Linux that
# is BOOTTIME, and on macOS it is MONOTONIC. Windows has neither, but runs no node.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC", None))
steady_now = time.monotonic if _CLOCK is None else partial(time.clock_gettime, _CLOCK)

WATCHDOG_S = 0.04
OVERDUE_S = 0.005


class SteadyClock:
    now = staticmethod(steady_now)

    def __init__(self, reactor: Any, fail: Callable[[Exception], object]) -> None:
        self._reactor = reactor
        self._fail = fail
        # The daemon's reactor has a quicker way than an embedding program's.
        self._end_turn = getattr(reactor, "call_at_end_of_turn", partial(reactor.callLater, 0))
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._alarm: Any = None
        self._alarm_at = float("inf")
        self._soon: list[Callable[[], object]] = []
        self._soon_alarm: Any = None
        self._soon_at = float("inf")
        self._rescuing = False
        self._stopped = False
        threading.Thread(target=self._watch, name="paxos-watchdog", daemon=True).start()

    def date(self) -> float:
        return time.time()

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        if self._stopped:
            return
        if delay_s <= 0:
            if not self._soon:
                self._soon_at = steady_now()
                self._soon_alarm = self._end_turn(self._run_soon)
            self._soon.append(callback)
            return
        due = steady_now() + delay_s
        heapq.heappush(self._timers, (due, next(self._order), callback))
        if due < self._alarm_at:
            self._set_alarm()

    def stop(self) -> None:
        self._stopped = True
        self._timers.clear()
        self._soon.clear()
        _cancel(self._alarm)
        _cancel(self._soon_alarm)

    def _set_alarm(self) -> None:
        _cancel(self._alarm)
        self._alarm_at = self._timers[0][0] if self._timers else float("inf")
        if self._timers:
            self._alarm = self._reactor.callLater(
                max(0, self._alarm_at - steady_now()), self._run_due
            )

    def _run_soon(self) -> None:
        callbacks, self._soon = self._soon, []
        self._soon_at = float("inf")
        for callback in callbacks:
            self._call(callback)

    def _run_due(self) -> None:
        now = steady_now()
        while self._timers and self._timers[0][0] <= now:
            self._call(heapq.heappop(self._timers)[2])
        self._set_alarm()

    def _call(self, callback: Callable[[], object]) -> None:
        if not self._stopped:
            try:
                callback()
            except Exception as error:
                self._fail(error)

    def _watch(self) -> None:
        while not self._stopped:
            if not self._rescuing and steady_now() > min(self._alarm_at, self._soon_at) + OVERDUE_S:
                self._rescuing = True
                self._reactor.callFromThread(self._rescue)
            time.sleep(WATCHDOG_S)

    def _rescue(self) -> None:
        self._rescuing = False
        _cancel(self._soon_alarm)
        self._run_soon()
        self._run_due()


def _cancel(alarm: Any) -> None:
    if alarm is not None and alarm.active():
        alarm.cancel()
