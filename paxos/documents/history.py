"""How long replaced versions are kept.

A replaced version stays while it is among the last few, or is young, as far as a bound on their
bytes allows. Whatever a write makes obsolete is noted in a journal, at the end of its batch.
Trimming takes entries off the old end, so it never searches, and cannot reach a current document.

A replaced version is found among the changes, where it was written. But it must stay for as long
as the write that *replaced* it does. So runs of changes go a little later than the journal's
entries, and a write that replaces a version from before that `horizon` takes a copy of it.
"""

from math import inf
from typing import Any, NamedTuple

from paxos import limits
from paxos.documents.changes import Changes
from paxos.documents.forgotten import Forgotten
from paxos.documents.graves import Graves
from paxos.documents.moment import Moment
from paxos.documents.ranges import Range
from paxos.documents.row import NUMBER
from paxos.errors import Compacted
from paxos.machine.encoding import ordinal, packer, unpack
from paxos.storage.state import State

_ENTRY_NOTES = 4096
_HORIZON_SHARE = 4  # The horizon trails the latest change by a quarter of the kept versions.
_COUNTERS = (
    "max_versions",
    "max_bytes",
    "versions",
    "bytes",
    "compacted",
    "forgotten",
    "floor",
    "dropped",
    "horizon",
    "_unwanted",
    "_oldest",
    "_next",
)
_LATER_COUNTERS = ("max_age_s", "cut", "_held_until", "_unburied", "_in_part")  # At version 2.
_ROW_BYTES = 64  # About what an entry of the journal takes, or a deletion, beside its keys.
HOLD_S = 2.0


class _Entry(NamedTuple):
    """In the journal. A large batch has several, of which only the last has the numbers."""

    revision: int
    versions: int
    size: int
    horizon: int
    end: int  # The number of the next change.
    notes: list[list[Any]]  # Replaced blobs, deletions and lost labels.
    at: float = -inf  # Cluster version 1 did not record the time.


