"""The backup file: a first line, a header, the chunks of a snapshot, and a SHA-256 of it all."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import IO

import attrs
import msgpack
from attrs.validators import instance_of

from paxos.errors import PaxosError
from paxos.storage.checksum import seal, unseal
from paxos.storage.disk import Damage

FIRST_LINE = b"paxos backup 2\n"
MAX_PART_BYTES = 256 << 20


class ArchiveError(PaxosError):
    """A backup or data folder cannot be used."""


@attrs.frozen
class Header:
    slot: int = attrs.field(validator=instance_of(int))
    cluster_id: str = attrs.field(validator=instance_of(str))
    machine: str = attrs.field(validator=instance_of(str))
    restored_at: int = attrs.field(validator=instance_of(int))  # That cluster's own.


def write_backup(file: IO[bytes], header: Header, chunks: Iterable[bytes]) -> None:
    digest = hashlib.sha256(FIRST_LINE)

    def write(part: bytes) -> None:
        for data in (len(part).to_bytes(4), part):
            digest.update(data)
            file.write(data)

    file.write(FIRST_LINE)
    write(seal(msgpack.packb(attrs.asdict(header))))
    for chunk in chunks:
        write(chunk)
    write(b"")
    file.write(digest.digest())


class BackupReader:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        self._digest = hashlib.sha256(FIRST_LINE)
        line = file.readline(len(FIRST_LINE) + 8)
        if line != FIRST_LINE:
            if FIRST_LINE.startswith(line):
                raise self._refusal("is cut short")
            if line.startswith(b"paxos backup "):
                raise self._refusal("has a format that this release does not read")
            raise self._refusal("is not a paxos backup")
        try:
            self.header = Header(**msgpack.unpackb(unseal(self._part(), "its header")))
        except (Damage, ValueError, TypeError) as error:
            raise self._refusal("has a damaged header") from error

    def chunks(self) -> Iterator[bytes]:
        """Nothing may be relied on until this has ended without an error."""
        while chunk := self._part():
            yield chunk
        expected = self._digest.digest()
        if self._read(len(expected)) != expected or self._file.read(1):
            raise self._refusal("fails its checksum")

    def _part(self) -> bytes:
        size = int.from_bytes(self._read(4))
        if size > MAX_PART_BYTES:
            raise self._refusal("is damaged")
        return self._read(size)

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise self._refusal("is cut short")
        self._digest.update(data)
        return data

    def _refusal(self, fault: str) -> ArchiveError:
        return ArchiveError(f"{self._name} {fault}; use another backup")
