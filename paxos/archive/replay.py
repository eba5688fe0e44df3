"""The production state machine, offline, on a backup, an archive or a stopped node's folder.

with Replay("monday.backup") as past:
    past.run()                      # apply whatever log it holds
    past.read("notes/todo")         # any method of Client
    past.save("notes/todo", "x")    # a dry run, in memory only
"""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from paxos.archive import source as sources
from paxos.archive.file import ArchiveError
from paxos.archive.moments import Moment, describe
from paxos.archive.objects import is_url
from paxos.archive.past import ArchiveSource, Start
from paxos.archive.playback import Playback
from paxos.archive.source import BackupSource, FolderSource, Logged, faults_named
from paxos.client.blocking import Client
from paxos.client.operation import Call, Sleep, Steps
from paxos.consensus.ballot import Ballot
from paxos.consensus.membership import Membership, is_membership
from paxos.documents.revision import revision_of
from paxos.errors import InvalidRequest, PaxosError, from_wire
from paxos.formats.address import DEFAULT_NODES
from paxos.formats.entries import (
    REGISTER,
    WRITE,
    Batch,
    Entry,
    Registration,
    WriteFrame,
    commands_of,
    read_batch,
)
from paxos.machine.base import NotYet, StateMachine
from paxos.machine.encoding import packer, unpack
from paxos.machine.failures import failure


class Command(NamedTuple):
    body: Any
    # Known only for a client's command that this replay applied.
    error: PaxosError | None = None
    result: Any = None


class Step(NamedTuple):
    slot: int
    ballot: Ballot | None  # None if the node fetched the value from a peer.
    released: bool  # If not, the node voted for it and did not record the outcome.
    membership: Membership | None
    commands: list[Command]


class Replay(Client):
    """A client of a state that is loaded here. For one thread; it changes nothing on disk."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        machine: StateMachine | None = None,
        *,
        until: Moment | None = None,
        checkpoint: int | None = None,
    ) -> None:
        """An archive's URL gives the state at `until`, or else the last that it holds."""
        super().__init__(DEFAULT_NODES)
        self._path = path = os.fspath(path)
        self._logged: Callable[[int], Iterator[Logged]] = lambda first: iter(())
        with contextlib.ExitStack() as stack, faults_named(path):
            source: BackupSource | FolderSource | Start
            if is_url(path):
                source = ArchiveSource(path).begin(until, checkpoint)
            elif (until, checkpoint) != (None, None):
                raise InvalidRequest("`until` and `checkpoint` are for an archive's URL")
            elif Path(path).is_dir():
                [source] = stack.enter_context(sources.open_folders([Path(path)]))
                if not source.has_state:
                    raise sources.stateless(source.path)
            else:
                source = stack.enter_context(sources.open_backup(Path(path)))
            self._machine = sources.machine_for(source.header, machine)
            if isinstance(source, FolderSource):
                state, self._logged = source.state, source.log
            else:
                state = stack.enter_context(sources.unpacked(source.chunks()))
            self._executor = sources.executor_for(state, source.header, self._machine)
            if isinstance(source, Start):
                Playback(source, self._executor, until).run()
            self._stack = stack.pop_all()
        self.checkpointed = self._executor.applied
        self._results: list[list[Any]] = []
        self._executor.on_results = lambda client_id, rows: self._results.append(rows)
        self._pack = packer()
        self._client_id = b""
        self._numbers = itertools.count(1)

    @property
    def slot(self) -> int:
        """The last one applied. It starts at `checkpointed`, and cannot go back."""
        return self._executor.applied

    @property
    def position(self) -> str:
        """Its revision and date, for people."""
        return describe(revision_of(self._executor), self._executor.date)

    def earlier_steps(self) -> Iterator[Step]:
        """The slots that the log still holds from before the checkpoint. Nothing is applied."""
        with faults_named(self._path):
            for logged in self._logged(0):
                if logged.slot > self.checkpointed:
                    return
                yield _step(logged, _entries(logged), iter(()))

    def steps(self, until: int | None = None) -> Iterator[Step]:
        """Apply the log a slot at a time, to its end or through slot `until`."""
        if until is not None and until < self.slot:
            raise InvalidRequest(f"the state is at slot {self.slot}, and cannot go back to {until}")
        with faults_named(self._path):
            for logged in self._logged(self.slot + 1):
                if until is not None and logged.slot > until:
                    return
                if self._client_id or logged.slot != self.slot + 1:
                    raise InvalidRequest("the state has left this log; open a new replay")
                entries = _entries(logged)
                clients = [each.client_id for each in entries if isinstance(each, WriteFrame)]
                results = self._apply(logged, clients)
                yield _step(logged, entries, iter(results))
        if until is not None and until > self.slot:
            raise InvalidRequest(f"the log ends at slot {self.slot}, before {until}")

    def run(self, until: int | None = None) -> int:
        """Take all those steps, and return the slot reached."""
        for _ in self.steps(until):
            pass
        return self.slot

    def close(self) -> None:
        super().close()
        self._stack.close()

    def _apply(self, logged: Logged, clients: list[bytes]) -> list[list[Any]]:
        self._executor.waiting = dict.fromkeys(clients)
        self._results = []
        self._executor.apply(logged.slot, logged.value)
        return self._results

    def _perform(self, step: Call | Sleep, stop: object) -> tuple[PaxosError | None, Any]:
        if self._closed:
            raise ArchiveError("the replay is closed")
        if isinstance(step, Sleep) or step.mode == "admin":
            raise InvalidRequest("that needs a running cluster, and this is a replay")
        body = unpack(self._pack(step.body))  # As it would come off the wire.
        with faults_named(self._path):
            try:
                if step.mode == "write":
                    return self._write(body)
                self._machine.check_query(body)
                return None, unpack(self._pack(self._machine.query(body)))
            except NotYet:
                return InvalidRequest("there is no more to wait for in a replay"), None
            except Exception as error:
                return from_wire(*failure(error)), None

    def _write(self, command: Any) -> tuple[PaxosError | None, Any]:
        self._machine.check(command)
        if not self._client_id:
            self._client_id = self._try(Registration(REGISTER, b"replay"), b"replay")[2]
        number, client = next(self._numbers), self._client_id
        _, code, result = self._try(WriteFrame(WRITE, client, number, [[number, command]]), client)
        return (from_wire(code, result), None) if code else (None, result)

    def _try(self, entry: Entry, client: bytes) -> Any:
        batch = self._pack(Batch(self._executor.stamp, [self._pack(entry)], self._executor.stamp))
        return self._apply(Logged(self.slot, None, False, batch), [client])[0][0]

    def _spawn(self, steps: Steps[None]) -> None:
        """No time passes in a replay, so a session needs no renewing."""


def _entries(logged: Logged) -> list[Any]:
    if not logged.value or is_membership(logged.value):
        return []
    return read_batch(logged.value)[1]


def _step(logged: Logged, entries: list[Any], results: Iterator[list[Any]]) -> Step:
    commands = []
    for entry in entries:
        rows = next(results, None) if isinstance(entry, WriteFrame) else None
        outcomes = rows or itertools.repeat((0, 0, None))
        for body, (_, code, result) in zip(commands_of(entry), outcomes, strict=False):
            error = from_wire(code, result) if code else None
            commands.append(Command(body, error, None if code else result))
    membership = Membership.decode(logged.value) if is_membership(logged.value) else None
    return Step(logged.slot, logged.ballot, logged.released, membership, commands)
