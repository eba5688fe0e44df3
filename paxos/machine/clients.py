"""Who has written what, so that a write which is sent again is not applied again."""

from typing import Any

import attrs

from paxos import limits
from paxos.machine.encoding import packer, unpack
from paxos.storage.state import Table

_END = b"\xff" * 500  # Above every client id.


@attrs.define
class ClientRecord:
    seen_at: float
    lowest: int = 0  # The client will never ask again about a number below this.
    results: dict[int, Any] = attrs.Factory(dict)  # number -> [number, error, result]
    sizes: dict[int, int] = attrs.Factory(dict)  # Of the rows whose result is not a number.
    size: int = 0  # Their sum.

    def count(self, number: int, size: int) -> None:
        self.sizes[number] = size
        self.size += size

    def forget_below(self, lowest: int) -> None:
        results = self.results
        if lowest - self.lowest <= len(results):
            if self.sizes:
                self.size -= sum(self.sizes.pop(number, 0) for number in range(self.lowest, lowest))
            for number in range(self.lowest, lowest):
                results.pop(number, None)
        else:
            self.results = {number: row for number, row in results.items() if number >= lowest}
            if self.sizes:
                self.sizes = {n: size for n, size in self.sizes.items() if n >= lowest}
                self.size = sum(self.sizes.values())
        self.lowest = lowest


class ClientRecords:
    """Records change in memory, and reach the table at the next checkpoint."""

    def __init__(self, table: Table, swept: bytes) -> None:
        self._table = table
        self._pack = packer()
        self._cache: dict[bytes, ClientRecord] = {}
        self.swept = swept  # Where the search for idle records goes on.

    def get(self, client_id: bytes) -> ClientRecord | None:
        record = self._cache.get(client_id)
        if record is None and 0 < len(client_id) < len(_END):
            stored = self._table.get(client_id)
            if stored is not None:
                seen_at, lowest, rows = unpack(stored)
                record = ClientRecord(seen_at, lowest, {row[0]: row for row in rows})
                for row in rows:
                    if type(row[2]) is not int:
                        record.count(row[0], len(self._pack(row)))
                self._cache[client_id] = record
        return record

    def register(self, client_id: bytes, now: float) -> None:
        # Two are examined for each one added, so idle records cannot pile up.
        self._sweep_one(now)
        self._sweep_one(now)
        self._store(client_id, ClientRecord(now))

    def drop(self, client_id: bytes) -> None:
        self._cache.pop(client_id, None)
        self._table.delete(client_id)

    def drop_all(self) -> None:
        for client_id in [key for key, _ in self._table.scan(b"", _END)]:
            self.drop(client_id)

    def flush(self) -> None:
        for client_id, record in self._cache.items():
            self._store(client_id, record)
        self._cache.clear()

    def _store(self, client_id: bytes, record: ClientRecord) -> None:
        rows = list(record.results.values())
        self._table.put(client_id, self._pack((record.seen_at, record.lowest, rows)))

    def _sweep_one(self, now: float) -> None:
        found = next(self._table.scan(self.swept, _END), None)
        if found is None:
            self.swept = b""
            return
        client_id = found[0]
        self.swept = client_id + b"\0"
        record = self.get(client_id)
        if record and now - record.seen_at > limits.CLIENT_IDLE_S:
            self.drop(client_id)
