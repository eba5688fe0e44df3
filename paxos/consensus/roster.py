"""The leader's list of replicas that keep up. Voters grant a lease only to these.

Writers wait for lease holders, so a replica that falls silent or behind is dropped. It returns
after a back-off that grows if it flaps: one lost replica costs the writers one lease, once.
"""

from collections.abc import Mapping

from attrs import define

from paxos.consensus.timing import Timing

MAX_BACK_OFF_LEASES = 64
FORGIVEN_AFTER_LEASES = 150


@define
class _Entry:
    listed: bool = True
    since: float = 0.0  # when it was listed or, if it is not, last seen to lag
    back_off_s: float = 0.0


class Roster:
    def __init__(self, timing: Timing) -> None:
        self._lease_s = timing.shortest_lease_s
        self._entries: dict[str, _Entry] = {}

    def update(self, keeps_up: Mapping[str, bool], now: float) -> tuple[str, ...]:
        self._entries = {who: self._entries.get(who) or _Entry() for who in keeps_up}
        for who, entry in self._entries.items():
            if not keeps_up[who]:
                if entry.listed:
                    entry.back_off_s = self._next_back_off_s(entry, now)
                entry.listed, entry.since = False, now
            elif not entry.listed and now - entry.since >= entry.back_off_s:
                entry.listed, entry.since = True, now
        return tuple(who for who, entry in self._entries.items() if entry.listed)

    def _next_back_off_s(self, entry: _Entry, now: float) -> float:
        if not entry.back_off_s or now - entry.since > FORGIVEN_AFTER_LEASES * self._lease_s:
            return self._lease_s
        return min(2 * entry.back_off_s, MAX_BACK_OFF_LEASES * self._lease_s)
