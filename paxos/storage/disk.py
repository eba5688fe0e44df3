"""The files of one folder. The simulator hands in a disk that loses what was not synced."""

import fcntl
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from paxos.storage.reserve import Volume, fill, is_no_room, measure, spend

_PIECE_BYTES = 256 * 1024  # of the reserve, beyond what a write needs
# On macOS, `fsync` leaves the data in the drive's cache. This does not.
FULL_SYNC: int | None = getattr(fcntl, "F_FULLFSYNC", None)


class Damage(Exception):
    """What is stored is not what was written. The node must neither serve nor vote on it."""


class Disk(Protocol):
    """Contents are durable after `sync`; creations, renames and removals after `sync_folder`."""

    def list(self) -> Sequence[str]:
        """The names of the files, sorted."""

    def create(self, name: str) -> None:
        """Make an empty file, in place of any of that name."""

    def size(self, name: str) -> int: ...

    def pread(self, name: str, offset: int, size: int) -> bytes:
        """Comes up short only at the end of the file."""

    def pwrite(self, name: str, offset: int, data: bytes) -> None: ...

    def sync(self, name: str) -> None: ...

    def rename(self, name: str, new_name: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def sync_folder(self) -> None: ...

    def volume(self) -> Volume:
        """Quick enough for the event loop: a local file system keeps these counts in memory."""

    def reserve(self, size: int) -> None:
        """Hold this much of the volume back, for writes that would otherwise find it full."""


class RealDisk:
    """One thread may read files while another writes or removes different parts."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self._path = path
        self._flags = os.O_RDONLY if read_only else os.O_RDWR
        self._open: dict[str, int] = {}

    def list(self) -> Sequence[str]:
        return sorted(entry.name for entry in os.scandir(self._path) if entry.is_file())

    def create(self, name: str) -> None:
        self._close(name)
        self._open[name] = os.open(self._path / name, self._flags | os.O_CREAT | os.O_TRUNC, 0o600)

    def size(self, name: str) -> int:
        return os.fstat(self._descriptor(name)).st_size

    def pread(self, name: str, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor(name), size, offset)

    def pwrite(self, name: str, offset: int, data: bytes) -> None:
        descriptor = self._descriptor(name)
        written = self._write_some(descriptor, data, offset)
        while written < len(data):  # A full disk first cuts a write short, then says why.
            written += self._write_some(descriptor, data[written:], offset + written)

    def _write_some(self, descriptor: int, data: bytes, offset: int) -> int:
        while True:
            try:
                return os.pwrite(descriptor, data, offset)
            except OSError as error:  # Unlike a sync, a write that found no room can be repeated.
                wanted = len(data) + _PIECE_BYTES
                if not (is_no_room(error) and spend(self._path, wanted)):
                    raise

    def sync(self, name: str) -> None:
        if FULL_SYNC is None:
            os.fdatasync(self._descriptor(name))
        else:
            sync_file(self._descriptor(name))

    def rename(self, name: str, new_name: str) -> None:
        self._close(name)
        self._close(new_name)
        os.replace(self._path / name, self._path / new_name)

    def remove(self, name: str) -> None:
        self._close(name)
        os.remove(self._path / name)

    def sync_folder(self) -> None:
        sync_folder(self._path)

    def volume(self) -> Volume:
        return measure(self._path)

    def reserve(self, size: int) -> None:
        fill(self._path, size)

    def close(self) -> None:
        for name in list(self._open):
            self._close(name)

    def _descriptor(self, name: str) -> int:
        if name not in self._open:
            self._open[name] = os.open(self._path / name, self._flags)
            # After a failed sync, Linux keeps pages that never reached the disk, marked clean.
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(self._open[name], 0, 0, os.POSIX_FADV_DONTNEED)
        return self._open[name]

    def _close(self, name: str) -> None:
        if name in self._open:
            os.close(self._open.pop(name))


def sync_file(descriptor: int) -> None:
    if FULL_SYNC is None:
        os.fsync(descriptor)
    else:
        fcntl.fcntl(descriptor, FULL_SYNC)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)
