"""Three of our nodes against three of etcd 3.5, under etcd's own benchmark and under Kubernetes.

Each round starts a fresh cluster of each in turn. The figures are the medians of the rounds, except
for elections, which are added up. Memory is the three nodes' peaks together, mapped files included.

The benchmark is built with one change: its keys are decimal numbers in place of varints, which are
not UTF-8. The first run installs what it needs, with apt and, for Kubernetes, micromamba.
"""

import argparse
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice

import install_peers
import peers
from apiserver import Apiserver
from report import BenchError, command_line, heading, positive, row, run
from rig import Rig

from paxos.bench.scratch import wait_until
from paxos.bench.usage import memory_mib, processor_s

Figures = dict[str, float]
KEYS = ["--key-space-size=10000", "--val-size=256"]
LOADS = {"put": ["put", *KEYS], "txn-put": ["txn-put", *KEYS], "range": ["range", "00000001"]}
CREATORS = 32


class Ours:
    def __init__(self, cleanup: ExitStack) -> None:
        rig = Rig(cleanup, etcd=True)
        self.endpoints = [settings["etcd"] for settings in rig.settings.values()]
        self.pids, self.folder = rig.pids, rig.folder
        self.elections: Callable[[], int] = rig.elections


class Theirs(peers.Etcd):
    def __init__(self, cleanup: ExitStack) -> None:
        super().__init__(cleanup)
        self.endpoints = [self.address(node) for node in peers.NODES]
        self.pids = [node.child.pid for node in self.nodes]

    def start_driver(self) -> None:
        return None

    def wait_for(self, node: int) -> None:
        def has_leader() -> bool:
            try:
                return self.metric(node, "etcd_server_has_leader") == 1
            except OSError:
                return False

        wait_until(has_leader, "etcd to elect a leader")

    def elections(self) -> int:
        return max(
            self.metric(node, "etcd_server_leader_changes_seen_total") for node in peers.NODES
        )


def benchmark(store: Ours | Theirs, arguments: argparse.Namespace) -> Figures:
    figures = {}
    for name, load in LOADS.items():
        command = [str(install_peers.BENCHMARK), f"--endpoints={','.join(store.endpoints)}", *load]
        command += [f"--conns={arguments.connections}", f"--clients={arguments.clients}"]
        before = sum(map(processor_s, store.pids))
        done = subprocess.run(
            [*command, f"--total={arguments.calls}"], capture_output=True, text=True
        )
        used_s = sum(map(processor_s, store.pids)) - before
        rate, tail = (
            re.search(r"Requests/sec:\s+(\S+)", done.stdout),
            re.search(r"99% in (\S+)", done.stdout),
        )
        if done.returncode or not rate or not tail or "Error distribution" in done.stdout:
            raise BenchError(f"{name} failed: {done.stdout[-1000:]}{done.stderr[-1000:]}")
        figures[f"{name}, calls/s"] = float(rate[1])
        figures[f"{name}, p99 ms"] = float(tail[1]) * 1000
        figures[f"{name}, the nodes' processor us a call"] = used_s / arguments.calls * 1e6
    return figures


def kubernetes(store: Ours | Theirs, arguments: argparse.Namespace) -> Figures:
    count, urls = arguments.objects, [f"http://{each}" for each in store.endpoints]
    figures = {}

    def timed(name: str, job: Callable[[], int]) -> None:
        began = time.monotonic()
        if (found := job()) != count:
            raise BenchError(f"{name}: {found:,} objects in place of {count:,}")
        figures[f"{name}, s"] = time.monotonic() - began

    def create_and_watch() -> int:
        events = pool.submit(list, islice(api.watch(api.version()), count))
        list(pool.map(lambda number: api.create(f"map-{number}", "x" * 1000), range(count)))
        return len({event["object"]["metadata"]["name"] for event in events.result()})

    def restart(*flags: str) -> int:
        api.close()
        api.start(urls, *flags)
        return len(api.listing())

    with (
        ThreadPoolExecutor(CREATORS + 1) as pool,
        closing(Apiserver(store.folder / "kubernetes", install_peers.install_apiserver())) as api,
    ):
        api.start(urls)
        before = sum(map(processor_s, store.pids))
        timed("create, until a watcher has them all", create_and_watch)
        timed("list from the apiserver's cache", lambda: len(api.listing()))
        timed("restart the apiserver, and list", restart)
        restart("--watch-cache=false")
        timed("list from the store", lambda: len(api.listing()))
        timed("list from the store in pages of 500", lambda: len(api.listing(500)))
        figures["the nodes' processor time, s"] = sum(map(processor_s, store.pids)) - before
    return figures


WORKLOADS = {
    "benchmark": (benchmark, install_peers.install_benchmark),
    "kubernetes": (kubernetes, install_peers.install_apiserver),
}


def main(arguments: argparse.Namespace) -> None:
    os.environ["no_proxy"] = "127.0.0.1"
    stores: list[type[Ours | Theirs]] = [Ours] if arguments.no_etcd else [Ours, Theirs]
    if not arguments.no_etcd:
        install_peers.install_etcd()
    for name in arguments.names:
        workload, install = WORKLOADS[name]
        install()
        rounds: dict[type, list[Figures]] = {kind: [] for kind in stores}
        for kind in stores * (arguments.rounds or (3 if name == "benchmark" else 1)):
            with ExitStack() as cleanup:
                store = kind(cleanup)
                before = store.elections()
                figures = workload(store, arguments)
                figures["peak memory, MiB"] = sum(memory_mib(pid, "VmHWM") for pid in store.pids)
                rounds[kind].append(figures | {"elections": store.elections() - before})
        heading(
            name, "paxos", *([] if arguments.no_etcd else [f"etcd {Theirs.version()}", "Ratio"])
        )
        for measure in rounds[Ours][0]:
            combine = sum if measure == "elections" else statistics.median
            ours, *theirs = (combine([each[measure] for each in rounds[kind]]) for kind in stores)
            row(measure, ours, *theirs, *(ours / each if each else None for each in theirs))


if __name__ == "__main__":
    parser = command_line(__doc__)
    whole = positive(int)
    parser.add_argument("--rounds", type=whole, help="3 of the benchmark, and 1 of Kubernetes")
    parser.add_argument("--calls", type=whole, default=80_000, help="of each kind (80,000)")
    parser.add_argument("--clients", type=whole, default=256, help="calls in flight (256)")
    parser.add_argument("--connections", type=whole, default=6, help="among the nodes (6)")
    parser.add_argument("--objects", type=whole, default=10_000, help="in Kubernetes (10,000)")
    parser.add_argument("--no-etcd", action="store_true", help="measure only our nodes")
    run(main, parser, WORKLOADS)
