"""How soon a leader tells the followers of a release. It announces only what it released itself.

Every Accept carries the news. A message of its own, or a slot to apply, would keep a follower busy
just as the next Accept arrives. So only an *eager* follower, where somebody waits, is hurried.
"""

from functools import partial

from attrs import Factory, define

from paxos.consensus.messages import Hurry, Released, Report
from paxos.consensus.proposer import Proposer
from paxos.consensus.runtime import Runtime

ANNOUNCE_S = 0.005  # If no Accept follows a release within this time, everyone is told.


@define(eq=False)
class Announcer:
    _proposer: Proposer
    _followers: list[str]
    _runtime: Runtime
    announced: int = 0  # to everyone
    _eager: dict[str, int] = Factory(dict)  # what each was last told on its own
    _timer_set: bool = False

    def handle_hurry(self, follower: str, hurry: Hurry) -> None:
        if follower in self._followers:
            self._eager.setdefault(follower, hurry.applied)
            self.tell_soon()

    def handle_report(self, follower: str, report: Report) -> None:
        if report.eager and follower in self._followers:
            self._eager.setdefault(follower, 0)
        else:
            self._eager.pop(follower, None)

    def tell_soon(self) -> None:
        released = self._proposer.released
        if released <= self.announced:
            return
        if untold := [peer for peer, told in self._eager.items() if told < released]:
            self._eager |= dict.fromkeys(untold, released)
            self._runtime.send(untold, Released(self._proposer.ballot, released))
        if not self._timer_set:
            self._timer_set = True
            self._runtime.later(ANNOUNCE_S, partial(self._waited, released))

    def tell_now(self) -> None:
        released = self._proposer.released
        if released > self.announced:
            self.announced = released
            untold = [peer for peer in self._followers if self._eager.get(peer, 0) < released]
            self._runtime.send(untold, Released(self._proposer.ballot, released))

    def _waited(self, released: int) -> None:
        self._timer_set = False
        if self.announced < released:
            self.tell_now()
        else:
            self.tell_soon()
