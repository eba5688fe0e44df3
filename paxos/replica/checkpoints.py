"""Keeping disk and memory bounded: checkpoints, trimming, and a halt when the disk falls behind."""

from collections.abc import Callable, Iterable, Iterator
from random import Random

from paxos.consensus.participant import Participant
from paxos.machine.executor import Executor
from paxos.replica.turn import Turn
from paxos.storage.log import AcceptorLog

CHECKPOINT_S = 5.0
# With this much waiting for the disk, the replica takes in no more until it has drained.
CONGESTED_BYTES = 32 * 2**20
TIGHT_SHARE = 16  # On a full disk checkpoints are this much smaller and sooner, to need less room.
RETRY_S = 1.0  # after a checkpoint that found the disk full


class Checkpoints:
    def __init__(
        self,
        paxos: Participant,
        log: AcceptorLog,
        executor: Executor,
        pinned: Callable[[], list[int]],
        turn: Turn,
        random: Random,
    ) -> None:
        """The log is kept after each slot that `pinned` names."""
        self._paxos, self._log, self._executor, self._state = paxos, log, executor, executor.state
        self._pinned, self._turn, self._random = pinned, turn, random
        self.wanted: Callable[[], list[int]] = list  # Archives need the log after these slots.
        self.applied_bytes = 0  # since the last checkpoint: what a restart would replay
        self.paused = False  # while a snapshot takes the state's place
        self.tight = False  # while the disk counts as full
        self.cramped = False  # while a snapshot would not fit
        self.exhausted = False  # while not even the log has room
        self._under_way = False
        self._due_bytes: float = self._state.tuning.checkpoint_bytes
        self._last_at = self._flowing_at = turn.now()
        self._waiting: list[tuple[int, Callable[[], object]]] = []

    @property
    def congested(self) -> bool:
        return (
            self.paused
            or self.exhausted
            or self._log.unsynced_bytes > CONGESTED_BYTES
            or (self._under_way and self._unsaved_bytes > CONGESTED_BYTES)
        )

    @property
    def _unsaved_bytes(self) -> int:
        size = max(self.applied_bytes, self._state.dirty_bytes)
        return size * TIGHT_SHARE if self.tight else size

    def while_room(self, slots: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        """A short run of fetched slots may change a great deal. The rest can be fetched again."""
        for each in slots:
            yield each
            if self._state.dirty_bytes > CONGESTED_BYTES:
                return

    def stalled(self) -> bool:
        stalled_s = max(self._log.stalled_s(), self._turn.now() - self._flowing_at)
        return stalled_s > 2 * self._paxos.timing.patience_s

    def when_current(self, callback: Callable[[], object]) -> None:
        """Call back once a checkpoint holds all that has been applied by now."""
        self._waiting.append((self._executor.applied, callback))
        self._settle()

    def tick(self) -> None:
        if not self.congested:
            self._flowing_at = self._turn.now()
        self._settle()

    def consider(self) -> None:
        state, applied, now = self._state, self._executor.applied, self._turn.now()
        if self._under_way or self.paused or not state.checked:
            return
        if applied == state.checkpointed and not state.header_due:
            return
        if state.starved and now - self._last_at < RETRY_S:
            return
        large = self._unsaved_bytes >= self._due_bytes
        late = now - self._last_at >= (CHECKPOINT_S / TIGHT_SHARE if self.tight else CHECKPOINT_S)
        if large or late or self._waiting or state.header_due:
            self.applied_bytes, self._last_at, self._under_way = 0, now, True
            # Replicas that all checkpoint at once make one long pause for the writers.
            self._due_bytes = state.tuning.checkpoint_bytes * self._random.uniform(0.8, 1.2)
            self._executor.flush()
            if self._paxos.me.type == "witness":
                # Its log is its only copy, so the checkpoint must never get ahead of it.
                self._log.sync(lambda: self._write(applied))
            else:
                self._log.sync(lambda: None)
                self._write(applied)

    def _write(self, applied: int) -> None:
        if self.paused or applied < self._state.checkpointed:  # a snapshot came between
            self._written()
        else:
            self._state.checkpoint(applied, lambda: self._turn.later(0, self._written))

    def _written(self) -> None:
        self._under_way = False
        self._settle()

    def _settle(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._state.checkpointed:
            self._waiting.pop(0)[1]()
        through = self._trimmable()
        if through >= self._log.first and self._state.checked:
            self._log.trim(through)
        self.consider()

    def _trimmable(self) -> int:
        limits = [self._state.checkpointed, *self._pinned(), *self.wanted()]
        if self._paxos.me.type == "witness":
            # Its log may be the only other copy of what a full replica has yet to checkpoint.
            for member in self._paxos.membership.members:
                if member.may_lead:
                    report = self._paxos.detector.reports.get(member.id)
                    limits.append(report.checkpointed if report else 0)
        return min(limits)
