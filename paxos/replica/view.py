"""What this node has lately heard of the others. It is a guide, and may be out of date."""

import math
from typing import TYPE_CHECKING, Any

from paxos.consensus.membership import Member, majority
from paxos.consensus.messages import Grant

if TYPE_CHECKING:
    from paxos.replica import Replica


class View:
    def __init__(self, replica: "Replica") -> None:
        self._replica = replica
        self._grants: dict[str, Grant] = {}
        self._heard_at: dict[str, float] = {}
        self._in_touch_until = -math.inf
        self.askers: dict[str, None] = {}  # who has asked for a grant since the last tick

    def handle_grant(self, peer: str, grant: Grant) -> None:
        self._grants[peer] = grant
        self._heard_at[peer] = self._replica.clock.now()

    def forget(self, peer: str) -> None:
        if self._grants.pop(peer, None):
            del self._heard_at[peer]
            self._in_touch_until = -math.inf

    def last(self, peer: str) -> Grant | None:
        return self._grants.get(peer)

    def silence_s(self, peer: str) -> float:
        return self._replica.clock.now() - self._heard_at.get(peer, -math.inf)

    def answering(self, within_s: float | None = None) -> dict[str, Grant]:
        """The latest word from each node that still answers, this one included."""
        since = self._replica.clock.now() - (within_s or self._replica.timing.election_s)
        return {peer: grant for peer, grant in self._grants.items() if self._heard_at[peer] > since}

    def in_touch(self) -> bool:
        replica = self._replica
        now = replica.clock.now()
        if now >= self._in_touch_until:  # asked for every frame, so remembered
            voters = replica.membership.voters
            heard_at = sorted([self._heard_at.get(voter, -math.inf) for voter in voters])
            self._in_touch_until = heard_at[-majority(voters)] + replica.timing.patience_s
        return now < self._in_touch_until

    def status(self) -> dict[str, Any]:
        replica = self._replica
        membership = replica.membership
        answering = self.answering(replica.timing.patience_s)
        members = replica.admission.shown()
        leader = membership.get(replica.router.leader())
        return {
            "leader": leader.name if leader else None,
            "ballot": replica.campaign.election.ballot.round,
            "node": replica.me.name,
            "counters": dict(replica.counters),
            "cluster_id": replica.cluster_id,
            "settled": replica.admission.settled,
            "members": [self._row(member, member.id in answering) for member in members],
        }

    def _row(self, member: Member, reachable: bool) -> dict[str, Any]:
        grant = self._grants.get(member.id)
        applied, leased = (grant.released, grant.leased and reachable) if grant else (0, False)
        if member.id == self._replica.id:
            applied, leased = self._replica.executor.applied, self._replica.reads.leased()
        return {
            "name": member.name,
            "id": member.id,
            "address": member.address,
            "type": member.type,
            "reachable": reachable,
            "voting": member.voting,
            "applied": applied,
            "local_reads": leased,
        }