class History:
    """Counts the replaced versions, and drops the oldest once it is no longer to be kept."""

    def __init__(self, state: State, changes: Changes, graves: Graves, moment: Moment) -> None:
        self._changes, self.graves, self._moment = changes, graves, moment
        self._journal = state.table("journal")
        self._counters = state.table("counters")
        self._blobs = state.table("blobs")
        self._heads = state.table("heads")
        self._index = state.table("labels")
        self._pack = packer()
        self.max_versions = limits.DEFAULT_HISTORY_VERSIONS
        self.max_bytes = limits.DEFAULT_HISTORY_BYTES
        self.versions = self.bytes = 0  # What is kept now.
        self.compacted = 0  # The store can be read as it was at this revision, or any later one.
        self.forgotten = 0  # No deletion after this revision has lost its trace.
        self.floor = 0  # Revisions below this were issued before a restore.
        self.dropped = 0  # What was replaced up to this revision is gone.
        self.horizon = 0  # The number of a change.
        self._unwanted = 0  # Nothing that is kept needs a change below this number.
        self._oldest = self._next = 0
        self.max_age_s = 0.0
        self.cut = 0  # Somebody has asked for the history before this revision to go.
        self._held_until = 0.0
        self._unburied = [0, 0]  # The span of the journal whose deletions still lie in `heads`.
        self._in_part = False  # Only some of a batch's entries have been dropped.
        self._lost: list[Forgotten] = []  # Of keys, and of labels. Cluster version 1 has neither.
        self._first: tuple[int, float] | None = None  # The oldest entry's revision and time.
        if stored := self._counters.get(b"history"):
            vars(self).update(unpack(stored))
        if stored := self._counters.get(b"forgotten"):
            self._lost = [Forgotten(*each) for each in unpack(stored)]
        # What this batch has made obsolete. A head or an index entry may come back into use, so
        # each is noted with the change or revision that retired it.
        self.replaced_blobs: list[bytes] = []
        self.replaced = self.replaced_bytes = 0
        self.deleted: list[tuple[bytes, int]] = []
        self.unlabelled: list[tuple[bytes, bytes]] = []

    def upgrade(self) -> None:
        """Called once the cluster is at version 2, and at each later start."""
        if not self._lost:
            self._lost = [Forgotten(self.forgotten), Forgotten(self.compacted)]
            self._unburied = [self._oldest, self._next]
            if self.max_versions == limits.DEFAULT_HISTORY_VERSIONS:
                self.max_age_s = limits.DEFAULT_HISTORY_S

    def retain(
        self, max_versions: int | None, max_bytes: int | None, max_age_s: float | None = None
    ) -> None:
        if max_versions is not None:
            self.max_versions, self.max_age_s = max_versions, 0.0
        if max_bytes is not None:
            self.max_bytes = max_bytes
        if max_age_s is not None:
            self.max_age_s = float(max_age_s)

    def compact(self, revision: int) -> None:
        if revision <= self.cut:
            raise Compacted(f"history has been compacted up to {self.cut}", oldest=self.cut)
        self.cut = revision

    def hold(self) -> None:
        """Keep the latest history for a moment, so a front can read what a command replaced."""
        self._held_until = self._moment.now + HOLD_S

    def describe(self) -> dict[str, float]:
        return {
            "versions": self.max_versions,
            "bytes": self.max_bytes,
            "age": self.max_age_s,
            "kept_versions": self.versions,
            "kept_bytes": self.bytes,
            "compacted": self.compacted,
            "cut": self.cut,
        }

    def tidy(self) -> None:
        """A command that does nothing, because every batch ends with some trimming."""

    def untidy(self, now: float) -> bool:
        return self._overfull(now) or self._changes.has_run_below(self._unwanted)

    def _overfull(self, now: float) -> bool:
        if self._oldest == self._next:
            return False
        if self._first is None:
            entry = self._entry(self._oldest)
            self._first = entry.revision, entry.at
        revision, at = self._first
        if now < self._held_until and now < at + HOLD_S:
            return False
        too_many = self.versions > self.max_versions and at + self.max_age_s <= now
        return too_many or self.bytes > self.max_bytes or revision < self.cut

    def forgotten_in(self, keys: Range) -> int:
        """No deletion from this range after the revision returned has lost its trace."""
        return self._forgotten(0, keys) if self._lost else self.forgotten

    def forgotten_label(self, entries: Range) -> int:
        """The same, for a range of the index of labels."""
        return self._forgotten(1, entries) if self._lost else self.compacted

    def _forgotten(self, kind: int, keys: Range) -> int:
        return self.compacted if self._in_part else self._lost[kind].latest(*keys)

    @property
    def work(self) -> int:
        """About how many rows this batch has retired so far."""
        return self.replaced + len(self.unlabelled)

    @property
    def unburied(self) -> bool:
        """Whether `heads` may hold deletions."""
        return not self._lost or self.burying

    @property
    def burying(self) -> bool:
        return max(self._oldest, self._unburied[0]) < self._unburied[1]

    def bury(self, revision: int) -> None:
        """Move some of the deletions of cluster version 1 out of `heads`."""
        allowance = limits.TRIM_STEP_VERSIONS
        while allowance > 0 and self.burying:
            place = max(self._oldest, self._unburied[0])
            self._unburied[0], (_, deleted, _) = place + 1, self._entry(place).notes
            allowance -= 1 + len(deleted)
            for key, number in deleted:
                if head := self._take_head(key, number):
                    self.graves.put(key, head, revision)

    def require(self, revision: int) -> None:
        if revision < self.compacted:
            message = f"revision {revision} is no longer kept; the oldest is {self.compacted}"
            raise Compacted(message, oldest=self.compacted)

    def end_batch(self, revision: int) -> None:
        allowance = self.replaced + limits.TRIM_STEP_VERSIONS
        if self.replaced:
            first = self._next
            self._note_batch(revision)
            allowance += (self._next - first - 1) * _ENTRY_NOTES  # Trimming must keep pace.
        while allowance > 0 and self._overfull(self._moment.now):
            allowance -= self._drop_oldest()
        self._changes.drop_runs_below(self._unwanted, limits.TRIM_STEP_VERSIONS)

    def restart_at(self, floor: int) -> None:
        self.floor = self.compacted = self.forgotten = floor
        self._lost = [Forgotten(floor) for _ in self._lost]

    def flush(self) -> None:
        names = _COUNTERS + _LATER_COUNTERS if self._lost else _COUNTERS
        self._counters.put(b"history", self._pack({name: getattr(self, name) for name in names}))
        if self._lost:
            self._counters.put(b"forgotten", self._pack([each.stored() for each in self._lost]))

    def _note_batch(self, revision: int) -> None:
        count, size, end = self.replaced, self.replaced_bytes, self._changes.count
        if self._lost:
            # A deletion's key is in its grave, its change and its note; a label's in two places.
            size += _ROW_BYTES
            for key, _ in self.deleted:
                size += 3 * len(key) + _ROW_BYTES
            for key, _ in self.unlabelled:
                size += 2 * len(key) + _ROW_BYTES
        self.replaced = self.replaced_bytes = 0
        self.versions += count
        self.bytes += size
        self.horizon = max(self.horizon, end - self.versions // _HORIZON_SHARE)
        notes: list[list[Any]] = [self.replaced_blobs, self.deleted, self.unlabelled]
        if any(notes):
            self.replaced_blobs, self.deleted, self.unlabelled = [], [], []
            # In parts, since a snapshot must be able to carry each row. The last has the counts.
            while max(map(len, notes)) > _ENTRY_NOTES:
                self._note(revision, 0, 0, 0, 0, [each[:_ENTRY_NOTES] for each in notes])
                for each in notes:
                    del each[:_ENTRY_NOTES]
        self._note(revision, count, size, self.horizon, end, notes)

    def _note(self, *entry: object) -> None:
        if self._lost:
            entry += (self._moment.now,)
        self._journal.put(ordinal(self._next), self._pack(entry))
        self._next += 1

    def _entry(self, place: int) -> _Entry:
        stored: Any = self._journal.get(ordinal(place))
        return _Entry(*unpack(stored))

    def _take_head(self, key: bytes, number: int) -> bytes | None:
        if (head := self._heads.get(key)) and unpack(head)[NUMBER] == number:
            self._heads.delete(key)
            return head
        return None

    def _drop_oldest(self) -> int:
        revision, count, size, horizon, end, notes, _ = self._entry(self._oldest)
        (blobs, deleted, unlabelled), unburied = notes, self.unburied
        for blob in blobs:
            self._blobs.delete(blob)
        for key, number in deleted:
            if not (unburied and self._take_head(key, number)):
                self.graves.forget(key, number)
        for key, at in unlabelled:
            if self._index.get(key) == at:
                self._index.delete(key)
        for lost, removed in zip(self._lost, (deleted, unlabelled), strict=False):
            for key, _ in removed:
                lost.note(key, revision)
        self._first, self._in_part = None, bool(self._lost) and not count
        self._journal.delete(ordinal(self._oldest))
        self._oldest += 1
        self.versions -= count
        self.bytes -= size
        self.dropped = revision
        self.compacted = max(self.compacted, revision)
        if deleted:
            self.forgotten = max(self.forgotten, revision)
        self._unwanted = max(self._unwanted, horizon)
        if not self.versions:  # So a retention of zero leaves no old value in the state.
            self._unwanted = self.horizon = end
            self._changes.erase_below(end)
        return count or _ENTRY_NOTES
