"""What a client had before it merged others' edits in. Its next edit may start from there.

A draft has a revision of its own, so a bare number tells whether an edit began from the draft or
from the merged version. It is history from the start, and is trimmed like a replaced version.
"""

from paxos.documents.history import History
from paxos.documents.versions import Versions
from paxos.errors import Compacted
from paxos.machine.keys import numbered
from paxos.storage.state import State


class Drafts:
    """The drafts, by key and revision."""

    def __init__(self, state: State, versions: Versions, history: History) -> None:
        self._blobs = state.table("blobs")
        self._versions = versions
        self._history = history

    def add(self, key: str, value: bytes | None) -> None:
        """Follows the save of the merged version. None stands for a draft too large to send."""
        place, stored = numbered(key, self._versions.next_revision()), value or b""
        self._blobs.put(place, stored)
        self._history.replaced += 1
        self._history.replaced_bytes += len(place) + len(stored)
        self._history.replaced_blobs.append(place)
        # The store moves on, so no reader is told that a draft's revision is the latest, and a
        # read at that revision is refused from the moment that the draft is trimmed.
        self._versions.next_revision()

    def exists(self, key: str, revision: int) -> bool:
        return self._blobs.get(numbered(key, revision)) is not None

    def read(self, key: str, revision: int) -> bytes | None:
        stored = self._blobs.get(numbered(key, revision))
        if stored == b"":
            raise Compacted(f"the draft at revision {revision} was too large to keep")
        return stored
