"""What a process and its folder use."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    """`RssAnon` leaves out mapped files, which the kernel can take back at any time."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"\n{field}:")[2].split()[0]) / 1024


def disk_mib(folder: Path) -> float:
    """Counts blocks, since the state's file may be sparse."""
    blocks = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # the log is being trimmed
            blocks += path.stat().st_blocks
    return blocks / 2048


def processor_percent(pids: Sequence[int], seconds: float) -> list[float]:
    """Of one core, over the next `seconds`."""
    before = [processor_s(pid) for pid in pids]
    time.sleep(seconds)
    return [100 * (processor_s(p) - was) / seconds for p, was in zip(pids, before, strict=True)]


def processor_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
