"""A state as a run of checksummed chunks. Equal states give equal chunks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgpack

from paxos.storage.checksum import seal, unseal
from paxos.storage.disk import Damage
from paxos.storage.table import MAX_KEY_BYTES

CHUNK_BYTES = 1 << 20  # Exceeded by at most one row.

Rows = list[tuple[bytes, bytes]]
Tables = dict[str, Iterator[tuple[bytes, bytes]]]


class BadSnapshot(ValueError):
    """Chunks are damaged, out of order or missing. Our own storage is not at fault."""


class Chunk(NamedTuple):
    slot: int
    number: int
    last: bool
    tables: dict[str, Rows]


class Snapshot:
    def __init__(self, slot: int, tables: Tables, rows: int, let_go: Callable[[], None]) -> None:
        self.slot = slot
        self._chunks = _chunks(slot, tables, rows)
        self._let_go: Callable[[], None] | None = let_go

    @property
    def closed(self) -> bool:
        """A node closes a snapshot under its reader if the disk gets too full."""
        return self._let_go is None

    def next_chunk(self) -> bytes | None:
        """None after the last. Even an empty state has one."""
        if self._let_go is None:
            raise RuntimeError("the snapshot is closed")
        return next(self._chunks, None)

    def close(self) -> None:
        """Until then, the backend cannot reuse the pages that later checkpoints free."""
        if self._let_go is not None:
            self._chunks = iter(())
            self._let_go()
            self._let_go = None


def _chunks(slot: int, sources: Tables, most_rows: int) -> Iterator[bytes]:
    tables: dict[str, Rows] = {}
    number = size = count = 0
    for name in sorted(sources):
        for row in sources[name]:
            tables.setdefault(name, []).append(row)
            size += len(row[0]) + len(row[1])
            count += 1
            if size >= CHUNK_BYTES or count == most_rows:
                yield seal(msgpack.packb(Chunk(slot, number, False, tables)))
                tables, number, size, count = {}, number + 1, 0, 0
    yield seal(msgpack.packb(Chunk(slot, number, True, tables)))


def decode_chunk(data: bytes) -> Chunk:
    try:
        chunk = Chunk(*msgpack.unpackb(unseal(data, "it"), use_list=False))
        sound = type(chunk.slot) is int and all(
            type(name) is str and type(key) is type(value) is bytes and len(key) <= MAX_KEY_BYTES
            for name, rows in chunk.tables.items()
            for key, value in rows
        )
    except (Damage, ValueError, TypeError, AttributeError) as error:
        raise BadSnapshot(f"a snapshot chunk is damaged: {error}") from error
    if not sound:
        raise BadSnapshot("a snapshot chunk is malformed")
    return chunk


def next_chunk(data: bytes, previous: Chunk | None) -> Chunk:
    """Decode the chunk that must follow `previous`."""
    chunk = decode_chunk(data)
    expected = (previous.slot, previous.number + 1) if previous else (chunk.slot, 0)
    if (chunk.slot, chunk.number) != expected or (previous and previous.last):
        raise BadSnapshot("a snapshot chunk is out of order")
    return chunk
