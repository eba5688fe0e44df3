"""How many documents there are. The number is not stored, so each start counts them anew."""

from itertools import islice

from msgpack import unpackb

from paxos.documents.row import VERSION
from paxos.storage.state import Table

STEP_ROWS = 680  # A scan reads ahead in pages, and its first five hold just over this many.
_END = b"\xff"  # Above every key, since keys are UTF-8.


class Census:
    """Counts in key order. A write that makes or deletes a key below `at` adjusts `count`."""

    def __init__(self, heads: Table) -> None:
        self._heads = heads
        self.at = b""
        self.count = 0

    @property
    def total(self) -> int | None:
        return self.count if self.at == _END else None

    def advance(self) -> None:
        if self.at != _END:
            rows = list(islice(self._heads.scan(self.at, _END), STEP_ROWS))
            self.count += sum(bool(unpackb(row)[VERSION]) for _, row in rows)
            self.at = rows[-1][0] + b"\0" if len(rows) == STEP_ROWS else _END
