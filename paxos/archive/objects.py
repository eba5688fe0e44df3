"""An archive's objects: their names and their format. docs/archive.md has the table.

Only the label and the head are ever rewritten. A segment's name fixes its contents, since a
released slot never changes, and each checkpoint has a name of its own. So no two archivers of one
cluster can disagree about an object, and segments that overlap do no harm.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import msgpack

from paxos.archive.file import ArchiveError
from paxos.archive.store import FolderStore, Store

T = TypeVar("T")

FIRST_LINE = b"paxos archive 1\n"
LABEL, HEAD = "label", "head"
LOG, GAPS, CHECKPOINTS, PARTS = "log", "gaps", "checkpoints", "parts"
MAX_SEGMENT_SLOTS = 1 << 16  # So a listing can start near the slot that is wanted.
_HASH_BYTES = 32


class Unusable(ArchiveError):
    """An object is missing, cut short or altered."""


class Foreign(ArchiveError):
    """The archive is not this cluster's, or not in this release's format."""


class Label(NamedTuple):
    id: bytes
    keep_s: float


class Head(NamedTuple):
    """The least that the archive holds. A slow archiver may set it back, and it is still true."""

    slot: int  # Each slot through this one is in a segment or a gap, or is no longer needed.
    lineage: int | None  # Of the log through that slot.
    unbroken_after: int  # No gap lies after this slot.
    checkpoint: str = ""  # The newest.
    complete_at: float = 0.0  # Every write acknowledged before this date can be restored.

    @property
    def restorable(self) -> bool:
        """Whether a checkpoint and the log lead to the last slot."""
        return bool(self.checkpoint) and slot_of(self.checkpoint) >= self.unbroken_after

    def merged(self, other: "Head") -> "Head":
        slot, lineage, *_ = other if other.slot > self.slot else self
        return Head(slot, lineage, *map(max, self[2:], other[2:]))  # type: ignore[arg-type]


class Segment(NamedTuple):
    values: list[bytes]
    lineage: int | None


class Gap(NamedTuple):
    complete_at: float  # The head's, when the gap began.


class Checkpoint(NamedTuple):
    """Written last, so all its parts exist."""

    revision: int
    date: float
    taken_at: float  # By the archiver's clock, since a cluster at version 1 has no date.
    machine: str
    restored_at: int
    parts: int
    size_bytes: int


class Part(NamedTuple):
    chunks: list[bytes]


class Span(NamedTuple):
    """The slots of a segment or a gap."""

    first: int
    last: int

    def name(self, kind: str) -> str:
        return f"{kind}/{self.first:016}-{self.last:016}"


def checkpoint_name(slot: int, token: str) -> str:
    return f"{CHECKPOINTS}/{slot:016}-{token}"


def part_name(checkpoint: str, number: int) -> str:
    return f"{PARTS}/{checkpoint.removeprefix(CHECKPOINTS + '/')}-{number:06}"


def checkpoint_of(part: str) -> str:
    return CHECKPOINTS + part.removeprefix(PARTS).rpartition("-")[0]


def slot_of(checkpoint: str) -> int:
    return int(checkpoint.partition("/")[2][:16])


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"[A-Za-z][\w+.-]*://", source))


def open_store(url: str) -> Store:
    if match := re.fullmatch(r"file://(?:localhost)?(/.*)", url):
        return FolderStore(Path(unquote(match[1])))
    if match := re.fullmatch(r"s3://([\w.-]+)(?:/([^?#]*))?", url, re.ASCII):
        try:
            from paxos.archive.s3 import BucketStore
        except ImportError as error:
            raise ArchiveError("s3:// needs an extra: pip install '.[s3]'") from error
        return BucketStore(match[1], (match[2] or "").strip("/"))
    raise ArchiveError("an archive's URL is file:///ABSOLUTE/PATH or s3://BUCKET/PREFIX")


class Archive:
    """The objects at one URL. All must be of one cluster: that of the first one read."""

    def __init__(self, url: str) -> None:
        self.store = open_store(url)
        self.url, self.cluster_id = url, ""

    def where(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{name}"

    def write(self, name: str, body: tuple[Any, ...], replace: bool = True) -> None:
        packed = msgpack.packb((name, self.cluster_id, body))
        digest = hashlib.sha256(FIRST_LINE)
        digest.update(packed)
        self.store.put(name, b"".join((FIRST_LINE, packed, digest.digest())), replace)

    def read(self, name: str, kind: Callable[..., T]) -> T:
        if (found := self.find(name, kind)) is None:
            raise self.missing(name)
        return found

    def missing(self, name: str) -> Unusable:
        return Unusable(f"{self.where(name)} is missing")

    def find(self, name: str, kind: Callable[..., T]) -> T | None:
        if (data := self.store.get(name)) is None:
            return None
        where, sealed = self.where(name), memoryview(data)[:-_HASH_BYTES]
        if hashlib.sha256(sealed).digest() != data[-_HASH_BYTES:]:
            raise Unusable(f"{where} is cut short or altered: it fails its checksum")
        if not data.startswith(FIRST_LINE):
            raise Foreign(f"{where} has a format that this release does not read")
        try:
            own_name, cluster_id, fields = msgpack.unpackb(sealed[len(FIRST_LINE) :])
            body = kind(*fields) if own_name == name else None
        except (ValueError, TypeError) as error:
            raise Unusable(f"{where} is malformed") from error
        if body is None:
            raise Unusable(f"{where} is altered: it was written as {own_name!r}")
        self.cluster_id = self.cluster_id or cluster_id
        if cluster_id != self.cluster_id:
            raise Foreign(f"{where} belongs to cluster {cluster_id}, not to {self.cluster_id}")
        return body

    def segments(self, after: int = 0) -> Iterator[Span]:
        """Those that hold a later slot, in order of their first."""
        start = f"{LOG}/{max(after - MAX_SEGMENT_SLOTS, 0):016}"
        return (span for span in self._spans(LOG, start) if span.last > after)

    def spans(self, after: int) -> Iterator[Span]:
        """Segments that follow on from a slot, as far as they go."""
        for span in self.segments(after):
            if span.first > after + 1:
                return
            if span.last > after:
                after = span.last
                yield span

    def reach(self, checkpoint: str) -> int:
        """The last slot to which the log leads from a checkpoint, judged by the names alone."""
        slot = slot_of(checkpoint)
        return max((span.last for span in self.spans(slot)), default=slot)

    def gaps(self) -> list[Span]:
        return list(self._spans(GAPS))

    def checkpoints(self) -> list[str]:
        """Oldest first."""
        return list(self._names(CHECKPOINTS, r"\d{16}-[0-9a-f]+"))

    def parts(self) -> Iterator[str]:
        return self._names(PARTS, r"\d{16}-[0-9a-f]+-\d+")

    def _spans(self, kind: str, after: str = "") -> Iterator[Span]:
        for name in self._names(kind, r"\d{16}-\d{16}", after):
            yield Span(*map(int, name.removeprefix(f"{kind}/").split("-")))

    def _names(self, kind: str, pattern: str, after: str = "") -> Iterator[str]:
        """Whatever else lies there is not ours to read or delete."""
        ours = re.compile(f"{kind}/{pattern}", re.ASCII).fullmatch
        return filter(ours, self.store.names(kind, after))
