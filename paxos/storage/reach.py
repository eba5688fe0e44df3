"""How far the acceptor log is known to reach, noted outside it, so that losing its end shows.

Each note is written only once what it says is durable. So a note may lag, or be spoilt by a power
cut, but it never claims too much.
"""

import struct
from zlib import crc32

from paxos.storage.checksum import INTACT, seal
from paxos.storage.disk import Disk

BEGUN = "begun"  # Holds the notes. Even when empty, it tells a lost log from a new one.

_NOTE = struct.Struct("<QQ")  # A segment, and an offset in it.
_WRITTEN, _GROWN = 0, 512  # Each has a sector to itself.


class Reach:
    def __init__(self, disk: Disk, salt: bytes) -> None:
        self._disk, self._seed = disk, crc32(salt)

    def written(self, segment: int, end: int) -> None:
        """Every group through here is durable. This outlives the process, with no sync."""
        self._disk.pwrite(BEGUN, _WRITTEN, seal(_NOTE.pack(segment, end), self._seed))

    def grown(self, segment: int, size: int) -> None:
        """The segment is durably this long. That seldom changes, so it is synced."""
        self._disk.pwrite(BEGUN, _GROWN, seal(_NOTE.pack(segment, size), self._seed))
        self._disk.sync(BEGUN)

    def load(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """What was last noted as written, and as grown."""
        return self._load(_WRITTEN), self._load(_GROWN)

    def _load(self, offset: int) -> tuple[int, ...]:
        size = _NOTE.size + 4
        note = self._disk.pread(BEGUN, offset, size) if BEGUN in self._disk.list() else b""
        whole = len(note) == size and crc32(note, self._seed) == INTACT
        return _NOTE.unpack_from(note) if whole else (0, 0)
