"""Applies released slots to a state machine, each client's write once.

Applying a batch is total: a command that fails yields an error result.
"""

from collections.abc import Callable, Iterable
from math import inf, nextafter
from typing import Any

from paxos import limits
from paxos.consensus.membership import Membership, is_membership
from paxos.errors import UnknownClient
from paxos.formats import entries as formats
from paxos.formats import versions
from paxos.machine.base import StateMachine
from paxos.machine.clients import ClientRecords
from paxos.machine.encoding import as_sent, ordinal, packer, unpack
from paxos.machine.failures import failure
from paxos.machine.keys import VERSION_1_KEY_BYTES
from paxos.machine.lineage import Lineage, digest
from paxos.storage.state import State


class Executor:
    def __init__(
        self, state: State, machine: StateMachine | None, newest: int = versions.NEWEST
    ) -> None:
        """A witness has no machine: it only keeps count of the slots."""
        self.state = state
        self.machine = machine
        self.newest = newest  # The last cluster version that it supports.
        self.version = 1  # The highest under which the state has been written.
        self.applied = 0
        self.stamp = 0.0
        self.epoch: float | None = None  # The date at which the cluster's time would have begun.
        self.dues = 0  # How many of the leaders' own commands it has applied since it started.
        self.membership: bytes | None = None
        self.lineage = Lineage()
        self.effects = 0  # A digest of every row written and every result, since the lineage began.
        # Clients of this node that are owed results, by id, or by nonce until they have one.
        self.waiting: dict[bytes, Any] = {}
        self.on_results: Callable[[bytes, list[Any]], object] = lambda client_id, results: None
        self.watching = False
        self.on_changed: Callable[[set[str] | None], object] = lambda keys: None
        self.on_mark: Callable[[bytes], object] = lambda token: None
        self.on_due_failed: Callable[[Exception], object] = lambda error: None
        self._pack = packer()
        self._meta = state.table("meta")

    @property
    def date(self) -> float:
        """Of the last slot applied, in seconds since 1970; or 0 if no leader has given one."""
        return 0.0 if self.epoch is None else self.epoch + self.stamp

    def load(self, cluster_id: str, restored_at: int = 0, founded_version: int = 1) -> None:
        """Take up the stored state: at start, and after a snapshot has replaced it."""
        self._require(max(founded_version, self._recall(b"version", 1)))
        self.applied = self._recall(b"applied", 0)
        self.stamp = self._recall(b"stamp", 0.0)
        self.epoch = self._recall(b"epoch", None)
        self.membership = self._recall(b"membership", None)
        self.lineage = Lineage(*self._recall(b"lineage", ()))
        self.effects = self._recall(b"effects", 0)
        self._cluster_id = cluster_id
        machine = self.machine
        if machine is None:
            return
        self._clients = ClientRecords(self.state.table("clients"), self._recall(b"swept", b""))
        machine.now = self.stamp
        machine.open(self.state)
        self._begin(machine)
        if restored_at and self._recall(b"cluster", None) != cluster_id:
            # The old cluster may have applied writes that these records know nothing of.
            self._clients.drop_all()
            machine.state.writable = True
            machine.restored(restored_at)
            machine.state.commit()
            machine.state.writable = False
        if self.watching:
            self.on_changed(None)

    def flush(self) -> None:
        """Bring the tables up to `applied`. They are then equal on all replicas at that slot."""
        meta = {
            b"applied": self.applied,
            b"stamp": self.stamp,
            b"membership": self.membership,
            b"cluster": self._cluster_id,
            b"lineage": (self.lineage.author, self.lineage.runs),
        }
        if self.version > 1:  # It outlives the membership, which a restore replaces.
            meta[b"version"] = self.version
        self._meta.delete(b"digest")  # Format 2's, which stands at each replica's own upgrade.
        if self.machine is not None:
            self.machine.flush()
            self._clients.flush()
            meta[b"effects"] = self.effects
            meta[b"swept"] = self._clients.swept
            if self.epoch is not None:
                meta[b"epoch"] = self.epoch
        for name, value in meta.items():
            self._meta.put(name, self._pack(value))

    def knows(self, command: Any) -> bool:
        """Whether the machine has this command's verb and options."""
        try:
            return self.machine is None or self.machine.version_needed(command) <= self.newest
        except (LookupError, TypeError):
            return False

    def touched(self, batch: bytes) -> set[str] | None:
        """The keys that a batch may change; None means any."""
        if not batch or self.machine is None:
            return set()
        return _keys(self.machine.touches, formats.read_batch(batch)[1])

    def due(self, now: float) -> bytes | None:
        """An entry that the leader should propose now, if the machine has one."""
        if self.machine is None:
            return None
        try:
            command = self.machine.due(now)
            if command is None or self.machine.version_needed(command) > self.version:
                return None
            return self.machine.state.encode(formats.Due(formats.DUE, command))
        except Exception as error:
            failure(error)  # Raises if the node must stop.
            self.on_due_failed(error)
            return None

    def apply(self, slot: int, value: bytes) -> None:
        if is_membership(value):
            self._require(Membership.decode(value).version)
            self.membership, value = value, b""
            if self.machine is not None:
                self._begin(self.machine)
        self.applied = slot
        self.lineage.extend(slot, value, self.membership)
        machine, effects = self.machine, self.state.effects
        if not value or machine is None:
            return
        effects.clear()  # What a flush writes depends on when this replica checkpoints.
        (stamp, _, after, _), entries = formats.read_batch(value)
        if after != self.stamp:
            # It was recovered after another leader's batches, and its stamp knows nothing of them.
            # Time all but stands still: just enough moves that no other batch seems to follow it.
            stamp = nextafter(self.stamp, inf)
        machine.now = self.stamp = max(self.stamp, stamp)
        if entries and isinstance(entries[0], formats.Date):
            self.epoch = entries[0].date - self.stamp
        self._begin(machine)
        # Judged first, because a machine is free to take its commands apart.
        watching = self.watching
        changed = _keys(machine.wakes, entries) if watching else None
        answers, marks = [], []
        machine.state.writable = True
        for index, entry in enumerate(entries):
            if isinstance(entry, formats.WriteFrame):
                answers.append((entry.client_id, self._write(machine, entry)))
            elif isinstance(entry, formats.Registration):
                # The slot makes the id new even if this entry is a late copy of an old one.
                client_id = entry.nonce + ordinal(slot) + index.to_bytes(4)
                self._clients.register(client_id, self.stamp)
                answers.append((entry.nonce, [[0, 0, client_id]]))
            elif isinstance(entry, formats.Mark):
                marks.append(entry.token)
            elif isinstance(entry, formats.Due):
                self.dues += 1
                _run(machine, 0, entry.command)
        machine.state.writable = False
        also_changed = machine.end_batch()
        if self.lineage.runs:
            for _, rows in answers:  # An error's wording may vary with the version of Python.
                effects.append(self._pack([row[1:2] if row[1] else row[2] for row in rows]))
            self.effects = digest(b"".join(effects), self.effects)
        effects.clear()
        for token in marks:
            self.on_mark(token)
        if watching:
            self.on_changed(None if changed is None else changed.union(also_changed))
        for client_id, results in answers:
            if client_id in self.waiting:
                self.on_results(client_id, results)

    def _require(self, version: int) -> None:
        versions.require(version, self.newest)
        self.version = max(self.version, version)
        if self.machine is not None:
            self.machine.cluster_version = self.version

    def _begin(self, machine: StateMachine) -> None:
        machine.date = self.date
        machine.state.key_bytes = limits.MAX_KEY_BYTES if self.version > 1 else VERSION_1_KEY_BYTES
        machine.begin_batch()

    def _write(self, machine: StateMachine, entry: formats.WriteFrame) -> list[Any]:
        _, client_id, lowest, writes = entry
        record = self._clients.get(client_id)
        if record is None:
            return [_unknown(number) for number, _ in writes]
        record.seen_at = self.stamp
        if lowest > record.lowest:
            record.forget_below(lowest)
        lowest, known = record.lowest, record.results
        results = []
        for number, command in writes:
            if number in known:
                row = known[number]
            elif number < lowest:
                row = _unknown(number)
            else:
                row = known[number] = _run(machine, number, command)
                if type(row[2]) is not int:
                    record.count(number, len(self._pack(row)))
            results.append(row)
        if len(known) > limits.MAX_KEPT_RESULTS or record.size > limits.MAX_KEPT_RESULT_BYTES:
            self._clients.drop(client_id)
        return results

    def _recall(self, name: bytes, default: object) -> Any:
        stored = self._meta.get(name)
        return default if stored is None else unpack(stored)


def _run(machine: StateMachine, number: int, command: Any) -> list[Any]:
    state = machine.state
    try:
        result = machine.apply(command)
        if type(result) is not int or result >> 63:
            result = as_sent(result, state.encode)
        if state.staged:
            state.commit()
    except (Exception, SystemExit) as error:
        state.staged.clear()
        return [number, *failure(error)]
    return [number, 0, result]


def _unknown(number: int) -> list[Any]:
    return [number, UnknownClient.code, "the cluster keeps no record of this write"]


def _keys(
    touches: Callable[[Any], Iterable[str] | None], entries: Iterable[formats.Entry]
) -> set[str] | None:
    touched: set[str] = set()
    for entry in entries:
        try:
            for command in formats.commands_of(entry):
                keys = touches(command)
                if keys is None:
                    return None
                touched.update((keys,) if type(keys) is str else keys)
        except Exception as error:
            failure(error)  # Raises if the node must stop.
            return None
    return touched
