"""Telling the acceptors what is released. Only promptness rests on this, never safety.

Every Accept carries the news. A message of its own would keep a follower busy just as the next
Accept arrives, so it goes at once only to those who ask, and to the rest if no Accept follows.
"""

from functools import partial
from typing import TYPE_CHECKING

from paxos.consensus.messages import Accept, Accepted, Released
from paxos.consensus.proposer import Proposer

if TYPE_CHECKING:
    from paxos.node.replica import Replica

ANNOUNCE_S = 0.005


class Announcer:
    def __init__(self, replica: "Replica", proposer: Proposer) -> None:
        self._replica, self._proposer = replica, proposer
        self._announced = 0  # to everyone
        self._eager: dict[str, int] = {}  # what each was last told on its own
        self._timer_set = False

    def sending(self, accept: Accept) -> None:
        self._announced = accept.released

    def handle_accepted(self, acceptor: str, accepted: Accepted) -> None:
        if not accepted.eager:
            self._eager.pop(acceptor, None)
        elif acceptor != self._replica.id:
            self._eager.setdefault(acceptor, 0)
            if accepted.slot <= self._proposer.released:
                self.tell_soon()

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
            untold = [
                peer
                for peer in replica.membership.acceptors
                if peer != replica.id and self._eager.get(peer, 0) < released
            ]
            replica.broadcast(untold, Released(self._proposer.ballot, released))

    def _waited(self, released: int) -> None:
        self._timer_set = False
        if self._announced < released:
            self.tell_now()
        else:
            self.tell_soon()
