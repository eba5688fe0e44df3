"""Writes that the checkpoint lacks, and how they are read over the rows that lie below them."""

from bisect import bisect_left, insort
from itertools import filterfalse
from operator import gt, lt

from paxos.storage.long_keys import Rows, Scan

_FEW_KEYS = 512  # Up to here, placing each key beats sorting them all.
_LONG_RUN = 8  # A shorter run of deleted rows is quicker to walk than to jump.


class Layer:
    """None marks a deletion. What lies below a layer stays the same for as long as it lives."""

    def __init__(self, rows: dict[bytes, bytes | None] | None = None) -> None:
        self.rows = rows or {}
        self.touched = list(self.rows)  # Written or deleted since the keys were last sorted.
        self._order: list[bytes] = []  # Without the deleted.
        self._ordered: set[bytes] = set()
        # For each direction: from a key below, to a later one. This layer hides those two and all
        # between. Keys never leave `rows`, so that stays true whatever is written.
        self._jumps: tuple[dict[bytes, bytes], dict[bytes, bytes]] = {}, {}

    def first_keys(self, start: bytes, stop: bytes, most: int) -> list[bytes]:
        span = self._span(start, stop)[:most]
        return self._order[span.start : span.stop]

    def scan(self, below: Scan, reverse: bool, start: bytes, stop: bytes) -> Rows:
        """This layer's rows merged with those that show through it. Nothing may write meanwhile."""
        rows, before = self.rows, gt if reverse else lt
        span = self._span(start, stop)
        keys = map(self._order.__getitem__, reversed(span) if reverse else span)
        key = next(keys, None)
        lower = below(start, stop)
        row = next(lower, None)
        while row:
            if rows.get(row[0], b"") is None:
                row, lower = self._pass_deleted(row, lower, below, reverse, start, stop)
            elif key is None or before(row[0], key):
                yield row
                row = next(lower, None)
            else:
                yield key, rows[key]  # type: ignore[misc]
                if key == row[0]:
                    row = next(lower, None)
                key = next(keys, None)
        while key is not None:
            yield key, rows[key]  # type: ignore[misc]
            key = next(keys, None)

    def _pass_deleted(
        self,
        row: tuple[bytes, bytes] | None,
        lower: Rows,
        below: Scan,
        reverse: bool,
        start: bytes,
        stop: bytes,
    ) -> tuple[tuple[bytes, bytes] | None, Rows]:
        """The next row below that is not deleted, and the rest. A long run is walked only once."""
        jumps, run = self._jumps[reverse], []
        while row and self.rows.get(key := row[0], b"") is None:
            run.append(key)
            if key in jumps:
                while key in jumps:
                    run.append(key := jumps[key])
                lower = below(start, key) if reverse else below(key + b"\0", stop)
            row = next(lower, None)
        if len(run) >= _LONG_RUN:
            last = run.pop()
            jumps.update(dict.fromkeys(run, last))
        return row, lower

    def _span(self, start: bytes, stop: bytes) -> range:
        if self.touched:
            self._sort()
        return range(bisect_left(self._order, start), bisect_left(self._order, stop))

    def _sort(self) -> None:
        touched, rows, order = dict.fromkeys(self.touched), self.rows, self._order
        self.touched.clear()
        gone = {key for key in touched if rows[key] is None and key in self._ordered}
        new = [key for key in touched if rows[key] is not None and key not in self._ordered]
        self._ordered -= gone
        self._ordered.update(new)
        if len(gone) + len(new) <= _FEW_KEYS:
            for key in gone:
                del order[bisect_left(order, key)]
            for key in new:
                insort(order, key)
        else:
            self._order = sorted([*filterfalse(gone.__contains__, order), *new])
