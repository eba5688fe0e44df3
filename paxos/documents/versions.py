"""The latest version of every document, and the writing of new ones.

`heads` maps a key to the row of its latest version, so a read is one look-up and a listing is one
scan. Each row also goes into `changes`, where watches and searches of the past find it. A deletion
is a version with no value, and lies in `graves`; at cluster version 1 it stayed in `heads`. A
larger value lies in `blobs`, once, and its row holds only its size.
"""

from collections.abc import Callable
from typing import Any

from msgpack import unpackb

from paxos.documents.census import Census
from paxos.documents.changes import RANGE_KEY, Changes
from paxos.documents.hidden import Hidden, Sweep
from paxos.documents.history import History
from paxos.documents.labels import LabelIndex
from paxos.documents.moment import Moment
from paxos.documents.news import FREED, News
from paxos.documents.page import Page
from paxos.documents.row import (
    CREATED,
    DEADLINE,
    LABELS,
    NEVER_WRITTEN,
    NUMBER,
    OLD_LABELS,
    REVISION,
    SAVED_AT,
    SESSION,
    SKIPS,
    VALUE,
    VERSION,
    WRITES,
    Row,
)
from paxos.documents.timers import Timers
from paxos.machine.encoding import ordinal, packer
from paxos.storage.state import State

# A row points back to the last 16th, 256th... write of its key, so a search of a busy key's past
# takes a few dozen steps.
_STRIDE = 16
INLINE_BYTES = 512  # Above this, a second copy would cost more than a second row.


def stored_revision(state: State) -> int:
    return int.from_bytes(state.table("counters").get(b"revision") or b"")


