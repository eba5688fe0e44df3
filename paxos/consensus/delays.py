"""Measuring how slow the network and the disks are. Each node reports what it sees itself."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from functools import partial

from paxos.consensus.membership import majority
from paxos.consensus.messages import Delays, Report

TRIPS_KEPT = 20  # One from each tick.
OUTLIERS = 2  # A node that has been frozen gives one or two, and they say nothing of the network.
FORGOTTEN_S = 3.0  # A silent peer, or a transfer that has ended, counts for this long.
LONGEST = Delays(round_trip_s=1.0, sync_s=1.0, transfer_s=60.0)


class DelayMeter:
    """Turns samples into the delays that this node's intervals must allow for."""

    def __init__(self) -> None:
        self.own = Delays()
        self._latest: dict[str, float] = {}
        self._trips: defaultdict[str, deque[float]] = defaultdict(partial(deque, maxlen=TRIPS_KEPT))
        self._transfer_s = self._transfer_at = 0.0

    def round_trip(self, peer: str, took_s: float) -> None:
        self._latest[peer] = took_s

    def transfer(self, lasted_s: float, now: float) -> None:
        """Bytes have been arriving on one link, with no pause, for this long."""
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
        if now - self._transfer_at > FORGOTTEN_S:
            self._transfer_s = 0.0
        trips = [
            sorted(each)[-1 - OUTLIERS] for each in self._trips.values() if len(each) > OUTLIERS
        ]
        self.own = Delays(max(trips, default=0.0), sync_s, self._transfer_s)
        # A write waits for the furthest replica, but only for the quickest majority's disks.
        syncs = sorted(reports[voter].delays.sync_s for voter in voters if voter in reports)
        theirs = [report.delays._replace(sync_s=0.0) for report in reports.values()]
        needed = Delays(sync_s=max(syncs[: majority(voters)], default=0.0))
        return Delays(*map(min, LONGEST, map(max, self.own, needed, *theirs)))
