from collections.abc import Callable

from paxos.formats.client import ALIVE_S
from paxos.host import Clock


class Ticker:
    """One timer for all that looks after waiting requests. An idle group leaves it unset."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.running = False
        # Each is given the time, and returns whether it needs another tick.
        self.on_tick: list[Callable[[float], bool]] = []

    def start(self) -> None:
        if not self.running:
            self.running = True
            self._clock.call_later(ALIVE_S, self._tick)

    def _tick(self) -> None:
        self.running = False
        now = self._clock.now()
        busy = [tick(now) for tick in self.on_tick]
        if any(busy):
            self.start()
