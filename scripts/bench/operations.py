"""Measure what an operator does to a three-node cluster, and how it bears a long load.

  quiet      nothing, for comparison
  restart    from starting a killed follower to its first linearizable read
  backup     `paxos backup`, as a whole command
  restore    `paxos restore` of that backup, on the same disk
  catch-up   from when a new node listens until it votes and holds its lease

Those run on --documents of 1 KiB, beside a steady writer. MB/s counts the values alone.
A leader takes a new ballot after each change of membership, so catch-up shows two.
These two run only if named:

  overwrite  disk use and private memory over --writes overwrites of 10,000 keys
  sustain    write-throughput for --seconds, counting elections
"""

import argparse
import asyncio
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import perf_counter

import report
from rig import PATIENCE_S, Rig, cluster, key, run_python

from paxos import AsyncClient, Client
from paxos.bench import load, usage
from paxos.bench.scratch import free_addresses, wait_until
from paxos.formats.address import parse_address
from paxos.launch import Daemon

DOCUMENT_BYTES = 1024
WRITER_PAUSE_S = 0.002
STAGES = 10


@contextmanager
def repeating(step: Callable[[], object], pause_s: float) -> Iterator[None]:
    """Call `step` in the background, at least once. Its failure is raised at the end."""
    stopping = threading.Event()

    def repeat() -> None:
        step()
        while not stopping.wait(pause_s):
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stopping.set()
        running.result()


@contextmanager
def steady_writer(db: Client) -> Iterator[list[float]]:
    latencies_s: list[float] = []
    value = random.randbytes(DOCUMENT_BYTES)

    def write() -> None:
        began = perf_counter()
        db.save("steady", value)
        latencies_s.append(perf_counter() - began)

    db.save("steady", value)  # connects
    with repeating(write, WRITER_PAUSE_S):
        yield latencies_s


def await_port(daemon: Daemon) -> None:
    """A client would back off between tries, and that would be counted."""

    def listening() -> bool:
        with suppress(OSError), socket.create_connection(parse_address(daemon.address), 1):
            return True
        return False

    wait_until(listening, f"node {daemon.name} to listen", pause_s=0.005, limit_s=PATIENCE_S)


def quiet(rig: Rig) -> float:
    began = perf_counter()
    time.sleep(1)
    return perf_counter() - began


def restart(rig: Rig) -> float:
    follower = rig.leader_first()[-1]
    follower.kill()
    began = perf_counter()
    follower.start()
    await_port(follower)
    with rig.client(follower) as db:
        db.read(key(0))
        return perf_counter() - began


def command_s(*arguments: object) -> float:
    began = perf_counter()
    run_python("-m", "paxos", *arguments)
    return perf_counter() - began


def backup(rig: Rig) -> float:
    return command_s("backup", rig.folder / "backup", "--nodes", rig.nodes)


def restore(rig: Rig) -> float:
    return command_s("restore", rig.folder / "backup", "--data-dir", rig.folder / "restored")


def catch_up(rig: Rig) -> float:
    await_port(rig.add("new", {"join": rig.nodes, "listen": free_addresses(1)[0]}))
    began = perf_counter()
    rig.settle()
    return perf_counter() - began


# catch-up is last because it leaves a fourth node behind.
TASKS = {
    "quiet": quiet,
    "restart": restart,
    "backup": backup,
    "restore": restore,
    "catch-up": catch_up,
}


def run_tasks(names: list[str], documents: int) -> None:
    with cluster() as rig:
        rig.fill(documents, DOCUMENT_BYTES)
        if "restore" in names and "backup" not in names:
            backup(rig)
        columns = ["Writer's p99, ms", "Slowest write, ms", "Writes", "New ballots", "Leader after"]
        report.heading(f"{documents:,} documents", "Seconds", "MB/s", *columns)
        for name in names:
            leader, elections = rig.leader_first()[0], rig.elections()
            with rig.client(leader) as db, steady_writer(db) as latencies_s:
                took_s = TASKS[name](rig)
            report.row(
                name,
                took_s,
                None if name in ("quiet", "restart") else documents * DOCUMENT_BYTES / 1e6 / took_s,
                report.percentile_ms(latencies_s, 99),
                report.percentile_ms(latencies_s, 100),
                len(latencies_s),
                rig.elections() - elections,
                "same" if rig.leader_first()[0] is leader else "another",
            )


async def overwrite_keys(rig: Rig, address: str, count: int) -> None:
    keys = iter(random.choices(load.KEYS, k=count))

    async def save_keys(db: AsyncClient) -> None:
        value = random.randbytes(load.VALUE_BYTES)
        for each in keys:
            await db.save(each, value)

    async with AsyncClient(address, **rig.options) as db:
        await asyncio.gather(*(save_keys(db) for _ in range(256)))


def in_stages(progress: str, stage: Callable[[Rig], tuple[float, int]], end: float) -> None:
    """`stage` does a tenth of the work, and returns its rate and its failed calls."""
    with cluster() as rig:
        load.fill(rig.nodes, rig.options)
        columns = ["Peak disk, MiB", "Peak private memory, MiB", "Failed calls", "Elections so far"]
        report.heading(progress, "Writes/s", *columns)
        elections = rig.elections()
        disk_mib: list[float] = []
        private_mib: list[float] = []

        def sample() -> None:
            disk_mib.extend(usage.disk_mib(daemon.data_dir) for daemon in rig.daemons)
            private_mib.extend(usage.memory_mib(pid, "RssAnon") for pid in rig.pids)

        for number in range(1, STAGES + 1):
            with repeating(sample, 0.25):
                rate, failed = stage(rig)
            peaks = max(disk_mib), max(private_mib)
            report.row(end * number / STAGES, rate, *peaks, failed, rig.elections() - elections)
            disk_mib.clear()
            private_mib.clear()


def overwrite(writes: int) -> None:
    count = -(-writes // STAGES)

    def stage(rig: Rig) -> tuple[float, int]:
        address, began = rig.leader_first()[0].address, perf_counter()
        asyncio.run(overwrite_keys(rig, address, count))
        return count / (perf_counter() - began), 0  # a failed call ends the run

    in_stages("Overwrites", stage, count * STAGES)


def sustain(seconds: float) -> None:
    def stage(rig: Rig) -> tuple[float, int]:
        order = [daemon.address for daemon in rig.leader_first()]
        # `measure` adds a fifth to warm up, which is load all the same.
        result = load.measure(load.LOADS["write-throughput"], order, {}, seconds / STAGES / 1.2)
        return result["ops_per_s"], result["errors"]

    in_stages("Seconds at full load", stage, seconds)


def main(arguments: argparse.Namespace) -> None:
    if tasks := [name for name in arguments.names if name in TASKS]:
        run_tasks(tasks, arguments.documents)
    if "overwrite" in arguments.names:
        overwrite(arguments.writes)
    if "sustain" in arguments.names:
        sustain(arguments.seconds)


if __name__ == "__main__":
    parser = report.command_line(__doc__)
    parser.add_argument("--documents", type=report.positive(int), default=100_000, help="(100000)")
    parser.add_argument("--writes", type=report.positive(int), default=10**7, help="(10000000)")
    parser.add_argument("--seconds", type=report.positive(float), default=600, help="(600)")
    long_runs = ["overwrite", "sustain"]
    report.run(main, parser, [*TASKS, *long_runs], only_if_named=long_runs)
