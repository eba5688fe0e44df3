from itertools import islice
from math import ceil, inf

from paxos.machine.encoding import ordinal
from paxos.storage.state import Table


def deadline_after(now: float, ttl_s: float) -> int:
    """In milliseconds of the cluster's time, rounded so that nothing ends early."""
    return ceil((now + ttl_s) * 1000)


class Timers:
    """Names, in the order of their deadlines."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._quiet_until_ms = 0.0  # No deadline is earlier. Only a hint, and not replicated.

    def add(self, deadline_ms: int, name: bytes) -> None:
        self._quiet_until_ms = min(self._quiet_until_ms, deadline_ms)
        self._table.put(ordinal(deadline_ms) + name, b"")

    def remove(self, deadline_ms: int, name: bytes) -> None:
        self._table.delete(ordinal(deadline_ms) + name)

    @property
    def running(self) -> bool:
        """It may stay true after the last has been removed, until that one's deadline."""
        return self._quiet_until_ms < inf

    def any_due(self, now: float) -> bool:
        if now * 1000 >= self._quiet_until_ms:
            first = next(self._table.scan(b"", b"\xff"), None)
            self._quiet_until_ms = int.from_bytes(first[0][:8]) if first else inf
        return now * 1000 >= self._quiet_until_ms

    def due(self, now: float, most: int) -> list[bytes]:
        rows = self._table.scan(b"", ordinal(int(now * 1000) + 1))
        return [timer[8:] for timer, _ in islice(rows, most)]
