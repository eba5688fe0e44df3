"""Three-node clusters of etcd, ZooKeeper and PySyncObj on loopback, each with its load driver.

A driver reads one command per line and answers with one line of JSON. One that is a process of
its own first prints `{}`. A PySyncObj node is its own driver, and also answers `is-leader`.

    first-write ADDRESS    retry until one write is acknowledged
    fill ADDRESS           write every key
    load ADDRESS,... CONNECTIONS IN_FLIGHT READ_PERCENT VALUE_BYTES STALE WARM_MS RUN_MS
    probe ADDRESS          for up to 60 s, print `write` or `read` at each acknowledgement
"""

import http.client
import json
import os
import queue
import socket
import subprocess
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import ClassVar

from install_peers import CACHE, CLASSPATH, DRIVERS, ETCD, PYTHON, call
from report import BenchError

from paxos.bench.load import Result
from paxos.bench.scratch import free_addresses
from paxos.formats.address import parse_address
from paxos.launch import spawn

HOST = "127.0.0.1"
NODES = range(3)
PYSYNCOBJ_TUNING = {
    "autoTickPeriod": 0.001,
    "sendBufferSize": 2**19,
    "recvBufferSize": 2**19,
    "appendEntriesBatchSizeBytes": 2**17,
    "logCompactionMinEntries": 100_000,
}


class Process:
    """A child that takes commands and answers in lines."""

    def __init__(self, argv: Sequence[object], log: Path) -> None:
        self.log = log
        with log.open("wb") as errors:
            self.child = spawn(
                [*map(str, argv)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
                env={"PATH": os.environ["PATH"], "PYTHONDONTWRITEBYTECODE": "1"},
            )
        self.lines: queue.SimpleQueue[tuple[float, str]] = queue.SimpleQueue()
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        for line in self.child.stdout or ():
            self.lines.put((time.monotonic(), line.strip()))
        self.lines.put((time.monotonic(), ""))

    def send(self, command: str) -> None:
        print(command, file=self.child.stdin, flush=True)

    def line(self, timeout_s: float) -> tuple[float, str]:
        """The next line of output, and when it arrived."""
        with suppress(queue.Empty):
            when, text = self.lines.get(timeout=timeout_s)
            if text:
                return when, text
        raise BenchError(f"no answer from {self.log.stem}\n{self.log.read_text()[-2000:]}")

    def reply(self, timeout_s: float = 65) -> Result:
        return dict(json.loads(self.line(timeout_s)[1]))

    def ask(self, command: str) -> Result:
        self.send(command)
        return self.reply()

    def close(self) -> None:
        self.child.kill()
        self.child.wait()


class Cluster(ABC):
    """Each node has three addresses: one for clients, and up to two for its peers."""

    warm_up_s = 0.0

    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self._addresses = free_addresses(3 * len(NODES))
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="peers-data-")))
        self.driver = self.start_driver()
        self.nodes = []
        for node in NODES:
            data = self.folder / f"node{node}"
            data.mkdir(mode=0o700)
            self.nodes.append(self.spawn(data.name, self.node_command(node, data)))
        for node in NODES:
            self.wait_for(node)

    @classmethod
    @abstractmethod
    def version(cls) -> str:
        """As the installed program gives it."""

    @abstractmethod
    def start_driver(self) -> Process | None:
        """Start the load generator, unless the nodes generate their own load."""

    @abstractmethod
    def node_command(self, node: int, data: Path) -> list[object]: ...

    @abstractmethod
    def is_leader(self, node: int) -> bool: ...

    def wait_for(self, node: int) -> None:
        self.client(node).ask(f"first-write {self.address(node)}")

    def address(self, node: int, bank: int = 0) -> str:
        return self._addresses[len(NODES) * bank + node]

    def port(self, node: int, bank: int = 0) -> int:
        return parse_address(self.address(node, bank)).port

    def spawn(self, name: str, argv: Sequence[object]) -> Process:
        return self.cleanup.enter_context(closing(Process(argv, self.folder / f"{name}.log")))

    def spawn_driver(self, name: str, argv: Sequence[object]) -> Process:
        driver = self.spawn(name, argv)
        driver.reply()
        return driver

    def client(self, node: int) -> Process:
        return self.driver or self.nodes[node]

    def leader_first(self) -> list[int]:
        for _ in range(100):
            leaders = [node for node in NODES if self.is_leader(node)]
            if len(leaders) == 1:
                return leaders + [node for node in NODES if node not in leaders]
            time.sleep(0.1)
        raise BenchError("the cluster has no leader")


