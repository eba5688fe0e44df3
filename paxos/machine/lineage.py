"""Which leader wrote each stretch of the log, in a form that outlives the log itself.

A leader signs its batches with a random name for its time in office, and proposes one value for
each slot. So two logs are equal through a slot if they have the same runs of signatures up to it.
Each run's digest covers the runs before, so one number tells.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from paxos.formats.entries import signature_of
from paxos.machine.encoding import ordinal

RUNS_KEPT = 1024


def digest(data: bytes, earlier: int) -> int:
    """Of `data`, and of all that went into `earlier`. It has 63 bits."""
    return xxh3_64_intdigest(data, earlier) >> 1


class Lineage:
    def __init__(self, author: bytes = b"", runs: Iterable[Sequence[int]] = ()) -> None:
        self.author = author
        self.runs = list(runs)  # The first slot of each, and its digest.

    def extend(self, slot: int, batch: bytes, membership: bytes | None) -> None:
        """Replicas begin together, at the first signed batch: format 2 has none."""
        author = signature_of(batch)
        if author is None:
            if not self.runs:
                return
            author = xxh3_64_digest(batch or membership or b"")
        if author != self.author or not self.runs:
            earlier = self.runs[-1][1] if self.runs else 0
            self.author = author
            self.runs.append((slot, digest(author + ordinal(slot), earlier)))
            del self.runs[:-RUNS_KEPT]

    def at(self, slot: int) -> int | None:
        """The digest of the log through a slot that has been applied, if it is still known."""
        index = bisect_right(self.runs, slot, key=itemgetter(0))
        return self.runs[index - 1][1] if index else None
