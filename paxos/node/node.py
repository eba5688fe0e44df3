"""One node, from its data folder up: it finds its cluster, then runs a replica and serves clients.

Everything that touches the machine is handed in, so the simulator runs this class unchanged.
"""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from attrs import evolve
from twisted.logger import Logger

from paxos.consensus.membership import Member, Membership
from paxos.consensus.timing import Timing
from paxos.errors import StartError, Unavailable
from paxos.formats.greeting import ASK, JOIN, Greeting, NodeInfo
from paxos.fronts.native.server import ClientServer
from paxos.group.group import Group
from paxos.host import NodeClock, Worker
from paxos.machine.base import StateMachine
from paxos.machine.executor import Executor
from paxos.net.framing import FramedProtocol
from paxos.net.network import Network
from paxos.net.peers import Peers
from paxos.node.config import Config
from paxos.node.formation import Formation, same_machine
from paxos.node.joining import Joining
from paxos.node.port import Port
from paxos.node.recovery import Casualty, Recovery
from paxos.replica import Replica
from paxos.replica.replica import Origin
from paxos.replica.turn import Observer
from paxos.storage.disk import Damage
from paxos.storage.folder import FORMAT, DataFolder, Identity
from paxos.storage.log import AcceptorLog
from paxos.storage.state import State