class Etcd(Cluster):
    program = ETCD

    @classmethod
    def version(cls) -> str:
        return call(cls.program, "--version", cwd=DRIVERS).split()[2]

    def start_driver(self) -> Process | None:
        return self.spawn_driver("driver", [CACHE / "etcd_driver"])

    def node_command(self, node: int, data: Path) -> list[object]:
        members = ",".join(f"node{i}=http://{self.address(i, 1)}" for i in NODES)
        return [
            self.program,
            f"--name=node{node}",
            f"--data-dir={data}",
            f"--listen-client-urls=http://{self.address(node)}",
            f"--advertise-client-urls=http://{self.address(node)}",
            f"--listen-peer-urls=http://{self.address(node, 1)}",
            f"--initial-advertise-peer-urls=http://{self.address(node, 1)}",
            f"--initial-cluster={members}",
        ]

    def is_leader(self, node: int) -> bool:
        return self.metric(node, "etcd_server_is_leader") == 1

    def metric(self, node: int, name: str) -> int:
        with closing(http.client.HTTPConnection(self.address(node), timeout=5)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        return int(text.partition(f"\n{name} ")[2].split()[0])


class ZooKeeper(Cluster):
    warm_up_s = 20.0  # for the just-in-time compilers of the nodes and the driver

    @classmethod
    def version(cls) -> str:
        text = call("java", "-cp", CLASSPATH, "org.apache.zookeeper.version.VersionInfoMain")
        java = call("java", "--version").partition("\n")[0]
        return f"{text.partition('version ')[2].split()[0]} on {java}"

    def start_driver(self) -> Process:
        java = ["java", "-XX:+UseSerialGC", "-Dzookeeper.sasl.client=false", "-cp", CLASSPATH]
        return self.spawn_driver("driver", [*java, "ZkDriver"])

    def node_command(self, node: int, data: Path) -> list[object]:
        settings = [
            "tickTime=2000",  # these three as in the packaged zoo.cfg
            "initLimit=10",
            "syncLimit=5",
            "maxClientCnxns=0",  # the default of 60 is too few for many-clients
            "admin.enableServer=false",
            f"dataDir={data}",
            f"clientPortAddress={HOST}",
            f"clientPort={self.port(node)}",
            *(f"server.{i + 1}={self.address(i, 1)}:{self.port(i, 2)}" for i in NODES),
        ]
        (data / "myid").write_text(f"{node + 1}\n")
        (data / "zoo.cfg").write_text("\n".join(settings) + "\n")
        # Without the com.sun.management.jmxremote properties, Java opens no JMX port.
        java = ["java", "-Dzookeeper.jmx.log4j.disable=true", "-cp", CLASSPATH]
        return [*java, "org.apache.zookeeper.server.quorum.QuorumPeerMain", data / "zoo.cfg"]

    def is_leader(self, node: int) -> bool:
        with socket.create_connection((HOST, self.port(node)), timeout=5) as connection:
            connection.sendall(b"srvr")
            return b"Mode: leader" in connection.makefile("rb").read()


class PySyncObj(Cluster):
    """Tuned for throughput. By default it sends to its peers only ten times a second."""

    tuning: ClassVar[dict[str, float]] = PYSYNCOBJ_TUNING | {"appendEntriesPeriod": 0.001}

    @classmethod
    def version(cls) -> str:
        return call(PYTHON, "-c", "import pysyncobj.version as v; print(v.VERSION)").strip()

    def start_driver(self) -> None:
        return None

    def node_command(self, node: int, data: Path) -> list[object]:
        settings = json.dumps(self.tuning)
        others = [self.address(i) for i in NODES if i != node]
        return [PYTHON, DRIVERS / "pysyncobj_node.py", data, settings, self.address(node), *others]

    def is_leader(self, node: int) -> bool:
        return bool(self.nodes[node].ask("is-leader")["leader"])


class UnbatchedPySyncObj(PySyncObj):
    """Tuned for latency."""

    tuning: ClassVar[dict[str, float]] = PYSYNCOBJ_TUNING | {"appendEntriesUseBatch": False}
