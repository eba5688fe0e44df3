"""`paxos dev`: a cluster of real twistd daemons on loopback, in the foreground."""

import os
import shlex
import signal
import socket
import string
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

from paxos.cli.cluster import POLL_S
from paxos.cli.options import DEV_NODES, DEV_PORT
from paxos.launch import STOP_PATIENCE_S, Daemon

READY_PATIENCE_S = 60.0
PAGE_PORT_OFFSET = 1000
ETCD_PORT = 2379


@click.command()
@click.option(
    "--size", type=click.IntRange(1, 7), default=3, show_default=True, help="How many nodes."
)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="paxos-data",
    show_default=True,
    help="Holds each node's folder and log, and is kept between runs.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65528),
    default=DEV_PORT,
    show_default=True,
    help="The first node's port; the others follow it.",
)
@click.option(
    "--etcd",
    type=click.IntRange(1, 65528),
    is_flag=False,
    flag_value=ETCD_PORT,
    metavar="[PORT]",
    help=f"Also serve etcd's API, at port {ETCD_PORT} or PORT and those that follow it.",
)
def dev(size: int, data_dir: Path, port: int, etcd: int | None) -> None:
    """Run a cluster on this machine, until Ctrl-C.

    \b
    Example:
      paxos dev --size 5 --data-dir /tmp/five
    """
    pages = [_page_address(port + PAGE_PORT_OFFSET + n) for n in range(size)]
    daemons = _plan(data_dir, port, pages)
    endpoints = [f"127.0.0.1:{etcd + n}" for n in range(size)] if etcd else []
    for daemon, endpoint in zip(daemons, endpoints, strict=False):
        daemon.options += ["--etcd", endpoint]
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    restarts: dict[Daemon, _Restart] = {}
    try:
        for daemon in daemons:
            daemon.start()
        if _wait_until_ready(daemons, stopping):
            restarts = {daemon: _Restart(daemon) for daemon in daemons}
            _welcome(daemons, pages, endpoints, data_dir)
            _watch(restarts, stopping)
    finally:
        _stop(daemons, restarts.values())


def _page_address(port: int) -> str:
    """The usual port if it is free, else any: the status page is no reason not to start."""
    try:
        probe = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError):
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def _plan(data_dir: Path, port: int, pages: list[str]) -> list[Daemon]:
    size = len(pages)
    data_dir.mkdir(parents=True, exist_ok=True)
    # The logs give the size, since a node's folder may have been deleted to try a lost disk.
    before = len(list(data_dir.glob("[a-g].log")))
    if before and before != size and any(data_dir.glob("[a-g]/*")):
        raise click.ClickException(
            f"{data_dir} holds a cluster of {before}; pass --size {before}, or another --data-dir"
        )
    addresses = {string.ascii_lowercase[n]: f"127.0.0.1:{port + n}" for n in range(size)}
    founders = ",".join(f"{name}={address}" for name, address in addresses.items())
    return [
        Daemon(name, address, data_dir, ["--cluster", founders, "--http", page])
        for (name, address), page in zip(addresses.items(), pages, strict=True)
    ]


def _last_words(daemon: Daemon) -> str:
    return daemon.log.strip().rpartition("\n")[2]


def _wait_until_ready(daemons: list[Daemon], stopping: threading.Event) -> bool:
    deadline = time.monotonic() + READY_PATIENCE_S
    while not stopping.wait(POLL_S):
        for daemon in daemons:
            if not daemon.running:
                raise click.ClickException(
                    f"node {daemon.name} did not start: {_last_words(daemon)}"
                )
        if all(daemon.listening and daemon.sees_all_ready() for daemon in daemons):
            return True
        if time.monotonic() > deadline:
            folder = daemons[0].log_path.parent
            raise click.ClickException(f"the cluster did not form; see the logs in {folder}")
    return False


def _welcome(daemons: list[Daemon], pages: list[str], endpoints: list[str], data_dir: Path) -> None:
    program = os.environ.get("PAXOS_PROGRAM", "paxos")
    nodes = ",".join(daemon.address for daemon in daemons)
    click.echo(f"The cluster is ready. Data and logs are in {data_dir}.\n")
    for daemon, page in zip(daemons, pages, strict=True):
        click.echo(
            f"  {daemon.name}  {daemon.address}  status page http://{page}/  pid {daemon.pid}"
        )
    click.echo("\nIn another terminal, try:\n")
    if daemons[0].address not in DEV_NODES.split(","):
        click.echo(f"  export PAXOS_NODES={nodes}")
    click.echo(f"  {program} save greeting hello --nodes {daemons[0].address}")
    click.echo(f"  {program} read greeting --nodes {daemons[-1].address}")
    if endpoints:
        click.echo(f"  etcdctl --endpoints {','.join(endpoints)} get greeting")
    click.echo(f"  {program} status\n\nCtrl-C stops the cluster.")


class _Restart:
    """The process, if any, that the user has started with the line that we printed."""

    def __init__(self, daemon: Daemon) -> None:
        self._pidfile = daemon.data_dir.with_suffix(".pid")
        self._ended = self._recorded()  # Its number may be anyone's by now.
        twistd = str(Path(sys.executable).with_name("twistd"))
        words = [twistd, *daemon.command[len(daemon.twistd) :]]
        words[words.index("--pidfile=")] += str(self._pidfile)
        self.line = shlex.join(words)

    def send(self, number: int) -> bool:
        """Returns whether it is running. 0 only asks that."""
        if (pid := self._recorded()) and pid != self._ended:
            with suppress(OSError):
                os.kill(pid, number)
                return True
            self._ended = pid
        return False

    def stop(self) -> None:
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        deadline = time.monotonic() + STOP_PATIENCE_S
        while self.send(0) and time.monotonic() < deadline:
            time.sleep(POLL_S)
        self.send(signal.SIGKILL)

    def _recorded(self) -> int:
        try:
            return max(0, int(self._pidfile.read_text()))
        except (OSError, ValueError):
            return 0


def _watch(restarts: dict[Daemon, _Restart], stopping: threading.Event) -> None:
    """A dead node stays dead until the user starts it, so that they can see the others carry on."""
    alive = set(restarts)
    while not stopping.wait(POLL_S):
        for daemon, restart in restarts.items():
            running = daemon.running or restart.send(0)
            if running and daemon not in alive:
                alive.add(daemon)
                click.echo(f"\nNode {daemon.name} is back; {len(alive)} of {len(restarts)} run.")
            elif not running and daemon in alive:
                alive.remove(daemon)
                click.echo(
                    f"\nNode {daemon.name} has exited; {len(alive)} of {len(restarts)} still run. "
                    f"To bring it back:\n  {restart.line}"
                )
        if not alive:
            raise click.ClickException("every node has exited; run `paxos dev` again")


def _stop(daemons: list[Daemon], restarts: Iterable[_Restart]) -> None:
    for daemon in daemons:
        daemon.send(signal.SIGTERM)
        daemon.thaw()
    for restart in restarts:
        restart.stop()
    for daemon in daemons:
        try:
            daemon.wait()
        except subprocess.TimeoutExpired:
            daemon.kill()
