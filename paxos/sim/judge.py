"""Judges a finished run: by what the clients saw, then against a replay of the released log."""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import msgpack

from paxos.documents.store import DocumentStore
from paxos.errors import PaxosError
from paxos.machine.base import NotYet
from paxos.machine.executor import Executor
from paxos.sim.answers import check_answers
from paxos.sim.audit import Audit
from paxos.sim.client import Record
from paxos.sim.disk import Folder, View
from paxos.sim.linearizability import find_violation
from paxos.sim.model import LEADERS_OWN, Model
from paxos.sim.registers import Document, Registers
from paxos.sim.scheduler import Process, Scheduler, Violation
from paxos.sim.worker import Worker
from paxos.storage.state import State
from paxos.storage.stored import Checkpoint
from paxos.tuning import Tuning

LATE_S = 0.05  # A client looks at its deadlines every 20 ms.
DRAFT = "draft"  # a map of rising numbers, saved only by merging


def judge(history: list[Record], audit: Audit, now: float, tuning: Tuning) -> None:
    for record in history:
        if min(record.returned, now) > record.deadline + LATE_S:
            raise Violation(f"a call outlived its deadline: {record}")
    if culprit := find_violation(Registers(history).operations(), Document()):
        raise Violation(f"the history is not linearizable at {culprit}")
    reference = _replay(history, audit, tuning)
    _check_writes(history, reference.commands)
    check_answers(history, reference.model)
    _check_merges(reference.model)


def _outcome(error: PaxosError | None, result: Any) -> bytes:
    packed: bytes = msgpack.packb([error.code, None] if error else [0, result])
    return packed


# From inside: one more state machine, which never crashes, applies the log from slot 1. The model
# follows it command by command.


class _Applied(NamedTuple):
    slot: int
    command: Any
    error: PaxosError | None
    result: Any


class _Reference(DocumentStore):
    def __init__(self, audit: Audit, tuning: Tuning) -> None:
        super().__init__()
        self.commands: list[_Applied] = []
        self.model = Model(self.query)
        self._objection: Exception | None = None
        self._scheduler, self._folder = Scheduler(), Folder()
        worker = Worker(Process(self._scheduler, "reference"), lambda: 0.0)
        self.executor = Executor(
            State(self._folder.backend, worker, tuning), self, audit.membership.version
        )
        self.executor.load(audit.cluster_id, 0, audit.founded_version)

    def apply(self, command: Any) -> Any:
        revision = self.revision
        try:
            result = super().apply(command)
        except PaxosError as error:
            self._note(command, error, None, revision)
            raise
        self._note(command, None, result, revision)
        return result

    def _note(self, command: Any, error: PaxosError | None, result: Any, revision: int) -> None:
        self.commands.append(_Applied(self.executor.applied, command, error, result))
        try:
            self.model.apply(command, error, result, self.now, revision)
        except Exception as objection:  # The executor would take it for the command's failure.
            self._objection = self._objection or objection

    def check_model(self) -> None:
        if self._objection:
            raise self._objection
        _, rows, following = self.query(["list", "", {"keys_only": True}])
        documents = sorted(self.model.documents.items())
        due = [
            [key, None, *each[2:7]] for key, each in documents if key < (following or "\U0010ffff")
        ]
        if rows != due:
            raise Violation(f"at slot {self.executor.applied} the store has {rows}, and not {due}")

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
        if read.body[0] == "get" and result and read.result:
            return bool(result[:-1] == read.result[:-1])  # The date of expiry follows the clock.
        return _outcome(error, result) == _outcome(read.error, read.result)

    def rows(self) -> dict[bytes, bytes]:
        self.executor.flush()
        self.executor.state.checkpoint(self.executor.applied, lambda: None)
        self._scheduler.run(60.0)
        return self._folder.backend.rows


def _replay(history: list[Record], audit: Audit, tuning: Tuning) -> _Reference:
    """Each checkpoint equals the replay at its slot. Each read equals it at a slot that was the
    latest at some moment of the call, which extends linearizability to lists and locks."""
    checkpoints = defaultdict(list)
    for name, rows in audit.checkpoints:
        checkpoints[Checkpoint(View(rows)).slot].append((name, rows))
    reads = defaultdict(list)
    for record in history:
        if record.mode in ("current", "quorum") and record.body[0] != "watch" and record.answered:
            reads[record.first_slot].append(record)
    reference = _Reference(audit, tuning)
    unexplained: list[Record] = []
    for slot, value in enumerate([b"", *audit.log]):
        reference.executor.apply(slot, value)
        reference.check_model()
        unexplained = [read for read in unexplained + reads[slot] if not reference.agrees(read)]
        for read in unexplained:
            if read.last_slot == slot:
                raise Violation(f"a read returned what was never current during it: {read}")
        expected = reference.rows() if checkpoints[slot] else {}
        for name, rows in checkpoints[slot]:
            if rows != expected and _tables(rows) != _tables(expected):
                raise Violation(f"the state of {name} differs from the log's at slot {slot}")
    return reference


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
    for write in sorted(
        (each for each in writes if each.answered), key=lambda record: record.last_slot
    ):
        alike = unclaimed[msgpack.packb(write.body)]
        for each in alike:
            during = write.first_slot < each.slot <= write.last_slot
            if during and _outcome(each.error, each.result) == _outcome(write.error, write.result):
                alike.remove(each)
                break
        else:
            raise Violation(f"the log does not bear out an acknowledged write: {write}")
    for write in (each for each in writes if each.in_doubt):
        del unclaimed[msgpack.packb(write.body)][:1]
    for alike in unclaimed.values():
        if alike:
            raise Violation(f"applied twice, or after its client was told it was not: {alike[0]}")


def _check_merges(model: Model) -> None:
    drafts = [msgpack.unpackb(new.value) for new, _ in model.changes if new.key == DRAFT]
    for before, after in pairwise(drafts):
        if any(after.get(field, 0) < number for field, number in before.items()):
            raise Violation(f"a merge lost an edit: {before} became {after}")
