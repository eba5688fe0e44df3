"""The index that serves selectors.

An entry is a digest of a label, then a key. It is empty while the document has the label, and
afterwards holds the revision that removed it, until history is trimmed past that. The index only
names candidates: each is tested against the selector, so digests are free to collide.
"""

from collections.abc import Iterator, Mapping
from hashlib import blake2b

from paxos.documents.history import History
from paxos.documents.selectors import Requirement
from paxos.machine.encoding import ordinal
from paxos.machine.keys import end_of
from paxos.storage.state import State, Table

_DIGEST_BYTES = 8
_PAST_THE_END = end_of(b"")


class LabelIndex:
    """Finds the keys that may have had some labels at a revision."""

    def __init__(self, state: State, history: History) -> None:
        self._table = state.table("labels")
        self._history = history

    def update(self, key: bytes, at: bytes, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        if old == new:
            return
        before, after = _digests(old), _digests(new)
        for digest in sorted(after - before):
            self._table.put(digest + key, b"")
        for digest in sorted(before - after):
            self._table.put(digest + key, at)
            self._history.unlabelled.append((digest + key, at))

    def search(
        self, requirements: list[Requirement], prefix: bytes, start: bytes, revision: int
    ) -> Iterator[tuple[bytes, int, bool]]:
        """Keys in order, each with the work it took, and whether it may meet all requirements.

        Each requirement in turn leaps to the furthest key that another has reached, so the
        rarest one sets the pace.
        """
        groups = [
            [_Cursor(self._table, _digest(each.label, value), prefix) for value in values]
            for each in requirements
            for values in [each.values or (None,)]
        ]
        work = sum(map(len, groups))
        at = ordinal(revision)
        key = max(prefix, start)
        while True:
            for group in groups:
                key = min(cursor.seek(key) for cursor in group)
                if key == _PAST_THE_END:
                    return
            yield key, work, all(any(each.holds(key, at) for each in group) for group in groups)
            key += b"\0"


class _Cursor:
    """Moves forward through the keys that have one label."""

    def __init__(self, table: Table, digest: bytes, prefix: bytes) -> None:
        self._table = table
        self._digest = digest
        self._stop = digest + end_of(prefix)
        self._entries: Iterator[tuple[bytes, bytes]] | None = None
        self._key = self._removed = b""

    def seek(self, key: bytes) -> bytes:
        """Move to the first key at or after `key`. A step is cheaper than a search, so try one."""
        if self._entries and self._key < key:
            self._step(self._entries)
        if self._entries is None or self._key < key:
            self._entries = self._table.scan(self._digest + key, self._stop)
            self._step(self._entries)
        return self._key

    def holds(self, key: bytes, at: bytes) -> bool:
        return self.seek(key) == key and (not self._removed or self._removed > at)

    def _step(self, entries: Iterator[tuple[bytes, bytes]]) -> None:
        entry, self._removed = next(entries, (self._digest + _PAST_THE_END, b""))
        self._key = entry[_DIGEST_BYTES:]


def _digest(name: str, value: str | None) -> bytes:
    text = name if value is None else f"{name}={value}"
    return blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()


def _digests(labels: Mapping[str, str]) -> set[bytes]:
    return {_digest(name, each) for name, value in labels.items() for each in (value, None)}
