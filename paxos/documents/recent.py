"""An index over the changes, so that a watcher passes cheaply over those of no concern to it.

It is built in memory as it is needed, a stretch at a time, and all watchers share it.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

from msgpack import unpackb

from paxos.documents.changes import RANGE_KEY, Change, Changes
from paxos.documents.page import Page
from paxos.documents.ranges import Range
from paxos.documents.row import LABELS, OLD_LABELS
from paxos.documents.selectors import NO_LABEL, Label, Requirement, labels_in

_STRETCH_RUNS = 32
_STRETCHES = 256  # Enough for the watchers that come back from a failed node under full load.
_KEY_BYTES = 160  # The rest of a key is left out, which bounds the memory.
_INDEXED_PER_KEY = 4  # Indexing this many changes counts as passing over one key.


class _Stretch:
    def __init__(self, first: int) -> None:
        self._keys: list[bytes] = []
        self._by_key: dict[bytes, list[int]] = {}
        self._by_label: dict[Label, list[int]] = {}
        self._keyed = self._labelled = first  # The changes below these numbers are indexed.

    def by_key(self, changes: Changes, stop: int, keys: Range, page: Page) -> Iterable[int]:
        ordered, by_key = self._keys, self._by_key
        page.passed((stop - self._keyed) // _INDEXED_PER_KEY)
        for number, _, key, _ in changes.between(self._keyed, stop):
            key = key[:_KEY_BYTES]
            if key in by_key:
                by_key[key].append(number)
            elif key:
                by_key[key] = [number]
                insort(ordered, key)
        self._keyed = stop
        first = bisect_left(ordered, keys.start[:_KEY_BYTES])
        found = ordered[first : bisect_left(ordered, keys.end)]
        return chain(by_key.get(RANGE_KEY, ()), *map(by_key.__getitem__, found))

    def by_label(
        self, changes: Changes, stop: int, wanted: list[Requirement], page: Page
    ) -> Iterable[int]:
        by_label = self._by_label
        for number, _, key, stored in changes.between(self._labelled, stop, labelled=True):
            page.passed()
            if key == RANGE_KEY:
                by_label.setdefault(NO_LABEL, []).append(number)
            elif key and ((row := unpackb(stored))[LABELS] or row[OLD_LABELS]):
                labels = {*labels_in(row[LABELS] or {}), *labels_in(row[OLD_LABELS] or {})}
                page.passed(len(labels) // _INDEXED_PER_KEY)
                for label in labels:
                    by_label.setdefault(label, []).append(number)
        self._labelled = stop
        choices = ([by_label.get(label, ()) for label in each.labels] for each in wanted)
        rarest = min(choices, key=lambda lists: sum(map(len, lists)))
        return chain(by_label.get(NO_LABEL, ()), *rarest)


class Recent:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._size = changes.per_run * _STRETCH_RUNS
        self._stretch = lru_cache(_STRETCHES)(_Stretch)

    def changes(
        self,
        after: int,
        keys: Range,
        page: Page,
        wanted: list[Requirement] | None = None,
        number: int = 0,
    ) -> Iterator[Change]:
        """Each change that may be of concern, in order.

        They begin after a revision, and not before `number`. Once the page is full there are
        others too, so that the caller has somewhere to stop.
        """
        changes = self._changes
        number = max(number, changes.first_after(after))
        dense = False  # The index is no help to a watcher that wants most of the changes.
        while number < changes.count:
            first = number - number % self._size
            stop = min(first + self._size, changes.count)
            if dense or stop - number <= changes.per_run // 4 or page.full:
                dense = False
                yield from changes.between(number, stop)
            else:
                stretch = self._stretch(first)
                page.searched()
                if wanted:
                    found = stretch.by_label(changes, stop, wanted, page)
                else:
                    found = stretch.by_key(changes, stop, keys, page)
                numbers = sorted({each for each in found if each >= number})
                dense = 2 * len(numbers) > stop - number
                yield from changes.between(number, stop) if dense else map(changes.at, numbers)
            number = stop
