"""A throwaway cluster, on loopback by default, with the variations that the benchmarks need."""

import asyncio
import random
import re
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from network import HOSTS, Network
from report import BenchError

from paxos import AsyncClient, Client, Unavailable
from paxos.bench.load import Options
from paxos.bench.scratch import free_addresses, wait_until
from paxos.formats.address import parse_address
from paxos.launch import TWISTD, Daemon, is_ready

HERE = Path(__file__).resolve().parent
PATIENCE_S = 120.0
FILL_BATCH_DOCUMENTS = 250
FILL_BATCH_BYTES = 1 << 20


def key(number: int) -> str:
    return f"bench/{number:010d}"  # 16 bytes


def run_python(*arguments: object, given: bytes = b"") -> bytes:
    """Run a program to its end, and return its output."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, input=given, capture_output=True)
    if done.returncode:
        raise BenchError(f"{' '.join(command)} failed: {done.stderr.decode().strip()}")
    return done.stdout


class Rig:
    def __init__(
        self,
        cleanup: ExitStack,
        size: int = 3,
        *,
        tls: bool = False,
        http: bool = False,
        etcd: bool = False,
        sync_delay_s: float = 0.0,
        network: Network | None = None,
    ) -> None:
        self._cleanup = cleanup
        self.folder = Path(
            cleanup.enter_context(tempfile.TemporaryDirectory(prefix="paxos-bench-"))
        )
        self.daemons: list[Daemon] = []
        self.settings: dict[str, dict[str, str]] = {}  # each node's options, by its name
        self.options: Options = {"timeout": 30.0}  # for clients
        self._twistd: Sequence[str] = TWISTD
        if sync_delay_s:
            self._twistd = (sys.executable, str(HERE / "slow_twistd.py"), str(sync_delay_s))
        names = string.ascii_lowercase[:size]
        spare = iter([f"{host}:7000" for host in HOSTS] if network else free_addresses(3 * size))
        listening = {name: next(spare) for name in names}
        self._prefixes: dict[str, list[str]] = {}
        if network:
            self._prefixes = {name: network.prefix(node) for node, name in enumerate(names)}
        certificates = self.folder / "tls"
        if tls:
            holders = [f"--node={name}={parse_address(at).host}" for name, at in listening.items()]
            run_python("-m", "paxos", "certs", certificates, *holders, "--client=bench=admin")
            self.options["tls_dir"] = str(certificates / "bench")
        founders = ",".join(f"{name}={address}" for name, address in listening.items())
        for name in names:
            settings = {"cluster": founders, "listen": listening[name]}
            settings |= {"http": next(spare)} if http else {}
            settings |= {"etcd": next(spare)} if etcd else {}
            settings |= {"tls_dir": str(certificates / name)} if tls else {}
            self.add(name, settings)
        self.settle()

    def add(self, name: str, settings: dict[str, str]) -> Daemon:
        options = [f"--{option.replace('_', '-')}={value}" for option, value in settings.items()]
        twistd = [*self._prefixes.get(name, []), *self._twistd]
        daemon = Daemon(name, settings["listen"], self.folder, options, twistd)
        self.settings[name] = settings
        self.daemons.append(daemon)
        self._cleanup.callback(daemon.kill)
        daemon.start()
        return daemon

    @property
    def nodes(self) -> str:
        return ",".join(daemon.address for daemon in self.daemons)

    @property
    def pids(self) -> list[int]:
        self._require_running()
        return [daemon.pid for daemon in self.daemons if daemon.pid]

    def client(self, daemon: Daemon | None = None) -> Client:
        return Client(daemon.address if daemon else self.nodes, **self.options)

    def leader_first(self) -> list[Daemon]:
        leader = self.settle()["leader"]
        return sorted(self.daemons, key=lambda daemon: daemon.name != leader)

    def settle(self) -> dict[str, Any]:
        """Wait until every node votes and holds its lease. Returns the status."""
        status: dict[str, Any] = {}

        def ready() -> bool:
            self._require_running()
            with suppress(Unavailable), Client(self.nodes, **self.options | {"timeout": 1}) as db:
                status.update(db.status())
                count = sum(map(is_ready, status["members"]))
                return bool(status["leader"]) and count == len(self.daemons)
            return False

        wait_until(ready, "the cluster to be ready", limit_s=PATIENCE_S)
        return status

    def _require_running(self) -> None:
        for daemon in self.daemons:
            if not daemon.running:
                raise BenchError(f"node {daemon.name} has stopped: {daemon.log[-2000:]}")

    def elections(self) -> int:
        """Ballots won so far. The logs outlast restarts, and show a leader that wins again."""
        logs = "".join(daemon.log for daemon in self.daemons)
        if not (won := set(re.findall(r"\S+ leads, with ballot \d+", logs))):
            raise BenchError("the logs do not show even the first election")
        return len(won)

    def fill(
        self,
        count: int,
        value_bytes: int,
        labels: Callable[[int], dict[str, str]] | None = None,
    ) -> None:
        """Save random values at `key(0)` to `key(count - 1)`."""
        step = max(1, min(FILL_BATCH_DOCUMENTS, FILL_BATCH_BYTES // value_bytes))
        batches = (range(at, min(at + step, count)) for at in range(0, count, step))

        async def save_batches(db: AsyncClient) -> None:
            for numbers in batches:
                await db.transact(
                    save={key(number): random.randbytes(value_bytes) for number in numbers},
                    labels={key(number): labels(number) for number in numbers} if labels else None,
                )

        async def save_all(address: str) -> None:
            async with AsyncClient(address, **self.options) as db:
                await asyncio.gather(*(save_batches(db) for _ in range(4)))

        asyncio.run(save_all(self.leader_first()[0].address))
        self.settle()


@contextmanager
def cluster(size: int = 3, **variations: Any) -> Iterator[Rig]:
    with ExitStack() as cleanup:
        yield Rig(cleanup, size, **variations)
