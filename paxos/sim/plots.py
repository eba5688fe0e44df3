"""Faults of several steps, in an order that single faults seldom fall into by chance."""

from collections.abc import Callable
from functools import partial

from paxos.consensus import messages
from paxos.consensus.membership import is_membership
from paxos.sim.cluster import Cluster
from paxos.sim.host import Host
from paxos.sim.losses import Losses
from paxos.sim.mail import Letter
from paxos.sim.scheduler import Event

_NEWS = (messages.Released, messages.Heartbeat, messages.Fetched)


class Plots:
    def __init__(
        self, cluster: Cluster, losses: Losses, later: Callable[[float, Event], object]
    ) -> None:
        self._cluster, self._losses, self._later = cluster, losses, later
        self._random = cluster.random
        self._busy_until = 0.0
        self._impatient = cluster.client(timeout_s=0.1)

    def lag(self, host: Host) -> None:
        """Make it miss a stretch of the log, and then be slow to catch up."""
        host.kill()
        self._later(self._random.uniform(0.05, 0.5), host.start)
        rule = self._cluster.mail.hold((messages.Fetched, messages.Chunk), to=[host.name])
        self._later(self._random.uniform(0.5, 3), rule.lift)

    def take_turns(self, host: Host) -> None:
        """One follower is away, then another as the first returns; then the leader's disk goes."""
        leader, now = self._cluster.leader(), self._cluster.scheduler.now
        others = [each for each in self._cluster.hosts.values() if each is not leader]
        if not leader or len(others) < 2 or now < self._busy_until:
            return
        first, second = self._random.sample(others, 2)
        away_s, behind_s = self._random.uniform(0.5, 1.2), self._random.uniform(0.1, 0.5)
        self._busy_until = now + away_s + behind_s + 1
        first.kill()
        slow = self._cluster.mail.hold(messages.Fetch, sender=[first.name])
        self._later(away_s, second.kill)
        self._later(away_s, first.start)
        self._later(away_s + behind_s, slow.lift)
        self._later(away_s + behind_s + 0.4, partial(self._losses.wipe, leader))
        self._later(away_s + behind_s + 0.4, second.start)

    def hush_changes(self) -> None:
        """From now on, the others are slow to hear that a change of members has been released."""

        def action(letter: Letter) -> bool:
            if self._cluster.scheduler.now >= self._busy_until:
                quiet_s = self._random.uniform(0.05, 0.3)
                self._busy_until = self._cluster.scheduler.now + quiet_s
                kinds = self._random.choice((_NEWS, (*_NEWS, messages.Prepare)))
                rule = self._cluster.mail.hold(kinds, [letter.sender])
                self._later(quiet_s, rule.lift)
            return True

        mail = self._cluster.mail
        mail.hold(messages.Accept, where=lambda accept: is_membership(accept.value), action=action)

    def lose_vote(self) -> None:
        """The leader alone hears of a write, tells the others its floor, and loses power."""
        cluster = self._cluster
        cluster.scheduler.run(0.2, partial(getattr, self._impatient.save("doomed", 0), "done"))
        if leader := cluster.leader():
            rule = cluster.mail.drop((messages.Accept, messages.Forward), [leader.name])
            leader.hold_syncs()
            self._impatient.save("doomed", 1)
            cluster.run(0.11)
            leader.restart()
            rule.lift()
            cluster.run(0.5)
