"""The acceptor's memory: promises, votes and released values, synced in groups."""

from collections import deque
from collections.abc import Callable
from functools import partial

import attrs

from paxos.consensus.ballot import Ballot
from paxos.host import Clock, Worker
from paxos.storage.disk import Disk
from paxos.storage.groups import padded
from paxos.storage.ledger import recover, slots_in
from paxos.storage.segments import Kind, Position, Record, Segments, body_of
from paxos.tuning import PRODUCTION, Tuning

QUICK_SYNC_S = 0.001  # A sync this short is worth waiting for; a longer one runs alongside.
LONGEST_REST_S = 1.5
SYNCS_RECALLED_S = 10.0  # An idle log cannot tell when its disk has become quick again.
TAIL_SEGMENTS = 2  # Kept behind a trim, so that a peer a little behind needs no snapshot.

Passed = tuple[int, Ballot | None, bytes]  # A slot and its vote; with no ballot, its chosen value.


@attrs.define
class _Group:
    at: Position
    records: list[Record] = attrs.Factory(list)
    waiters: list[Callable[[], object]] = attrs.Factory(list)
    value_bytes: int = 0
    roll: Callable[[], None] | None = None  # Starts the segment that this group is first in.
    started: float = 0.0
    released: int = 0  # As of its last record.


