"""One checkpoint as it lies in the backend, with every row checked as it is read.

A row's key is its table's number, one byte, then the user's key. Its value is followed by a CRC
of the key, then a CRC of all three. A damaged key would make its row seem absent, so a miss checks
the keys on either side; the first CRC lets it do so however large their values are.
"""

from collections.abc import Iterable, Iterator, Sequence
from operator import add
from struct import Struct
from zlib import crc32

import msgpack

from paxos.storage.backend import Row, Stored, View, Writer
from paxos.storage.checksum import INTACT
from paxos.storage.disk import Damage

_CRC, _CRCS = Struct("<I").pack, Struct("<II").pack
_HEADER_KEY = b"\0"  # Holds the slot and the tables' names. Tables are numbered from 1.

Change = tuple[bytes, bytes | None]  # None deletes.


def write(writer: Writer, changes: Iterable[Change]) -> None:
    keys, values, deleted = [], [], []
    for key, value in changes:
        if value is None:
            deleted.append(key)
        else:
            keys.append(key)
            values.append(value)
    # This runs for every row, so it is left to `map`. A large value is copied once, when reached.
    key_crcs = list(map(crc32, keys))
    row_crcs = map(crc32, map(_CRC, key_crcs), map(crc32, values, key_crcs))
    sealed = map(add, values, map(_CRCS, key_crcs, row_crcs))
    writer.write(zip(keys, sealed, strict=True), deleted)


def header(slot: int, names: Sequence[str]) -> Change:
    return _HEADER_KEY, msgpack.packb([slot, names])


class Checkpoint:
    """Shared by the state and its snapshots, who count themselves in `users`."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.users = 1
        self.slot: int = 0
        self.names: list[str] = []
        if (found := self.get(_HEADER_KEY)) is not None:
            self.slot, self.names = msgpack.unpackb(found)

    def get(self, key: bytes) -> bytes | None:
        stored = self.view.get(key)
        if stored is not None:
            return _value(key, stored)
        below, above = self.view.around(key)
        if (below and _key(below) >= key) or (above and _key(above) <= key):
            raise Damage("the stored keys are out of order")
        return None

    def scan(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The rows of one table, from `start` on."""
        previous = prefix + start
        below, _ = self.view.around(previous)
        if below and _key(below) >= previous:
            raise Damage("the stored keys are out of order")
        for row in self.view.scan(previous):
            key = bytes(row[0])
            if key < previous:
                raise Damage("the stored keys are out of order")
            if key[0] != prefix[0]:
                _key(row)
                return
            yield key[1:], _value(key, row[1])
            previous = key


def _value(key: bytes, stored: Stored) -> bytes:
    if crc32(stored, crc32(key)) != INTACT:
        raise Damage("a stored value fails its checksum")
    return bytes(stored[:-8])


def _key(row: Row) -> bytes:
    key, stored = row
    if crc32(stored[-8:-4], crc32(key)) != INTACT:
        raise Damage("a stored key fails its checksum")
    return bytes(key)
