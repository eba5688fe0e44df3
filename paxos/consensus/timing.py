"""Every interval in the protocol. They stretch to fit the measured delays.

Only progress depends on them. A grant states its own duration, so a wrong estimate is safe.
"""

from collections import deque

from paxos.consensus.messages import Delays

# Local reads assume that no clock runs more than this much faster than another.
DRIFT_MARGIN = 0.05
# The shortest intervals already allow for this much.
QUICK_TRIP_S, QUICK_SYNC_S = 0.025, 0.05


class Timing:
    """The intervals as they now stand at one node."""

    def __init__(self, scale: float = 1.0) -> None:
        self.scale, self.heartbeat_s = scale, 0.05 * scale
        self.adapt(Delays())
        self.shortest_lease_s = self.lease_s

    def adapt(self, delays: Delays, own_sync_s: float = 0.0) -> None:
        scale, (round_trip_s, sync_s, transfer_s) = self.scale, delays
        self.trip_s = trip_s = max(0.0, round_trip_s - QUICK_TRIP_S * scale)
        self.sync_s = max(sync_s, own_sync_s)
        # The shortest election time-out. The longest is twice this.
        self.election_s = 0.15 * scale + trip_s
        # A grant is usable once its floor is applied: two round trips and two syncs after asking.
        disk_s = max(0.0, sync_s - QUICK_SYNC_S * scale)
        self.lease_s: float = 0.2 * scale + 3 * trip_s + 2.5 * disk_s
        # How long a chosen slot waits for a holder's Accepted before Invalidate is sent.
        self.invalidate_s = 0.005 * scale + (round_trip_s if trip_s else 0.0)
        # How long a node goes without a majority before it takes itself to be cut off.
        self.patience_s = 0.6 * scale + 2 * trip_s
        # How much longer a slot may take than on a quick network with quick disks.
        self.slowness_s = 2 * trip_s + 2 * self.sync_s + transfer_s

    @property
    def retry_s(self) -> float:
        """How long a request that needs the log may take before it is presumed lost."""
        return self.patience_s + self.slowness_s


class Trail:
    """A rising number's recent past. A peer's report is compared with where we were back then."""

    def __init__(self) -> None:
        self._values: deque[tuple[float, int]] = deque(maxlen=256)

    def add(self, value: int, now: float) -> None:
        self._values.append((now, value))

    def at(self, when: float) -> int:
        return next((value for at, value in reversed(self._values) if at <= when), 0)
