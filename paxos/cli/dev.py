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
from pathlib import Path

import click

from paxos.cli.cluster import POLL_S
from paxos.cli.options import DEV_NODES, DEV_PORT
from paxos.launch import Daemon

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
    try:
        for daemon in daemons:
            daemon.start()
        if _wait_until_ready(daemons, stopping):
            _welcome(daemons, pages, endpoints, data_dir)
            _watch(daemons, stopping)
    finally:
        _stop(daemons)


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
        if all(daemon.sees_all_ready() for daemon in daemons):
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


def _watch(daemons: list[Daemon], stopping: threading.Event) -> None:
    """A dead node stays dead, so that the user can see the others carry on."""
    alive = list(daemons)
    while not stopping.wait(POLL_S):
        for daemon in [daemon for daemon in alive if not daemon.running]:
            alive.remove(daemon)
            twistd = str(Path(sys.executable).with_name("twistd"))
            line = shlex.join([twistd, *daemon.command[len(daemon.twistd) :]])
            click.echo(
                f"\nNode {daemon.name} has exited; {len(alive)} of {len(daemons)} still run. "
                f"To bring it back:\n  {line}"
            )
        if not alive:
            raise click.ClickException("every node has exited; run `paxos dev` again")


def _stop(daemons: list[Daemon]) -> None:
    for daemon in daemons:
        daemon.send(signal.SIGTERM)
        daemon.thaw()
    for daemon in daemons:
        try:
            daemon.wait()
        except subprocess.TimeoutExpired:
            daemon.kill()
