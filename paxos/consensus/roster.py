"""The leader's list of replicas that keep up. Voters grant a term only to these.

Writers wait for lease holders, so a replica that falls silent or behind is dropped. It returns
after a back-off that grows if it flaps: one lost replica costs the writers one term, once.
"""

from collections.abc import Mapping

from attrs import define

from paxos.consensus.timing import Timing

MAX_BACK_OFF_TERMS = 64
FORGIVEN_AFTER_TERMS = 150


@define
class _Standing:
    listed: bool = True
    since: float = 0.0  # when it was listed or, if it is not, last seen to lag
    back_off_s: float = 0.0


class Roster:
    def __init__(self, timing: Timing) -> None:
        self._term_s = timing.term_s
        self._standings: dict[str, _Standing] = {}

    def update(self, keeps_up: Mapping[str, bool], now: float) -> tuple[str, ...]:
        self._standings = {who: self._standings.get(who) or _Standing() for who in keeps_up}
        for who, standing in self._standings.items():
            if not keeps_up[who]:
                if standing.listed:
                    standing.back_off_s = self._next_back_off_s(standing, now)
                standing.listed, standing.since = False, now
            elif not standing.listed and now - standing.since >= standing.back_off_s:
                standing.listed, standing.since = True, now
        return tuple(who for who, standing in self._standings.items() if standing.listed)

    def _next_back_off_s(self, standing: _Standing, now: float) -> float:
        if not standing.back_off_s or now - standing.since > FORGIVEN_AFTER_TERMS * self._term_s:
            return self._term_s
        return min(2 * standing.back_off_s, MAX_BACK_OFF_TERMS * self._term_s)
