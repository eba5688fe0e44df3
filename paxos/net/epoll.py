"""The daemon's reactor on Linux: Twisted's own, less two costs that it has for every frame."""

from collections.abc import Callable

from twisted.internet.epollreactor import EPollReactor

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
