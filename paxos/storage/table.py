"""A sorted map of bytes: recent writes in memory, over the last checkpoint."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse
from operator import itemgetter

from paxos.storage.layer import Layer
from paxos.storage.long_keys import END, MAX_KEY_BYTES, SHORT_KEY_BYTES, Rows, Scan, leaf, tree_of
from paxos.storage.stored import Checkpoint

__all__ = ["MAX_KEY_BYTES", "ROW_OVERHEAD_BYTES", "Table"]

ROW_OVERHEAD_BYTES = 120  # About what Python spends to hold one in memory.
_PAGE_ROWS = 512
_PAGE_BYTES = 1 << 18
_COUNT_ROWS = 2048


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
        self.fresh, self.frozen = Layer(self.frozen.rows | self.fresh.rows), Layer()
        self.dirty_bytes += dirty_bytes

    def get(self, key: bytes) -> bytes | None:
        if (
            key in (rows := self.fresh.rows)
            or key in (rows := self.frozen.rows)
            or key in (rows := self._recent)
        ):
            return rows[key]
        if len(key) > SHORT_KEY_BYTES:
            return self.checkpoint.get(tree_of(self.prefix) + leaf(key))
        return self.checkpoint.get(self.prefix + key)

    def put(self, key: bytes, value: bytes) -> None:
        if (size := len(key)) > MAX_KEY_BYTES:
            raise ValueError(f"a key of {size} bytes is over the limit of {MAX_KEY_BYTES}")
        self.dirty_bytes += size + len(value) + ROW_OVERHEAD_BYTES
        self.fresh.rows[key] = value
        self.fresh.touched.append(key)
        self._effects.append(key)
        self._effects.append(value)

    def delete(self, key: bytes) -> None:
        if (size := len(key)) <= MAX_KEY_BYTES:
            self.dirty_bytes += size + ROW_OVERHEAD_BYTES
            self.fresh.rows[key] = None
            self.fresh.touched.append(key)
            self._effects.append(key)

    def scan(self, start: bytes = b"", stop: bytes | None = None, reverse: bool = False) -> Rows:
        """Rows with start <= key < stop, in ascending order or else in reverse.

        It reads ahead a page at a time, so the caller may write meanwhile. Pages depend on the
        rows alone, never on what is checkpointed, so every replica sees the same.
        """
        return self._paged(start, END if stop is None else stop, reverse, values=True)

    def keys(self, start: bytes = b"", stop: bytes | None = None) -> Iterator[bytes]:
        """As `scan`, but no value is checked or copied."""
        rows = self._paged(start, END if stop is None else stop, reverse=False, values=False)
        return map(itemgetter(0), rows)

    def count(self, start: bytes, stop: bytes | None, most: int) -> tuple[int, bytes | None]:
        """How many keys the range has, up to `most`, and the next key if there are more."""
        stop = END if stop is None else stop
        count, step = 0, 8
        # Each step starts at a key that is there, so it jumps any run of deleted ones.
        while first := next(self._merged(start, stop, reverse=False, values=False), None):
            if count >= most:
                return count, first[0]
            step = min(4 * step, _COUNT_ROWS, most - count)
            keys = self._first_keys(first[0], stop, step)
            count, start = count + len(keys), keys[-1] + b"\0"
        return count, None

    def rows_now(self) -> Rows:
        """All rows, unmoved by later writes. The caller must keep the checkpoint open."""
        # A new layer knows no jumps, so every stored row is read and they are added up.
        layer = Layer(self.frozen.rows | self.fresh.rows)
        return layer.scan(partial(self.checkpoint.scan, self.prefix), False, b"", END)

    def _paged(self, start: bytes, stop: bytes, reverse: bool, values: bool) -> Rows:
        page_rows = 2
        while True:
            page, size = [], 0
            for row in self._merged(start, stop, reverse, values):
                page.append(row)
                if values:
                    size += len(row[1])
                if len(page) == page_rows or size >= _PAGE_BYTES:
                    break
            else:
                yield from page
                return
            yield from page
            start, stop = (start, row[0]) if reverse else (row[0] + b"\0", stop)
            page_rows = min(4 * page_rows, _PAGE_ROWS)

    def _merged(self, start: bytes, stop: bytes, reverse: bool, values: bool) -> Rows:
        scan: Scan = partial(self.checkpoint.scan, self.prefix, reverse=reverse, values=values)
        for layer in self.frozen, self.fresh:
            if layer.rows:
                scan = partial(layer.scan, scan, reverse)
        return scan(start, stop)

    def _first_keys(self, start: bytes, stop: bytes, most: int) -> list[bytes]:
        """The first few keys, with no step in Python for each. `start` must be one of them."""
        keys = self.checkpoint.first_keys(self.prefix, start, stop, most)
        known = keys[-1] if len(keys) == most else stop  # Past this, some may be missing.
        for layer in self.frozen, self.fresh:
            if layer.rows:
                own = layer.first_keys(start, stop, most)
                known = min(known, own[-1]) if len(own) == most else known
                keys = sorted([*filterfalse(layer.rows.__contains__, keys), *own])
        return keys[: min(most, bisect_right(keys, known))]
