"""The deletions that history keeps. They lie apart from the documents, out of a listing's way."""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from msgpack import unpackb

from paxos.documents.ranges import Range
from paxos.documents.row import NUMBER
from paxos.storage.state import State

_RECENT = 4096


class Graves:
    """For each key whose last version is a deletion, that row."""

    def __init__(self, state: State, revision: int) -> None:
        self._table = state.table("graves")
        # A miss costs a tenth of a save, and many stores never delete.
        self._used = next(self._table.scan(), None) is not None
        self._recent: deque[tuple[int, bytes]] = deque()
        self._recent_after = revision  # Every later deletion is in `_recent`.

    def get(self, key: bytes) -> bytes | None:
        return self._table.get(key) if self._used else None

    def put(self, key: bytes, row: bytes, revision: int) -> None:
        """`revision` is the store's latest."""
        self._used = True
        self._table.put(key, row)
        self._recent.append((revision, key))
        if len(self._recent) > _RECENT:
            self._recent_after = max(self._recent_after, self._recent.popleft()[0])

    def take(self, key: bytes) -> bytes | None:
        if self._used and (row := self._table.get(key)):
            self._table.delete(key)
            return row
        return None

    def forget(self, key: bytes, number: int) -> None:
        if (row := self.get(key)) and unpackb(row)[NUMBER] == number:
            self._table.delete(key)

    def since(self, revision: int, keys: Range, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        """At least those after `revision`, in key order. For the recent past, few others."""
        if revision < self._recent_after:
            return self._table.scan(*keys, reverse=reverse)
        later = takewhile(lambda each: each[0] > revision, reversed(self._recent))
        found = sorted({key for _, key in later if keys.holds(key)}, reverse=reverse)
        return ((key, row) for key in found if (row := self._table.get(key)))
