"""The replica's side of read leases: it knows whether the local copy may answer a read.

A grant runs from when it was *asked for*, and is usable once the replica has applied through its
floor. The copy is current if a majority's usable grants are unexpired (a lease), or were asked
for after the read arrived (a round, which needs no clock). Even then, a read must wait for
invalidated slots, and for pending slots that touch its keys.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from random import Random
from typing import NamedTuple

from paxos.consensus.membership import majority
from paxos.consensus.messages import Grant, Invalidate, Invalidated, LeaseRequest
from paxos.consensus.timing import DRIFT_MARGIN

MAX_OPEN_ROUNDS = 4096
MAX_UNUSABLE_GRANTS = 256


class _Granted(NamedTuple):
    floor: int
    round: int
    expires_at: float


class Coordinator:
    def __init__(self, voters: Collection[str], applied: int, random: Random) -> None:
        self.voters, self.applied, self._random = voters, applied, random
        self._asked: dict[int, tuple[int, float]] = {}  # by tag: the round, and when it left
        self._tags: deque[int] = deque()
        self._unusable: defaultdict[str, deque[_Granted]] = defaultdict(deque)
        self._expiries: dict[str, float] = {}
        self._rounds: dict[str, int] = {}
        self.round = 0  # the last that was asked for
        self.confirmed_round = 0
        self.lease_ends_at = -math.inf
        self.invalidated = 0

    def request(self, duration_s: float, now: float) -> LeaseRequest:
        # A random tag, as a counter would match replies meant for this node before a restart.
        tag = self._random.getrandbits(63)
        self.round += 1
        self._asked[tag] = (self.round, now)
        self._tags.append(tag)
        if len(self._tags) > MAX_OPEN_ROUNDS:
            self._asked.pop(self._tags.popleft(), None)
        return LeaseRequest(tag, duration_s)

    def asked_at(self, tag: int) -> float | None:
        return self._asked[tag][1] if tag in self._asked else None

    def handle_grant(self, voter: str, grant: Grant) -> None:
        if grant.tag not in self._asked or voter not in self.voters:
            return
        number, asked_at = self._asked[grant.tag]
        expires_at = asked_at + grant.duration_s * (1 - DRIFT_MARGIN)
        waiting = self._unusable[voter]
        # A floor falls if the voter loses an unsynced vote, and then its slot may never be filled.
        while waiting and waiting[-1].floor > grant.floor:
            waiting.pop()
        if len(waiting) < MAX_UNUSABLE_GRANTS:
            waiting.append(_Granted(grant.floor, number, expires_at))
        self._use_grants()

    def handle_invalidate(self, invalidate: Invalidate) -> Invalidated:
        self.invalidated = max(self.invalidated, invalidate.slot)
        return Invalidated(invalidate.slot)

    def advance(self, applied: int, voters: Collection[str]) -> None:
        """Slots have been applied, and perhaps changed the voters."""
        self.applied = applied
        if voters is not self.voters:
            self.voters = voters
            self._count()
        self._use_grants()

    def leased(self, now: float) -> bool:
        return now < self.lease_ends_at

    def _use_grants(self) -> None:
        used = False
        for voter, grants in self._unusable.items():
            while grants and grants[0].floor <= self.applied:
                _, number, expires_at = grants.popleft()
                self._expiries[voter] = max(expires_at, self._expiries.get(voter, expires_at))
                self._rounds[voter] = max(number, self._rounds.get(voter, number))
                used = True
        if used:
            self._count()

    def _count(self) -> None:
        self.lease_ends_at = self._reached_by_majority(self._expiries, -math.inf)
        self.confirmed_round = int(self._reached_by_majority(self._rounds, 0))

    def _reached_by_majority(self, values: Mapping[str, float], default: float) -> float:
        ranked = sorted([values.get(voter, default) for voter in self.voters], reverse=True)
        return ranked[majority(self.voters) - 1]
