"""The recent writes, numbered in order.

A row of a table costs more than several small writes do, so they are stored in runs. The last run
is still open, in memory. A checkpoint saves it among the counters.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgpack import unpackb

from paxos.machine.encoding import ordinal, packer
from paxos.storage.disk import Damage
from paxos.storage.state import State

# A run is one flat list. Each change has its revision, its key, the row that it wrote, and
# sometimes the row that it replaced.
_REVISION, _KEY, _ROW, _REPLACED = range(_FIELDS := 4)
_DECODED_RUNS = 64  # Watchers all want the same few.
# A sweep is one change with this key, whose row is the sweep's id and range. Each deletion that it
# writes out later is a change with an empty key, under the revision that is then the latest.
RANGE_KEY = b"\xff"

Change = tuple[int, int, bytes, bytes]  # Its number, revision, key and row.


class Changes:
    def __init__(self, state: State) -> None:
        self._runs = state.table("changes")
        self._counters = state.table("counters")
        self._pack = packer()
        self.per_run = state.tuning.run_changes
        self._closed_run = lru_cache(_DECODED_RUNS)(self._decode)
        self.count = 0  # Also the number of the next change.
        self._first_run = 0
        self._open: list[Any] = []
        if stored := self._counters.get(b"changes"):
            self.count, self._first_run, self._open = unpackb(stored)
        # The runs that may concern a selector. It is not stored, so any up to `_unknown` may too.
        self._labelled: set[int] = set()
        self._unknown = self.count // self.per_run

    def flush(self) -> None:
        self._counters.put(b"changes", self._pack((self.count, self._first_run, self._open)))

    def add(self, revision: int, key: bytes, row: bytes, replaced: bytes | None) -> None:
        self._open += revision, key, row, replaced
        self.count += 1
        if not self.count % self.per_run:
            self._runs.put(ordinal(self.count // self.per_run - 1), self._pack(self._open))
            self._open = []

    def next_is_labelled(self) -> None:
        self._labelled.add(self.count // self.per_run)

    def row(self, number: int) -> bytes | None:
        return self._field(number, _ROW)

    def replaced(self, number: int) -> bytes | None:
        return self._field(number, _REPLACED)

    def at(self, number: int) -> Change:
        index, offset = divmod(number, self.per_run)
        run, at = self._run(index), offset * _FIELDS
        return number, run[at + _REVISION], run[at + _KEY], run[at + _ROW]

    def between(self, first: int, stop: int, labelled: bool = False) -> Iterator[Change]:
        """Those that are kept. `labelled` skips most plain ones."""
        first = max(first, self._first_run * self.per_run)
        while first < stop:
            index, offset = divmod(first, self.per_run)
            numbers = range(first, first := min(stop, (index + 1) * self.per_run))
            if not labelled or index in self._labelled or index <= self._unknown:
                run = self._run(index)[offset * _FIELDS :]
                fields = run[_REVISION::_FIELDS], run[_KEY::_FIELDS], run[_ROW::_FIELDS]
                yield from zip(numbers, *fields, strict=False)

    def first_after(self, after: int) -> int:
        """The number of the first change with a later revision, or of the next to come."""
        last = self.count // self.per_run

        def begins_later(index: int) -> bool:
            run = self._run(index)
            return not run or run[_REVISION] > after

        # Most watchers are nearly up to date, so the search widens from the end.
        low, step = last, 1
        while low > self._first_run and begins_later(low):
            low, step = max(self._first_run, low - step), 2 * step
        if low < last:
            low = bisect_left(range(last + 1), True, low + 1, key=begins_later) - 1
        return low * self.per_run + bisect_right(self._run(low)[_REVISION::_FIELDS], after)

    def has_run_below(self, number: int) -> bool:
        return self._first_run < number // self.per_run

    def drop_runs_below(self, number: int, most: int) -> None:
        stop = min(number // self.per_run, self._first_run + most)
        while self._first_run < stop:
            self._runs.delete(ordinal(self._first_run))
            self._labelled.discard(self._first_run)
            self._first_run += 1

    def erase_below(self, number: int) -> None:
        """Blank the earlier changes that share a run with this one."""
        index, earlier = divmod(number, self.per_run)
        run = self._run(index)
        for at in range(0, earlier * _FIELDS, _FIELDS):
            run[at + _KEY : at + _FIELDS] = b"", None, None
        if run is not self._open:
            self._runs.put(ordinal(index), self._pack(run))

    def _field(self, number: int, field: int) -> bytes | None:
        index, offset = divmod(number, self.per_run)
        return self._run(index)[offset * _FIELDS + field] if index >= self._first_run else None

    def _run(self, index: int) -> list[Any]:
        return self._open if index == self.count // self.per_run else self._closed_run(index)

    def _decode(self, index: int) -> list[Any]:
        stored = self._runs.get(ordinal(index))
        if stored is None:
            raise Damage("the state lacks a run of changes")
        run: list[Any] = unpackb(stored)
        return run
