"""When a linearizable read may be answered from the local copy.

First the copy must be shown current: by `leased`, or by `confirm`. Then, in the same turn,
`blocker` names the slot, if any, that the read must still wait for.
"""

from collections.abc import Callable, Collection
from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from twisted.logger import Logger

from paxos.consensus.membership import is_membership

if TYPE_CHECKING:
    from paxos.replica import Replica

log = Logger()


class _Unconfirmed(NamedTuple):
    round: int
    lease_will_do: bool
    gives_up_at: float
    callback: Callable[[], object]


class Reads:
    def __init__(self, replica: "Replica") -> None:
        self._replica, self._coordinator = replica, replica.coordinator
        self._now = replica.clock.now
        self._unconfirmed: list[_Unconfirmed] = []
        self._blocked: list[tuple[int, int, Callable[[], object]]] = []  # a heap, by slot
        self._order = count()
        self._round_wanted = False
        self._was_leased = False
        # Pending slots are decoded only when a read meets them, and once.
        self._touched: dict[int, tuple[bytes, set[str] | None]] = {}
        self._pending: list[tuple[int, set[str] | None]] | None = None

    def leased(self) -> bool:
        return self._coordinator.leased(self._now())

    def confirm(self, callback: Callable[[], object], lease_will_do: bool) -> None:
        """Call back once a majority has answered a round that is asked for after now."""
        self._replica.listener.hurry()
        gives_up_at = self._now() + self._replica.timing.patience_s
        wanted = self._coordinator.round + 1
        self._unconfirmed.append(_Unconfirmed(wanted, lease_will_do, gives_up_at, callback))
        self._round_wanted = True
        self._replica.flush_soon()

    def unsettled(self) -> bool:
        acceptor = self._replica.acceptor
        return bool(acceptor.votes) or self._coordinator.invalidated > acceptor.released

    def blocker(self, scope: Any) -> int:
        """The highest slot that was invalidated, or is pending and touches the scope; else 0."""
        invalidated = self._coordinator.invalidated
        if self._pending is None:
            self._pending = self._find_pending()
        for slot, keys in self._pending:
            if keys is None or (scope in keys if type(scope) is str else _overlaps(scope, keys)):
                return max(slot, invalidated)
        return invalidated if invalidated > self._replica.acceptor.released else 0

    def when_applied(self, slot: int, callback: Callable[[], object]) -> None:
        voters = self._replica.membership.voters

        def resume() -> None:
            if self._replica.membership.voters is voters:
                callback()
            else:
                # The new voters may have gone on without naming us: the lease was not theirs.
                self.confirm(callback, lease_will_do=False)

        if slot <= self._replica.executor.applied:
            callback()
        else:
            heappush(self._blocked, (slot, next(self._order), resume))
            self._replica.listener.hurry()

    def pending_changed(self) -> None:
        self._pending = None

    def _find_pending(self) -> list[tuple[int, set[str] | None]]:
        """The keys that each pending slot touches, highest slot first. None means all."""
        known, self._touched = self._touched, {}
        for slot, (_, value) in sorted(self._replica.acceptor.votes.items(), reverse=True):
            if slot in known and known[slot][0] is value:
                self._touched[slot] = known[slot]
            elif is_membership(value):
                self._touched[slot] = (value, None)
            else:
                self._touched[slot] = (value, self._replica.executor.touched(value))
        return [(slot, keys) for slot, (_, keys) in self._touched.items()]

    def wake(self) -> None:
        applied = self._replica.executor.applied
        while self._blocked and self._blocked[0][0] <= applied:
            heappop(self._blocked)[2]()
        if self._unconfirmed:
            unconfirmed, self._unconfirmed = self._unconfirmed, []
            for read in unconfirmed:
                confirmed = read.round <= self._coordinator.confirmed_round
                if confirmed or (read.lease_will_do and self.leased()):
                    read.callback()
                else:
                    self._unconfirmed.append(read)

    # Asking for grants

    def ask(self, peers: Collection[str]) -> None:
        replica = self._replica
        fit = replica.state.checked and not replica.stopping
        wanted = fit and replica.member and replica.member.may_lead
        term_s = replica.timing.term_s if wanted else 0.0
        replica.broadcast(peers, self._coordinator.request(term_s, self._now()))

    def flush(self) -> None:
        if self._round_wanted:
            self._round_wanted = False
            self._replica.counters["read_rounds"] += 1
            self.ask(self._replica.membership.voters)

    def tick(self) -> None:
        replica, now = self._replica, self._now()
        self._unconfirmed = [read for read in self._unconfirmed if read.gives_up_at > now]
        # Non-voters are asked too: their grants count for nothing, but carry their news.
        peers = dict.fromkeys(member.id for member in replica.membership.members)
        askers, replica.view.askers = replica.view.askers, {}
        if not replica.campaign.leader():
            peers |= askers  # a stranger may be a member by a change that only it can tell us of
        self.ask(peers)
        leased = self.leased()
        if self._was_leased and not leased and not replica.refusal:
            replica.counters["lease_losses"] += 1
            log.warn("Lost the read lease: reads ask a majority until it is back")
        self._was_leased = leased


def _overlaps(scope: Any, keys: set[str]) -> bool:
    if scope is None:
        return True  # a command with no keys can still move a counter, such as the revision
    if isinstance(scope, str):
        return scope in keys
    if isinstance(scope, tuple):
        return any(key.startswith(scope) for key in keys)
    return any(_overlaps(part, keys) for part in scope)
