"""A sorted map of bytes: recent writes in memory, over the last checkpoint."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import islice

from paxos.storage.stored import Checkpoint

MAX_KEY_BYTES = 510
ROW_OVERHEAD_BYTES = 120  # About what Python spends to hold one in memory.
_PAGE_ROWS = 512
_PAGE_BYTES = 1 << 18


class Layer:
    """Writes that the checkpoint lacks; None marks a deletion. Sorted only when asked."""

    def __init__(self) -> None:
        self.rows: dict[bytes, bytes | None] = {}
        self._order: list[bytes] = []

    def order(self) -> list[bytes]:
        # Keys never leave `rows`, so those not yet in order are its last.
        if count := len(self.rows) - len(self._order):
            new = islice(reversed(self.rows), count)
            if count < 64:
                for key in new:
                    insort(self._order, key)
            else:
                self._order += new
                self._order.sort()
        return self._order

    def scan(self, start: bytes, rank: int) -> Iterator[tuple[bytes, int, bytes | None]]:
        order = self.order()
        for index in range(bisect_left(order, start), len(order)):
            yield order[index], rank, self.rows[order[index]]


class Table:
    def __init__(self, prefix: bytes, checkpoint: Checkpoint, effects: list[bytes]) -> None:
        self.prefix = prefix
        self._effects = effects
        self.checkpoint = checkpoint
        self.fresh = Layer()
        self.frozen = Layer()  # On its way to disk.
        self.dirty_bytes = 0
        # If set, the last checkpoint's changes stay in memory, as they are likely to be read.
        self.rereads = False
        self._recent: dict[bytes, bytes | None] = {}

    def rest_on(self, checkpoint: Checkpoint) -> None:
        """The checkpoint holds the frozen layer."""
        self._recent = self.frozen.rows if self.rereads else {}
        self.checkpoint, self.frozen = checkpoint, Layer()

    def thaw(self, dirty_bytes: int) -> None:
        """The checkpoint failed, so the frozen layer waits for the next."""
        merged = Layer()
        merged.rows = self.frozen.rows | self.fresh.rows
        self.fresh, self.frozen = merged, Layer()
        self.dirty_bytes += dirty_bytes

    def get(self, key: bytes) -> bytes | None:
        if (
            key in (rows := self.fresh.rows)
            or key in (rows := self.frozen.rows)
            or key in (rows := self._recent)
        ):
            return rows[key]
        if len(key) > MAX_KEY_BYTES:
            return None
        return self.checkpoint.get(self.prefix + key)

    def put(self, key: bytes, value: bytes) -> None:
        if len(key) > MAX_KEY_BYTES:
            raise ValueError(f"a key of {len(key)} bytes is over the limit of {MAX_KEY_BYTES}")
        self.dirty_bytes += len(key) + len(value) + ROW_OVERHEAD_BYTES
        self.fresh.rows[key] = value
        self._effects += key, value

    def delete(self, key: bytes) -> None:
        if len(key) <= MAX_KEY_BYTES:
            self.dirty_bytes += len(key) + ROW_OVERHEAD_BYTES
            self.fresh.rows[key] = None
            self._effects.append(key)

    def scan(self, start: bytes = b"", stop: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
        """Rows with start <= key < stop, in order.

        It reads ahead a page at a time, so the caller may write meanwhile. Pages depend on the
        rows alone, never on what is checkpointed, so every replica sees the same.
        """
        page_rows = 2
        while True:
            page, size = [], 0
            for row in self._merged(start, stop):
                page.append(row)
                size += len(row[1])
                if len(page) == page_rows or size >= _PAGE_BYTES:
                    break
            else:
                yield from page
                return
            yield from page
            start, page_rows = page[-1][0] + b"\0", min(4 * page_rows, _PAGE_ROWS)

    def rows_now(self) -> Iterator[tuple[bytes, bytes]]:
        """All rows, unmoved by later writes. The caller must keep the checkpoint open."""
        copy = Table(self.prefix, self.checkpoint, [])
        copy.fresh.rows, copy.frozen = self.fresh.rows.copy(), self.frozen
        return copy._merged(b"", None)

    def _merged(self, start: bytes, stop: bytes | None) -> Iterator[tuple[bytes, bytes]]:
        rows = self.checkpoint.scan(self.prefix, start[:MAX_KEY_BYTES])
        stored = ((key, 2, value) for key, value in rows if key >= start)
        previous = None
        for key, _, value in heapq.merge(
            self.fresh.scan(start, 0), self.frozen.scan(start, 1), stored
        ):
            if stop is not None and key >= stop:
                return
            if key != previous and value is not None:
                yield key, value
            previous = key
