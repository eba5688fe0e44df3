"""The index that serves selectors.

An entry is a digest of a label, then a key. It is empty while the document has the label, and
afterwards holds the revision that removed it, until history is trimmed past that. The index only
names candidates: each is tested against the selector, so digests are free to collide.
"""

from collections.abc import Iterator, Mapping
from hashlib import blake2b

from paxos.documents.history import History
from paxos.documents.ranges import Range
from paxos.documents.selectors import Label, Requirement, labels_in
from paxos.machine.encoding import ordinal
from paxos.machine.keys import end_of
from paxos.storage.state import State, Table

_DIGEST_BYTES = 8
_BEFORE_THE_START, _PAST_THE_END = b"", end_of(b"")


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

    def forgotten(self, requirement: Requirement, keys: Range) -> int:
        """No loss of these labels by these keys, after the revision returned, has been dropped."""
        forgotten = self._history.forgotten_label
        digests = map(_digest, requirement.labels)
        return max(forgotten(Range(each + keys.start, each + keys.end)) for each in digests)

    def search(
        self, requirements: list[Requirement], keys: Range, revision: int, reverse: bool
    ) -> Iterator[tuple[bytes, int, bool]]:
        """Keys in order, each with the work it took, and whether it may meet all requirements.

        Each requirement in turn leaps to the furthest key that another has reached, so the
        rarest one sets the pace.
        """
        groups = [
            [_Cursor(self._table, _digest(label), keys, reverse) for label in each.labels]
            for each in requirements
        ]
        work, nearest = sum(map(len, groups)), max if reverse else min
        at = ordinal(revision)
        key, beyond = (keys.end, True) if reverse else (keys.start, False)
        while True:
            for group in groups:
                key, beyond = nearest([cursor.seek(key, beyond) for cursor in group]), False
                if key in (_BEFORE_THE_START, _PAST_THE_END):
                    return
            yield key, work, all(any(each.holds(key, at) for each in group) for group in groups)
            beyond = True


class _Cursor:
    """Moves one way through the keys that have one label."""

    def __init__(self, table: Table, digest: bytes, keys: Range, reverse: bool) -> None:
        self._table, self._digest, self._keys, self._reverse = table, digest, keys, reverse
        self._entries: Iterator[tuple[bytes, bytes]] | None = None
        self._key = self._removed = b""

    def seek(self, key: bytes, beyond: bool = False) -> bytes:
        """Move to the first key at or past `key`. A step is cheaper than a search, so try one."""
        if self._entries and self._short_of(key, beyond):
            self._step(self._entries)
        if self._entries is None or self._short_of(key, beyond):
            start, end = self._keys
            if self._reverse:
                end = key if beyond else key + b"\0"
            else:
                start = key + b"\0" if beyond else key
            digest = self._digest
            self._entries = self._table.scan(digest + start, digest + end, reverse=self._reverse)
            self._step(self._entries)
        return self._key

    def holds(self, key: bytes, at: bytes) -> bool:
        return self.seek(key) == key and (not self._removed or self._removed > at)

    def _short_of(self, key: bytes, beyond: bool) -> bool:
        return beyond if self._key == key else (self._key < key) != self._reverse

    def _step(self, entries: Iterator[tuple[bytes, bytes]]) -> None:
        last = _BEFORE_THE_START if self._reverse else _PAST_THE_END
        entry, self._removed = next(entries, (self._digest + last, b""))
        self._key = entry[_DIGEST_BYTES:]


def _digest(label: Label) -> bytes:
    name, value = label
    text = name if value is None else f"{name}={value}"
    return blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()


def _digests(labels: Mapping[str, str]) -> set[bytes]:
    return set(map(_digest, labels_in(labels)))
