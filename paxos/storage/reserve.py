"""A file that holds some of the volume back, for when anybody has filled the rest.

It is given up a piece at a time, since whoever filled the volume may take what is left over.
"""

import contextlib
import errno
import os
import threading
from pathlib import Path
from typing import NamedTuple

from paxos.limits import MIB

RESERVE_FILE = "reserve"
LOG_SHARE_BYTES = 4 * MIB  # The state leaves this much of it to the log and to a restart.

_resizing = threading.Lock()  # The log and the state each have a thread.


class Volume(NamedTuple):
    total: int
    free: int
    reserved: int


def is_no_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def measure(folder: Path) -> Volume:
    stats = os.statvfs(folder)
    return Volume(stats.f_blocks * stats.f_frsize, stats.f_bavail * stats.f_frsize, _size(folder))


def fill(folder: Path, size: int) -> None:
    """A node can run without a reserve, so a failure leaves it as it was."""
    with _resizing, contextlib.suppress(OSError):
        before = _size(folder)
        descriptor = os.open(folder / RESERVE_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(descriptor, 0, size)
            elif size > before:  # macOS
                os.pwrite(descriptor, bytes(size - before), before)
        except OSError:
            os.ftruncate(descriptor, before)
        finally:
            os.close(descriptor)


def spend(folder: Path, size: int, keep: int = 0) -> bool:
    """Give up to `size` bytes back to the volume. False if there were none to give."""
    with _resizing:
        held = _size(folder)
        if size <= 0 or held <= keep:
            return False
        os.truncate(folder / RESERVE_FILE, max(held - size, keep))
        return True


def _size(folder: Path) -> int:
    try:
        return os.stat(folder / RESERVE_FILE).st_size
    except FileNotFoundError:
        return 0
