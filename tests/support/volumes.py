"""A small volume that a test can really fill."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest


@contextlib.contextmanager
def small_volume(mount_point, size_mib):
    """A tmpfs in a child's own mount namespace, reached through that child's root."""
    if not shutil.which("unshare"):
        pytest.skip("needs mount namespaces")
    mount_point.mkdir()
    script = f'mount -t tmpfs -o size={size_mib}m none "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs mount namespaces")
        yield Path(f"/proc/{holder.pid}/root{mount_point}")


def free_bytes(volume):
    return shutil.disk_usage(volume).free


def fill_up(volume, leave_bytes=0):
    """As another program would. Deleting the file that this returns gives the room back."""
    path = volume / "somebody-else"
    with open(path, "ab", buffering=0) as file, contextlib.suppress(OSError):
        while (size := min(free_bytes(volume) - leave_bytes, 1 << 20)) > 0:
            os.write(file.fileno(), bytes(size))
    return path
