"""The document store as the services use it."""

from collections import deque
from functools import partial
from math import inf
from random import Random
from typing import Any

from twisted.logger import Logger

from paxos import limits
from paxos.documents.store import DocumentStore
from paxos.documents.txn import content
from paxos.errors import PaxosError, Unavailable
from paxos.formats.client import ALIVE_S
from paxos.fronts.etcd.calls import Call, CallError
from paxos.fronts.etcd.encoding import VALUE, Entry, Headers, shown
from paxos.fronts.etcd.errors import COMPACTED, FUTURE_REVISION, NO_LEADER, status_of
from paxos.fronts.etcd.tasks import Done, Seats, Steps, Tasks
from paxos.fronts.etcd.writer import Writer
from paxos.fronts.permissions import check_command
from paxos.fronts.scheduler import Scheduler
from paxos.group.caller import ReadBatch
from paxos.group.group import Group
from paxos.host import Worker
from paxos.machine.base import NotYet
from paxos.machine.failures import failure

log = Logger()

_LATEST = ["retention"]  # Its scope is the whole store, so it waits for every pending slot.
_INLINE_JSON_BYTES = 4 * limits.KIB  # More than this is converted on a thread.


class Reader:
    """A `Caller` that only reads."""

    closed = False

    def __init__(self) -> None:
        self.ready: deque[ReadBatch] = deque()
        self.polls: dict[ReadBatch, None] = {}

    def answer(self, rows: list[Any]) -> None:
        """It writes nothing."""

    def refuse(self, numbers: list[int], reason: str, proposed: bool = False) -> None:
        """It writes nothing."""


class Store(Reader):
    def __init__(self, group: Group, worker: Worker, random: Random, scheduler: Scheduler) -> None:
        super().__init__()
        if not isinstance(group.machine, DocumentStore):
            raise ValueError("this node has no documents to serve")
        self.group, self.clock, self.query = group, group.clock, group.query
        self._machine, self._worker = group.machine, worker
        self.writer = Writer(group, group.machine, random)
        self.tasks = Tasks(group.clock, scheduler, self.fail)
        self.header = Headers(group).at
        # Apart, so that long ranges never hold up the reading of single keys.
        self.scans, self.lookups = Seats(limits.MAX_ETCD_SCANS), Seats(limits.MAX_ETCD_SCANS)
        self._leaderless, self._looked_at = False, -inf

    @property
    def revision(self) -> int:
        """The latest that this node has applied."""
        return self._machine.revision

    def cleared(self, serializable: bool = False, count: int = 1) -> Steps[int]:
        """Waits until the node has every acknowledged write, and returns its latest revision."""
        began = self.clock.now()
        yield partial(self._clear, "stale" if serializable else "current")
        if not (revision := self.revision):  # In etcd's API, revision 0 stands for the latest.
            yield partial(self.writer.write, ["transact", {}, []])
            revision = self.revision
        self.group.on_read(self.clock.now() - began, count)
        return revision

    def _clear(self, mode: str, done: Done) -> None:
        self.group.read(self, mode, [[done, _LATEST]])
        self.wake()

    def wake(self) -> None:
        while self.ready:
            self.ready.popleft().requests[0][0](None, None)

    def refuse_reads(self, batch: ReadBatch, reason: str) -> None:
        batch.requests[0][0](Unavailable(reason), None)

    def check(self, call: Call, command: list[Any]) -> None:
        check_command(self._machine, call.permit)(command)

    def write(self, call: Call, command: list[Any]) -> Steps[Any]:
        self.check(call, command)
        return (yield partial(self.writer.write, command))

    def require_kept(self, revision: int) -> None:
        """The store may still have what was compacted, but etcd's clients expect a refusal."""
        if revision > self.revision:
            raise CallError(*FUTURE_REVISION)
        if revision < self.cut:
            raise CallError(*COMPACTED)

    @property
    def cut(self) -> int:
        """The revision of the last compaction, or 0."""
        cut: int = self.query(_LATEST)["cut"]
        return cut

    @property
    def first_watchable(self) -> int:
        """A watch can start here, whether the history was compacted or ended by itself."""
        kept: dict[str, int] = self.query(_LATEST)
        return max(kept["cut"], kept["compacted"] + 1)

    def swept(self, prefix: str, sweep: int) -> Steps[Any]:
        """How many keys a large deletion took. Those are rare enough to poll for."""
        while True:
            try:
                return self.query(["swept", prefix, sweep])
            except NotYet:
                yield lambda done: self.clock.call_later(ALIVE_S, partial(done, None, None))
                yield from self.cleared(count=0)

    def values(self, entries: list[Entry]) -> Steps[list[bytes]]:
        """Their values as an etcd client sees them. One that has none gives no bytes."""
        values: list[Any] = [content(each[VALUE]) if each[VALUE] else b"" for each in entries]
        if None not in values:
            return values

        def convert() -> list[bytes]:
            pairs = zip(entries, values, strict=True)
            return [shown(entry[VALUE]) if value is None else value for entry, value in pairs]

        size = sum(len(entries[at][VALUE]) for at, value in enumerate(values) if value is None)
        if size <= _INLINE_JSON_BYTES:
            converted: list[bytes] = yield lambda done: done(None, convert())
        else:
            converted = yield lambda done: self._worker.run(convert, partial(done, None))
        return converted

    def leaderless(self) -> bool:
        if (now := self.clock.now()) > self._looked_at + ALIVE_S:
            status = self.group.status()
            voters = [each for each in status["members"] if each["voting"]]
            heard = sum(each["reachable"] or each["name"] == status["node"] for each in voters)
            self._leaderless = status["leader"] is None or 2 * heard <= len(voters)
            self._looked_at = now
        return self._leaderless

    def fail(self, call: Call, error: Exception) -> None:
        if not isinstance(error, PaxosError | CallError):
            failure(error)  # Raises if the node must stop.
            log.failure("An etcd call failed")
        if call.needs_leader and isinstance(error, Unavailable) and self.leaderless():
            call.finish(*NO_LEADER)
        else:
            call.finish(*status_of(error))
