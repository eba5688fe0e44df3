"""A machine that runs one production Node, and everything that can happen to it."""

import errno
from collections.abc import Callable, Collection, Mapping
from functools import partial
from random import Random
from typing import NoReturn

from attrs import evolve

from paxos.consensus.messages import Grant, Message
from paxos.consensus.participant import Participant
from paxos.documents.store import DocumentStore
from paxos.errors import StartError
from paxos.formats.versions import VersionError
from paxos.node.config import Config
from paxos.node.node import Node
from paxos.replica import Replica
from paxos.replica.turn import Slots, Step
from paxos.sim.audit import Subject
from paxos.sim.disk import Folder
from paxos.sim.mail import Letter
from paxos.sim.network import Interface
from paxos.sim.scheduler import Halt, Process, Violation
from paxos.sim.worker import Worker
from paxos.sim.world import World
from paxos.storage.disk import Damage


class Host:
    """It is also its replica's `Observer`, which reports to the audit and obeys the mail rules."""

    def __init__(self, world: World, hosts: Mapping[str, "Host"], config: Config) -> None:
        self.world, self._hosts, self.config, self.name = world, hosts, config, config.name
        self.folder = Folder()
        self.clock_rate = 1.0
        self.sync_s = 0.0005  # The mean time that a worker's job takes.
        self.steady_disk = False  # Whether every job takes just that long.
        self.damaged = False  # Whether the node has cause to report damage.
        self.large = False  # Whether its state counts as too large to check before it votes.
        self.scrapped = False
        self.workers: dict[str, Worker] = {}
        self.life = Process(world.scheduler, self.name)
        self.life.alive = False
        self._node: Node | None = None
        self._identities: set[str] = set()  # All that it has had.
        self._random = Random(world.random.getrandbits(64))

    @property
    def up(self) -> bool:
        return self.life.alive

    @property
    def serving(self) -> bool:
        """Whether it is up and has found its cluster."""
        return self.up and self._node is not None and self._node.replica is not None

    @property
    def identity(self) -> str:
        """That of its folder, if it has one."""
        return self.folder.identity.id if self.folder.identity else ""

    @property
    def replica(self) -> Replica:
        if self._node is None or self._node.replica is None:
            raise RuntimeError(f"{self.name} runs no replica")
        return self._node.replica

    @property
    def paxos(self) -> Participant:
        return self.replica.paxos

    # Observing

    def sending(self, to: Collection[str], message: Message) -> Collection[str]:
        self.world.audit.sending(self._subject, list(to), message)
        if isinstance(message, Grant) and message.duration_s > self.paxos.timing.shortest_lease_s:
            recorded = self.folder.identity
            if not recorded or message.duration_s > recorded.longest_term_s:
                raise Violation(f"{self.name} granted a longer lease than a restart would wait out")
        if not self.world.mail.rules:
            return to
        return [each for each in to if self._lets_through(each, message)]

    def receiving(self, message: Message, handle: Step) -> None:
        self.world.audit.receiving(self._subject, message, handle)

    def applying(self, slots: Slots) -> Slots:
        yield from self.world.audit.applying(self._subject, slots)
        self.show_checkpoint()

    def show_checkpoint(self) -> None:
        sound = self.config.type != "witness" and not self.damaged
        self.world.audit.saw_checkpoint(self.name, self.folder.backend.rows, sound)

    def receive(self, sender: str, message: Message) -> None:
        """Hand a message to its present process, past all rules and cuts."""
        if self._node and self._node.peers:
            self.world.scheduler.after(
                0.0, partial(self._node.peers.deliver, sender, message), self.life
            )

    def created(self, replica: Replica) -> None:
        self._subject = Subject(self.name, self.life, replica)
        self._identities.add(replica.id)
        self.world.audit.recovered(self._subject)

    def _lets_through(self, to: str, message: Message) -> bool:
        host = next((each for each in self._hosts.values() if to in each._identities), None)
        sender = self._subject.replica.id

        def deliver() -> None:
            if host and host.serving and host.replica.id == to:
                host.receive(sender, message)

        return not host or self.world.mail.lets_through(
            Letter(self.name, host.name, message, deliver)
        )

    # What can happen to it

    def start(self) -> None:
        if not self.up and not self.scrapped:
            self.world.note(f"{self.name} starts")
            self._run(Node.start)

    def _run(self, begin: Callable[[Node], object]) -> None:
        self.life = life = Process(self.world.scheduler, self.name, self._failed)
        life.set_clock(self._random.uniform(0, 1000), self.clock_rate)
        self.workers = {}
        self.folder.backend.reopen()
        self.folder.backend.checked = not self.large
        self._node = node = Node(
            self.config,
            self.folder,
            DocumentStore(),
            life,
            Interface(self.world.network, life),
            self._worker,
            Random(self._random.getrandbits(64)),
            self._fail,
            self,
        )
        life.step(self.folder.disk.sync_folder)  # As the real folder does when it is opened.
        life.step(partial(begin, node))

    def restart_joining(self) -> None:
        """As an operator does when told that the founding line will no longer do."""
        seeds = tuple(host.config.address for host in self._hosts.values() if host is not self)
        self.config = evolve(self.config, cluster={}, join=seeds)
        self.kill()
        self.start()

    def kill(self) -> None:
        """kill -9. Unsynced writes stay in the page cache, for a later power cut to lose."""
        self._die("is killed", silently=False)

    def cut_power(self, survival: float = 0.0) -> None:
        """`survival` is the chance that each unsynced sector is on the disk anyway."""
        self._die("loses power", silently=True)
        self.folder.disk.lose_power(self._random, survival)

    def restart(self) -> None:
        self.cut_power()
        self.start()

    def terminate(self) -> None:
        """SIGTERM."""

        def stop(node: Node) -> None:
            node.stop()
            self._die("has stopped", silently=False)

        if (node := self._node) is not None:
            self.world.scheduler.after(0.0, lambda: node.hand_over(partial(stop, node)), self.life)

    def upgrade(self) -> None:
        """From its next start, it runs a release that supports one more cluster version."""
        self.config = evolve(self.config, newest=self.config.newest + 1)

    def wipe(self) -> None:
        self._die("loses its disk", silently=True)
        self.world.counters["disks_wiped"] += 1
        self.folder, self.damaged = Folder(), False

    def scrap(self) -> None:
        """Wipe it, never to start again."""
        self.scrapped = True
        self.wipe()

    def die_at_disk(self, operations: int, survival: float | None) -> None:
        """Die just before a later disk operation: killed or, with `survival`, by a power cut."""

        def count() -> None:
            nonlocal operations
            operations -= 1
            if operations < 0:
                self.spare_disk()
                self.world.counters["deaths_at_the_disk"] += 1
                self.kill() if survival is None else self.cut_power(survival)
                raise Halt

        self.folder.disk.before_change = count

    def spare_disk(self) -> None:
        self.folder.disk.before_change = lambda: None

    def pause(self) -> None:
        self.life.paused = True

    def resume(self) -> None:
        self.life.resume(self._random)

    def hold_syncs(self) -> None:
        """Nothing more reaches the acceptor log's files until `release_syncs` or a restart."""
        self.workers["log"].hold()

    def release_syncs(self) -> None:
        self.workers["log"].release()

    def checkpoint(self) -> None:
        """Run the cluster until all that this node has applied is in a checkpoint."""
        done: list[bool] = []
        life = self.life
        life.step(lambda: self.replica.checkpoints.when_current(lambda: done.append(True)))
        self.world.wait(lambda: done or not life.alive)
        if not done and not self.scrapped:  # It was in the middle of a hand-over.
            self.start()
            self.world.wait(lambda: self.serving or self.scrapped)
            self.checkpoint()

    def _worker(self, name: str) -> Worker:
        def duration_s() -> float:
            return self.sync_s if self.steady_disk else self._random.expovariate(1 / self.sync_s)

        return self.workers.setdefault(name, Worker(self.life, duration_s))

    def _die(self, how: str, silently: bool) -> None:
        if self.up:
            self.world.note(f"{self.name} {how}")
            if self.serving:
                self.world.counters.update(self.replica.counters)
            self.life.alive, self._node = False, None
            self.world.network.drop_sockets(self.life, silently)

    def _fail(self, error: Exception) -> NoReturn:
        self._failed(error)
        raise Halt

    def _failed(self, error: Exception) -> None:
        voters = self.world.audit.membership.voters
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            self.world.counters["full_disk_stops"] += 1
            self._die("stops: its disk is full", silently=False)
        elif isinstance(error, Damage) and self._node is not None and self._has_cause():
            casualty = self._node.casualty(error)
            self._die(f"stops: {error}", silently=False)
            self.world.counters["damage_found"] += 1
            self._after_death(lambda node: node.recover(casualty, self._set_aside))
        elif isinstance(error, StartError) and "in place of --cluster" in str(error):
            self._die(f"stops: {error}", silently=False)
            self.world.scheduler.after(0.01, self.restart_joining)
        elif isinstance(error, StartError) and "no other node is known" in str(error):
            self._die(f"stops: {error}", silently=False)
        elif isinstance(error, VersionError) and self.identity not in voters:
            self._die(f"stops: {error}", silently=False)  # The version rose before it got in.
            self.upgrade()
            self._after_death(Node.start)
        else:
            raise Violation(f"{self.name} stopped with {error!r}") from error

    def _has_cause(self) -> bool:
        """It may also have copied a replica that was made to differ, or all the voters may have."""
        members = self.world.audit.membership.members
        voters = [self._hosts[member.name] for member in members if member.may_lead]
        return self.damaged or self.strayed or all(voter.strayed for voter in voters)

    @property
    def strayed(self) -> bool:
        """Whether its state has the row that `losses.stray` writes."""
        return self.serving and self.replica.state.table("machine").get(b"stray") is not None

    def _set_aside(self, seeds: list[str]) -> None:
        self._die("sets its folder aside", silently=False)
        self.world.counters["folders_set_aside"] += 1
        self.folder.set_aside()
        self.damaged = False
        self._after_death(lambda node: node.start(seeds))

    def _after_death(self, begin: Callable[[Node], object]) -> None:
        def run() -> None:
            if not self.up and not self.scrapped:
                self._run(begin)

        self.world.scheduler.after(0.0, run)
