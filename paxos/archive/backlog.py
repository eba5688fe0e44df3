"""What an archiver has fetched and not yet stored. It passes between two threads."""

import threading
from collections import deque
from typing import NamedTuple

from paxos import limits

SEGMENT_BYTES = 8 * limits.MIB  # Exceeded by at most one page.
_SLOT_BYTES = 256  # Counting this for each slot also keeps a segment within MAX_SEGMENT_SLOTS.


class Instant(NamedTuple):
    monotonic: float
    date: float


class Page(NamedTuple):
    """The slots through `last`. With values of None, they are lost."""

    first: int
    last: int
    values: list[bytes] | None
    lineage: int | None
    complete: Instant | None  # No write acknowledged before then lies in a later slot.

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.values or ())) + _SLOT_BYTES * (len(self.values or ()) + 1)


class Backlog:
    def __init__(self) -> None:
        self._pages: deque[Page] = deque()
        self._changed = threading.Condition()
        self._bytes = 0
        self.closed = False

    def add(self, page: Page) -> None:
        """Waits while the backlog is full, so that the rest stays in the nodes' logs."""
        with self._changed:
            self._changed.wait_for(lambda: self._bytes < limits.MAX_ARCHIVER_BACKLOG_BYTES)
            if page.values == [] and self._pages and self._pages[-1].values == []:
                self._bytes -= self._pages.pop().size_bytes
            self._pages.append(page)
            self._bytes += page.size_bytes
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    def take(self, gather_s: float) -> Page | None:
        """One gap, or one segment's worth of pages as one. None once it is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self.closed or self._bytes >= SEGMENT_BYTES, gather_s)
            self._changed.wait_for(lambda: self.closed or self._pages)
            if not self._pages:
                return None
            whole = self._pages.popleft()
            size = whole.size_bytes
            while self._pages and size < SEGMENT_BYTES:
                page = self._pages[0]
                if whole.values is None or page.values is None:
                    break
                size += self._pages.popleft().size_bytes
                values, complete = whole.values + page.values, page.complete or whole.complete
                whole = Page(whole.first, page.last, values, page.lineage, complete)
            self._bytes -= size
            self._changed.notify_all()
            return whole
