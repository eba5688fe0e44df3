"""The acceptor: the memory of Paxos.

1. It promises a ballot unless it has promised a higher one. One promise covers every slot.
2. It accepts a value unless it has promised a higher ballot. Accepting also promises.
3. Nothing alters a released slot.

Each change goes to the journal. `voter.py` holds back a Promise or an Accepted until the journal
has been synced.
"""

from collections.abc import Mapping
from typing import Protocol

from paxos.consensus.ballot import NO_BALLOT, Ballot, Vote
from paxos.consensus.messages import Accept, Accepted, Nack, Prepare, Promise
from paxos.tuning import PRODUCTION

MAX_VOTES = 4096
MAX_VOTE_BYTES = 48 * 2**20


class Journal(Protocol):
    """Where an acceptor records what it must remember after a crash."""

    def promise(self, ballot: Ballot) -> None: ...
    def accept(self, slot: int, ballot: Ballot, value: bytes) -> None: ...
    def learn(self, slot: int, value: bytes) -> None: ...
    def release(self, through: int) -> None: ...
    def skip(self, through: int) -> None: ...


class Acceptor:
    def __init__(
        self,
        journal: Journal,
        promised: Ballot = NO_BALLOT,
        released: int = 0,
        votes: Mapping[int, tuple[Ballot, bytes]] | None = None,
        promise_bytes: int = PRODUCTION.promise_bytes,
    ) -> None:
        self._journal, self._promise_bytes = journal, promise_bytes
        self.promised = promised
        self.released = released
        # The slots above the released prefix.
        self.votes = {slot: Vote(*vote) for slot, vote in (votes or {}).items()}
        self._vote_bytes = sum(len(vote.value) for vote in self.votes.values())
        # The highest slot accepted or released. It rises before the sync, never after.
        self.top = max(self.votes, default=released)

    def handle_prepare(self, prepare: Prepare) -> Promise | Nack:
        if prepare.ballot < self.promised:
            return Nack(prepare.ballot, self.promised)
        if prepare.ballot > self.promised:
            self.promised = prepare.ballot
            self._journal.promise(prepare.ballot)
        votes: list[tuple[int, Ballot, bytes]] = []
        size = 0
        for slot, vote in sorted(self.votes.items()):
            if size > self._promise_bytes:
                return Promise(prepare.ballot, self.released, tuple(votes), slot, prepare.first)
            if slot >= prepare.first:
                votes.append((slot, vote.ballot, vote.value))
                size += len(vote.value)
        return Promise(prepare.ballot, self.released, tuple(votes), 0, prepare.first)

    def handle_accept(self, accept: Accept) -> Accepted | Nack | None:
        """None means that there is no room, which is as if the Accept had been lost."""
        ballot, slot = accept.ballot, accept.slot
        if ballot < self.promised:
            return Nack(ballot, self.promised)
        if slot <= self.released:
            if ballot > self.promised:
                self._journal.promise(ballot)
        elif slot not in self.votes or self.votes[slot].ballot != ballot:
            if not self._has_room(slot):
                return None
            self._forget(slot)
            self.votes[slot] = Vote(ballot, accept.value)
            self._vote_bytes += len(accept.value)
            self.top = max(self.top, slot)
            self._journal.accept(slot, ballot, accept.value)
        self.promised = ballot
        return Accepted(ballot, slot)

    def release_vote(self) -> None:
        """The next slot was released with the value that this acceptor holds."""
        self._advance(self.released + 1)
        self._journal.release(self.released)

    def release_value(self, value: bytes) -> None:
        """The next slot was released with a value fetched from a peer."""
        self._journal.learn(self.released + 1, value)
        self.release_vote()

    def skip(self, through: int) -> None:
        """A snapshot covers these slots. The promise and all later votes stand."""
        for slot in [slot for slot in self.votes if slot < through]:
            self._forget(slot)
        self._advance(through)
        self._journal.skip(through)

    def _advance(self, slot: int) -> None:
        self._forget(slot)
        self.released = slot
        self.top = max(self.top, slot)

    def _forget(self, slot: int) -> None:
        if vote := self.votes.pop(slot, None):
            self._vote_bytes -= len(vote.value)

    def _has_room(self, slot: int) -> bool:
        # The next slot always fits, so a full acceptor cannot block the log.
        roomy = len(self.votes) < MAX_VOTES and self._vote_bytes < MAX_VOTE_BYTES
        return roomy or slot == self.released + 1
