"""Measure this store and etcd, with default settings, on slow links and slow disks.

  quick          nothing slowed
  regional       round trips of 20, 40 and 60 ms between the three pairs, with jitter
  distant        round trips of 100, 300 and 400 ms, with jitter
  thin           links of 10 Mbit/s, and one write of etcd's largest value, 1.5 MiB, at the leader
  thin-largest   the same with our largest value, 8 MiB
  thin-follower  the same 8 MiB, written at a follower
  slow-sync      500 ms added to each sync

Each node has a network namespace of its own, with clients in it that read and write throughout.
A failover runs from freezing the leader until both survivors have answered a new write. Figures
are medians over the rounds, and the verdict is on the worst round. It needs user namespaces,
/dev/net/tun, iproute2, nsenter and, to slow etcd's syncs, strace.
"""

import argparse
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import peers
import report
from install_peers import install_etcd
from network import Network, leave_host
from stores import Etcd, Paxos, Store
from traffic import Traffic

from paxos.limits import KIB, MAX_VALUE_BYTES, MIB

OURS = "paxos"
STORES: dict[str, type[Store]] = {OURS: Paxos, "etcd": Etcd}
ETCD_VALUE_BYTES = 3 * MIB // 2 - KIB  # Its limit is on the whole request.
WIRE_OVERHEAD = 1.1  # Headers take 5% of a link, and acknowledgements and small calls take some.
LOCAL, FAILOVER, SLOWEST_WRITE = "local reads, %", "failover, ms", "slowest small write, ms"
ELECTIONS, LOST_LEASES, FAILED = "elections", "lost leases", "failed calls"

Figures = dict[str, float]


class Condition(NamedTuple):
    round_trips_s: tuple[float, ...] = ()
    sync_s: float = 0.0
    mbit: float = 0.0
    large_bytes: int = 0
    at_follower: bool = False

    @property
    def limits(self) -> Figures:
        """Each is a ceiling, but for the share of local reads."""
        if self.mbit:
            # The leader's link carries a copy for each follower, after any copy that comes in.
            bits = (2 + self.at_follower) * self.large_bytes * 8 * WIRE_OVERHEAD
            return {ELECTIONS: 0, LOST_LEASES: 0, SLOWEST_WRITE: bits / self.mbit / 1000, FAILED: 0}
        if self.round_trips_s:
            return {LOCAL: 99, ELECTIONS: 0, FAILOVER: 1000 * (1 + 6 * max(self.round_trips_s))}
        return {FAILOVER: 1000 * (1 + 5 * self.sync_s) if self.sync_s else 250}


CONDITIONS = {
    "quick": Condition(),
    "regional": Condition(round_trips_s=(0.02, 0.04, 0.06)),
    "distant": Condition(round_trips_s=(0.1, 0.3, 0.4)),
    "thin": Condition(mbit=10, large_bytes=ETCD_VALUE_BYTES),
    "thin-largest": Condition(mbit=10, large_bytes=MAX_VALUE_BYTES),
    "thin-follower": Condition(mbit=10, large_bytes=MAX_VALUE_BYTES, at_follower=True),
    "slow-sync": Condition(sync_s=0.5),
}


