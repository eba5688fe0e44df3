"""The continuous archive, in a folder: its lag and memory under load, and the speed of a restore.

`lag` runs `paxos archive` beside three nodes under each write load. The lag is the archiver's own
report, taken 20 times a second. `restore` times `paxos restore`, start-up included, from a
checkpoint at two sizes and from a log. Its MB/s are of the bytes that it reads from the archive.
"""

import argparse
import json
import resource
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from report import BenchError, command_line, heading, percentile_ms, positive, row, run
from rig import PATIENCE_S, Rig, cluster, run_python

from paxos.bench.load import LOADS, measure
from paxos.bench.scratch import wait_until
from paxos.bench.usage import memory_mib
from paxos.launch import spawn


class Archiving:
    def __init__(self, rig: Rig, name: str) -> None:
        self.root, self._output = rig.folder / name, rig.folder / f"{name}.out"
        nodes = ",".join(daemon.address for daemon in reversed(rig.leader_first()))
        options = ["--nodes", nodes, "--json", "--report-every", "0.05"]
        with self._output.open("wb") as out, (rig.folder / f"{name}.err").open("wb") as err:
            command = [sys.executable, "-m", "paxos", "archive", self.root.as_uri(), *options]
            self.process = spawn(command, stdout=out, stderr=err)

    def lags_s(self) -> list[float]:
        reports: Iterator[Any] = map(json.loads, self._output.read_text().split("\n")[:-1])
        return [each["lag_s"] for each in reports if each["lag_s"] is not None]

    def size_mb(self, *kinds: str) -> float:
        return (
            sum(path.stat().st_size for kind in kinds for path in self.root.glob(f"{kind}/*")) / 1e6
        )


@contextmanager
def archiving(rig: Rig, name: str = "archive") -> Iterator[Archiving]:
    archiver = Archiving(rig, name)
    try:
        wait_until(lambda: bool(archiver.lags_s()), "a checkpoint", limit_s=PATIENCE_S)
        yield archiver
        archiver.process.send_signal(signal.SIGTERM)
        if archiver.process.wait(PATIENCE_S):
            raise BenchError("the archiver did not catch up when it was stopped")
    finally:
        archiver.process.kill()
        archiver.process.wait()


def lag(arguments: argparse.Namespace) -> None:
    heading("Load", "Archiver", "Writes/s", "MB/s", "Lag p50, s", "Lag max, s", "Peak MiB", "Gaps")
    for name in ("write-throughput", "large-write"):
        for archived in (False, True):
            with cluster() as rig:
                nodes = [daemon.address for daemon in rig.leader_first()]
                if not archived:
                    result = measure(LOADS[name], nodes, rig.options, arguments.seconds / 2)
                    row(name, "no", result["ops_per_s"], result["mb_per_s"], *[None] * 4)
                    continue
                with archiving(rig) as archiver:
                    before = len(archiver.lags_s())
                    result = measure(LOADS[name], nodes, rig.options, arguments.seconds)
                    lags_s = archiver.lags_s()[before:]
                    peak_mib = memory_mib(archiver.process.pid, "VmHWM")
                figures = percentile_ms(lags_s, 50) / 1000, max(lags_s), peak_mib
                gaps = len(list(archiver.root.glob("gaps/*")))
                row(name, "yes", result["ops_per_s"], result["mb_per_s"], *figures, gaps)


def restore(arguments: argparse.Namespace) -> None:
    heading("Source", "Value bytes", "MB", "Seconds", "Processor seconds", "MB/s")
    for value_bytes, shares in ((65_536, (0.25, 1)), (256, (0.05, 0.2))):
        for share in shares:
            count = max(1, int(share * arguments.megabytes * 1e6 / value_bytes))
            with cluster(1) as rig:
                with archiving(rig, "log") as log:
                    rig.fill(count, value_bytes)
                with archiving(rig, "checkpoint") as checkpoint:
                    pass
                rig.daemons[0].kill()
                _time("checkpoint", checkpoint, value_bytes, "parts")
                if share == shares[-1]:
                    first = int(min(log.root.glob("checkpoints/*")).name.partition("-")[0])
                    _time("log", log, value_bytes, "log", f"--checkpoint={first}")


def _time(source: str, archive: Archiving, value_bytes: int, kind: str, *options: str) -> None:
    def processor_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    target = Path(f"{archive.root}-restored")
    began, used_s = time.perf_counter(), processor_s()
    run_python("-m", "paxos", "restore", archive.root.as_uri(), "--data-dir", target, *options)
    took_s, size_mb = time.perf_counter() - began, archive.size_mb(kind)
    row(source, value_bytes, size_mb, took_s, processor_s() - used_s, size_mb / took_s)


MEASURES = {"lag": lag, "restore": restore}


def main(arguments: argparse.Namespace) -> None:
    for name in arguments.names:
        MEASURES[name](arguments)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--seconds", type=positive(float), default=10.0, help="of each load (10)")
    parser.add_argument(
        "--megabytes", type=positive(float), default=800.0, help="of the largest state (800)"
    )
    run(main, parser, MEASURES)
