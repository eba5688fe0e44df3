"""The voter's side of read leases.

The majority that chose a slot and the majority that granted a lease share an acceptor. If it
granted first, its Accepted names the holder. If it accepted first, the grant's floor covers
the slot.
"""

from collections.abc import Collection

from paxos.consensus.messages import LeaseRequest
from paxos.consensus.timing import DRIFT_MARGIN


class Grantor:
    """Remembers who holds a grant from this voter, and until when."""

    def __init__(self, lease_s: float, earlier_lease_s: float, now: float) -> None:
        """`earlier_lease_s` is the longest lease that may have been granted before a restart."""
        self.limit_s = lease_s  # It may rise only once the next restart would know of that.
        self._expiries: dict[str, float] = {}
        self.roster: Collection[str] = ()  # who keeps up, by the leader's last word
        # Forgotten grants cannot be named, so no Accepted may leave until they have run out.
        self.silent_until = now + earlier_lease_s * (1 + DRIFT_MARGIN)

    def grant(self, holder: str, request: LeaseRequest, now: float) -> float:
        """Returns the duration granted. A grant of no duration still tells the asker the floor."""
        duration_s = min(request.duration_s, self.limit_s) if holder in self.roster else 0.0
        self._expiries[holder] = max(now + duration_s, self._expiries.get(holder, now))
        return duration_s

    def holders(self, now: float) -> tuple[tuple[str, float], ...]:
        """Everyone with an unexpired grant, member or not, and the time left."""
        return tuple([(who, end - now) for who, end in self._expiries.items() if end > now])
