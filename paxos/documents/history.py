"""How long replaced versions are kept.

Whatever a write makes obsolete is noted in a journal, one entry for each batch. Trimming takes
entries off the old end, so it never searches, and it cannot reach a current document.
"""

from typing import Any

from paxos import limits
from paxos.errors import Compacted
from paxos.machine.encoding import ordinal, packer, unpack
from paxos.storage.state import State

_ENTRY_NOTES = 4096
_COUNTERS = (
    "max_versions",
    "max_bytes",
    "versions",
    "bytes",
    "compacted",
    "forgotten",
    "floor",
    "_oldest",
    "_next",
)


class History:
    def __init__(self, state: State) -> None:
        self._journal = state.table("journal")
        self._counters = state.table("counters")
        self._versions = state.table("versions")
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
        self._oldest = self._next = 0
        if stored := self._counters.get(b"history"):
            vars(self).update(unpack(stored))
        # What this batch has made obsolete. A head or an index entry may come back into use, so
        # each is noted with the revision that retired it.
        self.replaced: list[bytes] = []
        self.replaced_blobs: list[bytes] = []
        self.replaced_bytes = 0
        self.deleted: list[tuple[bytes, bytes]] = []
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

    def overfull(self) -> bool:
        return self.versions > self.max_versions or self.bytes > self.max_bytes

    def require(self, revision: int) -> None:
        if revision < self.compacted:
            raise self.gone(revision)

    def gone(self, revision: int) -> Compacted:
        message = f"revision {revision} is no longer kept; the oldest is {self.compacted}"
        return Compacted(message, oldest=self.compacted)

    def end_batch(self, revision: int) -> None:
        count, size = len(self.replaced), self.replaced_bytes
        if count:
            notes: list[list[Any]]
            notes = [self.replaced, self.replaced_blobs, self.deleted, self.unlabelled]
            # In parts, since a snapshot must be able to carry each row. The last has the size.
            longest = max(map(len, notes))
            for start in range(0, longest, _ENTRY_NOTES):
                stop = start + _ENTRY_NOTES
                entry = (revision, size * (stop >= longest), *(each[start:stop] for each in notes))
                self._journal.put(ordinal(self._next), self._pack(entry))
                self._next += 1
            self.versions += count
            self.bytes += size
            self.replaced_bytes = 0
            for each in notes:
                each.clear()
        allowance = count + limits.TRIM_STEP_VERSIONS
        while allowance > 0 and self.overfull():
            allowance -= self._drop_oldest()

    def restart_at(self, floor: int) -> None:
        self.floor = self.compacted = self.forgotten = floor

    def flush(self) -> None:
        counters = {name: getattr(self, name) for name in _COUNTERS}
        self._counters.put(b"history", self._pack(counters))

    def _drop_oldest(self) -> int:
        place = ordinal(self._oldest)
        entry: Any = self._journal.get(place)
        revision, size, replaced, blobs, deleted, unlabelled = unpack(entry)
        drop = self._versions.delete
        for version in replaced:
            drop(version)
        for version in blobs:
            self._blobs.delete(version)
        for key, at in deleted:
            drop(at + key)
            if (self._heads.get(key) or b"").startswith(at):
                self._heads.delete(key)
        for key, at in unlabelled:
            if self._index.get(key) == at:
                self._index.delete(key)
        self._journal.delete(place)
        self._oldest += 1
        self.versions -= len(replaced)
        self.bytes -= size
        self.compacted = max(self.compacted, revision)
        if deleted:
            self.forgotten = max(self.forgotten, revision)
        return len(replaced)
