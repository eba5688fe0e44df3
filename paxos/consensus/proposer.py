"""The proposer of one ballot.

1. Phase 1 runs once, for every slot above the released prefix.
2. In each slot it must propose the value of the highest-ballot vote among a majority's promises.
3. A slot is *chosen* when a majority has accepted it. It is *released* when all earlier slots
   are, and every lease holder named by that majority has accepted it, has been invalidated, or
   has run out of time. So no replica can still be serving the old value.
4. It proposes nothing past a membership change: later slots belong to the new voters.
"""

from collections.abc import Collection, Iterator
from math import inf

from attrs import Factory, define

from paxos.consensus.ballot import NO_OP, Ballot, Vote
from paxos.consensus.membership import is_majority, is_membership
from paxos.consensus.messages import Accept, Accepted, Invalidated, Prepare, Promise
from paxos.consensus.timing import DRIFT_MARGIN


@define
class Proposal:
    value: bytes
    accepted_by: set[str] = Factory(set)
    holders: dict[str, float] = Factory(dict)  # when each named holder's grants run out
    chosen_at: float | None = None


class Proposer:
    def __init__(self, ballot: Ballot, voters: Collection[str], released: int = 0) -> None:
        self.ballot = ballot
        self.voters = voters
        self.released = released
        self.proposals: dict[int, Proposal] = {}  # the slots in flight, in order
        self.next_slot = released + 1
        self.closed = False  # by a membership change
        self.must_learn = released  # the longest released prefix in any promise
        self._promised_by: set[str] = set()
        self._highest: dict[int, Vote] = {}
        self._asked_from: dict[str, int] = {}  # where each acceptor's next page of votes begins
        self._unreported: dict[str, range] = {}  # the slots that each promise is silent on
        self.invalidated: dict[str, int] = {}

    # Phase 1

    def prepare(self) -> Prepare:
        return Prepare(self.ballot, self.released + 1)

    def handle_promise(self, acceptor: str, promise: Promise) -> Prepare | None:
        """Returns a further Prepare if that acceptor has more votes to report."""
        if promise.ballot != self.ballot:
            return None
        # A Prepare that was sent before a restart may have asked from a later slot.
        if promise.first > self._asked_from.get(acceptor, self.released + 1):
            return None
        self.must_learn = max(self.must_learn, promise.released)
        for slot, ballot, value in promise.passed + promise.votes:
            if slot not in self._highest or ballot > self._highest[slot].ballot:
                self._highest[slot] = Vote(ballot, value)
        earlier = self._unreported.get(acceptor, range(0))
        self._unreported[acceptor] = range(
            max(earlier.start, promise.passed_through + 1), max(earlier.stop, promise.released + 1)
        )
        if promise.more:
            self._asked_from[acceptor] = max(promise.more, self._asked_from.get(acceptor, 0))
            return Prepare(self.ballot, promise.more)
        self._promised_by.add(acceptor)
        return None

    def may_recover(self, released: int) -> bool:
        # Acceptors forget their votes in released slots, which would therefore look empty.
        return is_majority(self._promised_by, self.voters) and released >= self.must_learn

    def deduce(self, released: int, chosen: int) -> Iterator[bytes]:
        """The values of the next slots, where only a witness's votes are left to tell.

        The slots through `chosen` must have been chosen before this ballot's Prepare left. Then
        the highest vote among a majority's is the chosen value.
        """
        passed = max([each.start - 1 for each in self._unreported.values()], default=0)
        for slot in range(released + 1, min(chosen, passed) + 1):
            reported = [each for each in self._promised_by if slot not in self._unreported[each]]
            if not is_majority(reported, self.voters) or slot not in self._highest:
                return
            yield self._highest[slot].value
            if is_membership(self._highest[slot].value):
                return

    def recover(self, released: int) -> list[Accept]:
        """End phase 1: propose again whatever may have been chosen, and no-ops in the holes."""
        self.released, self.next_slot = released, released + 1
        highest, self._highest = self._highest, {}
        last = max(highest, default=0)
        accepts = []
        while self.next_slot <= last and not self.closed:
            vote = highest.get(self.next_slot)
            accepts.append(self.propose(vote.value if vote else NO_OP))
        return accepts

    # Phase 2

    def propose(self, value: bytes) -> Accept:
        slot = self.next_slot
        self.next_slot += 1
        self.proposals[slot] = Proposal(value)
        self.closed = is_membership(value)
        return self.accept(slot)

    def accept(self, slot: int) -> Accept:
        return Accept(self.ballot, slot, self.proposals[slot].value, self.released)

    def handle_accepted(self, acceptor: str, accepted: Accepted, now: float) -> bool:
        """Returns whether the slot is chosen, and awaits its release."""
        proposal = self.proposals.get(accepted.slot)
        if proposal is None or accepted.ballot != self.ballot:
            return False
        proposal.accepted_by.add(acceptor)
        if proposal.chosen_at is None and acceptor in self.voters:
            for holder, left_s in accepted.holders:
                deadline = now + left_s * (1 + DRIFT_MARGIN)
                if deadline > proposal.holders.get(holder, -inf):
                    proposal.holders[holder] = deadline
            if is_majority(proposal.accepted_by, self.voters):
                proposal.chosen_at = now
        return proposal.chosen_at is not None

    # Release

    def handle_invalidated(self, holder: str, invalidated: Invalidated) -> None:
        self.invalidated[holder] = max(invalidated.slot, self.invalidated.get(holder, 0))

    def awaited(self, slot: int, now: float) -> dict[str, float]:
        """The holders that may still read past this slot unawares, and until when."""
        proposal, awaited = self.proposals[slot], {}
        for holder, deadline in proposal.holders.items():
            knows = holder in proposal.accepted_by or self.invalidated.get(holder, 0) >= slot
            if not knows and now < deadline:
                awaited[holder] = deadline
        return awaited

    def chosen(self) -> list[tuple[int, float]]:
        """The chosen slots, and when. Only these may be invalidated: a holder that restarts
        forgets an Invalidate, and must then be told of the slot by a majority's floors."""
        return [(s, p.chosen_at) for s, p in self.proposals.items() if p.chosen_at is not None]

    def release(self, now: float) -> bool:
        """Extend the released prefix as far as it goes. Returns whether it grew."""
        before = self.released
        while proposal := self.proposals.get(self.released + 1):
            if proposal.chosen_at is None or self.awaited(self.released + 1, now):
                break
            self.released += 1
            del self.proposals[self.released]
        return self.released > before
