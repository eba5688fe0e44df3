"""The learner: it hands out released slots, once each and in order.

When the leader of ballot b announces a released prefix, a local vote counts only if it was cast
at b. Any other vote may hold a value that lost, so that slot is fetched from a peer.
"""

from collections.abc import Iterator

from paxos.consensus.acceptor import Acceptor
from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.consensus.messages import Fetched


class Learner:
    def __init__(self, acceptor: Acceptor) -> None:
        self._acceptor = acceptor
        self._ballot = NO_BALLOT
        self._through = 0

    @property
    def behind(self) -> bool:
        """Whether an announced slot is still missing."""
        return self._acceptor.released < self._through

    def handle_announcement(self, ballot: Ballot, through: int) -> None:
        if (ballot, through) > (self._ballot, self._through):
            self._ballot, self._through = ballot, through

    def from_votes(self) -> Iterator[tuple[int, bytes]]:
        acceptor = self._acceptor
        while acceptor.released < self._through:
            vote = acceptor.votes.get(acceptor.released + 1)
            if vote is None or vote.ballot != self._ballot:
                return
            acceptor.release_vote()
            yield acceptor.released, vote.value

    def from_peer(self, fetched: Fetched) -> Iterator[tuple[int, bytes]]:
        for slot, value in enumerate(fetched.values, fetched.first):
            if slot == self._acceptor.released + 1:
                self._acceptor.release_value(value)
                yield slot, value