class Versions:
    """Writes versions, finds the latest, and issues revisions."""

    def __init__(
        self,
        state: State,
        changes: Changes,
        history: History,
        index: LabelIndex,
        hidden: Hidden,
        moment: Moment,
        news: News,
    ) -> None:
        self._heads = state.table("heads")
        self._heads.rereads = True
        self._blobs = state.table("blobs")
        self._changes, self._history, self._graves = changes, history, history.graves
        self._index, self._moment, self._news = index, moment, news
        self._hidden, self._sweeps = hidden, hidden.sweeps
        self._pack = packer()
        self._counters = state.table("counters")
        self.revision = stored_revision(state)
        self.census = Census(self._heads)
        self.deadlines = Timers(state.table("deadlines"))
        # Told a key, its former session and its new one. Either may be 0, for none.
        self.on_move: Callable[[bytes, int, int], object] = lambda key, former, new: None

    def next_revision(self) -> int:
        self.revision += 1
        return self.revision

    def flush(self) -> None:
        self._counters.put(b"revision", ordinal(self.revision))

    # Writing

    def write(
        self,
        key: bytes,
        value: bytes | None,
        labels: dict[str, str] | None = None,
        session: int = 0,
        deadline: int = 0,
        sweep: Sweep | None = None,
    ) -> None:
        """Add a version at the current revision, or at that of the sweep which is clearing it.

        Labels of None stay as they were.
        """
        old: Any = self._heads.get(key)
        if self._sweeps and old and not sweep and self.clear(key, old):
            if value is None:
                return
            old = None
        old = old or self._graves.take(key)
        revision = sweep.revision if sweep else self.revision
        history, number, moment = self._history, self._changes.count, self._moment
        was = unpackb(old) if old else NEVER_WRITTEN
        version, old_labels, previous = was[VERSION], was[LABELS], was[NUMBER]
        if version:  # A deletion's row is not counted here: `history.deleted` has it.
            history.replaced += 1
            history.replaced_bytes += len(key) + len(old)
            if type(was[VALUE]) is int:
                history.replaced_bytes += was[VALUE]
                history.replaced_blobs.append(ordinal(previous))
        elif key < self.census.at:
            self.census.count += 1
        held: bytes | int | None = value
        if value is None:
            created, version, labels = 0, 0, None
            history.deleted.append((key, number))
            self.census.count -= key < self.census.at
        else:
            created = was[CREATED] or revision
            version += 1
            if labels is None:
                labels = old_labels or {}
            if len(value) > INLINE_BYTES:
                self._blobs.put(ordinal(number), value)
                held = len(value)
        if labels or old_labels:
            self._index.update(key, ordinal(revision), old_labels or {}, labels or {})
            if not sweep:
                self._changes.next_is_labelled()
                self._news.labelled[len(self._news.keys)] = old_labels, labels
        writes, skips = was[WRITES] + 1, was[SKIPS]
        if not writes % _STRIDE:
            skips = _moved_up(skips, writes, was[REVISION], previous)
        fields = (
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
            sweep.date_ms if sweep else moment.date_ms,
            deadline,
            sweep.id if sweep else 0,
        )
        row = self._pack(fields if moment.version > 1 else fields[:SAVED_AT])
        if value is None and moment.version > 1:
            self._heads.delete(key)
            self._graves.put(key, row, self.revision)
        else:
            self._heads.put(key, row)
        replaced = old if previous < history.horizon else None
        if sweep:  # With no key, since watchers were told of the range.
            self._changes.add(self.revision, b"", row, replaced)
        else:
            self._changes.add(revision, key, row, replaced)
            self._news.keys.append(key)
        if (old_deadline := was[DEADLINE] if len(was) > DEADLINE else 0) != deadline:
            if old_deadline:
                self.deadlines.remove(old_deadline, key)
            if deadline:
                self.deadlines.add(deadline, key)
        if was[SESSION] != session:
            self.on_move(key, was[SESSION], session)

    def announce(self, sweep: Sweep) -> None:
        """One change stands for all of a sweep's deletions."""
        row = self._pack((sweep.id, sweep.start, sweep.end))
        self._changes.next_is_labelled()
        self._changes.add(sweep.revision, RANGE_KEY, row, None)
        self._news.ranges.append((sweep.start, sweep.end))

    def clear(self, key: bytes, head: bytes) -> bool:
        """Write out the deletion of a document that a sweep hides, if one does."""
        if sweep := self._hidden.covering(key, unpackb(head)):
            sweep.count += 1
            self.write(key, None, sweep=sweep)
            self._news.tell(FREED, key)
        return sweep is not None

    # Finding

    def current(self, key: bytes) -> Row | None:
        """The document as it is now, if there is one."""
        stored = self._heads.get(key)
        if stored is None:
            return None
        row: Row = self.seen(key, stored) if self._sweeps else unpackb(stored)
        return row if row[VERSION] else None

    def latest(self, key: bytes, page: Page | None = None) -> Row | None:
        """The key's last version, which may be a deletion."""
        stored = self._heads.get(key) or self._graves.get(key)
        return self.seen(key, stored, page) if stored else None

    def seen(self, key: bytes, stored: bytes, page: Page | None = None) -> Row:
        """A key's last stored row, or the deletion that hides it."""
        if page:
            page.decoded(len(stored))
        row: Row = unpackb(stored)
        if self._sweeps and (sweep := self._hidden.covering(key, row)):
            chain = row[LABELS], 0, row[NUMBER], (), row[WRITES] + 1
            return [None, sweep.revision, 0, 0, None, 0, *chain, sweep.date_ms, 0, sweep.id, row]
        return row

    def revision_of(self, key: bytes) -> int:
        """The current document's revision, or 0 if there is none."""
        row = self.current(key)
        return row[REVISION] if row else 0

    def document(self, row: Row, page: Page | None = None, dated: bool = False) -> Row:
        """What a client gets of a row."""
        fields = row[:OLD_LABELS]
        if type(row[VALUE]) is int:
            if page:
                page.passed(size=row[VALUE])
            fields[VALUE] = self._blobs.get(ordinal(row[NUMBER]))
        if dated:
            if len(row) > SAVED_AT:
                deadline = row[DEADLINE]
                fields += row[SAVED_AT], deadline and deadline + self._moment.epoch_ms
            else:
                fields += 0, 0
        return fields


def _moved_up(skips: list[int], writes: int, revision: int, number: int) -> list[int]:
    levels = 0
    while not writes % _STRIDE:
        writes //= _STRIDE
        levels += 1
    return [revision, number] * levels + skips[2 * levels :]
