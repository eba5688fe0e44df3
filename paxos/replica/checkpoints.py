"""Keeping disk and memory bounded: checkpoints, trimming, and a halt when the disk falls behind."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paxos.replica import Replica

CHECKPOINT_BYTES = 8 * 2**20
CHECKPOINT_S = 5.0
# With this much waiting for the disk, the replica takes in no more until it has drained.
CONGESTED_BYTES = 32 * 2**20


class Checkpoints:
    def __init__(self, replica: "Replica") -> None:
        self._replica = replica
        self.applied_bytes = 0  # since the last checkpoint: what a restart would replay
        self.paused = False  # while a snapshot takes the state's place
        self._under_way = False
        self._due_bytes: float = CHECKPOINT_BYTES
        self._last_at = self._flowing_at = replica.clock.now()
        self._waiting: list[tuple[int, Callable[[], object]]] = []

    @property
    def congested(self) -> bool:
        replica = self._replica
        return (
            self.paused
            or replica.log.unsynced_bytes > CONGESTED_BYTES
            or (self._under_way and self._unsaved_bytes > CONGESTED_BYTES)
        )

    @property
    def _unsaved_bytes(self) -> int:
        return max(self.applied_bytes, self._replica.state.dirty_bytes)

    def while_room(self, slots: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        """A short run of fetched slots may change a great deal. The rest can be fetched again."""
        for each in slots:
            yield each
            if self._replica.state.dirty_bytes > CONGESTED_BYTES:
                return

    def stalled(self) -> bool:
        replica = self._replica
        stalled_s = max(replica.log.stalled_s(), replica.clock.now() - self._flowing_at)
        return stalled_s > 2 * replica.timing.patience_s

    def when_current(self, callback: Callable[[], object]) -> None:
        """Call back once a checkpoint holds all that has been applied by now."""
        self._waiting.append((self._replica.executor.applied, callback))
        self._settle()

    def tick(self) -> None:
        if not self.congested:
            self._flowing_at = self._replica.clock.now()
        self._settle()

    def consider(self) -> None:
        replica, state = self._replica, self._replica.state
        applied, now = replica.executor.applied, replica.clock.now()
        if self._under_way or self.paused or not state.checked:
            return
        if applied == state.checkpointed and not state.header_due:
            return
        large = self._unsaved_bytes >= self._due_bytes
        if large or self._waiting or state.header_due or now - self._last_at >= CHECKPOINT_S:
            self.applied_bytes, self._last_at, self._under_way = 0, now, True
            # Replicas that all checkpoint at once make one long pause for the writers.
            self._due_bytes = CHECKPOINT_BYTES * replica.random.uniform(0.8, 1.2)
            replica.executor.flush()
            if replica.me.type == "witness":
                # Its log is its only copy, so the checkpoint must never get ahead of it.
                replica.log.sync(lambda: self._write(applied))
            else:
                replica.log.sync(lambda: None)
                self._write(applied)

    def _write(self, applied: int) -> None:
        replica = self._replica
        if self.paused or applied < replica.state.checkpointed:  # a snapshot came between
            self._written()
        else:
            replica.state.checkpoint(applied, lambda: replica.later(0, self._written))

    def _written(self) -> None:
        self._under_way = False
        self._settle()

    def _settle(self) -> None:
        replica = self._replica
        while self._waiting and self._waiting[0][0] <= replica.state.checkpointed:
            self._waiting.pop(0)[1]()
        through = self._trimmable()
        if through >= replica.log.first and replica.state.checked:
            replica.log.trim(through)
        self.consider()

    def _trimmable(self) -> int:
        replica = self._replica
        limits = [replica.state.checkpointed, *replica.donor.pinned()]
        if replica.me.type == "witness":
            # Its log may be the only other copy of what a full replica has yet to checkpoint.
            for member in replica.membership.members:
                if member.may_lead:
                    grant = replica.view.last(member.id)
                    limits.append(grant.checkpointed if grant else 0)
        return min(limits)
