"""The workloads of `paxos bench`, run against a peer through its driver."""

import time
from itertools import pairwise

from peers import Cluster
from report import BenchError

from paxos.bench.load import LOADS, Load, Result
from paxos.bench.scratch import FAULTS


def fill_and_warm_up(cluster: Cluster) -> None:
    leader = cluster.leader_first()[0]
    cluster.client(leader).ask(f"fill {cluster.address(leader)}")
    if cluster.warm_up_s:
        for name in ("mixed", "write-throughput") * 2:
            measure_load(cluster, LOADS[name], cluster.warm_up_s / 4.8)


def measure_load(cluster: Cluster, load: Load, seconds: float) -> Result:
    order = cluster.leader_first()
    targets = {"leader": order[:1], "follower": order[-1:], "all": order}[load.target]
    if cluster.driver:
        jobs = [(cluster.driver, targets, load.in_flight)]
    else:
        jobs = [
            (cluster.nodes[node], [node], len(range(at, load.in_flight, len(targets))))
            for at, node in enumerate(targets)
        ]
    for process, nodes, in_flight in jobs:
        process.send(
            f"load {','.join(map(cluster.address, nodes))} {load.connections * len(nodes)} "
            f"{in_flight} {load.read_percent} {load.value_bytes} "
            f"{int(load.consistency == 'stale')} {int(seconds * 200)} {int(seconds * 1000)}"
        )
    replies = [process.reply(seconds * 1.2 + 20) for process, _, _ in jobs]
    if not (rate := sum(reply["ops"] for reply in replies) / seconds):
        raise BenchError("no request succeeded")
    return {
        "ops_per_s": rate,
        "mb_per_s": rate * load.value_bytes / 1e6,
        "p50_ms": max(reply["p50_ms"] for reply in replies),
        "p99_ms": max(reply["p99_ms"] for reply in replies),
        "errors": sum(reply["errors"] for reply in replies),
    }


def measure_fault(cluster: Cluster, name: str) -> Result:
    """Probe a follower that survives, until both probes have been answered for a second."""
    victim, fault = FAULTS[name]
    order = cluster.leader_first()
    survivor = order[1]
    probe = cluster.client(survivor)
    probe.send(f"probe {cluster.address(survivor)}")
    acks: dict[str, list[float]] = {"write": [], "read": []}

    def collect(since: float, span: float) -> None:
        def steady(times: list[float]) -> bool:
            return bool(times) and times[-1] - since > span

        while not all(map(steady, acks.values())):
            when, kind = probe.line(timeout_s=45)
            if acks[kind] and when - acks[kind][-1] > 0.3:
                since = when  # an outage has just ended
            acks[kind].append(when)

    collect(time.monotonic(), 0.7)
    acks = {kind: times[-1:] for kind, times in acks.items()}
    cluster.nodes[order[victim]].child.send_signal(fault)
    collect(time.monotonic(), 1.0)
    return {
        f"{kind}_gap_ms": round(max(b - a for a, b in pairwise(times)) * 1000)
        for kind, times in acks.items()
    }
