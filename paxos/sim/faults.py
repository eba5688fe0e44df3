"""The faults that a seed deals out. Each run uses only some kinds, so that each gets its turn."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

from paxos.consensus import messages
from paxos.consensus.timing import DRIFT_MARGIN
from paxos.sim.cluster import Cluster
from paxos.sim.host import Host
from paxos.sim.losses import Losses
from paxos.sim.mail import Letter, Rule
from paxos.sim.operator import Operator
from paxos.sim.plots import Plots
from paxos.sim.scheduler import Event
from paxos.sim.workload import Workload

_PIVOTAL = (
    *(messages.Prepare, messages.Promise, messages.Accept, messages.Accepted, messages.Released),
    *(messages.Invalidate, messages.Invalidated, messages.Fetched, messages.Chunk),
)
_OTHER = (
    messages.Heartbeat,
    messages.Grant,
    messages.LeaseRequest,
    messages.Forward,
    messages.Hurry,
)
_CENSORED = (
    (messages.Accept,),
    (messages.Accept,),
    (messages.Accept, messages.Invalidate),
    (messages.Accept, messages.Invalidate, messages.Released, messages.Heartbeat),
    (messages.Accept, messages.Prepare, messages.Nack, messages.Heartbeat),
    (messages.Accepted,),
    (messages.Prepare, messages.Nack),
    (messages.Promise,),
    (messages.Released, messages.Heartbeat, messages.Fetched),
    (messages.Fetched,),
    (messages.LeaseRequest,),
    (messages.Grant,),
)


class Faults:
    def __init__(self, cluster: Cluster, workload: Workload, grow_to: int = 0) -> None:
        """Nodes join from the start, until there are `grow_to`."""
        self._cluster, self._grow_to = cluster, grow_to
        self._random = random = cluster.random
        self._active = True
        self.operator = operator = Operator(cluster, workload)
        self.losses = Losses(cluster, operator, self._mend)
        self.plots = plots = Plots(cluster, self.losses, self._later)
        self._hasty = random.random() < (0.7 if grow_to else 0.2)
        operator.on_change = self._after_change
        self._blows: list[Callable[[Host], None]] = [
            *(self.kill, self.cut_power, self.tear_write, self.pause, self.freeze_in_mid_step),
            *(self.isolate, self.cut_link, self.slow_disk, self.bounce),
        ]
        kinds: list[Callable[[Host], None]] = [
            *self._blows,
            *(self.blackout, self.terminate, self.partition, self.slow_link, self.reset),
            *(self.full_disk, self.drift, self.meddle, self.ambush, operator.transfer),
            *(self.usurp, self.censor, self.maroon, plots.lag, plots.take_turns),
            *(operator.join, operator.remove, self.upgrade, *self.losses.kinds),
        ]
        self._kinds = random.sample(kinds, random.randint(2, len(kinds) // 2))
        self._interval_s = random.choice((0.05, 0.15, 0.4))
        witnesses = any(each.config.type == "witness" for each in cluster.hosts.values())
        if random.random() < 0.5:
            # A storm keeps most nodes up and gives them different views, where Paxos is subtle.
            stormy = [self.usurp] * random.choice((0, 2, 6)) + [self.censor] * 6
            stormy += [self.bounce] * random.choice((0, 1, 3))
            stormy += [operator.join, operator.remove] * random.choice((0, 0, 1))
            self._kinds = stormy + self._kinds[:2]
            self._interval_s = random.choice((0.01, 0.02, 0.04))
        elif random.random() < 0.3:
            # A calm leaves time for one change to follow another, with some voters far behind.
            self._kinds = [
                plots.lag,
                self.kill,
                *random.sample([operator.remove, operator.join], 1),
            ]
            self._kinds += [plots.lag, random.choice(self.losses.kinds), *self._kinds[2:]]
            self._interval_s, self._hasty = random.choice((0.15, 0.3)), random.random() < 0.7
        elif random.random() < 0.15:
            self._kinds, self._hasty = [operator.join, operator.remove], True
        elif len(cluster.hosts) > 3 and random.random() < 0.2:
            self._kinds, self._hasty, self._interval_s = [operator.remove], True, 1.0
        elif random.random() < (0.7 if witnesses else 0.05):
            self._kinds, self._interval_s = [plots.take_turns], 0.05

    def start(self) -> None:
        network, random = self._cluster.network, self._random
        network.latency_s = random.choice((0.0001, 0.0005, 0.003, 0.01))
        network.loss = random.choice((0, 0, 0.003, 0.03))
        network.splits = random.choice((0, 0, 0.05))
        if random.random() < 0.15:
            network.rates = dict.fromkeys("abcdefgh", random.choice((10e6, 100e6)))
        if random.random() < 0.08:
            self.spread_out()
        for host in self._cluster.hosts.values():
            host.sync_s = random.choice((0.0002, 0.001, 0.005))
            host.large = random.random() < 0.3
            self.drift(host)
        if self._hasty and random.random() < 0.7:
            self.plots.hush_changes()
        self.grow()
        self._cluster.note("faults: " + ", ".join(sorted({kind.__name__ for kind in self._kinds})))
        self._later(random.choice((0.0, 0.8, 0.8)), self._strike)  # Some strike during formation.

    def stop(self) -> None:
        """Deal no more faults, and repair none."""
        self._active = False
        self._cluster.network.loss = 0.0
        self._cluster.network.rates = {}  # The limits on progress allow no time for transfers.
        self._cluster.mail.rules.clear()

    def _strike(self) -> None:
        random, leader = self._random, self._cluster.leader()
        hosts = list(self._cluster.hosts.values())
        self._later(random.expovariate(1 / self._interval_s), self._strike)
        victim = leader if leader and random.random() < 0.4 else random.choice(hosts)
        self._deal(random.choice(self._kinds), victim)

    def _deal(self, fault: Callable[[Host], None], host: Host) -> None:
        self._cluster.note(f"fault: {fault.__name__} {host.name}")
        self._cluster.counters["faults"] += 1
        fault(host)

    def _later(self, delay_s: float, event: Event) -> None:
        self._cluster.scheduler.after(delay_s, lambda: self._active and event())

    def _a_while_s(self) -> float:
        """Mostly around a lease or an election time-out, where the races are."""
        return self._random.choice((0.01, 0.1, 0.3, 0.3, 1.0)) * self._random.uniform(0.5, 1.5)

    def _mend(self, repair: Event) -> None:
        self._later(self._a_while_s(), repair)

    def _other(self, host: Host) -> str:
        others = [name for name in self._cluster.hosts if name != host.name]
        return self._random.choice(others or [host.name])

    # Processes

    def kill(self, host: Host) -> None:
        host.kill()
        self._mend(host.start)

    def cut_power(self, host: Host) -> None:
        host.cut_power(self._random.choice((0.0, 0.5, 0.9)))
        self._mend(host.start)

    def bounce(self, host: Host) -> None:
        """Back at once, while all that it granted and sent is still about."""
        self.kill(host) if self._random.random() < 0.5 else self.cut_power(host)
        host.start()

    def upgrade(self, host: Host) -> None:
        """Restart one node on the next release. Once all have it, the cluster's version rises."""
        oldest = min(self._cluster.hosts.values(), key=lambda each: each.config.newest)
        oldest.upgrade()
        self.bounce(oldest)

    def usurp(self, host: Host) -> None:
        """Campaign with no pre-vote. No safety rule may depend on there being one leader."""
        host = self._cluster[self._other(host)] if host is self._cluster.leader() else host
        if host.serving:
            take_over = messages.TakeOver(host.paxos.election.ballot)
            host.receive("", take_over)

    def maroon(self, host: Host) -> None:
        """Cut off a node, while all that granted it a lease forget so and hurry on."""
        self.isolate(host)
        for other in self._cluster.hosts.values():
            if other is not host:
                self.bounce(other)
        self._later(0.03, partial(self.usurp, self._cluster[self._other(host)]))

    def blackout(self, host: Host) -> None:
        for each in self._cluster.hosts.values():
            self.cut_power(each)

    def terminate(self, host: Host) -> None:
        host.terminate()
        self._keep_starting(host)

    def pause(self, host: Host) -> None:
        host.pause()
        self._mend(host.resume)

    def freeze_in_mid_step(self, host: Host) -> None:
        host.life.stall_s = self._a_while_s()

    def drift(self, host: Host) -> None:
        """The fastest clock gains on the slowest by just under the margin."""
        host.clock_rate = 1 + 0.48 * DRIFT_MARGIN * self._random.choice((-1, 0, 1))
        host.life.set_clock(host.life.reading, host.clock_rate)

    def _keep_starting(self, host: Host) -> None:
        for attempt in range(1, 8):
            self._later(0.003 * 3**attempt, host.start)

    # Disks

    def tear_write(self, host: Host) -> None:
        host.die_at_disk(self._random.randrange(8), self._random.choice((None, 0.0, 0.5, 0.9)))
        self._keep_starting(host)

    def slow_disk(self, host: Host) -> None:
        host.sync_s = self._random.choice((0.02, 0.1, 1.0))
        self._mend(partial(setattr, host, "sync_s", 0.001))

    def full_disk(self, host: Host) -> None:
        host.folder.disk.full = True
        self._mend(partial(setattr, host.folder.disk, "full", False))
        self._keep_starting(host)

    # The network

    def isolate(self, host: Host) -> None:
        self._cut([host.name], list(self._cluster.hosts))

    def partition(self, host: Host) -> None:
        names = list(self._cluster.hosts)
        side = self._random.sample(names, len(names) // 2)
        bridges = self._random.choice(([], [host.name]))
        self._cut(side, [name for name in names if name not in side + bridges])

    def cut_link(self, host: Host) -> None:
        self._cut([host.name], [self._other(host)])

    def _cut(self, one: list[str], other: list[str]) -> None:
        network = self._cluster.network
        before = network.cuts
        if self._random.random() < 0.5:
            one, other = other, one
        self._cluster.cut(one, other, both_ways=self._random.random() < 0.6)
        added = network.cuts - before
        self._cluster.note(f"cut: {' '.join(sorted(map('>'.join, added)))}")
        self._mend(lambda: network.set_cuts(network.cuts - added))

    def spread_out(self) -> None:
        """Put the nodes in distant sites, with round trips of up to 400 ms."""
        network, furthest_s = self._cluster.network, self._random.choice((0.03, 0.08, 0.2))
        network.jitter = self._random.choice((0.0, 0.3))
        self._cluster.counters["distant_sites"] += 1
        for one, other in combinations("abcdefgh", 2):
            delay_s = furthest_s * self._random.uniform(0.1, 1)
            network.distance[one, other] = network.distance[other, one] = delay_s

    def slow_link(self, host: Host) -> None:
        slow, link = self._cluster.network.slow, (host.name, self._other(host))
        slow[link] = self._a_while_s() / 2
        self._mend(partial(slow.pop, link, None))

    def reset(self, host: Host) -> None:
        for socket in list(self._cluster.network.sockets):
            if socket.process is host.life and self._random.random() < 0.5:
                socket.reset()

    def meddle(self, host: Host) -> None:
        """Lose, delay and repeat single messages of a few kinds."""

        def action(letter: Letter) -> bool:
            for _ in range(self._random.choice((0, 1, 1, 2))):
                self._later(self._a_while_s() * self._random.random(), letter.deliver)
            return self._random.random() < 0.2

        kinds = tuple(self._random.sample(_PIVOTAL + _OTHER, 3))
        sender, to = self._random.choice(((host.name, None), (None, host.name), (None, None)))
        self._mend(self._cluster.mail.hold(kinds, sender, to, action=action).lift)

    def censor(self, host: Host) -> None:
        """Keep some kinds of message from some nodes for a while. Half the time they come late."""
        random, names = self._random, list(self._cluster.hosts)
        some = random.sample(names, random.randint(1, max(1, len(names) - 1)))
        sender, to = ([host.name], some) if random.random() < 0.6 else (some, [host.name])
        rule = self._cluster.mail.hold(random.choice(_CENSORED), sender, to)
        self._mend(random.choice((rule.lift, rule.release)))

    def ambush(self, host: Host) -> None:
        """Strike one end of the next message of some kind, just as it is sent."""

        def action(letter: Letter) -> bool:
            rule.lift()
            victim = self._cluster[self._random.choice((letter.sender, letter.to))]
            delay_s = self._random.choice((0, 2 * self._cluster.network.latency_s))
            self._later(delay_s, partial(self._deal, self._random.choice(self._blows), victim))
            return True

        rule: Rule = self._cluster.mail.hold(self._random.choice(_PIVOTAL), action=action)

    # Membership

    def grow(self) -> None:
        if len(self._cluster.hosts) < self._grow_to:
            self.operator.join(self._cluster["a"])
            self._later(0.1, self.grow)

    def _after_change(self) -> None:
        """The worst moment to lose a disk or the power."""
        if self._active and self._hasty:
            hosts = list(self._cluster.hosts.values())
            leader = self._cluster.leader() or hosts[0]
            victim = self._random.choice((leader, hosts[0], self._random.choice(hosts)))
            self._later(0, partial(self._deal, self.losses.wipe, victim))
            if self._random.random() < 0.5:
                self._later(0, partial(self._deal, self.blackout, victim))
