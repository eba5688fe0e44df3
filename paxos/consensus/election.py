"""Deciding when to campaign. This is about progress only: Paxos is safe with any number of leaders.

A pre-vote comes before any Prepare, and a node that hears a live leader withholds it. So a node
that returns, or is half cut off, raises no ballot and unseats nobody.
"""

import math
from collections.abc import Collection
from random import Random

from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.consensus.membership import is_majority
from paxos.consensus.messages import PreVote, PreVoted
from paxos.consensus.timing import Timing

MAX_BACK_OFF = 8


class Election:
    def __init__(self, me: str, timing: Timing, random: Random, now: float) -> None:
        self._me, self._timing, self._random = me, timing, random
        self.ballot = NO_BALLOT  # of the last leader heard
        self._heard_at = -math.inf
        self._highest_round = 0
        self._attempt = 0
        self._supporters: set[str] | None = None
        self._failed_campaigns = 0
        self._spread = 1.0  # The time-out, in multiples of the shortest.
        self._deadline = 0.0
        self._in_phase_1 = False
        self.restart_timer(now)

    @property
    def deadline(self) -> float:
        """Phase 1 waits for syncs. One that is under way may be the first sign of a slow disk."""
        return self._deadline + (3 * self._timing.sync_s if self._in_phase_1 else 0.0)

    def leader(self, now: float) -> str:
        """The leader that this node hears, or ""."""
        return self.ballot.node if now - self._heard_at < self._timing.election_s else ""

    def hear_leader(self, ballot: Ballot, now: float) -> None:
        if ballot != self.ballot:
            self.ballot, self._failed_campaigns = ballot, 0
            self.restart_timer(now)
        self._heard_at, self._supporters = now, None
        self._in_phase_1, self._deadline = False, now + self._timing.election_s * self._spread

    def forget_leader(self) -> None:
        self._heard_at = -math.inf

    def restart_timer(self, now: float, in_phase_1: bool = False) -> None:
        # Backing off lets phase 1 finish even where it takes longer than a time-out.
        back_off = min(max(1, self._failed_campaigns), MAX_BACK_OFF)
        self._spread = self._random.uniform(1, 2) * back_off
        self._in_phase_1, self._deadline = in_phase_1, now + self._timing.election_s * self._spread

    def observe(self, ballot: Ballot) -> None:
        self._highest_round = max(self._highest_round, ballot.round)

    def canvass(self, now: float) -> PreVote:
        self._attempt += 1
        self._supporters = set()
        self.restart_timer(now)
        return PreVote(self._attempt)

    def supports(self, candidate: str, now: float) -> bool:
        return self.leader(now) in ("", candidate)

    def expect_phase_1(self) -> None:
        """A rival that stood while the candidate synced its ballot would cost one sync more."""
        self._in_phase_1 = True

    def handle_pre_voted(self, voter: str, reply: PreVoted, voters: Collection[str]) -> bool:
        """Returns whether this reply wins the pre-vote."""
        self.observe(reply.promised)
        if self._supporters is None or reply.attempt != self._attempt:
            return False
        self._supporters.add(voter)
        return is_majority(self._supporters, voters)

    def next_ballot(self, promised: Ballot, now: float) -> Ballot:
        """A ballot above all that this node knows of, its own from before a restart included."""
        self.observe(promised)
        self._highest_round += 1
        self._supporters = None
        self._failed_campaigns += 1
        self.restart_timer(now, in_phase_1=True)
        return Ballot(self._highest_round, self._me)
