"""What all of a node's client connections share: its time and its memory."""

from typing import Protocol

from paxos.group.ticker import Ticker
from paxos.host import Clock

# After this much work for clients the event loop gets a turn, so heartbeats are never starved.
SLICE_S = 0.005


class Runnable(Protocol):
    def work(self) -> None: ...


class Connection(Runnable, Protocol):
    """What the scheduler needs of a connection."""

    moved_at: float

    def tick(self, now: float) -> bool: ...
    def buffered_bytes(self) -> int: ...
    def drop(self, reason: str) -> None: ...
    def abort(self) -> None: ...


class Scheduler:
    """Gives connections their turns to work, ticks the busy ones, and bounds their total memory."""

    def __init__(
        self, clock: Clock, ticker: Ticker, max_connections: int, buffer_bytes: int
    ) -> None:
        self.max_connections, self._buffer_bytes = max_connections, buffer_bytes
        self._clock, self._ticker = clock, ticker
        # Dicts serve as ordered sets, since a simulated run must repeat exactly.
        self.connections: dict[Connection, None] = {}
        self._active: dict[Connection, None] = {}
        self._runnable: dict[Runnable, None] = {}
        self._slice_due = False
        self.slice_left_s = SLICE_S
        ticker.on_tick.append(self._tick)

    def schedule(self, connection: Runnable) -> None:
        self._runnable[connection] = None
        self._slice_soon()

    def spend(self, work_s: float) -> None:
        self.slice_left_s -= work_s
        if self.slice_left_s <= 0:
            self._slice_soon()

    def _slice_soon(self) -> None:
        if not self._slice_due:
            self._slice_due = True
            self._clock.call_later(0, self._next_slice)

    def _next_slice(self) -> None:
        self._slice_due = False
        self.slice_left_s = SLICE_S
        for connection in list(self._runnable):
            if self.slice_left_s <= 0:
                break
            del self._runnable[connection]
            connection.work()

    def attend(self, connection: Connection) -> None:
        """Tick a connection until it has nothing going on."""
        self._active[connection] = None
        if not self._ticker.running:
            self._ticker.start()

    def _tick(self, now: float) -> bool:
        for connection in list(self._active):
            if not connection.tick(now):
                del self._active[connection]
        self._shed_buffers()
        return bool(self._active)

    def _shed_buffers(self) -> None:
        """Hang up on those who hold much, the longest stuck first. They will resend."""
        sizes = {connection: connection.buffered_bytes() for connection in self._active}
        excess = sum(sizes.values()) - self._buffer_bytes
        if excess > 0:
            share = self._buffer_bytes / len(sizes)
            for connection in sorted(sizes, key=lambda each: each.moved_at):
                if excess > 0 and sizes[connection] > share:
                    excess -= sizes[connection]
                    connection.drop("the node's buffers for clients are full")
