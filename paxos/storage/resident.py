"""Keeps the pages of the state file from piling up in the process's resident memory.

LMDB maps the whole file. Each page that is read stays mapped, even if only the scrub or the
trimming of history wanted it. Unmapping them loses nothing: they stay in the kernel's cache.
"""

import ctypes
import mmap
import time
from pathlib import Path

_libc = ctypes.CDLL(None)
_MAPS = Path("/proc/self/maps")
_REST_S = 0.5
# Mapping a page again costs several times what unmapping it did. This keeps both near 1%.
_REST_FACTOR = 500


class Resident:
    """For one thread, which must also be the one that closes the file."""

    def __init__(self, path: Path) -> None:
        self._span = _mapping_of(path)
        self._due_at = 0.0

    def shed(self) -> None:
        if self._span and time.monotonic() >= self._due_at:
            (start, size), began = self._span, time.thread_time()
            _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)
            rest_s = max(_REST_S, _REST_FACTOR * (time.thread_time() - began))
            self._due_at = time.monotonic() + rest_s


def _mapping_of(path: Path) -> tuple[int, int] | None:
    """Where the file is mapped, shared and read-only. py-lmdb does not say, but Linux does."""
    name, found = bytes(path.resolve()), []
    for line in _MAPS.read_bytes().splitlines() if _MAPS.exists() else ():
        span, mode, _, _, _, *mapped = line.split(maxsplit=5)
        if mode == b"r--s" and mapped == [name]:
            start, end = (int(each, 16) for each in span.split(b"-"))
            found.append((start, end - start))
    return found[0] if len(found) == 1 else None