def steady(store: Store, traffic: Traffic, condition: Condition, seconds: float) -> Figures:
    """What happens while no node fails."""
    nodes, large = store.leader_first(), []
    before = [store.counters(node) for node in nodes]
    with traffic.flowing(nodes) as calls:
        time.sleep(seconds / 4)
        if size := condition.large_bytes:
            large.append(traffic.write(nodes[condition.at_follower], "large", size).result())
        time.sleep(seconds * 3 / 4)
    reads, writes = ([call.result() for call in kind] for kind in calls)
    counts = [store.counters(node) - old for node, old in zip(nodes, before, strict=True)]
    reads_s, writes_s = ([each.took_s for each in kind] for kind in (reads, writes))
    figures = {
        "read p50, ms": report.percentile_ms(reads_s, 50),
        "read p99, ms": report.percentile_ms(reads_s, 99),
        "small write p50, ms": report.percentile_ms(writes_s, 50),
        SLOWEST_WRITE: report.percentile_ms(writes_s, 100),
        FAILED: sum(each.failed for each in reads + writes + large),
        ELECTIONS: max(max(each["elections"], each["ballots"]) for each in counts),
    }
    if large and not large[0].failed:
        figures["large write, ms"] = large[0].took_s * 1000
    if isinstance(store, Paxos):
        figures[LOST_LEASES] = sum(each["lease_losses"] for each in counts)
        local, quorum = (sum(each[f"{n}_reads"] for each in counts) for n in ("local", "quorum"))
        figures[LOCAL] = 100 * local / max(local + quorum, len(reads))
    return figures


def measure(system: str, condition: Condition, seconds: float) -> Figures:
    with ExitStack() as cleanup:
        network = Network(cleanup, condition.round_trips_s, condition.mbit)
        store = STORES[system](cleanup, network, condition.sync_s)
        traffic = Traffic(cleanup, network, store)
        figures = steady(store, traffic, condition, seconds)
        if FAILOVER in condition.limits:
            figures[FAILOVER] = traffic.failover_s() * 1000
        return figures


def print_rows(name: str, figures: dict[str, dict[str, list[float]]], rounds: int) -> None:
    """`figures` has each round's value, by measure and then by system."""
    limits = CONDITIONS[name].limits
    for label in dict.fromkeys([*figures, *limits]):
        values = figures.get(label, {})
        medians = [statistics.median(values[each]) if each in values else None for each in STORES]
        ours = values.get(OURS, [])
        worst = (min if label == LOCAL else max)(ours, default=None)
        bound = verdict = None
        if (limit := limits.get(label)) is not None:
            bound = f"{'over' if label == LOCAL else 'at most'} {report.figure(limit)}"
            held = sum(each > limit if label == LOCAL else each <= limit for each in ours)
            verdict = "holds" if held == rounds else f"FAILS in {rounds - held} of {rounds}"
        report.row(name, label, *medians, worst, bound, verdict)


def main(arguments: argparse.Namespace) -> None:
    systems = [OURS] if arguments.no_etcd else list(STORES)
    notes, failures = [], []
    if "etcd" in systems:
        peers.Etcd.program = arguments.etcd.absolute() if arguments.etcd else install_etcd()
        notes.append(f"etcd {Etcd.version()}")
    leave_host()
    notes.append("TCP with " + Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text())
    report.heading("Condition", "Measure", *STORES, "Our worst round", "Limit", "Verdict")
    for name in arguments.names:
        figures: dict[str, dict[str, list[float]]] = defaultdict(dict)
        too_large = CONDITIONS[name].large_bytes > ETCD_VALUE_BYTES
        able = [system for system in systems if system == OURS or not too_large]
        for system in able * arguments.rounds:
            try:
                for label, value in measure(system, CONDITIONS[name], arguments.seconds).items():
                    figures[label].setdefault(system, []).append(value)
            except report.FAILURES as error:
                failures.append(f"a round of {system}, {name}, was cut short: {error}")
        print_rows(name, figures, arguments.rounds)
    print("", *(f"- {note.strip()}." for note in notes), sep="\n")
    if failures:
        raise report.BenchError("\n".join(failures))


if __name__ == "__main__":
    parser = report.command_line(__doc__)
    parser.add_argument(
        "--seconds", type=report.positive(float), default=5, help="of steady traffic (5)"
    )
    parser.add_argument("--rounds", type=report.positive(int), default=3, help="(3)")
    parser.add_argument("--etcd", type=Path, metavar="FILE", help="measure this build of etcd")
    parser.add_argument("--no-etcd", action="store_true", help="measure only this store")
    report.run(main, parser, CONDITIONS)
