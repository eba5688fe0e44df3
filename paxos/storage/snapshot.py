"""A checkpoint as a run of checksummed chunks. Equal states give equal chunks."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import msgpack

from paxos.storage.checksum import seal, unseal
from paxos.storage.disk import Damage
from paxos.storage.stored import Checkpoint

CHUNK_BYTES = 1 << 20  # Exceeded by at most one row.
CHUNK_ROWS = 4096  # Bounds the time that a chunk of small rows takes on the event loop.

Rows = list[tuple[bytes, bytes]]


class BadSnapshot(ValueError):
    """Chunks are damaged, out of order or missing. Our own storage is not at fault."""


class Chunk(NamedTuple):
    slot: int
    number: int
    last: bool
    tables: dict[str, Rows]


class Snapshot:
    def __init__(
        self, checkpoint: Checkpoint, tables: Collection[str] | None, let_go: Callable[[], None]
    ) -> None:
        self.slot = checkpoint.slot
        self._chunks = _chunks(checkpoint, tables)
        self._let_go: Callable[[], None] | None = let_go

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


def _chunks(checkpoint: Checkpoint, wanted: Collection[str] | None) -> Iterator[bytes]:
    tables: dict[str, Rows] = {}
    number = size = count = 0
    for name in sorted(checkpoint.names):
        if wanted is not None and name not in wanted:
            continue
        for row in checkpoint.scan(bytes([checkpoint.names.index(name) + 1]), b""):
            tables.setdefault(name, []).append(row)
            size += len(row[0]) + len(row[1])
            count += 1
            if size >= CHUNK_BYTES or count == CHUNK_ROWS:
                yield seal(msgpack.packb(Chunk(checkpoint.slot, number, False, tables)))
                tables, number, size, count = {}, number + 1, 0, 0
    yield seal(msgpack.packb(Chunk(checkpoint.slot, number, True, tables)))


def next_chunk(data: bytes, previous: Chunk | None) -> Chunk:
    """Decode the chunk that must follow `previous`."""
    try:
        chunk = Chunk(*msgpack.unpackb(unseal(data, "it"), use_list=False))
    except (Damage, ValueError, TypeError) as error:
        raise BadSnapshot(f"a snapshot chunk is damaged: {error}") from error
    expected = (previous.slot, previous.number + 1) if previous else (chunk.slot, 0)
    if (chunk.slot, chunk.number) != expected or (previous and previous.last):
        raise BadSnapshot("a snapshot chunk is out of order")
    return chunk
