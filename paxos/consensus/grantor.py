"""The voter's side of read leases.

The majority that chose a slot and the majority that granted a lease share an acceptor. If it
granted first, its Accepted names the holder. If it accepted first, the grant's floor covers
the slot.
"""

from collections.abc import Collection

from paxos.consensus.messages import LeaseRequest
from paxos.consensus.timing import DRIFT_MARGIN


class Grantor:
    def __init__(self, term_s: float, earlier_term_s: float, now: float) -> None:
        """`earlier_term_s` is the longest term that may have been granted before a restart."""
        self._term_s = term_s
        self._expiries: dict[str, float] = {}
        self.roster: Collection[str] = ()  # who keeps up, by the leader's last word
        # Forgotten grants cannot be named, so no Accepted may leave until they have run out.
        self.silent_until = now + earlier_term_s * (1 + DRIFT_MARGIN)

    def grant(self, holder: str, request: LeaseRequest, now: float) -> float:
        """Returns the term granted. A term of zero still tells the asker the floor."""
        term_s = min(request.term_s, self._term_s) if holder in self.roster else 0.0
        self._expiries[holder] = max(now + term_s, self._expiries.get(holder, now))
        return term_s

    def holders(self, now: float) -> tuple[tuple[str, float], ...]:
        """Everyone with an unexpired grant, member or not, and the time left."""
        return tuple([(who, end - now) for who, end in self._expiries.items() if end > now])
