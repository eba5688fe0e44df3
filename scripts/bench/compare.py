"""Measure this store, etcd, ZooKeeper and PySyncObj in turn, three nodes each, on loopback.

The workloads are those of `paxos bench`. Figures are medians over the rounds, and memory and
processor use are those of the highest node. The first run fetches the peers, with etcd 3.5
from Debian 13; it needs Debian 12 and javac. Data goes in the temporary folder: if that is a
tmpfs, set TMPDIR, or a sync costs nothing.

etcd and ZooKeeper are driven from Go and Java, and this store through its Python clients.
ZooKeeper's read is `sync` then `getData`. PySyncObj is tuned for each workload, does not sync
before it acknowledges, and is driven from inside its nodes.
"""

import argparse
import platform
import statistics
import sys
import sysconfig
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import peer_workloads
import peers
import report
from install_peers import install
from rig import Rig

from paxos.bench import load, scratch, usage
from paxos.bench.load import LOADS, Load, Result

OURS = "paxos"
RIVALS = ["etcd", "zookeeper"]
SYSTEMS = [OURS, *RIVALS, "pysyncobj"]
PEERS: dict[str, type[peers.Cluster]] = {
    "etcd": peers.Etcd,
    "zookeeper": peers.ZooKeeper,
    "pysyncobj": peers.PySyncObj,
}
WORKLOADS = ["idle", *LOADS, *scratch.FAULTS]
# It has no clients, and its stale read is a dictionary look-up. The rest are left out for time.
NOT_FOR_PYSYNCOBJ = {"many-clients", "stale-read-latency", "failover-freeze", "follower-kill"}


class Measure(NamedTuple):
    workload: str
    field: str
    unit: str

    @property
    def more_is_better(self) -> bool:
        return self.field.endswith("_per_s")


MEASURES = [
    Measure("write-throughput", "ops_per_s", "writes/s"),
    Measure("read-throughput", "ops_per_s", "reads/s"),
    Measure("mixed", "ops_per_s", "calls/s"),
    Measure("many-clients", "ops_per_s", "writes/s"),
    Measure("large-write", "mb_per_s", "MB/s"),
    *(
        Measure(workload, f"{rank}_ms", f"{rank}, ms")
        for workload in ("read-latency", "stale-read-latency", "write-latency")
        for rank in ("p50", "p99")
    ),
    *(
        Measure(fault, f"{kind}_gap_ms", f"gap in {kind}s, ms")
        for fault in scratch.FAULTS
        for kind in ("write", "read")
    ),
    Measure("write-throughput", "rss_mib", "memory after, MiB"),
    Measure("write-throughput", "private_mib", "of which private, MiB"),
    Measure("idle", "cpu_percent", "processor, %"),
]


class Running(NamedTuple):
    """A cluster of any of the systems."""

    pids: list[int]
    prepare: Callable[[], None]
    measure: Callable[[Load, float], Result]


def start(system: str, names: Sequence[str], cleanup: ExitStack) -> Running:
    if system == OURS:
        rig = Rig(cleanup)

        def measure(workload: Load, seconds: float) -> Result:
            order = [daemon.address for daemon in rig.leader_first()]
            return load.measure(workload, order, {}, seconds)

        return Running(rig.pids, partial(load.fill, rig.nodes, rig.options), measure)
    unbatched = system == "pysyncobj" and all(map(is_latency, names))
    cluster = (peers.UnbatchedPySyncObj if unbatched else PEERS[system])(cleanup)
    return Running(
        [node.child.pid for node in cluster.nodes],
        partial(peer_workloads.fill_and_warm_up, cluster),
        partial(peer_workloads.measure_load, cluster),
    )


def is_latency(name: str) -> bool:
    return name in LOADS and LOADS[name].in_flight == 1


def groups(system: str, names: Sequence[str]) -> list[list[str]]:
    """The workloads that share each fresh cluster."""
    if system == "pysyncobj":
        names = [name for name in names if name not in NOT_FOR_PYSYNCOBJ]
    faults = [name for name in names if name in scratch.FAULTS]
    apart = [name for name in names if system == "pysyncobj" and is_latency(name)]
    shared = [name for name in names if name not in faults + apart]
    return [group for group in (shared, apart, *([fault] for fault in faults)) if group]


def run_group(system: str, names: list[str], seconds: float) -> Iterator[tuple[str, Result]]:
    with ExitStack() as cleanup:
        if (first := names[0]) in scratch.FAULTS:
            if system == OURS:
                yield first, scratch.measure_fault(first)
            else:
                yield first, peer_workloads.measure_fault(PEERS[system](cleanup), first)
            return
        running = start(system, names, cleanup)
        if first == "idle":
            time.sleep(min(2.0, seconds))
            yield first, {"cpu_percent": max(usage.processor_percent(running.pids, seconds))}
        if loads := [name for name in names if name in LOADS]:
            running.prepare()
        for name in loads:
            result = running.measure(LOADS[name], seconds / 2 if is_latency(name) else seconds)
            largest = max(running.pids, key=usage.memory_mib)
            result["rss_mib"] = usage.memory_mib(largest)
            result["private_mib"] = usage.memory_mib(largest, "RssAnon")
            yield name, result


