"""One checkpoint as it lies in the backend, with every row checked as it is read.

A row's key is its table's number, one byte, then the user's key. Its value is followed by a CRC
of the key, then a CRC of all three. A damaged key would make its row seem absent, so a miss checks
the keys on either side; the first CRC lets it do so however large their values are.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from heapq import merge
from itertools import islice
from operator import add, itemgetter, lt
from struct import Struct
from typing import NamedTuple
from zlib import crc32

import msgpack

from paxos.storage.backend import Row, Stored, View, Writer
from paxos.storage.checksum import INTACT
from paxos.storage.disk import Damage
from paxos.storage.long_keys import END, TREE, Rows, tree_of, walk
from paxos.storage.sums import Sums

_UNPREFIXED = itemgetter(slice(1, None))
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

    def scan(
        self,
        prefix: bytes,
        start: bytes,
        stop: bytes = END,
        reverse: bool = False,
        values: bool = True,
    ) -> Rows:
        """One table's rows from `start` to `stop`. A scan of all of it ends by adding them up.

        Without `values` each is given as empty, and only the keys are checked.
        """
        totals: Counter[int] | None = Counter() if not start and stop == END else None
        rows = self._rows(prefix, start, stop, reverse, values, totals)
        if self._has_tree(prefix):
            tree = partial(
                self._rows, tree_of(prefix), reverse=reverse, values=values, totals=totals
            )
            rows = merge(rows, walk(tree, start, stop), reverse=reverse)
        return rows if totals is None else self._added_up(rows, totals)

    def first_keys(self, prefix: bytes, start: bytes, stop: bytes, most: int) -> list[bytes]:
        """For counting. Only their order is checked, and the checksums where they end.

        A damaged key that keeps its place among the others still counts as one.
        """
        low, high = prefix + start, prefix + stop
        keys = list(map(bytes, islice(self.view.keys(low), most)))
        if keys and not (low <= keys[0] and all(map(lt, keys, islice(keys, 1, None)))):
            raise Damage(OUT_OF_ORDER)
        del keys[bisect_left(keys, high) :]
        for row in filter(None, self.view.around(keys[-1] + b"\0" if keys else low)):
            _key(row)
        keys = list(map(_UNPREFIXED, keys))
        if self._has_tree(prefix):
            tree = partial(self._rows, tree_of(prefix), values=False)
            long = walk(tree, start, keys[-1] if len(keys) == most else stop)
            keys = sorted(keys + [key for key, _ in islice(long, most)])[:most]
        return keys

    def _has_tree(self, prefix: bytes) -> bool:
        return self.sums is not None and prefix[0] + TREE in self.sums

    def _added_up(self, rows: Rows, totals: Counter[int]) -> Rows:
        yield from rows
        if self.sums is not None and any(self.sums[table] != totals[table] for table in totals):
            raise Damage(MISCOUNTED)

    def _rows(
        self,
        prefix: bytes,
        start: bytes,
        stop: bytes,
        reverse: bool = False,
        values: bool = True,
        totals: Counter[int] | None = None,
    ) -> Rows:
        low, high, total = prefix + start, prefix + stop, 0
        if low >= high:
            return
        below, above = self.view.around(high if reverse else low)
        if (above and _key(above) < high) if reverse else (below and _key(below) >= low):
            raise Damage(OUT_OF_ORDER)
        for row in self.view.scan_back(high) if reverse else self.view.scan(low):
            key, stored = bytes(row[0]), row[1]
            if not low <= key < high:
                if (_key(row) >= high) == reverse:
                    raise Damage(OUT_OF_ORDER)
                break
            if values:
                yield key[1:], _value(key, stored)
            else:
                yield _key(row)[1:], b""
            if reverse:
                high = key
            else:
                low = key
            if totals is not None:
                total += int.from_bytes(stored[-4:], "little")
        if totals is not None:
            totals[prefix[0]] += total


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
