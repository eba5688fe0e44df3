"""Three network namespaces, each with a veth link to a fourth, the hub, which routes for them.

None has a name or a link to the host's network, so each vanishes with its last process.
"""

import ctypes
import fcntl
import itertools
import os
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from report import BenchError

from paxos.launch import spawn

HOSTS = ["10.0.0.2", "10.0.1.2", "10.0.2.2"]
JITTER = 0.2
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def _libc(function: str, *arguments: int) -> None:
    """Python has `os.unshare` and `os.setns` only from 3.12."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise BenchError(f"{function} of a namespace failed: {os.strerror(ctypes.get_errno())}")


def _run(*commands: str, inside: Sequence[str] = ()) -> None:
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    for command in commands:
        subprocess.run([*inside, *command.split()], check=True, env={"PATH": path})


def leave_host() -> None:
    """Become root of namespaces of our own. Linux allows it only before any thread has started."""
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    _libc("unshare", CLONE_NEWUSER | CLONE_NEWNET)
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)


class Network:
    """The calling thread moves to the hub. Round trips are for the pairs 0-1, 0-2 and 1-2."""

    def __init__(self, cleanup: ExitStack, round_trips_s: Sequence[float], mbit: float) -> None:
        self._cleanup = cleanup
        self._namespaces: list[str] = []
        _libc("unshare", CLONE_NEWNET)
        # Delayed packets come in from the delay line, which a reverse-path filter would refuse.
        settings = {"ip_forward": 1, "conf/all/rp_filter": 0, "conf/default/rp_filter": 0}
        for name, value in settings.items():
            Path("/proc/sys/net/ipv4", name).write_text(str(value))
        _run("ip link set lo up")
        for node in range(len(HOSTS)):
            self._add(node, mbit)
        if round_trips_s:
            self._delay(round_trips_s)

    def prefix(self, node: int) -> list[str]:
        """Put before a command, runs it in a node's namespace."""
        return ["nsenter", f"--net={self._namespaces[node]}"]

    def enter(self, node: int) -> None:
        """Move the calling thread to a node's namespace."""
        with open(self._namespaces[node]) as namespace:
            _libc("setns", namespace.fileno(), CLONE_NEWNET)

    def _spawn(self, command: Sequence[str], **options: Any) -> int:
        child = self._cleanup.enter_context(spawn(command, start_new_session=True, **options))
        self._cleanup.callback(child.kill)
        return child.pid

    def _add(self, node: int, mbit: float) -> None:
        pid = self._spawn(
            ["sleep", "infinity"], before_exec=partial(_libc, "unshare", CLONE_NEWNET)
        )
        self._namespaces.append(f"/proc/{pid}/ns/net")
        link, gateway, inside = f"node{node}", f"10.0.{node}.1", self.prefix(node)
        _run(f"ip link add name {link} type veth peer name eth0 netns {pid}")
        for device, address, place in [(link, gateway, []), ("eth0", HOSTS[node], inside)]:
            _run(f"ip addr add {address}/24 dev {device}", f"ip link set {device} up", inside=place)
            if mbit:
                shaper = f"tbf rate {mbit}mbit burst 16k latency 50ms"
                _run(f"tc qdisc add dev {device} root {shaper}", inside=place)
        _run("ip link set lo up", f"ip route add default via {gateway}", inside=inside)

    def _delay(self, round_trips_s: Sequence[float]) -> None:
        pairs = zip(itertools.combinations(HOSTS, 2), round_trips_s, strict=True)
        routes = [f"{one},{other}={seconds}" for (one, other), seconds in pairs]
        program = Path(__file__).with_name("delay.py")
        with open("/dev/net/tun", "r+b", buffering=0) as tun:
            fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"line", IFF_TUN | IFF_NO_PI))
            self._spawn([sys.executable, str(program), str(JITTER), *routes], stdin=tun)
        _run("ip link set line txqueuelen 10000 up", "ip route add default dev line table 1")
        _run(*(f"ip rule add iif node{node} table 1" for node in range(len(HOSTS))))
