"""Applying released slots to the state machine, or a snapshot in their place."""

from collections.abc import Callable, Iterator

from attrs import define

from paxos.consensus.membership import Membership
from paxos.consensus.participant import Participant
from paxos.machine.executor import Executor
from paxos.replica.batching import Batcher
from paxos.replica.checkpoints import Checkpoints
from paxos.replica.divergence import DivergenceCheck
from paxos.replica.turn import Slots, Turn
from paxos.storage.disk import Damage
from paxos.storage.log import AcceptorLog


@define(eq=False)
class Applier:
    _paxos: Participant
    _executor: Executor
    _checkpoints: Checkpoints
    _divergence: DivergenceCheck
    _batcher: Batcher
    _turn: Turn
    _load: Callable[[], Membership]  # Has the executor take up the stored state.
    _advanced: Callable[[Membership], object]  # Told afterwards, with the earlier membership.

    @property
    def may_apply(self) -> bool:
        return self._executor.state.checked and not self._checkpoints.congested

    def apply(self, slots: Slots) -> None:
        executor, observer = self._executor, self._turn.observer
        before, members, dues = executor.applied, executor.membership, executor.dues
        for slot, value in observer.applying(slots) if observer else slots:
            self._checkpoints.applied_bytes += len(value)
            stamp = executor.stamp
            executor.apply(slot, value)
            self._divergence.applied(slot)
            if executor.stamp != stamp:
                self._batcher.stamped_at = self._turn.now()
        if executor.membership and executor.membership is not members:
            self._advance(Membership.decode(executor.membership))
        elif executor.applied > before:
            self._advance(self._paxos.membership)
        if executor.dues != dues and executor.machine and executor.machine.behind():
            self._batcher.queue_due()

    def replay(self, log: AcceptorLog) -> None:
        """At a start: apply what was released after the checkpoint."""

        def slots() -> Iterator[tuple[int, bytes]]:
            while (first := self._executor.applied + 1) <= self._paxos.acceptor.released:
                values = log.read(first, 2**20)
                if not values:
                    raise Damage(f"the log lacks slot {first}, which follows the checkpoint")
                yield from enumerate(values, first)

        self._divergence.restart()
        self.apply(slots())

    def installed(self, slot: int) -> None:
        """A snapshot has replaced the state."""
        self._paxos.learn_from_snapshot(slot)
        membership = self._load()
        self._batcher.stamped_at = self._turn.now()
        self._advance(membership, restarted=True)

    def _advance(self, membership: Membership, restarted: bool = False) -> None:
        earlier = self._paxos.membership
        self._paxos.advance(self._executor.applied, membership)
        self._divergence.restart() if restarted else self._divergence.advanced()
        self._advanced(earlier)
        self._checkpoints.consider()
