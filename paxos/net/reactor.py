"""The daemon's reactor: Twisted's own, less two costs that it has for every frame."""

import sys
from collections.abc import Callable

from twisted.internet.epollreactor import EPollReactor
from twisted.internet.main import installReactor

from paxos.net.internals import poll


class Reactor(EPollReactor):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._at_end: list[Callable[[], object]] = []

    def call_at_end_of_turn(self, callback: Callable[[], object]) -> None:
        """What `callLater(0)` does, with no trip through the heap of timers."""
        self._at_end.append(callback)

    def doIteration(self, timeout: float | None) -> None:
        poll(self, 0 if self._at_end else timeout)
        if self._at_end:
            callbacks, self._at_end = self._at_end, []
            for callback in callbacks:
                callback()


def install() -> None:
    """Unless `twistd --reactor`, or a state machine's module, has chosen one already."""
    if "twisted.internet.reactor" not in sys.modules:
        installReactor(Reactor())
