"""A throwaway cluster on loopback, and the workloads that need its processes."""

import os
import signal
import socket
import string
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from paxos import Client, Unavailable
from paxos.bench import usage
from paxos.bench.load import KEYS, VALUE_BYTES, Result, leader_first
from paxos.launch import Daemon

# Which node, with the leader first, gets which signal. The probes use the second.
FAULTS = {
    "failover-kill": (0, signal.SIGKILL),
    "failover-freeze": (0, signal.SIGSTOP),
    "follower-kill": (2, signal.SIGKILL),
}
PATIENCE_S = 45.0
PROBE_PAUSE_S = 0.005
STEADY_S = 1.0


@contextmanager
def scratch_cluster(size: int = 3, options: Sequence[str] = ()) -> Iterator[list[Daemon]]:
    """Daemons, leader first, each holding its lease."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="paxos-bench-")))
        addresses = dict(zip(string.ascii_lowercase, free_addresses(size), strict=False))
        founders = ",".join(f"{name}={at}" for name, at in addresses.items())
        options = ["--cluster", founders, *options]
        daemons = {at: Daemon(name, at, folder, options) for name, at in addresses.items()}
        for daemon in daemons.values():
            cleanup.callback(daemon.kill)
            daemon.start()
        wait_until(lambda: all(map(_is_up, daemons.values())), "the scratch cluster to be ready")
        with Client(",".join(daemons)) as client:
            order = leader_first(client)
        yield [daemons[address] for address in order]


def free_addresses(count: int) -> list[str]:
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def _is_up(daemon: Daemon) -> bool:
    if not daemon.running:
        raise Unavailable(f"scratch node {daemon.name} did not start: {daemon.log.strip()}")
    return daemon.sees_all_ready()


def wait_until(
    condition: Callable[[], object], what: str, pause_s: float = 0.02, limit_s: float = PATIENCE_S
) -> None:
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            raise Unavailable(f"waited {limit_s:.0f} s for {what}")
        time.sleep(pause_s)


def measure_fault(name: str) -> Result:
    """The longest gaps between answers at a follower that survives. Both probes use one key."""
    victim, number = FAULTS[name]
    answers: dict[str, list[float]] = {"write": [], "read": []}
    stopping = threading.Event()

    def probe(times: list[float], call: Callable[[], object]) -> None:
        while not stopping.wait(PROBE_PAUSE_S):
            call()
            times.append(time.monotonic())

    def steady() -> bool:
        """Both have been answered for STEADY_S since the mark, not counting their longest gap."""
        for each in probes:
            if each.done():
                each.result()
        return all(
            len(times) > 1 and times[-1] - times[0] - _longest_gap(times) > STEADY_S
            for times in since_mark()
        )

    def since_mark() -> list[list[float]]:
        return [times[marks[kind] :] for kind, times in answers.items()]

    marks = dict.fromkeys(answers, 0)
    with ExitStack() as stack:
        daemons = stack.enter_context(scratch_cluster())
        db = stack.enter_context(Client(daemons[1].address, timeout=PATIENCE_S))
        pool = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(stopping.set)
        value = os.urandom(VALUE_BYTES)
        db.save(KEYS[0], value)
        probes = [
            pool.submit(probe, answers["write"], lambda: db.save(KEYS[0], value)),
            pool.submit(probe, answers["read"], lambda: db.read(KEYS[0])),
        ]
        wait_until(steady, "the scratch cluster to answer", pause_s=0.05)
        marks = {kind: len(times) - 1 for kind, times in answers.items()}
        daemons[victim].send(number)
        wait_until(steady, "the scratch cluster to recover", pause_s=0.05)
    gaps_ms = [round(_longest_gap(times) * 1000) for times in since_mark()]
    return dict(zip(("write_gap_ms", "read_gap_ms"), gaps_ms, strict=True))


def _longest_gap(times: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(times))


def measure_idle(seconds: float) -> Result:
    with scratch_cluster() as daemons:
        time.sleep(min(2.0, seconds))
        used = usage.processor_percent(_pids(daemons), seconds)
        return {"cpu_percent": [round(percent, 1) for percent in used], **memory(daemons)}


def memory(daemons: list[Daemon]) -> Result:
    return {"rss_mib": [int(usage.memory_mib(pid)) for pid in _pids(daemons)]}


def _pids(daemons: list[Daemon]) -> list[int]:
    return [daemon.pid for daemon in daemons if daemon.pid]