def advantage(measure: Measure, medians: dict[str, float]) -> float | None:
    """How many times better we are than the better of the rivals."""
    if not (rivals := [medians[name] for name in RIVALS if name in medians]) or OURS not in medians:
        return None
    ours = medians[OURS]
    above, below = (ours, max(rivals)) if measure.more_is_better else (min(rivals), ours)
    return above / below if below else None


def version_of(system: str) -> str:
    if system != OURS:
        return PEERS[system].version()
    options = sysconfig.get_config_var("CONFIG_ARGS") or ""
    tuning = [name for name in ("--enable-optimizations", "--with-lto") if name in options]
    return (
        f"{version('twisted-paxos')} on {platform.python_implementation()} "
        f"{platform.python_version()}, built by {platform.python_compiler()} "
        f"with {' '.join(tuning) or 'neither --enable-optimizations nor --with-lto'}"
    )


def plot(table: dict[Measure, dict[str, float]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    left_out = ("p99_ms", "read_gap_ms", "private_mib")
    shown = [measure for measure in table if measure.field not in left_out]
    columns = min(3, len(shown))
    rows = -(-len(shown) // columns)
    figure = Figure(figsize=(4 * columns, 1.7 * rows), layout="constrained")
    figure.suptitle(title)
    for number, measure in enumerate(shown, 1):
        medians = table[measure]
        axes = figure.add_subplot(rows, columns, number)
        colours = ["#1f6feb" if system == OURS else "#adb5bd" for system in medians]
        bars = axes.barh(list(medians), list(medians.values()), color=colours)
        axes.bar_label(bars, [report.figure(value) for value in medians.values()], padding=3)
        better = "more" if measure.more_is_better else "less"
        axes.set_title(f"{measure.workload}\n{measure.unit} ({better} is better)", fontsize=10)
        axes.invert_yaxis()
        axes.margins(x=0.25)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path)


def main(arguments: argparse.Namespace) -> None:
    systems = [system for system in SYSTEMS if system in (arguments.system or SYSTEMS)]
    if arguments.plot and not find_spec("matplotlib"):
        raise report.BenchError("--plot needs matplotlib: pip install -e '.[bench]'")
    if systems != [OURS]:
        install()
    if arguments.etcd:
        peers.Etcd.program = arguments.etcd.absolute()
    versions = [f"{system} {version_of(system)}" for system in systems]
    results: dict[tuple[str, str], list[Result]] = defaultdict(list)
    failures = []
    for number in range(1, arguments.rounds + 1):
        for system in systems:
            for group in groups(system, arguments.names):
                try:
                    for name, result in run_group(system, group, arguments.seconds):
                        results[system, name].append(result)
                        print(f"round {number}: {system} {name} {result}", file=sys.stderr)
                except report.FAILURES as error:
                    failures.append(f"round {number} of {system} was cut short: {error}")
    table = {}
    report.heading("Workload", "Measure", *systems, "Times better than the best of etcd, ZooKeeper")
    for measure in MEASURES:
        medians = {
            system: statistics.median(result[measure.field] for result in rounds)
            for system in systems
            if (rounds := results.get((system, measure.workload)))
        }
        if medians:
            table[measure] = medians
            cells = [*map(medians.get, systems), advantage(measure, medians)]
            report.row(measure.workload, measure.unit, *cells)
    print()
    for line in versions:
        print(f"- {line}.")
    for (system, name), rounds in results.items():
        if errors := sum(result.get("errors", 0) for result in rounds):
            print(f"- {system}, {name}: {errors:,} calls failed.")
        if len(rounds) < arguments.rounds:
            print(f"- {system}, {name}: only {len(rounds)} of {arguments.rounds} rounds.")
    if arguments.plot and table:
        plot(table, ", ".join(line.partition(" on ")[0] for line in versions), arguments.plot)
    if failures:
        raise report.BenchError("\n".join(failures))


if __name__ == "__main__":
    parser = report.command_line(__doc__)
    parser.add_argument(
        "--seconds", type=report.positive(float), default=3, help="per load; half for latency (3)"
    )
    parser.add_argument("--rounds", type=report.positive(int), default=3, help="(3)")
    parser.add_argument("--system", action="append", choices=SYSTEMS, help="only these; repeat it")
    parser.add_argument("--etcd", type=Path, metavar="FILE", help="measure this build of etcd")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw it, as .svg or .png")
    report.run(main, parser, WORKLOADS, only_if_named=["stale-read-latency"])
