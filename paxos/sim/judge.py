"""Judges a finished run: by what the clients saw, then against a replay of the released log."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import msgpack

from paxos.documents.store import DocumentStore
from paxos.errors import Conflict, NotFound, OutcomeUnknown, PaxosError, Unavailable
from paxos.machine.base import NotYet
from paxos.machine.executor import Executor
from paxos.sim.audit import Audit
from paxos.sim.client import Record
from paxos.sim.disk import Folder, View
from paxos.sim.linearizability import Operation, Register, find_violation
from paxos.sim.scheduler import Process, Scheduler, Violation
from paxos.sim.worker import Worker
from paxos.storage.state import State
from paxos.storage.stored import Checkpoint
from paxos.tuning import Tuning

LATE_S = 0.05  # A client looks at its deadlines every 20 ms.
DRAFT = "draft"  # a map of rising numbers, saved only by merging
READS = ("read", "get")
LEADERS_OWN = ("expire", "upkeep", "tidy")


def judge(history: list[Record], audit: Audit, now: float, tuning: Tuning) -> None:
    for record in history:
        if min(record.returned, now) > record.deadline + LATE_S:
            raise Violation(f"a call outlived its deadline: {record}")
    if culprit := find_violation(_register_history(history), Register()):
        raise Violation(f"the history is not linearizable at {culprit}")
    applied = _replay(history, audit, tuning)
    _check_writes(history, applied)
    _check_changes(history, applied)
    _check_merges(applied)


def _answered(record: Record) -> bool:
    ended = record.returned < math.inf
    return ended and not isinstance(record.error, Unavailable | OutcomeUnknown)


def _in_doubt(record: Record) -> bool:
    return record.returned == math.inf or isinstance(record.error, OutcomeUnknown)


def _outcome(error: PaxosError | None, result: Any) -> bytes:
    packed: bytes = msgpack.packb([error.code, None] if error else [0, result])
    return packed


def _changes(command: Any) -> list[tuple[str, bytes | None]]:
    """What a command that succeeds does to the documents."""
    parts = command[2] if command[0] == "transact" else [command]
    return [
        (part[1], part[2] if part[0] == "save" else None)
        for part in parts
        if part[0] in ("save", "delete")
    ]


# From outside: each document is a register. This uses nothing but calls, answers and their times.


def _register_history(history: list[Record]) -> Iterator[Operation]:
    reads = [each for each in history if each.body[0] in READS and len(each.body) == 2]
    values = {(each.body[1], each.result[1]): each.result[0] for each in reads if each.result}
    for each in reads:
        if _answered(each) and each.mode != "stale":
            value = each.result and each.result[0]
            yield Operation(each.body[1], ("read",), each.called, each.returned, value)
    for each in history:
        if each.mode != "write" or not (_answered(each) or _in_doubt(each)):
            continue
        returned = each.returned if _answered(each) else math.inf
        refused = _answered(each) and each.error is not None
        options = each.body[-1] if isinstance(each.body[-1], dict) else {}
        for key, value in _changes(each.body):
            old = values.get((key, options.get("if_revision")))
            if old and (not refused or type(each.error) is Conflict):
                yield Operation(key, ("cas", old, value), each.called, returned, not refused)
            elif not refused:
                yield Operation(key, ("write", value), each.called, returned)
            elif each.body[0] == "delete" and isinstance(each.error, NotFound):
                yield Operation(key, ("read",), each.called, returned)


# From inside: one more state machine, which never crashes, applies the log from slot 1.


class _Applied(NamedTuple):
    slot: int
    command: Any
    error: PaxosError | None
    result: Any


class _Reference(DocumentStore):
    def __init__(self, audit: Audit, tuning: Tuning) -> None:
        super().__init__()
        self.commands: list[_Applied] = []
        self._scheduler, self._folder = Scheduler(), Folder()
        worker = Worker(Process(self._scheduler, "reference"), lambda: 0.0)
        self.executor = Executor(
            State(self._folder.backend, worker, tuning), self, audit.membership.version
        )
        self.executor.load(audit.cluster_id, 0, audit.founded_version)

    def apply(self, command: Any) -> Any:
        try:
            result = super().apply(command)
        except PaxosError as error:
            self.commands.append(_Applied(self.executor.applied, command, error, None))
            raise
        self.commands.append(_Applied(self.executor.applied, command, None, result))
        return result

    def agrees(self, read: Record) -> bool:
        error, result = None, None
        try:
            result = self.query(msgpack.unpackb(msgpack.packb(read.body)))
        except NotYet as waiting:
            result = waiting.fallback
        except PaxosError as refusal:
            error = refusal
        if read.body[0] == "records" and result and read.result:
            return bool(result[1:] == read.result[1:])  # It begins with the store's revision.
        return _outcome(error, result) == _outcome(read.error, read.result)

    def rows(self) -> dict[bytes, bytes]:
        self.executor.flush()
        self.executor.state.checkpoint(self.executor.applied, lambda: None)
        self._scheduler.run(60.0)
        return self._folder.backend.rows


def _replay(history: list[Record], audit: Audit, tuning: Tuning) -> list[_Applied]:
    """Each checkpoint equals the replay at its slot. Each read equals it at a slot that was the
    latest at some moment of the call, which extends linearizability to lists and locks."""
    checkpoints = defaultdict(list)
    for name, rows in audit.checkpoints:
        checkpoints[Checkpoint(View(rows)).slot].append((name, rows))
    reads = defaultdict(list)
    for record in history:
        if record.mode in ("current", "quorum") and record.body[0] != "watch" and _answered(record):
            reads[record.first_slot].append(record)
    reference = _Reference(audit, tuning)
    unexplained: list[Record] = []
    for slot, value in enumerate([b"", *audit.log]):
        reference.executor.apply(slot, value)
        unexplained = [read for read in unexplained + reads[slot] if not reference.agrees(read)]
        for read in unexplained:
            if read.last_slot == slot:
                raise Violation(f"a read returned what was never current during it: {read}")
        expected = reference.rows() if checkpoints[slot] else {}
        for name, rows in checkpoints[slot]:
            if rows != expected and _tables(rows) != _tables(expected):
                raise Violation(f"the state of {name} differs from the log's at slot {slot}")
    return reference.commands


def _tables(rows: dict[bytes, bytes]) -> dict[str, list[tuple[bytes, bytes]]]:
    """Replicas may number their tables differently."""
    checkpoint = Checkpoint(View(rows))
    return {
        name: table
        for number, name in enumerate(checkpoint.names, 1)
        if (table := list(checkpoint.scan(bytes([number]), b"")))
    }


def _check_writes(history: list[Record], applied: list[_Applied]) -> None:
    """An answered write was applied once, during the call; one in doubt, at most once; a write
    that ended in Unavailable, never."""
    unclaimed = defaultdict(list)
    for each in applied:
        if each.command[0] not in LEADERS_OWN:
            unclaimed[msgpack.packb(each.command)].append(each)
    writes = [record for record in history if record.mode == "write"]
    for write in sorted(filter(_answered, writes), key=lambda record: record.last_slot):
        alike = unclaimed[msgpack.packb(write.body)]
        for each in alike:
            during = write.first_slot < each.slot <= write.last_slot
            if during and _outcome(each.error, each.result) == _outcome(write.error, write.result):
                alike.remove(each)
                break
        else:
            raise Violation(f"the log does not bear out an acknowledged write: {write}")
    for write in filter(_in_doubt, writes):
        del unclaimed[msgpack.packb(write.body)][:1]
    for alike in unclaimed.values():
        if alike:
            raise Violation(f"applied twice, or after its client was told it was not: {alike[0]}")


def _check_changes(history: list[Record], applied: list[_Applied]) -> None:
    """A watch gets exactly the changes in its span, and a stale read a version that once was."""
    changes = sorted(
        (each.result, key, value)
        for each in applied
        if not each.error
        for key, value in _changes(each.command)
    )
    versions = set(changes)
    for record in history:
        verb = record.body[0]
        if record.result and verb == "watch" and record.body[2] is not None:
            (_, prefix, after, *_), (through, rows) = record.body, record.result
            due = [c for c in changes if after < c[0] <= through and c[1].startswith(prefix)]
            if sorted((row[2], row[0], row[1]) for row in rows) != due:
                raise Violation(f"a watch missed, repeated or invented a change: {record}")
        elif record.result and verb in READS:
            value, revision, *_ = record.result
            if (revision, record.body[1], value) not in versions:
                raise Violation(f"a read returned a version that never was: {record}")


def _check_merges(applied: list[_Applied]) -> None:
    drafts = [
        msgpack.unpackb(value)
        for each in applied
        if not each.error
        for key, value in _changes(each.command)
        if key == DRAFT
    ]
    for before, after in pairwise(drafts):
        if any(after.get(field, 0) < number for field, number in before.items()):
            raise Violation(f"a merge lost an edit: {before} became {after}")
