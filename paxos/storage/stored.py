"""One checkpoint as it lies in the backend, with every row checked as it is read.

A row's key is its table's number, one byte, then the user's key. Its value is followed by a CRC
of the key, then a CRC of all three. A damaged key would make its row seem absent, so a miss checks
the keys on either side; the first CRC lets it do so however large their values are.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import add
from struct import Struct
from typing import NamedTuple
from zlib import crc32

import msgpack

from paxos.storage.backend import Row, Stored, View, Writer
from paxos.storage.checksum import INTACT
from paxos.storage.disk import Damage
from paxos.storage.sums import Sums

_CRC, _CRCS = Struct("<I").pack, Struct("<II").pack
_HEADER_KEY = b"\0"  # Tables are numbered from 1.

OUT_OF_ORDER = "the stored keys are out of order"
MISCOUNTED = "the stored rows do not add up: one is missing, or an old one has come back"

Change = tuple[bytes, bytes | None]  # None deletes.


def write(writer: Writer, changes: Iterable[Change], sums: Sums) -> None:
    """The changes must be in key order."""
    keys, values, deleted = [], [], []
    for key, value in changes:
        if value is None:
            deleted.append(key)
        else:
            keys.append(key)
            values.append(value)
    for replaced in (keys, deleted):
        sums.add(replaced, writer.tails(replaced), -1)
    sums.add(keys, _write_sealed(writer, keys, values, deleted))


class Provenance(NamedTuple):
    """What is known of this replica's state, beside the others'."""

    copied: bool = False  # It came from a snapshot that they have yet to bear out.
    audits: tuple[tuple[int, int], ...] = ()  # The slot of each verify, and a digest of all of it.
    # Each peer that it differs from with no majority to decide: since which slot, and
    # whether it was a verify that found it.
    disputes: tuple[tuple[str, int, bool], ...] = ()


def commit(
    writer: Writer, slot: int, names: Sequence[str], sums: Sums, provenance: Provenance
) -> None:
    header = msgpack.packb([slot, names, list(sums.tables.items()), provenance])
    _write_sealed(writer, [_HEADER_KEY], [header], [])
    writer.commit()


def _write_sealed(
    writer: Writer, keys: list[bytes], values: list[bytes], deleted: list[bytes]
) -> list[int]:
    # This runs for every row, so it is left to `map`. A large value is copied once, when reached.
    key_crcs = list(map(crc32, keys))
    row_crcs = list(map(crc32, map(_CRC, key_crcs), map(crc32, values, key_crcs)))
    sealed = map(add, values, map(_CRCS, key_crcs, row_crcs))
    writer.write(zip(keys, sealed, strict=True), deleted)
    return row_crcs


class Checkpoint:
    """Shared by the state and its snapshots, who count themselves in `users`."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.users = 1
        self.slot: int = 0
        self.names: Sequence[str] = ()
        self.sums: Counter[int] | None = Counter()  # None in format 2, until they are counted.
        self.provenance = Provenance()
        if (found := self.get(_HEADER_KEY)) is not None:
            self.slot, self.names, *rest = msgpack.unpackb(found, use_list=False)
            self.sums = Counter(dict(rest[0])) if rest else None
            self.provenance = Provenance(*rest[1]) if rest else Provenance()

    def get(self, key: bytes) -> bytes | None:
        stored = self.view.get(key)
        if stored is not None:
            return _value(key, stored)
        below, above = self.view.around(key)
        if (below and _key(below) >= key) or (above and _key(above) <= key):
            raise Damage(OUT_OF_ORDER)
        return None

    def scan(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The rows of one table, from `start` on. A scan of all of it ends by adding them up."""
        previous, total = prefix + start, 0
        below, _ = self.view.around(previous)
        if below and _key(below) >= previous:
            raise Damage(OUT_OF_ORDER)
        for row in self.view.scan(previous):
            key = bytes(row[0])
            if key < previous:
                raise Damage(OUT_OF_ORDER)
            if key[0] != prefix[0]:
                _key(row)
                break
            yield key[1:], _value(key, row[1])
            previous = key
            if not start:
                total += int.from_bytes(row[1][-4:], "little")
        if not start and self.sums is not None and total != self.sums[prefix[0]]:
            raise Damage(MISCOUNTED)


def check_row(key: bytes, stored: Stored) -> None:
    if crc32(stored, crc32(key)) != INTACT:
        raise Damage("a stored value fails its checksum")


def _value(key: bytes, stored: Stored) -> bytes:
    check_row(key, stored)
    return bytes(stored[:-8])


def _key(row: Row) -> bytes:
    key, stored = row
    if crc32(stored[-8:-4], crc32(key)) != INTACT:
        raise Damage("a stored key fails its checksum")
    return bytes(key)
