"""`paxos bench`: measures a cluster through the public clients."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from paxos import Client
from paxos.bench import load, scratch
from paxos.cli.options import json_option, nodes_option, timeout_option, tls_option
from paxos.cli.output import print_json, print_line


@click.command()
@click.argument(
    "workloads",
    nargs=-1,
    metavar="[WORKLOAD]...",
    type=click.Choice([*load.LOADS, *scratch.FAULTS, "idle"]),
)
@click.option(
    "--seconds",
    type=click.FloatRange(0.1, 3600),
    default=5.0,
    show_default=True,
    help="How long to measure each workload, after a fifth of that to warm up.",
)
@click.option(
    "--scratch",
    "own_cluster",
    is_flag=True,
    help="Start a throwaway cluster in place of --nodes, and report its memory too.",
)
@nodes_option
@tls_option
@timeout_option
@json_option
def bench(
    workloads: tuple[str, ...],
    seconds: float,
    own_cluster: bool,
    nodes: str,
    tls_dir: Path | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Measure throughput, latency and failover.

    \b
    Example:
      paxos bench write-throughput read-latency --seconds 10

    The loads, which all run by default, write 10,000 documents under paxos-bench/ and delete them
    afterwards. Their writes count against the cluster's history retention.

    \b
      write-latency       one write at a time, to the leader
      write-throughput    256 writes in flight, on 4 connections to the leader
      read-latency        one linearizable read at a time, at a follower
      stale-read-latency  the same, in the stale mode
      read-throughput     256 linearizable reads in flight, over all full replicas
      mixed               the same with 10% writes
      many-clients        64 connections to the leader, one write in flight on each
      large-write         16 writes of 64 KiB in flight (the others use 256 bytes)

    These never touch --nodes. Each starts three nodes of its own, in the temporary folder:

    \b
      failover-kill       longest gap in answers at a follower, after SIGKILL of the leader
      failover-freeze     the same after SIGSTOP of the leader
      follower-kill       the same after SIGKILL of the other follower
      idle                memory and processor use of an empty cluster
    """
    options = {"timeout": timeout, "tls_dir": None if own_cluster else tls_dir}
    for name, result in _run(workloads or [*load.LOADS], own_cluster, nodes, options, seconds):
        if as_json:
            print_json({"workload": name, **result})
        else:
            print_line(f"{name:<19} {_describe(result)}")


def _run(
    names: Sequence[str], own_cluster: bool, nodes: str, options: load.Options, seconds: float
) -> Iterator[tuple[str, load.Result]]:
    loads = sorted((name for name in names if name in load.LOADS), key=list(load.LOADS).index)
    if loads:
        with ExitStack() as stack:
            daemons = stack.enter_context(scratch.scratch_cluster()) if own_cluster else []
            nodes = ",".join(daemon.address for daemon in daemons) or nodes
            client = stack.enter_context(Client(nodes, **options))
            load.fill(nodes, options)
            if not daemons:
                stack.callback(load.clear, nodes, options)
            for name in loads:
                result = load.measure(load.LOADS[name], load.leader_first(client), options, seconds)
                yield name, result | (scratch.memory(daemons) if daemons else {})
    for name in names:
        if name in scratch.FAULTS:
            yield name, scratch.measure_fault(name)
        elif name == "idle":
            yield name, scratch.measure_idle(seconds)


_FORMATS = {
    "ops_per_s": "{:>9,.0f} calls/s",
    "mb_per_s": "{:>6.1f} MB/s",
    "p50_ms": "p50 {:>7.3f} ms",
    "p99_ms": "p99 {:>7.3f} ms",
    "errors": "{} errors",
    "write_gap_ms": "writes paused {} ms",
    "read_gap_ms": "reads paused {} ms",
    "cpu_percent": "processor {} %",
    "rss_mib": "memory {} MiB",
}


def _describe(result: load.Result) -> str:
    return "  ".join(_FORMATS[name].format(value) for name, value in result.items())
