"""A simulated cluster, to be driven by a script or by seeded faults.

    with Cluster(3) as cluster:
        a, b, c = cluster.form(leader="a")
        cluster.finish(cluster.client("a").save("k", 1))
        a.cut_power()
        assert cluster.finish(cluster.client("b").read("k")).value == 1

The audit runs throughout, and the clients' history is judged on leaving the block.
"""

from collections.abc import Callable, Iterable, Mapping
from string import ascii_lowercase
from typing import Any, Self

from paxos.consensus.membership import MemberType
from paxos.consensus.messages import PreVote
from paxos.node.config import Config
from paxos.sim.client import Client, Record, Task
from paxos.sim.host import Host
from paxos.sim.judge import judge
from paxos.sim.world import World
from paxos.tuning import Tuning

# Sizes at which a few hundred writes roll segments, trim the log and need snapshots.
TINY = Tuning(
    promise_bytes=256,
    passed_bytes=2048,
    fetch_bytes=4096,
    eager_ticks=1,
    checkpoint_bytes=8192,
    scrub_rest_s=0.5,
    scrub_rows=16,
    scrub_bytes=2048,
    segment_bytes=8192,
    slice_rows=16,
    chunk_rows=32,
    run_changes=4,
    bulk_keys=2,
)
ROOMY = Tuning(segment_bytes=2**18)


def address_of(name: str) -> str:
    return f"{name}:7401"


class Cluster(World):
    def __init__(
        self,
        size: int = 3,
        seed: int = 0,
        types: Mapping[str, MemberType] | None = None,
        tuning: Tuning = ROOMY,
        trace: Callable[[str], object] | None = None,
    ) -> None:
        """The founders are named a, b, c..."""
        super().__init__(seed, trace)
        self.tuning = tuning
        self.history: list[Record] = []
        self.hosts: dict[str, Host] = {}
        self.clients: list[Client] = []
        founders = {name: address_of(name) for name in ascii_lowercase[:size]}
        for name, address in founders.items():
            type = (types or {}).get(name, "full")
            config = Config(name, address, founders, type=type, tuning=tuning)
            self.hosts[name] = Host(self, self.hosts, config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None and not self.audit.suspended:
            judge(self.history, self.audit, self.scheduler.now, self.tuning)

    def __getitem__(self, name: str) -> Host:
        return self.hosts[name]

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
        self.wait(lambda: all(host.serving and host.paxos.reads.leased() for host in full))
        return list(self.hosts.values())

    def leader(self) -> Host | None:
        """Of the nodes that take themselves to lead, the one with the highest ballot."""
        ballots = {
            host.paxos.leader.proposer.ballot: host
            for host in self.hosts.values()
            if host.serving and host.paxos.leader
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
        newest = max(host.config.newest for host in self.hosts.values())
        config = Config(name, address_of(name), {}, seeds, type, tuning=self.tuning, newest=newest)
        self.hosts[name] = Host(self, self.hosts, config)
        self[name].start()
        return self[name]

    def client(self, nodes: Iterable[str] | None = None, timeout_s: float = 5.0) -> Any:
        """A `Client` that is given these nodes' addresses. No partition cuts it off from them."""
        addresses = [self[name].config.address for name in nodes or self.hosts]
        name = f"client{len(self.clients)}"
        self.clients.append(Client(self, self.history, name, addresses, timeout_s))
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
