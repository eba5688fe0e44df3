"""Where in the key space history has lost the trace of a removal, and when.

A listing or a watch can outlast the kept history if nothing has vanished from its own range. This
is a summary of bounded size. It may blame a range for its neighbour's removals, never the reverse.
"""

from bisect import bisect_left
from itertools import pairwise
from typing import Any

from paxos.documents.ranges import shared_start

STRETCHES = 256  # It grows to twice as many, and is then folded.
_BOUND_BYTES = 96


class Forgotten:
    """Disjoint stretches of keys, each with the last revision of a forgotten removal in it."""

    def __init__(self, floor: int = 0, *stretches: list[Any]) -> None:
        self._floor = floor  # Stands for every key.
        self._revisions: list[int]
        self._firsts, self._lasts, self._revisions = stretches or ([], [], [])

    def stored(self) -> list[Any]:
        return [self._floor, self._firsts, self._lasts, self._revisions]

    def note(self, key: bytes, revision: int) -> None:
        """Revisions must come in order."""
        key = key[:_BOUND_BYTES]
        at = bisect_left(self._lasts, key)
        if at < len(self._lasts) and self._firsts[at] <= key:
            self._revisions[at] = revision
            return
        self._firsts.insert(at, key)
        self._lasts.insert(at, key)
        self._revisions.insert(at, revision)
        if len(self._lasts) == 2 * STRETCHES:
            self._fold()

    def latest(self, start: bytes, end: bytes) -> int:
        """No removal from this range after the revision returned has lost its trace."""
        first, stop = bisect_left(self._lasts, start[:_BOUND_BYTES]), bisect_left(self._firsts, end)
        return max([self._floor, *self._revisions[first:stop]])

    def _fold(self) -> None:
        """Join the neighbours that are most alike, since those tend to be one program's."""
        firsts, lasts, revisions = self._firsts, self._lasts, self._revisions
        gaps = sorted(
            range(1, len(firsts)), key=lambda at: len(shared_start(lasts[at - 1], firsts[at]))
        )
        kept = sorted([0, *gaps[: STRETCHES - 1], len(firsts)])
        self._firsts = [firsts[at] for at in kept[:-1]]
        self._lasts = [lasts[at - 1] for at in kept[1:]]
        self._revisions = [max(revisions[a:b]) for a, b in pairwise(kept)]
