"""This store and etcd on a `Network`, behind one interface. Nodes go by their numbers."""

import base64
import http.client
import json
import signal
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import peers
from network import HOSTS, Network
from report import BenchError
from rig import PATIENCE_S, Rig

from paxos import Client
from paxos.bench.scratch import wait_until

CALL_LIMIT_S = 45.0


class Paxos:
    resend_s = CALL_LIMIT_S  # A node sends its waiting writes to the new leader by itself.

    def __init__(self, cleanup: ExitStack, network: Network, sync_s: float) -> None:
        self._rig = rig = Rig(cleanup, tls=True, sync_delay_s=sync_s, network=network)
        options = rig.options | {"timeout": CALL_LIMIT_S}
        # Apart, so that no read has to connect because waiting writes hold every connection.
        self._readers, self._writers = (
            [cleanup.enter_context(Client(daemon.address, **options)) for daemon in rig.daemons]
            for _ in range(2)
        )

    def leader_first(self) -> list[int]:
        return [self._rig.daemons.index(daemon) for daemon in self._rig.leader_first()]

    def read(self, node: int, key: str) -> None:
        self._readers[node].read(key)

    def write(self, node: int, key: str, value: bytes) -> None:
        self._writers[node].save(key, value)

    def freeze(self, node: int) -> None:
        self._rig.daemons[node].send(signal.SIGSTOP)

    def counters(self, node: int) -> Counter[str]:
        with self._rig.client(self._rig.daemons[node]) as db:
            # The counter of elections misses a leader that has to win again.
            return Counter(db.status()["counters"], ballots=self._rig.elections())


class Etcd(peers.Etcd):
    """Called through its JSON gateway."""

    resend_s = 0.02  # A write that went to the old leader is lost, and fails only after 7 s.

    def __init__(self, cleanup: ExitStack, network: Network, sync_s: float) -> None:
        self._network, self._sync_s, self._thread = network, sync_s, threading.local()
        super().__init__(cleanup)

    def address(self, node: int, bank: int = 0) -> str:
        return f"{HOSTS[node]}:{2379 + bank}"

    def start_driver(self) -> None:
        return None

    def node_command(self, node: int, data: Path) -> list[object]:
        # With -D, etcd stays our child. With --seccomp-bpf, it stops at no other system call.
        strace = ["strace", "-D", "-f", "--seccomp-bpf", "-o/dev/null", "-etrace=fsync,fdatasync"]
        strace.append(f"-einject=fsync,fdatasync:delay_enter={self._sync_s * 1e6:.0f}")
        slowed = strace if self._sync_s else []
        return [*self._network.prefix(node), *slowed, *super().node_command(node, data)]

    def wait_for(self, node: int) -> None:
        def serves() -> bool:
            if self.nodes[node].child.poll() is not None:
                raise BenchError(f"etcd has stopped: {self.nodes[node].log.read_text()[-2000:]}")
            with suppress(OSError, BenchError):
                self.write(node, "first", b"")
                return True
            return False

        wait_until(serves, "etcd to start", limit_s=PATIENCE_S)

    def read(self, node: int, key: str) -> None:
        self._post(node, "range", key=key.encode())

    def write(self, node: int, key: str, value: bytes) -> None:
        self._post(node, "put", key=key.encode(), value=value)

    def freeze(self, node: int) -> None:
        self.nodes[node].child.send_signal(signal.SIGSTOP)

    def counters(self, node: int) -> Counter[str]:
        return Counter(elections=self.metric(node, "etcd_server_leader_changes_seen_total"))

    def _post(self, node: int, method: str, **fields: bytes) -> None:
        body = json.dumps({name: base64.b64encode(data).decode() for name, data in fields.items()})
        idle, address = vars(self._thread), self.address(node)
        connection = idle.pop(address, None) or self.cleanup.enter_context(
            closing(http.client.HTTPConnection(address, timeout=CALL_LIMIT_S))
        )
        connection.request("POST", f"/v3/kv/{method}", body.encode())
        response = connection.getresponse()
        answer = response.read()
        idle[address] = connection
        if response.status != http.client.OK:
            raise BenchError(f"etcd answered {answer.decode()}")


Store = Paxos | Etcd
