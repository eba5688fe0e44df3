"""Time saves and linearizable reads at one follower, changing one thing at a time.

  baseline    3 nodes, no TLS, 10,000 keys, values of 256 bytes; through every interface
  tls         mutual TLS; through every interface
  five-nodes  5 nodes
  values      16 bytes to 8 MiB, over as many keys as fit in 64 MiB
  many-keys   --many-keys keys
  slow-sync   5 ms added to each sync

"Local" is the share of reads that the node answered with no message to another.
"""

import argparse
import json
from typing import Any

import report
from caller import Job
from rig import HERE, Rig, cluster, run_python

from paxos.bench.load import VALUE_BYTES
from paxos.limits import KIB, MIB

IN_FLIGHT = 256
IN_FLIGHT_BYTES = 16 * MIB
FILLED_BYTES = 64 * MIB
VALUES = {"16 B": 16, "4 KiB": 4 * KIB, "64 KiB": 64 * KIB, "1 MiB": MIB, "8 MiB": 8 * MIB}
PIPELINED = ["AsyncClient", "TwistedClient"]
BLOCKING = ["Client", "HTTP", "command line"]
SETTINGS: dict[str, dict[str, Any]] = {
    "baseline": {"http": True},
    "tls": {"http": True, "tls": True},
    "five-nodes": {"size": 5},
    "values": {},
    "many-keys": {},
    "slow-sync": {"sync_delay_s": 0.005},
}


def call(
    rig: Rig, interface: str, in_flight: int, keys: int, value_bytes: int, seconds: float
) -> list[float]:
    follower = rig.leader_first()[-1]
    node = rig.settings[follower.name] | {"name": follower.name, "data_dir": str(follower.data_dir)}
    job = Job(interface, in_flight, keys, value_bytes, seconds, node, rig.options)
    if interface == "embedded":  # The caller takes the follower's place, folder and all.
        follower.stop()
    figures: list[float] = json.loads(run_python(HERE / "caller.py", json.dumps(job)))
    return figures


def measure(setting: str, label: str, keys: int, value_bytes: int, seconds: float) -> None:
    many = min(IN_FLIGHT, IN_FLIGHT_BYTES // value_bytes)
    groups = [[("Client", 1), ("AsyncClient", many)]]
    if setting in ("baseline", "tls"):
        outside = [(each, 1) for each in BLOCKING + PIPELINED] + [(p, many) for p in PIPELINED]
        # An embedded caller leaves its cluster a node short, so it is the last to use one.
        groups = [[*outside, ("embedded", 1)], [("embedded", many)]]
    for group in groups:
        with cluster(**SETTINGS[setting]) as rig:
            rig.fill(keys, value_bytes)
            for interface, in_flight in group:
                before = rig.elections()
                figures = call(rig, interface, in_flight, keys, value_bytes, seconds)
                report.row(label, keys, interface, in_flight, *figures, rig.elections() - before)


def main(arguments: argparse.Namespace) -> None:
    report.heading(
        *("Setting", "Keys", "Interface", "In flight"),
        *("Saves/s", "p50, ms", "p99, ms", "Reads/s", "p50, ms", "p99, ms"),
        *("Local, %", "Elections"),
    )
    for name in arguments.names:
        if name == "values":
            for label, size in VALUES.items():
                keys = min(arguments.keys, FILLED_BYTES // size)
                measure(name, f"values of {label}", keys, size, arguments.seconds)
        else:
            keys = arguments.many_keys if name == "many-keys" else arguments.keys
            measure(name, name, keys, VALUE_BYTES, arguments.seconds)


if __name__ == "__main__":
    parser = report.command_line(__doc__)
    parser.add_argument(
        "--seconds", type=report.positive(float), default=0.75, help="per figure (0.75)"
    )
    parser.add_argument("--keys", type=report.positive(int), default=10_000, help="(10000)")
    parser.add_argument("--many-keys", type=report.positive(int), default=10**6, help="(1000000)")
    report.run(main, parser, SETTINGS)
