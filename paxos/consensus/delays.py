"""Measuring how slow the network and the disks are. Each node reports what it sees itself."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from functools import partial
from math import inf

from paxos.consensus.membership import majority
from paxos.consensus.messages import Delays, Report

TRIPS_KEPT = 20  # One from each tick.
OUTLIERS = 2  # A node that has been frozen gives one or two, and they say nothing of the network.
FORGOTTEN_S = 3.0  # A silent peer, or a link that was full, counts for this long.
TRANSFER_GAP_S = 1.0  # Within this time, a transfer may go on, or be passed on to the next node.
# A frame this slow shows a full link. Its queue and its losses will soon delay every message, so
# the intervals are stretched at once, as if for this round trip.
SLOW_FRAME_S, FULL_LINK_TRIP_S = 0.06, 0.3
REACH_S = 0.5  # A replica that is further away gets no lease, unless a majority needs it.
LONGEST = Delays(round_trip_s=1.0, sync_s=1.0, transfer_s=60.0)


class DelayMeter:
    """Turns samples into the delays that this node's intervals must allow for."""

    def __init__(self) -> None:
        self.own = Delays()
        self._latest: dict[str, float] = {}
        self._trips: defaultdict[str, deque[float]] = defaultdict(partial(deque, maxlen=TRIPS_KEPT))
        self._full_at = self._transfer_at = -inf
        self._transfers_began_at = inf

    def round_trip(self, peer: str, took_s: float) -> None:
        self._latest[peer] = took_s

    def receiving(self, frame_s: float, values_s: float, now: float) -> None:
        """A frame has been arriving for `frame_s`, and values with no pause for `values_s`."""
        if frame_s > SLOW_FRAME_S:
            self._full_at = now
        if values_s > SLOW_FRAME_S:
            self._transfer_at = now

    def tick(
        self, reports: Mapping[str, Report], voters: Collection[str], sync_s: float, now: float
    ) -> Delays:
        """`reports` are those of the acceptors that have answered lately."""
        for peer, took_s in self._latest.items():
            self._trips[peer].append(took_s)
        self._latest.clear()
        for peer in [peer for peer in self._trips if peer not in reports]:
            del self._trips[peer]
        trips = {
            peer: sorted(samples)[-1 - OUTLIERS]
            for peer, samples in self._trips.items()
            if len(samples) > OUTLIERS
        }
        trip_s = max([_for_a_majority(trips, voters), *filter(REACH_S.__ge__, trips.values())])
        if now - self._full_at < FORGOTTEN_S:
            trip_s = max(trip_s, FULL_LINK_TRIP_S)
        transferring = now - self._transfer_at < TRANSFER_GAP_S
        theirs = {peer: report.delays for peer, report in reports.items()}
        if transferring or any(each.transfer_s for each in theirs.values()):
            self._transfers_began_at = min(self._transfers_began_at, now - SLOW_FRAME_S)
        else:
            self._transfers_began_at = inf
        transfer_s = max(0.0, now - self._transfers_began_at)
        self.own = Delays(trip_s, sync_s, transfer_s if transferring else 0.0)
        # A write waits for every holder, but only for the quickest majority's disks.
        trips_s = [each.round_trip_s for each in theirs.values() if each.round_trip_s <= REACH_S]
        sync_s = _for_a_majority({peer: each.sync_s for peer, each in theirs.items()}, voters)
        return Delays(*map(min, LONGEST, (max([trip_s, *trips_s]), sync_s, transfer_s)))


def _for_a_majority(delays: Mapping[str, float], voters: Collection[str]) -> float:
    known = sorted([delays[voter] for voter in voters if voter in delays])
    return max(known[: majority(voters)], default=0.0)
