"""Deletions too large for one command. They take effect at once, and are written out later.

Until a sweep has reached a key, the key's row stays in `heads`, and whoever reads it sees the
deletion that will replace it. So all of a sweep's keys vanish at one revision.
"""

from attrs import astuple, define

from paxos.documents.row import REVISION, SESSION, VERSION, Row
from paxos.machine.encoding import packer, unpack
from paxos.storage.state import State


@define
class Sweep:
    id: int
    revision: int
    date_ms: int
    start: bytes
    end: bytes
    session: int  # If not 0, only this session's documents are deleted.
    at: bytes  # The keys below this have been cleared.
    count: int = 0


class Hidden:
    """The sweeps that are under way."""

    def __init__(self, state: State) -> None:
        self._counters = state.table("counters")
        self.sweeps: list[Sweep] = []  # Oldest first. Others hold this list, so it stays the same.
        self.ranges: list[Sweep] = []
        self.sessions: dict[int, Sweep] = {}
        self.last_id = self.last_revision = self._steps = 0
        if stored := self._counters.get(b"sweeps"):
            self.last_id, self.last_revision, self._steps, sweeps = unpack(stored)
            for fields in sweeps:
                self._add(Sweep(*fields))

    def flush(self) -> None:
        if self.last_id:
            fields = self.last_id, self.last_revision, self._steps, list(map(astuple, self.sweeps))
            self._counters.put(b"sweeps", packer()(fields))

    def begin(self, revision: int, date_ms: int, start: bytes, end: bytes, session: int) -> Sweep:
        self.last_id, self.last_revision = self.last_id + 1, revision
        self._add(Sweep(self.last_id, revision, date_ms, start, end, session, start))
        return self.sweeps[-1]

    def next_in_turn(self) -> Sweep | None:
        self._steps += bool(self.sweeps)
        return self.sweeps[self._steps % len(self.sweeps)] if self.sweeps else None

    def end(self, sweep: Sweep) -> None:
        self.sweeps.remove(sweep)
        self.sessions.pop(sweep.session) if sweep.session else self.ranges.remove(sweep)

    def covering(self, key: bytes, row: Row) -> Sweep | None:
        """The sweep that deleted this document first, if any has."""
        if not row[VERSION]:
            return None
        owners = self.sessions.get(row[SESSION])
        for sweep in self.ranges:
            if owners and owners.id < sweep.id:
                break
            if sweep.start <= key < sweep.end and row[REVISION] < sweep.revision:
                return sweep
        return owners

    def _add(self, sweep: Sweep) -> None:
        self.sweeps.append(sweep)
        if sweep.session:
            self.sessions[sweep.session] = sweep
        else:
            self.ranges.append(sweep)
