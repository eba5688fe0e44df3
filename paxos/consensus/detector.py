"""The failure detector: who has answered lately, and what each reported. It may be wrong."""

from collections.abc import Callable, Collection
from math import inf

from attrs import Factory, define

from paxos.consensus.membership import majority
from paxos.consensus.messages import Report
from paxos.consensus.timing import Timing


@define(eq=False)
class FailureDetector:
    _timing: Timing
    _now: Callable[[], float]
    reports: dict[str, Report] = Factory(dict)  # The last from each node, however old.
    _heard_at: dict[str, float] = Factory(dict)
    _in_touch_until: float = -inf

    def hear(self, peer: str, report: Report) -> None:
        self.reports[peer] = report
        self._heard_at[peer] = self._now()

    def forget(self, peer: str) -> None:
        if self.reports.pop(peer, None):
            del self._heard_at[peer]
            self._in_touch_until = -inf

    def silence_s(self, peer: str) -> float:
        return self._now() - self._heard_at.get(peer, -inf)

    def answering(self, within_s: float | None = None) -> dict[str, Report]:
        """The latest report from each node that still answers, this one included."""
        since = self._now() - (within_s or self._timing.election_s)
        return {peer: each for peer, each in self.reports.items() if self._heard_at[peer] > since}

    def in_touch(self, voters: Collection[str]) -> bool:
        """Whether a majority has answered lately."""
        now = self._now()
        if now >= self._in_touch_until:  # This is asked for every frame, so the answer is kept.
            heard_at = sorted([self._heard_at.get(voter, -inf) for voter in voters])
            self._in_touch_until = heard_at[-majority(voters)] + self._timing.patience_s
        return now < self._in_touch_until
