"""Measuring how slow the network and the disks are. Each node reports what it sees itself."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from functools import partial
from math import inf

from paxos.consensus.membership import majority
from paxos.consensus.messages import Delays, Report

TRIPS_KEPT = 20  # One from each tick.
OUTLIERS = 2  # A node that has been frozen gives one or two, and they say nothing of the network.
FORGOTTEN_S = 3.0  # A silent peer, or a transfer that has ended, counts for at least this long.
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
        self._transfer_s = self._transfer_at = 0.0
        self._full_at = -inf

    def round_trip(self, peer: str, took_s: float) -> None:
        self._latest[peer] = took_s

    def transfer(self, lasted_s: float, frame_s: float, now: float) -> None:
        """One link has been busy for `lasted_s`, and with its present frame for `frame_s`."""
        if frame_s > SLOW_FRAME_S:
            self._full_at = now
        if lasted_s >= self._transfer_s:
            self._transfer_s, self._transfer_at = lasted_s, now

    def tick(
        self, reports: Mapping[str, Report], voters: Collection[str], sync_s: float, now: float
    ) -> Delays:
        """`reports` are those of the acceptors that have answered lately."""
        for peer, took_s in self._latest.items():
            self._trips[peer].append(took_s)
        self._latest.clear()
        for peer in [peer for peer in self._trips if peer not in reports]:
            del self._trips[peer]
        if (
            now - self._transfer_at > FORGOTTEN_S + 2 * self._transfer_s
        ):  # It may be sent on, twice.
            self._transfer_s = 0.0
        trips = {
            peer: sorted(samples)[-1 - OUTLIERS]
            for peer, samples in self._trips.items()
            if len(samples) > OUTLIERS
        }
        trip_s = max([_for_a_majority(trips, voters), *filter(REACH_S.__ge__, trips.values())])
        if now - self._full_at < FORGOTTEN_S:
            trip_s = max(trip_s, FULL_LINK_TRIP_S)
        self.own = Delays(trip_s, sync_s, self._transfer_s)
        theirs = {peer: report.delays for peer, report in reports.items()}
        # A write waits for every holder, but only for the quickest majority's disks.
        trips_s = [each.round_trip_s for each in theirs.values() if each.round_trip_s <= REACH_S]
        shared = Delays(
            max(trips_s, default=0.0),
            _for_a_majority({peer: each.sync_s for peer, each in theirs.items()}, voters),
            max([each.transfer_s for each in theirs.values()], default=0.0),
        )
        return Delays(*map(min, LONGEST, map(max, self.own._replace(sync_s=0.0), shared)))


def _for_a_majority(delays: Mapping[str, float], voters: Collection[str]) -> float:
    known = sorted([delays[voter] for voter in voters if voter in delays])
    return max(known[: majority(voters)], default=0.0)
