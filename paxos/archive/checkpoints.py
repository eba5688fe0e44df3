"""Adding a checkpoint to an archive, and deleting what the retention no longer needs."""

import contextlib
import itertools
import secrets
import time
from collections.abc import Callable, Iterable, Iterator

from paxos.archive import online
from paxos.archive.objects import (
    GAPS,
    LABEL,
    LOG,
    Archive,
    Checkpoint,
    Label,
    Part,
    Unusable,
    checkpoint_name,
    checkpoint_of,
    part_name,
    slot_of,
)
from paxos.archive.store import StoreError
from paxos.client.blocking import Client
from paxos.errors import Unavailable
from paxos.limits import MIB

PART_BYTES = 8 * MIB  # Exceeded by at most one chunk.


def take_checkpoint(
    db: Client, archive: Archive, prepare: Callable[[Checkpoint], object] = lambda empty: None
) -> tuple[str, Checkpoint]:
    """`prepare` is called once the snapshot is held, before any of it is stored. It may raise."""
    archive.read(LABEL, Label)  # No node should hold a snapshot for a store that is down.
    with online.hold(db) as held:
        header, taken_at = held.header, time.time()
        if header.cluster_id != archive.cluster_id:
            raise Unavailable(f"node {held.node} is of another cluster")
        empty = Checkpoint(*held.moment(), taken_at, header.machine, header.restored_at, 0, 0)
        prepare(empty)
        name, parts, size = checkpoint_name(held.slot, secrets.token_hex(4)), 0, 0
        try:
            for chunks in _grouped(held.chunks()):
                archive.write(part_name(name, parts), Part(chunks))
                parts, size = parts + 1, size + sum(map(len, chunks))
        except Exception:
            with contextlib.suppress(StoreError):  # Else the retention will get to them.
                archive.store.delete(part_name(name, number) for number in range(parts + 1))
            raise
    checkpoint = empty._replace(parts=parts, size_bytes=size)
    archive.write(name, checkpoint)
    return name, checkpoint


def _grouped(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    for chunk in chunks:
        group.append(chunk)
        if sum(map(len, group)) >= PART_BYTES:
            yield group
            group = []
    if group:
        yield group


def prune(archive: Archive, newest: Checkpoint) -> None:
    """Keep the last checkpoint that is older than the retention, and all that follows it.

    Nothing is deleted but what lies before a whole checkpoint, so archivers can prune at once.
    Both the archiver's clock and the cluster's must find that checkpoint old enough.
    """
    now = min(newest.taken_at, newest.date or newest.taken_at)
    oldest_at = now - archive.read(LABEL, Label).keep_s
    names, parts, base = archive.checkpoints(), set(archive.parts()), 0
    for name in names:
        if checkpoint := sound(archive, name):
            if max(checkpoint.taken_at, checkpoint.date) > oldest_at:
                break
            if all(part_name(name, number) in parts for number in range(checkpoint.parts)):
                base = slot_of(name)
    # In this order, a checkpoint that is listed has its parts and its log, wherever this stops.
    archive.store.delete(name for name in names if slot_of(name) < base)
    archive.store.delete(part for part in parts if slot_of(checkpoint_of(part)) < base)
    for kind, spans in ((LOG, archive.segments()), (GAPS, archive.gaps())):
        begun = itertools.takewhile(lambda span: span.first <= base, spans)
        archive.store.delete(span.name(kind) for span in begun if span.last <= base)


def sound(archive: Archive, name: str) -> Checkpoint | None:
    with contextlib.suppress(Unusable):
        return archive.find(name, Checkpoint)
    return None
