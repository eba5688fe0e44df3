"""What the log's records add up to. Writing and recovery both count them here."""

from array import array

from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.storage.disk import Damage
from paxos.storage.segments import Kind, Position, Record, Segments

Votes = dict[int, tuple[Ballot, bytes]]


class Ledger:
    def __init__(self) -> None:
        self.promised = NO_BALLOT
        self.released = 0
        self.first = 1
        self.top = 0  # The highest slot ever written.
        self.tops_before: dict[int, int] = {}  # `top` as each segment was opened.
        self.unreleased: dict[int, Position] = {}
        self.passed: dict[int, Position] = {}  # The last records of slots that were skipped over.
        self._positions = array("Q")  # Of the slots from `first` through `released`.

    def enter(self, record: Record, at: Position) -> None:
        kind = record[0]
        if kind == Kind.ACCEPT or kind == Kind.LEARN:
            self.unreleased[record[1]] = at
            self.top = max(self.top, record[1])
            if kind == Kind.ACCEPT:
                self._promise(record[2:4])
        elif kind == Kind.RELEASE:
            for slot in range(self.released + 1, record[1] + 1):
                if (held := self.unreleased.pop(slot, None)) is None:  # In a trimmed segment.
                    self._skip(slot)
                else:
                    self._positions.append(held.segment << 32 | held.offset)
                    self.released = slot
        elif kind == Kind.PROMISE:
            self._promise(record[1:3])
        elif kind == Kind.SKIP:
            self._skip(record[1])
        elif kind == Kind.OPEN:
            self._promise(record[2:4])
            self._skip(record[4])
            self.top = self.tops_before[at.segment] = record[5]

    def opening(self, previous_end: int) -> Record:
        """A segment's first record: all that must outlive the segments before it."""
        return (Kind.OPEN, previous_end, *self.promised, self.released, self.top)

    def position(self, slot: int) -> Position:
        return Position(*divmod(self._positions[slot - self.first], 1 << 32))

    def forget(self, through: int) -> None:
        if through >= self.first:
            del self._positions[: through + 1 - self.first]
            self.first = through + 1

    @property
    def trimmed(self) -> int:
        """No record of a later slot has been dropped."""
        return min(self.tops_before.values(), default=0)

    def trim(self, segment: int) -> None:
        """Let the oldest segment go."""
        del self.tops_before[segment]
        self.forget(trimmed := self.trimmed)
        self.passed = {slot: at for slot, at in self.passed.items() if slot > trimmed}

    def _promise(self, ballot: Record) -> None:
        if ballot > self.promised:
            self.promised = Ballot(*ballot)

    def _skip(self, through: int) -> None:
        if through > self.released:
            held = range(self.first, self.released + 1)
            self.passed.update(zip(held, map(self.position, held), strict=True))
            self.passed.update(each for each in self.unreleased.items() if each[0] <= through)
            self.forget(through)
            self.released = through
            self.unreleased = {slot: at for slot, at in self.unreleased.items() if slot > through}


def recover(segments: Segments, checkpointed: int) -> tuple[Ledger, Votes]:
    """Read the whole log, changing nothing. The votes are those above all that is released."""
    ledger = Ledger()
    votes: Votes = {}
    for at, records in segments.scan():
        for record in records:
            ledger.enter(record, at)
            if record[0] == Kind.ACCEPT and record[1] > checkpointed:
                votes[record[1]] = (Ballot(record[2], record[3]), record[4])
        if len(votes) > 2 * len(ledger.unreleased):
            votes = {slot: vote for slot, vote in votes.items() if slot > ledger.released}
    gone = max(ledger.first - 1, ledger.trimmed)
    if gone > checkpointed:
        raise Damage(f"the state ends at slot {checkpointed}, but the log starts after {gone}")
    return ledger, {slot: votes[slot] for slot in sorted(votes) if slot > ledger.released}


def slots_in(records: tuple[Record, ...] | list[Record]) -> dict[int, Record]:
    """The last word that one group has on each slot. A record ends with its value."""
    return {record[1]: record for record in records if record[0] in (Kind.ACCEPT, Kind.LEARN)}
