"""Keeps twistd's pid file from outliving the node, or from stopping its next start.

twistd takes any process with that number for the last node. But in a container the number is the
same each time, and after a reboot it may be anyone's.
"""

import fcntl
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from paxos.errors import StartError

# Waits for the node's end of the pipe to close, then removes the file if it is still the node's.
_SWEEPER = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
if open(sys.argv[1]).read() == sys.argv[2]:
    os.unlink(sys.argv[1])
"""


def remove_if_stale(path: Path) -> None:
    """If in doubt, this leaves the file for twistd to judge. Raises StartError."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # A running node holds it.
            text = file.read(64).strip(b"\0\n ")  # A power cut can leave it empty.
            if not path.is_file() or (text and _may_have_written(int(text), path)):
                return
    except (OSError, ValueError):
        return
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise StartError(f"cannot remove the stale pid file {path}: {error.strerror}") from None


def _may_have_written(pid: int, path: Path) -> bool:
    """An earlier release, or another program under twistd, takes no lock."""
    if pid == os.getpid():
        return False
    if os.readlink("/proc/self") != str(os.getpid()):
        return True  # That /proc numbers the processes of another namespace.
    words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    is_twistd = any(Path(word).name == "twistd" or "scripts.twistd" in word for word in words)
    given = any(word.startswith("--pidfile") for word in words)
    return is_twistd and (not given or any(word.endswith(path.name) for word in words))


class PidFile:
    """Held for as long as the process lives. Make it before twistd gives up root's rights."""

    def __init__(self, path: Path, losing_rights: bool) -> None:
        with suppress(OSError):  # Neither is worth failing to start for.
            fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        if losing_rights:
            with suppress(OSError):
                self._sweeper = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _SWEEPER, path.name, str(os.getpid())],
                    cwd=path.parent,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