class AcceptorLog:
    """Recovers, or raises Damage, when made. `votes` is as recovered, for the acceptor to keep."""

    def __init__(
        self,
        disk: Disk,
        worker: Worker,
        clock: Clock,
        salt: bytes,
        checkpointed: int,
        tuning: Tuning = PRODUCTION,
    ) -> None:
        self.on_sync: Callable[[float], object] = lambda duration_s: None
        self.disk = disk
        self._worker = worker
        self._clock = clock
        self._segments = Segments(disk, salt, tuning)
        self._ledger, self.votes = recover(self._segments, checkpointed)
        end = self._segments.resume(self._ledger.opening(0))
        self._ledger.tops_before.setdefault(end.segment, 0)
        self.durable = self._ledger.released  # The released prefix that a restart would find.
        self._synced_end, self._scrub_at = end, Position(0, 0)
        self._open = self._group_after(end)
        self._writing: _Group | None = None
        self._flushing = False
        self._quick = self._wait = True
        self._needs_marker = True
        self.syncs_s = deque([0.0] * 3, maxlen=3)  # How long the last few took.
        self._written_at = 0.0
        self._last_read: dict[Position, dict[int, Record]] = {}
        # Where the checkpoint is ahead of the log, the log may hold votes that lost.
        self.skip(checkpointed)

    @property
    def promised(self) -> Ballot:
        return self._ledger.promised

    @property
    def released(self) -> int:
        return self._ledger.released

    @property
    def first(self) -> int:
        """The lowest slot that `read` can give."""
        return self._ledger.first

    @property
    def size_bytes(self) -> int:
        """About how much its segments take."""
        return len(self._ledger.tops_before) * self._segments.full_bytes

    @property
    def unsynced_bytes(self) -> int:
        return self._open.value_bytes + (self._writing.value_bytes if self._writing else 0)

    def stalled_s(self) -> float:
        """How long the sync in progress has taken."""
        return self._clock.now() - self._writing.started if self._writing else 0.0

    def promise(self, ballot: Ballot) -> None:
        self._add((Kind.PROMISE, *ballot))

    def accept(self, slot: int, ballot: Ballot, value: bytes) -> None:
        if slot <= self.released:  # A released slot never changes.
            self.promise(ballot)
        else:
            self._add((Kind.ACCEPT, slot, *ballot, value))
            self._open.value_bytes += len(value)

    def learn(self, slot: int, value: bytes) -> None:
        """Record a value fetched from a peer, in place of any vote. Release it in this turn."""
        if slot > self.released:
            self._add((Kind.LEARN, slot, value))
            self._open.value_bytes += len(value)

    def release(self, through: int) -> None:
        ledger = self._ledger
        for slot in range(ledger.released + 1, through + 1):
            if slot not in ledger.unreleased:
                raise RuntimeError(f"slot {slot} is released, but the log has no value for it")
        if through > ledger.released:
            self._add((Kind.RELEASE, through))

    def skip(self, through: int) -> None:
        """The state durably holds everything through this slot, though the log does not."""
        if through > self.released:
            self._add((Kind.SKIP, through))

    def sync(self, done: Callable[[], object], wait: bool = True) -> None:
        """Call `done`, in order of asking, once all that was recorded so far is durable.

        With `wait`, and a quick disk, that is usually before this returns.
        """
        self._wait = wait
        if self._open.records:
            self._open.waiters.append(done)
            self._flush()
        elif self._writing:
            self._writing.waiters.append(done)
        else:
            done()

    def tick(self) -> None:
        """Write what nobody waits for. Even an empty group shows that the last one was whole."""
        self._last_read = {}
        idle_s = self._clock.now() - self._written_at
        if idle_s > SYNCS_RECALLED_S:
            self.syncs_s += [0.0] * 3
        # A slow disk is first left free for a while, as a vote would have to wait behind this.
        rested = idle_s >= min(3 * self.syncs_s[-1], LONGEST_REST_S)
        if rested and not self._writing and (self._open.records or self._needs_marker):
            self._write(wait_s=0.0)

    def read(self, first: int, max_bytes: int) -> list[bytes]:
        """Released values from `first` on: at least one, or none if that slot is not held."""
        values: list[bytes] = []
        if first >= self.first:
            for slot in range(first, self.released + 1):
                value = self._slots_at(self._ledger.position(slot))[slot][-1]
                max_bytes -= len(value) + 256  # No-ops cost something too.
                if values and max_bytes < 0:
                    break
                values.append(value)
        return values

    def passed(self, first: int, max_bytes: int) -> tuple[int, list[Passed]]:
        """All that it holds of the slots from `first` through the one returned, which a skip has
        put out of `read`'s reach. That slot is 0 if the log can vouch for none."""
        ledger = self._ledger
        if not ledger.trimmed < first < ledger.first:
            return 0, []
        found: list[Passed] = []
        for slot in sorted(slot for slot in ledger.passed if slot >= first):
            if max_bytes <= 0:
                return slot - 1, found
            record = self._slots_at(ledger.passed[slot])[slot]
            voted = record[0] == Kind.ACCEPT
            found.append((slot, Ballot(*record[2:4]) if voted else None, record[-1]))
            max_bytes -= len(record[-1]) + 256
        return ledger.first - 1, found

    def scrub(self, done: Callable[[bool], object]) -> None:
        """Check a few more of the stored groups. `done` is told whether that ended a pass."""
        at, end = max(self._scrub_at, Position(min(self._ledger.tops_before), 0)), self._synced_end

        def scrubbed(reached: Position) -> None:
            self._scrub_at = reached if reached < end else Position(0, 0)
            done(reached >= end)

        self._worker.run(partial(self._segments.scrub, at, end), scrubbed)

    def trim(self, through: int) -> None:
        """Drop old segments that hold nothing above `through`, which must be checkpointed."""
        tops_before = self._ledger.tops_before
        through = min(through, self.released)
        for segment in list(tops_before)[: -1 - TAIL_SEGMENTS]:
            if tops_before[segment + 1] > through:
                break
            self._ledger.trim(segment)
            self._worker.run(partial(self._segments.retire, segment), lambda _: None)

    def drop_spares(self) -> None:
        self._worker.run(self._segments.drop_spares, lambda _: None)

    def _add(self, record: Record) -> None:
        self._open.records.append(record)
        self._ledger.enter(record, self._open.at)

    def _slots_at(self, at: Position) -> dict[int, Record]:
        for group in (self._open, self._writing):
            if group and group.at == at:
                return slots_in(group.records)
        if at not in self._last_read:
            self._last_read = {at: slots_in(self._segments.read(at))}
        return self._last_read[at]

    def _group_after(self, end: Position) -> _Group:
        if end.offset < self._segments.full_bytes:
            return _Group(end)
        start, record = Position(end.segment + 1, 0), self._ledger.opening(end.offset)
        self._ledger.enter(record, start)
        opening = self._segments.encode(start, [record])
        roll = partial(self._segments.roll, end, opening)
        return _Group(Position(start.segment, len(opening)), roll=roll)

    def _flush(self) -> None:
        if self._flushing:  # Waiters that sync again must not deepen the stack.
            return
        self._flushing = True
        while self._open.waiters and not self._writing:
            self._write(QUICK_SYNC_S if self._quick and self._wait else 0.0)
        self._flushing = False

    def _write(self, wait_s: float) -> None:
        group = self._writing = self._open
        body = body_of(group.records)
        end = Position(group.at.segment, group.at.offset + padded(len(body)))
        self._open = self._group_after(end)
        group.started, group.released = self._clock.now(), self.released

        def job() -> float:
            if group.roll:
                group.roll()
            self._segments.write(group.at, self._segments.seal(group.at, body))
            return self._clock.now() - group.started

        self._worker.run(job, partial(self._written, group, end), wait_s)

    def _written(self, group: _Group, end: Position, duration_s: float) -> None:
        self.durable, self._synced_end = group.released, end
        self.syncs_s.append(duration_s)
        self._written_at = self._clock.now()
        self._quick = duration_s < 2 * QUICK_SYNC_S
        self.on_sync(duration_s)
        for done in group.waiters:  # May grow meanwhile.
            done()
        # A release that nobody waited for can be learned again.
        self._needs_marker = bool(group.waiters) or any(
            record[0] != Kind.RELEASE for record in group.records
        )
        self._writing = None
        self._flush()
