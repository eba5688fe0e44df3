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
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from paxos import Client, Unavailable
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
        addresses = dict(zip(string.ascii_lowercase, _free_addresses(size), strict=False))
        founders = ",".join(f"{name}={at}" for name, at in addresses.items())
        options = ["--cluster", founders, *options]
        daemons = {at: Daemon(name, at, folder, options) for name, at in addresses.items()}
        for daemon in daemons.values():
            cleanup.callback(daemon.kill)
            daemon.start()
        _wait_until(lambda: all(map(_holds_lease, daemons.values())), "become ready")
        with Client(",".join(daemons)) as client:
            order = leader_first(client)
        yield [daemons[address] for address in order]


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def _holds_lease(daemon: Daemon) -> bool:
    if not daemon.running:
        raise Unavailable(f"scratch node {daemon.name} did not start: {daemon.log.strip()}")
    with suppress(Unavailable), Client(daemon.address, timeout=0.3) as client:
        members = client.status()["members"]
        return all(member["local_reads"] for member in members)
    return False


def _wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise Unavailable(f"the scratch cluster did not {what} in {PATIENCE_S:.0f} s")
        time.sleep(0.05)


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
        _wait_until(steady, "answer")
        marks = {kind: len(times) - 1 for kind, times in answers.items()}
        daemons[victim].send(number)
        _wait_until(steady, "recover")
    gaps_ms = [round(_longest_gap(times) * 1000) for times in since_mark()]
    return dict(zip(("write_gap_ms", "read_gap_ms"), gaps_ms, strict=True))


def _longest_gap(times: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(times))


def measure_idle(seconds: float) -> Result:
    with scratch_cluster() as daemons:
        time.sleep(min(2.0, seconds))
        before = [_processor_s(daemon) for daemon in daemons]
        time.sleep(seconds)
        used = [_processor_s(daemon) - was for daemon, was in zip(daemons, before, strict=True)]
        return {"cpu_percent": [round(100 * s / seconds, 1) for s in used], **memory(daemons)}


def memory(daemons: list[Daemon]) -> Result:
    pages = [_stat(daemon)[24] for daemon in daemons]
    return {"rss_mib": [int(count) * os.sysconf("SC_PAGE_SIZE") >> 20 for count in pages]}


def _processor_s(daemon: Daemon) -> float:
    stat = _stat(daemon)
    return (int(stat[14]) + int(stat[15])) / os.sysconf("SC_CLK_TCK")


def _stat(daemon: Daemon) -> dict[int, str]:
    """The fields after the program's name, numbered as in proc(5)."""
    line = Path(f"/proc/{daemon.pid}/stat").read_text()
    return dict(enumerate(line.rpartition(")")[2].split(), 3))
