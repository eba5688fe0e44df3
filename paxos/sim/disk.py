"""Storage that keeps only what it promised to keep.

A power cut treats each unsynced sector on its own: it lands, is lost, or is garbled. The same
goes for each creation, rename and removal since the folder was last synced.
"""

import errno
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from random import Random

from paxos.storage.backend import Row, Sizes, tails_of
from paxos.storage.folder import Identity, load_identity, save_identity
from paxos.storage.reserve import Volume

SECTOR_BYTES = 512


class _File:
    def __init__(self) -> None:
        self.data = bytearray()
        self.durable = bytearray()
        self.unsynced: list[tuple[int, bytes]] = []

    def lose_power(self, random: Random, survival: float) -> None:
        for offset, data in self.unsynced:
            for start in range(0, len(data), SECTOR_BYTES):
                sector = data[start : start + SECTOR_BYTES]
                if random.random() < survival:
                    garbled = random.random() < 0.1
                    sector = random.randbytes(len(sector)) if garbled else sector
                    _write(self.durable, offset + start, sector)
        self.data, self.unsynced = self.durable.copy(), []


def _write(target: bytearray, offset: int, data: bytes) -> None:
    target.extend(bytes(max(0, offset - len(target))))
    target[offset : offset + len(data)] = data


class Disk:
    def __init__(self) -> None:
        self.full = False  # Writes fail, with no warning.
        self.total = self.free = 1 << 40  # What the volume says of itself. A script may set them.
        self._reserved = 0
        self.before_change: Callable[[], object] = lambda: None  # Where a crash can strike.
        self._files: dict[str, _File] = {}
        self._durable: dict[str, _File] = {}
        self._moves: list[tuple[_File, str | None, str | None]] = []  # Old name, new name.

    def list(self) -> Sequence[str]:
        return sorted(self._files)

    def create(self, name: str) -> None:
        self.need_room()
        self._move(_File(), None, name)

    def size(self, name: str) -> int:
        return len(self._files[name].data)

    def pread(self, name: str, offset: int, size: int) -> bytes:
        return bytes(self._files[name].data[offset : offset + size])

    def pwrite(self, name: str, offset: int, data: bytes) -> None:
        self.before_change()
        file = self._files[name]
        if self.full:
            data = data[: len(data) // 2]
        _write(file.data, offset, data)
        file.unsynced.append((offset, data))
        self.need_room()

    def sync(self, name: str) -> None:
        self.before_change()
        file = self._files[name]
        for offset, data in file.unsynced:
            _write(file.durable, offset, data)
        file.unsynced.clear()

    def rename(self, name: str, new_name: str) -> None:
        self._move(self._files[name], name, new_name)

    def remove(self, name: str) -> None:
        self._move(self._files[name], name, None)

    def sync_folder(self) -> None:
        self.before_change()
        self._durable = dict(self._files)
        self._moves.clear()

    def volume(self) -> Volume:
        return Volume(self.total, self.free, self._reserved)

    def reserve(self, size: int) -> None:
        self._reserved = size

    def need_room(self) -> None:
        if self.full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def lose_power(self, random: Random, survival: float) -> None:
        """`survival` is the chance that each unsynced piece reached the disk anyway."""
        for move in self._moves:
            if random.random() < survival:
                _rebind(self._durable, *move)
        self._files = dict(self._durable)
        self._moves.clear()
        for file in self._files.values():
            file.lose_power(random, survival)

    def flip_bit(self, name: str, offset: int) -> None:
        file = self._files[name]
        file.data[offset] ^= 1
        file.durable[offset] ^= 1

    def cut(self, name: str, size: int) -> None:
        file = self._files[name]
        del file.data[size:], file.durable[size:]
        file.unsynced.clear()

    def _move(self, file: _File, old: str | None, new: str | None) -> None:
        self.before_change()
        _rebind(self._files, file, old, new)
        self._moves.append((file, old, new))


def _rebind(files: dict[str, _File], file: _File, old: str | None, new: str | None) -> None:
    if old is not None and files.get(old) is file:
        del files[old]
    if new is not None:
        files[new] = file


class View:
    def __init__(self, rows: dict[bytes, bytes]) -> None:
        self._rows = rows
        self._keys = sorted(rows)

    def get(self, key: bytes) -> bytes | None:
        return self._rows.get(key)

    def around(self, key: bytes) -> tuple[Row | None, Row | None]:
        index = bisect_left(self._keys, key)
        return self._row(index - 1), self._row(index)

    def scan(self, start: bytes) -> Iterator[Row]:
        for key in self.keys(start):
            yield key, self._rows[key]

    def scan_back(self, stop: bytes) -> Iterator[Row]:
        for index in reversed(range(bisect_left(self._keys, stop))):
            yield self._keys[index], self._rows[self._keys[index]]

    def keys(self, start: bytes) -> Iterator[bytes]:
        return map(self._keys.__getitem__, range(bisect_left(self._keys, start), len(self._keys)))

    def tails(self, keys: Iterable[bytes]) -> list[int]:
        return tails_of(self._rows.get(key, b"") for key in keys)

    def close(self) -> None:
        del self._rows  # So that any later use fails, as it would with LMDB.

    def _row(self, index: int) -> Row | None:
        if 0 <= index < len(self._keys):
            return self._keys[index], self._rows[self._keys[index]]
        return None


class Backend:
    """Stands in for LMDB: a commit is atomic and durable, and a crash loses everything else."""

    def __init__(self, disk: Disk) -> None:
        self.rows: dict[bytes, bytes] = {}
        self._disk = disk
        self._sizes = Sizes(0, 0)
        self._uncommitted: dict[bytes, bytes | None] = {}
        self._staged: Backend | None = None
        self.checked = True  # If not, the node votes for a while before it has checked its state.

    def check(self) -> None:
        self.checked = True  # It has no structure to break.

    def tails(self, keys: Iterable[bytes]) -> list[int]:
        return tails_of(self.rows.get(key, b"") for key in keys)

    def view(self) -> View:
        return View(self.rows)

    def write(self, rows: Iterable[tuple[bytes, bytes]], deleted: Iterable[bytes] = ()) -> None:
        self._uncommitted.update(dict.fromkeys(deleted))
        self._uncommitted.update(rows)

    def commit(self) -> None:
        self._disk.before_change()
        self._disk.need_room()
        merged = self.rows | self._uncommitted
        self.rows = {key: value for key, value in merged.items() if value is not None}
        self._uncommitted = {}
        used = sum(map(len, self.rows)) + sum(map(len, self.rows.values()))
        self._sizes = Sizes(max(used, self._sizes.file), used)  # The file never shrinks.
        self._disk.before_change()

    def sizes(self) -> Sizes:
        return self._sizes

    def roll_back(self) -> None:
        self._uncommitted = {}

    def make_room(self, size: int) -> None:
        pass

    def stage(self) -> "Backend":
        self._staged = Backend(self._disk)
        return self._staged

    def adopt(self) -> None:
        if self._staged is None:
            raise RuntimeError("nothing is staged")
        self.rows, self._sizes, self._staged = self._staged.rows, self._staged.sizes(), None
        self._disk.before_change()

    def unstage(self) -> None:
        self._staged = None

    def reopen(self) -> None:
        self._uncommitted, self._staged = {}, None


class Folder:
    def __init__(self) -> None:
        self.disk = Disk()
        self.backend = Backend(self.disk)

    @property
    def identity(self) -> Identity | None:
        return load_identity(self.disk)

    def save(self, identity: Identity) -> None:
        save_identity(self.disk, identity)

    def set_aside(self) -> Path:
        self.disk = Disk()
        self.backend = Backend(self.disk)
        return Path("damaged")

    def count_set_aside(self) -> int:
        return 0

    def close(self) -> None:
        pass
