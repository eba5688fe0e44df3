"""Real daemons on loopback, for a test to kill and restart."""

import os
import socket
import string
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from paxos.client.blocking import Client
from paxos.errors import StartError, Unavailable
from paxos.launch import Daemon, is_ready, without_settings
from paxos.limits import MAX_VOTERS

T = TypeVar("T")

PATIENCE_S = 60.0
POLL_S = 0.02


class Cluster:
    """Entering it starts the nodes, a, b, c and so on. Leaving it kills them."""

    def __init__(
        self, folder: str | os.PathLike[str], size: int = 3, options: Sequence[str] = ()
    ) -> None:
        """Each node's data and log go in `folder`. `options` are those of `twistd paxos`."""
        if not 1 <= size <= MAX_VOTERS:
            raise StartError(f"a cluster has 1 to {MAX_VOTERS} nodes, not {size}")
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._held = ExitStack()
        addresses = {
            name: self._held.enter_context(hold_port()) for name in string.ascii_lowercase[:size]
        }
        line = ["--cluster", ",".join(map("=".join, addresses.items())), *options]
        self.addresses = ",".join(addresses.values())
        self.nodes = [
            Daemon(name, address, Path(folder), line, env=child_environment())
            for name, address in addresses.items()
        ]
        for node in self.nodes:
            self._held.callback(node.kill)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def start(self) -> None:
        """Start every node that is down, thaw any that is frozen, and wait until all are ready."""
        for node in self.nodes:
            node.thaw()
            if not node.running:
                node.start()
        self._wait_for("the nodes to be ready", lambda: all(map(self._is_ready, self.nodes)))

    def client(self, *nodes: Daemon, **options: Any) -> Client:
        """A client of the given nodes, or of all. It is closed with the cluster."""
        addresses = [node.address for node in nodes or self.nodes]
        return self._held.enter_context(Client(addresses, **options))

    def leader(self) -> Daemon:
        """Waits until a running node says that it leads."""

        def find() -> Daemon | None:
            return next((n for n in self.nodes if _status(n).get("leader") == n.name), None)

        return self._wait_for("a leader", find)

    def close(self) -> None:
        self._held.close()

    def _is_ready(self, node: Daemon) -> bool:
        if not node.running:
            raise StartError(f"node {node.name} has exited:\n{node.log[-2000:]}")
        status = _status(node)
        return bool(node.listening and status.get("leader")) and all(
            map(is_ready, status["members"])
        )

    def _wait_for(self, what: str, find: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            if found := find():
                return found
            time.sleep(POLL_S)
        raise TimeoutError(f"gave up waiting for {what}; see {self.nodes[0].log_path.parent}")


def _status(node: Daemon) -> dict[str, Any]:
    if node.running:
        with suppress(Unavailable), Client(node.address, timeout=0.3) as client:
            return client.status()
    return {}


@contextmanager
def hold_port() -> Iterator[str]:
    """A free HOST:PORT. Linux lets a server listen there meanwhile, but gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        if sys.platform != "linux":
            holder.close()
        yield address


def child_environment() -> dict[str, str]:
    """The child can import whatever the tests can, such as their state machine."""
    return without_settings() | {"PYTHONPATH": os.pathsep.join(sys.path)}
