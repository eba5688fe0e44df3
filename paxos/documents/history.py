"""How long replaced versions are kept.

Whatever a write makes obsolete is noted in a journal, at the end of its batch. Trimming takes
entries off the old end, so it never searches, and it cannot reach a current document.

A replaced version is found among the changes, where it was written. But it must stay for as long
as the write that *replaced* it does. So runs of changes go a little later than the journal's
entries, and a write that replaces a version from before that `horizon` takes a copy of it.
"""

from typing import Any

from paxos import limits
from paxos.documents.changes import Changes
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


class History:
    """Counts the replaced versions, and drops the oldest once there are too many."""

    def __init__(self, state: State, changes: Changes) -> None:
        self._changes = changes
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
        if stored := self._counters.get(b"history"):
            vars(self).update(unpack(stored))
        # What this batch has made obsolete. A head or an index entry may come back into use, so
        # each is noted with the change or revision that retired it.
        self.replaced_blobs: list[bytes] = []
        self.replaced = self.replaced_bytes = 0
        self.deleted: list[tuple[bytes, int]] = []
        self.unlabelled: list[tuple[bytes, bytes]] = []

    def retain(self, max_versions: int | None, max_bytes: int | None) -> None:
        if max_versions is not None:
            self.max_versions = max_versions
        if max_bytes is not None:
            self.max_bytes = max_bytes

    def describe(self) -> dict[str, int]:
        return {
            "versions": self.max_versions,
            "bytes": self.max_bytes,
            "kept_versions": self.versions,
            "kept_bytes": self.bytes,
            "compacted": self.compacted,
        }

    def tidy(self) -> None:
        """A command that does nothing, because every batch ends with some trimming."""

    def untidy(self) -> bool:
        return self._overfull() or self._changes.has_run_below(self._unwanted)

    def _overfull(self) -> bool:
        return self.versions > self.max_versions or self.bytes > self.max_bytes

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
        while allowance > 0 and self._overfull():
            allowance -= self._drop_oldest()
        self._changes.drop_runs_below(self._unwanted, limits.TRIM_STEP_VERSIONS)

    def restart_at(self, floor: int) -> None:
        self.floor = self.compacted = self.forgotten = floor

    def flush(self) -> None:
        counters = {name: getattr(self, name) for name in _COUNTERS}
        self._counters.put(b"history", self._pack(counters))

    def _note_batch(self, revision: int) -> None:
        count, size, end = self.replaced, self.replaced_bytes, self._changes.count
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
        self._journal.put(ordinal(self._next), self._pack(entry))
        self._next += 1

    def _drop_oldest(self) -> int:
        place = ordinal(self._oldest)
        entry: Any = self._journal.get(place)
        revision, count, size, horizon, end, (blobs, deleted, unlabelled) = unpack(entry)
        for blob in blobs:
            self._blobs.delete(blob)
        for key, number in deleted:
            if (head := self._heads.get(key)) and unpack(head)[NUMBER] == number:
                self._heads.delete(key)
        for key, at in unlabelled:
            if self._index.get(key) == at:
                self._index.delete(key)
        self._journal.delete(place)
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
