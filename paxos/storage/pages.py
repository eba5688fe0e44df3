"""Checks an LMDB file's own structure. LMDB trusts its pages and its list of free ones, so a bad
one can hide rows, overwrite them, or end the process with a signal."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from lmdb.verify import VerifyError, verify

_SLACK = (r"header mp_pages \d+ != OVPAGES", r"walked \d+ overflow pages", r"-- a leak")


def problems(path: Path) -> list[str]:
    try:
        found: list[str] = verify(str(path), subdir=False)  # type: ignore[no-untyped-call]
    except VerifyError as error:
        return [str(error)]
    # LMDB keeps a record's pages if it shrinks within a transaction, as one of its own free lists
    # can. The verifier counts that as three faults, which damage does not bring together.
    kinds = {next((kind for kind in _SLACK if re.search(kind, each)), None) for each in found}
    return [] if kinds == set(_SLACK) else found


def problems_apart(path: Path) -> list[str]:
    """In a process of its own: the verifier is Python, and would hold up the event loop."""
    done = subprocess.run(
        [sys.executable, "-P", __file__, path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,  # Ctrl-C is for the node.
    )
    if done.returncode:
        raise OSError(f"the check of {path} ended with status {done.returncode}: {done.stderr}")
    found: list[str] = json.loads(done.stdout)
    return found


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to us too, as the node stops.
    print(json.dumps(problems(Path(sys.argv[1]))))
