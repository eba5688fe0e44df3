"""What the rows' checksums must add up to, kept as the rows are written.

A row's own checksum cannot show that the row is missing, or that an old one has come back. The sum
can. It is never counted afresh from the rows, so damage does not pass into a later checkpoint's.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from copy import copy

FIRST_KEY = b"\1"  # Of the first table. Only the checkpoint's header lies below it.


class Sums:
    def __init__(self) -> None:
        self.tables: Counter[int] = Counter()  # By the table's number.
        # A scrub outlasts checkpoints, so writes behind it must be counted for it.
        self.scrub_at = FIRST_KEY
        self.scrubbed = 0

    def copy(self) -> "Sums":
        other = copy(self)
        other.tables = self.tables.copy()
        return other

    def restore(self, other: "Sums") -> None:
        vars(self).update(vars(other))

    def add(self, keys: Sequence[bytes], crcs: Sequence[int], sign: int = 1) -> None:
        """The keys must be in order."""
        start = 0
        while start < len(keys):
            table = keys[start][0]
            stop = bisect_left(keys, table + 1, start, key=lambda key: key[0])
            self.tables[table] += sign * sum(crcs[start:stop])
            start = stop
        self.scrubbed += sign * sum(crcs[: bisect_left(keys, self.scrub_at)])
