"""A simulated cluster, to be driven by a script or by seeded faults.

    with Cluster(3) as cluster:
        a, b, c = cluster.form(leader="a")
        cluster.finish(cluster.client("a").save("k", 1))
        a.cut_power()
        assert cluster.finish(cluster.client("b").read("k")).value == 1

The audit runs throughout, and the clients' history is judged on leaving the block.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from random import Random
from string import ascii_lowercase
from typing import Any, Self
from unittest.mock import patch

from paxos.consensus.membership import MemberType
from paxos.consensus.messages import PreVote
from paxos.node.config import Config
from paxos.sim.audit import Audit
from paxos.sim.client import Client, Record, Task
from paxos.sim.host import Host, ObservedReplica
from paxos.sim.judge import judge
from paxos.sim.mail import Mail
from paxos.sim.network import Network
from paxos.sim.scheduler import Scheduler, Violation

# Sizes at which a few hundred writes roll segments, trim the log and need snapshots.
TINY: Mapping[str, float] = {
    "paxos.storage.segments.SEGMENT_BYTES": 8192,
    "paxos.storage.snapshot.CHUNK_ROWS": 32,
    "paxos.storage.state._SLICE_ROWS": 16,
    "paxos.storage.scrub.SLICE_ROWS": 16,
    "paxos.storage.segments.SCRUB_BYTES": 2048,
    "paxos.replica.scrubber.REST_S": 0.5,
    "paxos.replica.checkpoints.CHECKPOINT_BYTES": 8192,
    "paxos.replica.donor.FETCH_BYTES": 4096,
    "paxos.consensus.acceptor.PROMISE_BYTES": 256,
    "paxos.replica.replica.PROMISE_BYTES": 2048,
    "paxos.replica.announcements.EAGER_TICKS": 1,
    "paxos.documents.changes.RUN_CHANGES": 4,
}
ROOMY: Mapping[str, float] = {"paxos.storage.segments.SEGMENT_BYTES": 2**18}
PRODUCTION: Mapping[str, float] = {}


def address_of(name: str) -> str:
    return f"{name}:7401"


class Cluster:
    def __init__(
        self,
        size: int = 3,
        seed: int = 0,
        types: Mapping[str, MemberType] | None = None,
        constants: Mapping[str, float] = ROOMY,
        trace: Callable[[str], object] | None = None,
    ) -> None:
        """The founders are named a, b, c... `constants` replaces sizes in the production code."""
        self.random = Random(seed)
        self.scheduler = Scheduler()
        self.network = Network(self.scheduler, Random(self.random.getrandbits(64)))
        self.mail = Mail()
        self.audit = Audit(self)
        self.history: list[Record] = []
        self.counters: Counter[str] = Counter()  # Of replicas that have died.
        self.hosts: dict[str, Host] = {}
        self.hosts_by_id: dict[str, Host] = {}
        self.clients: list[Client] = []
        self._constants, self._trace = constants, trace
        self._patches = ExitStack()
        founders = {name: address_of(name) for name in ascii_lowercase[:size]}
        for name, address in founders.items():
            config = Config(name, address, founders, type=(types or {}).get(name, "full"))
            self.hosts[name] = Host(self, config)

    def __enter__(self) -> Self:
        self._patches.enter_context(patch("paxos.node.node.Replica", ObservedReplica))
        for name, value in self._constants.items():
            self._patches.enter_context(patch(name, value))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        with self._patches:
            if error is None and not self.audit.suspended:
                judge(self)

    def __getitem__(self, name: str) -> Host:
        return self.hosts[name]

    def note(self, text: str) -> None:
        if self._trace:
            self._trace(f"{self.scheduler.now:9.4f}  slot {len(self.audit.log):<4} {text}")

    # Time

    def run(self, seconds: float) -> None:
        self.scheduler.run(seconds)

    def wait(self, condition: Callable[[], object], limit_s: float = 10.0, what: str = "") -> None:
        """Stop at the very step after which the condition holds."""
        if not self.scheduler.run(limit_s, condition):
            raise Violation(f"waited {limit_s:g} s for {what or 'a condition'}")

    def finish(self, task: Task, limit_s: float = 30.0) -> Any:
        """Run until a client's operation ends. Returns its result, or raises its error."""
        self.wait(lambda: task.done, limit_s, "a client's operation")
        if task.error:
            raise task.error
        return task.items or task.result

    # Nodes and clients

    def form(self, leader: str = "a") -> list[Host]:
        """Start the founders, and run until `leader` leads and the full replicas hold leases."""
        for host in self.hosts.values():
            host.start()
        self.elect(leader)
        full = [host for host in self.hosts.values() if host.config.type == "full"]
        self.wait(lambda: all(host.serving and host.replica.reads.leased() for host in full))
        return list(self.hosts.values())

    def leader(self) -> Host | None:
        """Of the nodes that take themselves to lead, the one with the highest ballot."""
        ballots = {
            host.replica.leader.proposer.ballot: host
            for host in self.hosts.values()
            if host.serving and host.replica.leader
        }
        return ballots[max(ballots)] if ballots else None

    def elect(self, name: str) -> None:
        """Let only this node campaign, until it leads. The old leader must be out of the way."""
        others = self.mail.drop(PreVote, sender=[each for each in self.hosts if each != name])
        self.wait(lambda: self.leader() is self[name], what=f"{name} to lead")
        others.lift()

    def join(self, type: MemberType = "full") -> Host:
        """Start a new node, named with the next letter."""
        name = ascii_lowercase[len(self.hosts)]
        seeds = tuple(host.config.address for host in self.hosts.values())
        self.hosts[name] = Host(self, Config(name, address_of(name), join=seeds, type=type))
        self[name].start()
        return self[name]

    def client(self, nodes: Iterable[str] | None = None, timeout_s: float = 5.0) -> Any:
        """A `Client` that is given these nodes' addresses. No partition cuts it off from them."""
        addresses = [self[name].config.address for name in nodes or self.hosts]
        self.clients.append(Client(self, f"client{len(self.clients)}", addresses, timeout_s))
        return self.clients[-1]

    # Partitions

    def cut(self, one: Iterable[str], other: Iterable[str], both_ways: bool = True) -> None:
        links = {(source, target) for source in one for target in other if source != target}
        back = {(target, source) for source, target in links} if both_ways else set()
        self.network.set_cuts(self.network.cuts | links | back)

    def isolate(self, names: str) -> None:
        self.cut(names, [name for name in ascii_lowercase if name not in names])

    def heal(self) -> None:
        self.network.set_cuts(set())
