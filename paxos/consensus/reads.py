"""When a linearizable read may be answered from the local copy.

1. The copy must be shown to be current: by `leased`, or by a round of grants from `confirm`.
2. Then, in the same turn, `blocker` names the slot, if any, that the read must wait for.
3. A read that has waited across a membership change is confirmed again.
"""

from collections.abc import Callable, Collection
from functools import partial
from heapq import heappop, heappush
from typing import Any, NamedTuple

from attrs import Factory, define

from paxos.consensus.acceptor import Acceptor
from paxos.consensus.coordinator import Coordinator
from paxos.consensus.membership import is_membership
from paxos.consensus.runtime import Runtime

Callback = Callable[[], object]
Keys = set[str] | None  # None means all of them.


class _Unconfirmed(NamedTuple):
    round: int
    lease_will_do: bool
    since: float
    callback: Callback


@define(eq=False)
class ReadBarrier:
    _coordinator: Coordinator
    _acceptor: Acceptor
    _runtime: Runtime
    _touched_by: Callable[[bytes], Keys]
    _hurry: Callback  # Told whenever a read has to wait.
    round_wanted: bool = False
    _unconfirmed: list[_Unconfirmed] = Factory(list)
    _blocked: list[tuple[int, int, Callback]] = Factory(list)  # A heap, by slot and arrival.
    _arrivals: int = 0
    # Pending slots are decoded only when a read meets them, and once.
    _touched: dict[int, tuple[bytes, Keys]] = Factory(dict)
    _pending: list[tuple[int, Keys]] | None = None

    def leased(self) -> bool:
        return self._coordinator.leased(self._runtime.now())

    def confirm(self, callback: Callback, lease_will_do: bool) -> None:
        """Call back once a majority has answered a round that is asked for after now."""
        self._hurry()
        wanted = self._coordinator.round + 1
        self._unconfirmed.append(_Unconfirmed(wanted, lease_will_do, self._runtime.now(), callback))
        self.round_wanted = True
        self._runtime.flush_soon()

    def unsettled(self) -> bool:
        """Whether any read could have a blocker."""
        return bool(self._acceptor.votes) or self._coordinator.invalidated > self._acceptor.released

    def blocker(self, scope: Any) -> int:
        """The highest slot that was invalidated, or is pending and touches the scope; else 0."""
        invalidated = self._coordinator.invalidated
        if self._pending is None:
            self._pending = self._find_pending()
        for slot, keys in self._pending:
            if keys is None or (scope in keys if type(scope) is str else _overlaps(scope, keys)):
                return max(slot, invalidated)
        return invalidated if invalidated > self._acceptor.released else 0

    def when_applied(self, slot: int, callback: Callback) -> None:
        if slot <= self._coordinator.applied:
            callback()
        else:
            self._arrivals += 1
            resume: Callback = partial(self._resume, self._coordinator.voters, callback)
            heappush(self._blocked, (slot, self._arrivals, resume))
            self._hurry()

    def pending_changed(self) -> None:
        self._pending = None

    def wake(self) -> None:
        """A slot has been applied, or a grant has come."""
        while self._blocked and self._blocked[0][0] <= self._coordinator.applied:
            heappop(self._blocked)[2]()
        if self._unconfirmed:
            unconfirmed, self._unconfirmed = self._unconfirmed, []
            for read in unconfirmed:
                confirmed = read.round <= self._coordinator.confirmed_round
                if confirmed or (read.lease_will_do and self.leased()):
                    read.callback()
                else:
                    self._unconfirmed.append(read)

    def forget_before(self, when: float) -> None:
        """Drop the reads that no round has confirmed. Their callers ask again."""
        self._unconfirmed = [read for read in self._unconfirmed if read.since > when]

    def _resume(self, voters: Collection[str], callback: Callback) -> None:
        if self._coordinator.voters is voters:
            callback()
        else:
            # The new voters may have gone on without naming us: the lease was not theirs.
            self.confirm(callback, lease_will_do=False)

    def _find_pending(self) -> list[tuple[int, Keys]]:
        """The keys that each pending slot touches, highest slot first."""
        known, self._touched = self._touched, {}
        for slot, (_, value) in sorted(self._acceptor.votes.items(), reverse=True):
            if slot in known and known[slot][0] is value:
                self._touched[slot] = known[slot]
            else:
                self._touched[slot] = (
                    value,
                    None if is_membership(value) else self._touched_by(value),
                )
        return [(slot, keys) for slot, (_, keys) in self._touched.items()]


def _overlaps(scope: Any, keys: set[str]) -> bool:
    if scope is None:
        return True  # a command with no keys can still move a counter, such as the revision
    if isinstance(scope, str):
        return scope in keys
    if isinstance(scope, tuple):
        return any(key.startswith(scope) for key in keys)
    return any(_overlaps(part, keys) for part in scope)
