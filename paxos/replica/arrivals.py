"""A large Accept on thin links: the followers wait for one another, and then all take it.

If the first to have it accepted at once, the slot would be chosen and the others would lose their
leases until their own copies had come. To Paxos, the wait is only a late message.
"""

from math import inf

from attrs import Factory, define

from paxos.consensus.messages import Accept
from paxos.consensus.participant import Participant
from paxos.replica.turn import Turn

SLOW_S = 0.1  # A follower that is later than the others by less than this keeps its lease anyway.


@define(eq=False)
class Arrivals:
    _paxos: Participant
    _turn: Turn
    _began_at: float = inf  # When the first part came of a frame that is still incomplete,
    _heard_at: float = -inf  # and the latest.
    _held: list[tuple[str, Accept]] = Factory(list)
    _held_until: float = 0.0

    @property
    def receiving(self) -> bool:
        """Whether a frame is part of the way in from the leader."""
        stalled = self._turn.now() - self._heard_at > self._paxos.timing.patience_s
        return self._began_at < inf and not stalled

    @property
    def expecting(self) -> bool:
        return self.receiving or bool(self._held)

    def hear_part(self) -> None:
        now = self._turn.now()
        self._began_at, self._heard_at = self._began_at if self.receiving else now, now

    def holds(self, proposer: str, accept: Accept) -> bool:
        """Later Accepts wait behind a held one, since they would raise this voter's floor too."""
        took_s, self._began_at = self._heard_at - self._began_at, inf
        if took_s > SLOW_S and not self._held:
            # No longer than this copy took, so that one poor link cannot hold up all the writes.
            self._held_until = self._turn.now() + took_s
        elif not self._held:
            return False
        self._held.append((proposer, accept))
        return True

    def due(self) -> list[tuple[str, Accept]]:
        if not self._held:
            return []
        paxos, reports = self._paxos, self._paxos.detector.answering()
        others = [peer for peer in paxos.voter.grantor.roster if peer != paxos.id]
        awaited = any(peer in reports and reports[peer].receiving for peer in others)
        if awaited and self._turn.now() < self._held_until:
            return []
        held, self._held = self._held, []
        return held
