"""Finding earlier versions. Each row names the change that wrote the one before it."""

from collections.abc import Iterator
from heapq import merge

from msgpack import unpackb

from paxos.documents.changes import Changes
from paxos.documents.history import History
from paxos.documents.page import Page
from paxos.documents.ranges import Range
from paxos.documents.row import CREATED, HIDES, NUMBER, PREVIOUS, REVISION, SKIPS, WRITES, Row
from paxos.documents.versions import Versions
from paxos.errors import in_the_future
from paxos.storage.state import State


class Past:
    def __init__(
        self, state: State, versions: Versions, changes: Changes, history: History
    ) -> None:
        self._heads = state.table("heads")
        self._versions, self._changes, self._history = versions, changes, history

    def kept(self, at: int | None) -> int:
        """The revision at which to read, which is the latest if none is given."""
        latest = self._versions.revision
        if at is None:
            return latest
        if at > latest:
            raise in_the_future(at, latest)
        self._history.require(at)
        return at

    def keys_since(
        self, revision: int, keys: Range, reverse: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        """In order, the keys that may have existed at or after a revision, with their last rows."""
        heads = self._heads.scan(*keys, reverse=reverse)
        if revision >= self._versions.revision:
            return heads
        return merge(heads, self._history.graves.since(revision, keys, reverse), reverse=reverse)

    def before(self, row: Row, page: Page) -> Row | None:
        """The version that this one replaced, if it is kept."""
        if row[WRITES] == 1 or row[REVISION] <= self._history.dropped:
            return None
        if len(row) > HIDES:
            hidden: Row = row[HIDES]
            return hidden
        changes = self._changes
        return _decode(changes.row(row[PREVIOUS]) or changes.replaced(row[NUMBER]), page)

    def exactly(self, key: bytes, revision: int, page: Page) -> Row | None:
        row, _ = self.around(revision, self._versions.latest(key, page), page)
        return row if row and row[REVISION] == revision else None

    def as_of(self, head: Row | None, revision: int, page: Page, whole: bool = False) -> Row | None:
        """A key's last version at or before `revision`, found from its latest.

        `whole` says that none of the key's deletions since then has been forgotten.
        """
        row, later = self.around(revision, head, page)
        if later and not row and later[WRITES] > 1:
            history = self._history
            # Had it existed before it was created, the deletion between would have been forgotten.
            whole = whole or history.forgotten <= revision
            if not (whole and revision < later[CREATED] <= history.dropped):
                history.require(
                    revision
                )  # Within the kept history, only a deletion can be missing.
        return row

    def around(self, revision: int, row: Row | None, page: Page) -> tuple[Row | None, Row | None]:
        """The last version at or before `revision`, if it is kept; and the first kept one after."""
        later = None
        while row and row[REVISION] > revision:
            later, skips = row, row[SKIPS]
            hops = sorted(skips[at + 1] for at in range(0, len(skips), 2) if skips[at] > revision)
            furthest = next(filter(None, map(self._changes.row, hops)), None)
            row = _decode(furthest, page) if furthest else self.before(row, page)
        return row, later


def _decode(stored: bytes | None, page: Page) -> Row | None:
    page.searched()
    if stored is None:
        return None
    page.decoded(len(stored))
    row: Row = unpackb(stored)
    return row
