"""Every kept version of every document.

`heads` maps a key to the row of its latest version, so a read is one look-up and a listing is one
scan. Each row also goes into `changes`, where watches and searches of the past find it. A deletion
is a version with no value. A larger value lies in `blobs`, once, and its row holds only its size.
"""

from collections.abc import Iterator
from typing import Any

from msgpack import unpackb

from paxos.documents.census import Census
from paxos.documents.changes import Changes
from paxos.documents.history import History
from paxos.documents.labels import LabelIndex
from paxos.documents.page import Page
from paxos.documents.row import (
    CREATED,
    NEVER_WRITTEN,
    NUMBER,
    OLD_LABELS,
    PREVIOUS,
    REVISION,
    SESSION,
    SKIPS,
    VALUE,
    VERSION,
    WRITES,
    Row,
)
from paxos.machine.encoding import ordinal, packer
from paxos.machine.keys import end_of
from paxos.storage.state import State

# A row points back to the last 16th, 256th... write of its key, so a search of a busy key's past
# takes a few dozen steps.
_STRIDE = 16
INLINE_BYTES = 512  # Above this, a second copy would cost more than a second row.


class Versions:
    """Writes and finds versions, and issues revisions."""

    def __init__(self, state: State, changes: Changes, history: History, index: LabelIndex) -> None:
        self._heads = state.table("heads")
        self._heads.rereads = True
        self._blobs = state.table("blobs")
        self._changes = changes
        self._history = history
        self._index = index
        self._pack = packer()
        self._counters = state.table("counters")
        self.revision = int.from_bytes(self._counters.get(b"revision") or b"")
        self.census = Census(self._heads)
        self.head = self._heads.get
        self.since = changes.since

    def next_revision(self) -> int:
        self.revision += 1
        return self.revision

    def flush(self) -> None:
        self._counters.put(b"revision", ordinal(self.revision))

    def write(
        self,
        key: bytes,
        value: bytes | None,
        labels: dict[str, str] | None = None,
        session: int = 0,
    ) -> int:
        """Add a version at the current revision, and return the key's former session.

        Labels of None stay as they were.
        """
        revision, history, number = self.revision, self._history, self._changes.count
        old: Any = self._heads.get(key)
        was, was_at, created, version, old_labels, old_session, _, previous, _, skips, writes = (
            unpackb(old) if old else NEVER_WRITTEN
        )
        if version:  # A deletion's row is not counted here: `history.deleted` has it.
            history.replaced += 1
            history.replaced_bytes += len(key) + len(old)
            if type(was) is int:
                history.replaced_bytes += was
                history.replaced_blobs.append(ordinal(previous))
        elif key < self.census.at:
            self.census.count += 1
        held: bytes | int | None = value
        if value is None:
            created, version, labels = 0, 0, None
            history.deleted.append((key, number))
            self.census.count -= key < self.census.at
        else:
            created = created or revision
            version += 1
            if labels is None:
                labels = old_labels or {}
            if len(value) > INLINE_BYTES:
                self._blobs.put(ordinal(number), value)
                held = len(value)
        if labels or old_labels:
            self._index.update(key, ordinal(revision), old_labels or {}, labels or {})
        writes += 1
        if not writes % _STRIDE:
            skips = _moved_up(skips, writes, was_at, previous)
        row = self._pack(
            (
                held,
                revision,
                created,
                version,
                labels,
                session,
                old_labels,
                number,
                previous,
                skips,
                writes,
            )
        )
        self._heads.put(key, row)
        self._changes.add(revision, key, row, old if previous < history.horizon else None)
        return old_session  # type: ignore[no-any-return]

    def revision_of(self, key: bytes) -> int:
        """The current document's revision, or 0 if there is none."""
        row = self.latest(key)
        return row[REVISION] if row and row[VERSION] else 0

    def session_of(self, key: bytes) -> int:
        row = self.latest(key)
        return row[SESSION] if row else 0

    def latest(self, key: bytes, page: Page | None = None) -> Row | None:
        return decode(self._heads.get(key), page)

    def before(self, row: Row, page: Page) -> Row | None:
        """The version that this one replaced, if it is kept."""
        if row[WRITES] == 1 or row[REVISION] <= self._history.dropped:
            return None
        changes = self._changes
        page.searched()
        return decode(changes.row(row[PREVIOUS]) or changes.replaced(row[NUMBER]), page)

    def exactly(self, key: bytes, revision: int, page: Page) -> Row | None:
        row = self._back_to(revision, self.latest(key, page), page)
        return row if row and row[REVISION] == revision else None

    def as_of(self, head: Row | None, revision: int, page: Page) -> Row | None:
        """A key's last version at or before `revision`, found from its latest."""
        row = self._back_to(revision, head, page)
        if row is None or row[REVISION] <= revision:
            return row
        history = self._history
        # Had it existed before it was created, the deletion between would have been forgotten.
        born_later = history.forgotten <= revision < row[CREATED] <= history.dropped
        if row[WRITES] > 1 and not born_later:
            history.require(revision)  # Within the kept history, only a deletion can be missing.
        return None

    def document(self, row: Row, page: Page | None = None) -> Row:
        """What a client gets of a row."""
        if type(row[VALUE]) is int:
            if page:
                page.passed(size=row[VALUE])
            row[VALUE] = self._blobs.get(ordinal(row[NUMBER]))
        return row[:OLD_LABELS]

    def heads(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Keys in order, recently deleted ones too, each with its encoded row."""
        return self._heads.scan(max(prefix, start), end_of(prefix))

    def _back_to(self, revision: int, row: Row | None, page: Page) -> Row | None:
        """The last version at or before `revision`; failing that, a later one."""
        while row and row[REVISION] > revision:
            skips = row[SKIPS]
            hops = [skips[at + 1] for at in range(0, len(skips), 2) if skips[at] > revision]
            if hops:
                page.searched()
            earlier = decode(self._changes.row(min(hops)), page) if hops else self.before(row, page)
            if earlier is None:
                break
            row = earlier
        return row


def decode(stored: bytes | None, page: Page | None) -> Row | None:
    if stored is None:
        return None
    if page:
        page.decoded(len(stored))
    row: Row = unpackb(stored)
    return row


def _moved_up(skips: list[int], writes: int, revision: int, number: int) -> list[int]:
    levels = 0
    while not writes % _STRIDE:
        writes //= _STRIDE
        levels += 1
    return [revision, number] * levels + skips[2 * levels :]