class Node:
    identity = Identity("", "", "", "")  # Until the folder has been read.
    me: Member

    def __init__(
        self,
        config: Config,
        folder: DataFolder,
        machine: StateMachine,
        clock: NodeClock,
        network: Network,
        workers: Callable[[str], Worker],
        random: Random,
        fail: Callable[[Exception], object],
        observer: Observer | None = None,
    ) -> None:
        self.config, self.folder, self.machine = config, folder, machine
        self.clock, self.fail, self._observer = clock, fail, observer
        self.on_ready: list[Callable[[], object]] = []
        self.on_leaving: list[Callable[[], object]] = []
        self.absence = f"node {config.name} is still waiting for its peers"
        # None until the node belongs to a cluster.
        self.replica: Replica | None = None
        self.server: ClientServer | None = None
        self.group: Group | None = None
        self.peers: Peers | None = None
        self._network = network
        self._workers = workers
        self._random = random
        self._port = Port(self, clock, fail, config.allowance.handshakes)
        self._formation: Formation | None = None
        self._recovery: Recovery | None = None
        self._joining: Joining | None = None
        self._founders: Membership | None = None
        self._on_stop: list[Callable[[], object]] = [self._port.close]

    def start(self, seeds: Sequence[str] = ()) -> None:
        """`seeds` are known to run our cluster. Raises StartError, FolderError or Damage."""
        config = self.config
        self._listen()
        self._identify()
        if self.identity.formed:
            self._serve([])
            return
        self._formation = Formation(
            config,
            self.me,
            self.identity,
            self._save,
            self._serve,
            self.clock,
            self._network,
            self.fail,
        )
        self._on_stop.append(self._formation.stop)
        self._formation.start(seeds)

    def recover(self, casualty: Casualty, dispensable: Callable[[list[str]], object]) -> None:
        """In place of `start`: tell callers of the damage, until the folder may be set aside."""
        self.absence = f"the data of node {self.config.name} is damaged: {casualty.damage}"
        self._recovery = recovery = Recovery(
            self.config, casualty, self.folder, dispensable, self.clock, self._network, self.fail
        )
        self.me = recovery.me
        self._listen()
        self._on_stop.append(recovery.stop)
        recovery.start()

    def hand_over(self, done: Callable[[], object]) -> None:
        """Prepare to stop, so that nobody has to wait for this node."""
        for callback in self.on_leaving:
            callback()
        if self.replica is None:
            done()
        else:
            self.replica.hand_over(done)

    def stop(self) -> None:
        while self._on_stop:
            self._on_stop.pop()()

    def casualty(self, damage: Damage) -> Casualty:
        membership = self._founders if self.replica is None else self.replica.paxos.membership
        members = membership.members if membership else ()
        return Casualty(damage, self.identity.id, self.identity.cluster_id, members)

    def info(self, refusal: str = "") -> NodeInfo:
        replica = self.replica
        leads = (
            replica
            and replica.paxos.leader
            and replica.paxos.reads.leased()
            and not replica.refusal
        )
        return NodeInfo(
            member=self.me,
            machine=self.identity.machine,
            names=() if self._recovery else tuple(self.config.cluster),  # It must found nothing.
            origin=self.identity.origin,
            restored_at=self.identity.restored_at,
            founders=self._founders,
            cluster_id=self.identity.cluster_id,
            membership=None if replica is None else replica.paxos.membership,
            refusal=refusal,
            sound_leader=bool(leads),
            newest=self.config.newest,
        )

    def greeted(self, connection: FramedProtocol, greeting: Greeting) -> None:
        if seeking := self._formation or self._recovery or self._joining:
            seeking.greeted(greeting)
        refusal = self._refusal(greeting)
        if not refusal and greeting.purpose == JOIN and (replica := self.replica):
            refusal = replica.admit(greeting.member, greeting.newest) or ""
        connection.send_frame(self.info(refusal).encode())
        if refusal or greeting.purpose in (ASK, JOIN) or self.peers is None:
            connection.close()
        else:
            self.peers.adopt(connection, greeting)

    def client_protocol(self) -> FramedProtocol:
        if self.server is None:
            raise Unavailable(self.absence)
        return self.server.protocol()

    def _refusal(self, greeting: Greeting) -> str:
        if greeting.purpose == ASK:
            return ""
        if self.peers is None:
            return self.absence
        if greeting.cluster_id != self.identity.cluster_id:
            return "it belongs to another cluster"
        if greeting.member.id == self.me.id:
            return "it has this node's own identity; was a data folder copied?"
        if greeting.purpose != JOIN and greeting.target_id != self.me.id:
            return f"the node there is {self.me.name}, under another identity"
        if not self.peers.has_room(greeting.member.id):
            return "too many nodes that are not members are connected to it"
        return ""

    def _listen(self) -> None:
        address = self.config.listen or self.config.address
        self._on_stop.append(self._network.listen(address, self._port.accept))

    def _identify(self) -> None:
        config, kind = self.config, type(self.machine)
        machine = f"{kind.__module__}:{kind.__qualname__}"
        stored = self.folder.identity
        identity = stored or Identity(f"{self._random.getrandbits(64):016x}", "", "", machine)
        if not identity.name:  # new, or just restored
            identity = evolve(
                identity, name=config.name, type=config.type, machine=identity.machine or machine
            )
        if identity.name != config.name:
            raise StartError(
                f"the data folder belongs to node {identity.name}, not {config.name}: "
                "check --name and --data-dir"
            )
        if identity.type != config.type:
            raise StartError(f"the data folder is that of a node of --type {identity.type}")
        if not same_machine(identity.machine, machine):
            raise StartError(f"the data folder was written by --machine {identity.machine}")
        founding = bool(config.cluster) and config.type != "read-only"
        self.me = Member(identity.id, config.name, config.address, config.type, founding)
        # An earlier release must refuse the folder before anything in it changes.
        self._save(evolve(identity, format=FORMAT))

    def _save(self, identity: Identity) -> None:
        if identity != self.folder.identity:
            self.folder.save(identity)
        self.identity = identity
        self._founders = Membership.decode(identity.founders) if identity.founders else None

    def _record_lease(self, worker: Worker, duration_s: float, done: Callable[[], object]) -> None:
        self.identity = evolve(self.identity, longest_term_s=duration_s)
        worker.run(partial(self.folder.save, self.identity), lambda _: done())

    def _serve(self, seeds: list[str]) -> None:
        config, clock, founders = self.config, self.clock, self._founders
        if founders is None:
            raise RuntimeError("a formed identity has no founders")
        self._formation = None
        founder = founders.get(self.me.id)
        self.me = evolve(self.me, voting=founder is not None and founder.voting)

        # After a restart, the acceptor waits out the longest lease that it may have granted.
        timing, before = Timing(config.time_scale), self.identity
        self._save(evolve(before, longest_term_s=max(before.longest_term_s, timing.lease_s)))

        state_worker = self._workers("state")
        state = State(self.folder.backend, state_worker, config.tuning)
        disk, worker = self.folder.disk, self._workers("log")
        log = AcceptorLog(disk, worker, clock, before.salt, state.checkpointed, config.tuning)
        executor = Executor(
            state, None if config.type == "witness" else self.machine, config.newest
        )
        greeting = Greeting(
            JOIN, self.me, before.cluster_id, newest=config.newest, etcd_url=config.etcd_url
        )
        self.peers = peers = Peers(
            greeting, founders, config.cluster, config.time_scale, clock, self._network, self.fail
        )
        origin = Origin(
            self.me,
            founders,
            config.cluster,
            before.cluster_id,
            before.restored_at,
            before.longest_term_s,
            partial(self._record_lease, state_worker),  # No vote should wait behind it.
        )
        logger = Logger("paxos.replica")
        self.replica = replica = Replica(
            origin, log, executor, peers, clock, self._random, timing, logger, self._observer
        )
        peers.attach(replica)
        self.group = Group(replica, self.identity)
        self.server = ClientServer(
            self.group,
            clock,
            self._workers("clients"),
            self._random,
            config.allowance.clients,
            config.allowance.buffer_bytes,
        )
        joining = Joining(greeting, replica.paxos, peers, clock, self._network, self.fail)
        self._on_stop += [peers.stop, replica.stop, self.server.stop, joining.stop]

        def loaded() -> None:
            if founder is not None:
                self._check_names(founders, replica.paxos.membership)
            if hazard := replica.admission.hazard():
                raise StartError(hazard)
            self._joining = joining
            joining.start([*seeds, *config.seeds])

        replica.start(loaded)
        peers.start()
        for callback in self.on_ready:
            callback()

    def _check_names(self, founders: Membership, membership: Membership) -> None:
        """A founder's --cluster names the founders, or the members that it now knows."""
        known = [sorted(member.name for member in each.members) for each in (founders, membership)]
        if self.config.cluster and sorted(self.config.cluster) not in known:
            raise StartError(
                f"the data folder belongs to another cluster, founded by {', '.join(known[0])}: "
                "start it with its first --cluster line, and add nodes with --join"
            )
