"""Other releases. The next is a copy of the source, changed in each way that one may be."""

import io
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

import paxos
from paxos.formats.versions import NEWEST

NEXT = NEWEST + 1
NEW_VERB = "store"  # Another name for "save".

_EDITS = (  # An @ stands for the old text.
    ("formats/versions.py", f"NEWEST = {NEWEST}", f"NEWEST = {NEXT}"),
    (
        "documents/verbs.py",
        "CLIENT_COMMANDS = {",
        f"CLIENT_COMMANDS = {{{NEW_VERB!r}: Command(Writes.save, "
        f"[arg.key, arg.value, arg.saving], touches=_key, reach=_named, since={NEXT}),",
    ),
    ("documents/checks.py", "    keep_session=_flag,\n", f"@    later=since({NEXT}, _flag),\n"),
    # One more field in a message, in a report and in a greeting.
    ("consensus/messages.py", "    roster: tuple[str, ...]\n", "@    extra: int = 7\n"),
    ("consensus/messages.py", "\n\n@frozen\nclass Grant(", "    extra: int = 7\n@"),
    ("formats/greeting.py", "# of the cluster versions\n", "@    extra: int = 7\n"),
    # A renamed message, and a new one that goes out at each tick.
    ("consensus/messages.py", "# Election\n", "Accept.__name__ = 'Propose'\n"),
    ("net/links.py", "self._silent_ticks += 1\n", "@        self.send_frame(b'\\x92\\x63\\x01')\n"),
)


def next_release(folder):
    """A folder to put on a daemon's PYTHONPATH."""
    source = shutil.copytree(Path(paxos.__file__).parent, folder / "paxos")
    for name, old, new in _EDITS:
        text = (source / name).read_text()
        assert text.count(old) == 1, (name, old)
        (source / name).write_text(text.replace(old, new.replace("@", old)))
    return folder


RELEASED = "7807d2f"  # 0.1.0
LAST_OF_VERSION_1 = "81346b8"


def earlier_release(commit, folder):
    """The same, for a commit in the repository's history."""
    root = Path(paxos.__file__).parents[1]
    command = ["git", "-C", root, "archive", commit, "paxos"]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if not archive or archive.returncode:
        pytest.skip(f"needs git, and commit {commit} in the history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
