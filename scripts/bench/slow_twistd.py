"""twistd on a slower disk. Usage: slow_twistd.py SECONDS_PER_SYNC TWISTD_ARGUMENT..."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

from twisted.scripts.twistd import run

from paxos.storage.lmdb_backend import _File


def slowed(sync: Callable[[Any], None], delay_s: float) -> Callable[[Any], None]:
    def slow_sync(target: Any) -> None:
        time.sleep(delay_s)
        sync(target)

    return slow_sync


if __name__ == "__main__":
    delay_s = float(sys.argv.pop(1))
    os.fsync = slowed(os.fsync, delay_s)  # type: ignore[assignment]
    os.fdatasync = slowed(os.fdatasync, delay_s)  # type: ignore[assignment]
    # LMDB syncs from C, twice in a commit: the data, then the page that points to it.
    _File.commit = slowed(_File.commit, 2 * delay_s)  # type: ignore[method-assign,assignment]
    run()
