"""Every kept version of every document.

`versions` maps revision + key to a row, so writes append, a value is stored once, and a watch is
a scan. `heads` maps a key to its latest revision, followed by all that the next write needs to
know. A deletion is a version with no value. A large value lies in `blobs`, and its row holds only
its size, so that passing over it costs little.
"""

from collections.abc import Iterator
from typing import Any

from paxos.documents.history import History
from paxos.documents.labels import LabelIndex
from paxos.documents.page import Page
from paxos.machine.encoding import ordinal, packer, unpack
from paxos.machine.keys import end_of
from paxos.storage.state import State

# The fields of a row. Clients get those before OLD_LABELS.
VALUE, REVISION, CREATED, VERSION, LABELS, SESSION, OLD_LABELS, PREVIOUS, SKIPS = range(9)
Row = list[Any]

# A row points back to the last 16th, 256th... write of its key, so a search of a busy key's past
# takes a few dozen steps.
_STRIDE = 16
_INLINE_BYTES = 16 * 1024
_NEVER_WRITTEN: tuple[Any, ...] = (0, 0, 0, None, 0, 0, (), 0)


class Versions:
    def __init__(self, state: State, history: History, index: LabelIndex) -> None:
        self._rows = state.table("versions")
        self._heads = state.table("heads")
        self._blobs = state.table("blobs")
        self._history = history
        self._index = index
        self._pack = packer()
        self._counters = state.table("counters")
        self.revision = int.from_bytes(self._counters.get(b"revision") or b"")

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
        revision = self.revision
        head = self._heads.get(key)
        previous, created, version, old_labels, old_session, writes, skips, old_size = (
            unpack(head[8:]) if head else _NEVER_WRITTEN
        )
        at = revision.to_bytes(8)
        history = self._history
        if head and version:  # A deletion's row is dropped on its own account.
            history.replaced.append(head[:8] + key)
            history.replaced_bytes += old_size
            if old_size > _INLINE_BYTES:
                history.replaced_blobs.append(head[:8] + key)
        if value is None:
            created, version, labels = 0, 0, None
            history.deleted.append((key, at))
        else:
            created = created or revision
            version += 1
            if labels is None:
                labels = old_labels or {}
        if labels or old_labels:
            self._index.update(key, at, old_labels or {}, labels or {})
        writes += 1
        if not writes % _STRIDE:
            skips = _moved_up(skips, writes, previous)
        inline: bytes | int | None = value
        size = len(key)
        if value and len(value) > _INLINE_BYTES:
            self._blobs.put(at + key, value)
            inline = len(value)
            size += inline
        row = self._pack(
            (inline, revision, created, version, labels, session, old_labels, previous, skips)
        )
        self._rows.put(at + key, row)
        size += len(row)
        self._heads.put(
            key, at + self._pack((revision, created, version, labels, session, writes, skips, size))
        )
        return old_session  # type: ignore[no-any-return]

    def revision_of(self, key: bytes) -> int:
        """The current document's revision, or 0 if there is none."""
        head = self._heads.get(key)
        if head is None:
            return 0
        revision, _, version, *_ = unpack(head[8:])
        return revision if version else 0

    def session_of(self, key: bytes) -> int:
        head = self._heads.get(key)
        return unpack(head[8:])[4] if head else 0

    def latest(self, key: bytes, page: Page | None = None) -> Row | None:
        head = self._heads.get(key)
        return self._row(head[:8] + key, page) if head else None

    def exactly(self, key: bytes, revision: int, page: Page | None = None) -> Row | None:
        return self._row(ordinal(revision) + key, page)

    def as_of(self, key: bytes, revision: int, page: Page) -> Row | None:
        """The last version at or before `revision`."""
        row = self.latest(key, page)
        while row and row[REVISION] > revision:
            if not row[PREVIOUS]:
                return None
            hops = (hop for hop in row[SKIPS] if hop > revision)
            row = self.exactly(key, min(hops, default=row[PREVIOUS]), page)
            if row is None:
                # Within the kept history, only a deletion can have been dropped.
                self._history.require(revision)
        return row

    def document(self, key: bytes, row: Row, page: Page | None = None) -> Row:
        """What a client gets of a row."""
        if type(row[VALUE]) is int:
            if page:
                page.passed(size=row[VALUE])
            row[VALUE] = self._blobs.get(ordinal(row[REVISION]) + key)
        return row[:OLD_LABELS]

    def keys(self, prefix: bytes, start: bytes) -> Iterator[bytes]:
        """Keys in order, recently deleted ones too."""
        return (key for key, _ in self._heads.scan(max(prefix, start), end_of(prefix)))

    def since(self, after: int) -> Iterator[tuple[int, bytes, bytes]]:
        """Revision, key and encoded row of each change, in order."""
        for place, stored in self._rows.scan(ordinal(after + 1), b"\xff"):
            yield int.from_bytes(place[:8]), place[8:], stored

    def _row(self, place: bytes, page: Page | None) -> Row | None:
        stored = self._rows.get(place)
        if stored is None:
            return None
        if page:
            page.decoded(len(stored))
        row: Row = unpack(stored)
        return row


def _moved_up(skips: list[int], writes: int, previous: int) -> list[int]:
    levels = 0
    while not writes % _STRIDE:
        writes //= _STRIDE
        levels += 1
    return [previous] * levels + skips[levels:]
