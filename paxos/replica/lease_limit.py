"""The longest lease that this node may grant.

After a restart a voter waits out the grants that it has forgotten, so the longest must be on its
disk first. It is lowered again when the network is quick, or every restart would stay slow.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, log2

from attrs import define

from paxos.consensus.grantor import Grantor
from paxos.consensus.timing import Timing
from paxos.replica.turn import Turn

CALM_S = 10.0  # How long a limit must have been needless before it is lowered.

Record = Callable[[float, Callable[[], object]], object]  # Syncs a duration, and then calls back.


@define(eq=False)
class LeaseLimit:
    _grantor: Grantor
    _timing: Timing
    _turn: Turn
    _record: Record
    _recorded_s: float
    _needed_at: float  # When the recorded limit was last needed.
    _recording: bool = False

    def tick(self) -> None:
        shortest_s, now = self._timing.shortest_lease_s, self._turn.now()
        # In doublings, so that a wavering estimate costs few syncs.
        wanted_s = shortest_s * 2 ** ceil(log2(self._timing.lease_s / shortest_s))
        self._grantor.limit_s = min(wanted_s, self._recorded_s)
        if wanted_s >= self._recorded_s:
            self._needed_at = now
        calm = now - self._needed_at > CALM_S and now > self._grantor.silent_until
        lower = calm and all(left_s <= wanted_s for _, left_s in self._grantor.holders(now))
        if not self._recording and (wanted_s > self._recorded_s or lower):
            self._recording, self._recorded_s = True, min(wanted_s, self._recorded_s)
            self._record(wanted_s, partial(self._recorded, wanted_s))

    def _recorded(self, duration_s: float) -> None:
        self._recording, self._recorded_s, self._needed_at = False, duration_s, self._turn.now()
