"""How soon followers hear of a release, and apply it. Safety never rests on this.

Every Accept carries the news. A message of its own, or a slot to apply, would keep a follower busy
just as the next Accept arrives. So only an *eager* follower, where somebody waits, is hurried.
"""

from functools import partial
from typing import TYPE_CHECKING

from paxos.consensus.messages import Accept, Grant, Hurry, Released
from paxos.consensus.proposer import Proposer

if TYPE_CHECKING:
    from paxos.replica import Replica

ANNOUNCE_S = 0.005  # If no Accept follows a release within this time, everyone is told.
PUT_OFF_BYTES = 4096  # Small slots are applied several at once, up to this much.
_SLOT_BYTES = 256
EAGER_TICKS = 10


class Announcer:
    """The leader's side."""

    def __init__(self, replica: "Replica", proposer: Proposer) -> None:
        self._replica, self._proposer = replica, proposer
        self._announced = 0  # to everyone
        self._eager: dict[str, int] = {}  # what each was last told on its own
        self._timer_set = False

    def sending(self, accept: Accept) -> None:
        self._announced = accept.released

    def handle_hurry(self, follower: str, hurry: Hurry) -> None:
        self._eager.setdefault(follower, hurry.applied)
        self.tell_soon()

    def handle_grant(self, follower: str, grant: Grant) -> None:
        replica = self._replica
        if grant.eager and follower != replica.id and follower in replica.membership.acceptors:
            self._eager.setdefault(follower, 0)
        else:
            self._eager.pop(follower, None)

    def tell_soon(self) -> None:
        released = self._proposer.released
        if released <= self._announced:
            return
        if untold := [peer for peer, told in self._eager.items() if told < released]:
            self._eager |= dict.fromkeys(untold, released)
            self._replica.broadcast(untold, Released(self._proposer.ballot, released))
        if not self._timer_set:
            self._timer_set = True
            self._replica.later(ANNOUNCE_S, partial(self._waited, released))

    def tell_now(self) -> None:
        replica, released = self._replica, self._proposer.released
        if released > self._announced:
            self._announced = released
            others = replica.other_acceptors()
            untold = [peer for peer in others if self._eager.get(peer, 0) < released]
            replica.broadcast(untold, Released(self._proposer.ballot, released))

    def _waited(self, released: int) -> None:
        self._timer_set = False
        if self._announced < released:
            self.tell_now()
        else:
            self.tell_soon()


class Listener:
    """The follower's side."""

    def __init__(self, replica: "Replica") -> None:
        self._replica = replica
        self.eager_ticks = 0  # counts down from when somebody last waited
        self.put_off_bytes = 0  # of the Accepts whose news is yet to be acted on

    def hurry(self) -> None:
        """A write, a watch, a read or a learner here awaits a slot, and more are likely to."""
        was_eager, self.eager_ticks = self.eager_ticks, EAGER_TICKS
        replica = self._replica
        if not was_eager and not replica.leader:
            if leader := replica.campaign.leader():
                replica.send(leader, Hurry(replica.executor.applied))
            replica.flush_soon()  # for what was put off

    def tick(self) -> None:
        if self._replica.executor.watching:
            self.hurry()
        elif self.eager_ticks:
            self.eager_ticks -= 1
        self.apply_if_due(1)  # or catch-up would take these slots for missed, and fetch them

    def handle_accept(self, accept: Accept) -> None:
        self._replica.learner.handle_announcement(accept.ballot, accept.released)
        if self.eager_ticks:
            self._replica.apply_announced()
        else:
            self.put_off_bytes += len(accept.value) + _SLOT_BYTES

    def apply_if_due(self, least_bytes: int = PUT_OFF_BYTES) -> None:
        due = self.put_off_bytes >= (1 if self.eager_ticks else least_bytes)
        if due and not self._replica.leader:  # a leader applies only what it has released
            self._replica.apply_announced()
