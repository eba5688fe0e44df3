"""A backup file or a stopped node's folder, read alike and never changed."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from paxos.archive.file import ArchiveError, BackupReader, Header
from paxos.consensus.ballot import Ballot
from paxos.consensus.membership import is_membership
from paxos.documents.store import DocumentStore
from paxos.host import InlineWorker
from paxos.machine.base import StateMachine
from paxos.machine.executor import Executor
from paxos.storage.disk import Damage
from paxos.storage.folder import Folder, FolderError
from paxos.storage.ledger import Ledger, recover, slots_in
from paxos.storage.lmdb_backend import STATE_FILE
from paxos.storage.segments import Kind, Position, Segments
from paxos.storage.state import BadSnapshot, State


class Logged(NamedTuple):
    slot: int
    ballot: Ballot | None  # None if the value was fetched from a peer.
    released: bool  # If not, the node had voted for it and not recorded the outcome.
    value: bytes


class BackupSource:
    first = 0  # It has no log.
    stranded = 0

    def __init__(self, reader: BackupReader, size_bytes: int) -> None:
        self.header, self.chunks, self.size_bytes = reader.header, reader.chunks, size_bytes

    def log(self, first: int) -> Iterator[Logged]:
        return iter(())


class FolderSource:
    def __init__(self, folder: Folder, with_log: bool) -> None:
        identity = folder.identity
        if identity is None or STATE_FILE not in folder.disk.list():
            raise ArchiveError(f"{folder.path} holds no node's data")
        if identity.type == "witness":
            raise ArchiveError(f"{folder.path} is a witness's, and holds no state; use a replica's")
        self.size_bytes = folder.disk.size(STATE_FILE)
        self.state = State(folder.backend, InlineWorker())
        slot = self.state.checkpointed
        self.header = Header(slot, identity.cluster_id, identity.machine, identity.restored_at)
        self._segments = Segments(folder.disk, identity.salt)
        self._ledger, votes = recover(self._segments, slot) if with_log else (Ledger(), {})
        self._ledger.enter((Kind.SKIP, slot), Position(0, 0))
        self.first = self._ledger.first
        # An acknowledged write may be no more than a vote here. Past a gap, none can be applied.
        following = itertools.count(self._ledger.released + 1)
        self._votes = {s: votes[s] for s in itertools.takewhile(votes.__contains__, following)}
        self.stranded = len(votes) - len(self._votes)

    def chunks(self) -> Iterator[bytes]:
        with contextlib.closing(self.state.snapshot()) as snapshot:
            yield from iter(snapshot.next_chunk, None)

    def log(self, first: int) -> Iterator[Logged]:
        released = range(max(first, self.first), self._ledger.released + 1)
        for at, slots in itertools.groupby(released, self._ledger.position):
            records = slots_in(self._segments.read(at))
            for slot in slots:
                record = records[slot]
                ballot = Ballot(*record[2:4]) if record[0] == Kind.ACCEPT else None
                yield Logged(slot, ballot, True, record[-1])
        for slot, (ballot, value) in self._votes.items():
            if slot >= first:
                yield Logged(slot, ballot, False, value)


Source = BackupSource | FolderSource


@contextlib.contextmanager
def faults_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (Damage, BadSnapshot) as error:
        raise ArchiveError(f"{path} is damaged ({error}); use another copy") from error
    except FolderError as error:
        raise ArchiveError(str(error)) from error


@contextlib.contextmanager
def open_source(path: Path, with_log: bool = True) -> Iterator[Source]:
    if path.is_dir():
        with contextlib.closing(Folder.open(path, read_only=True)) as folder:
            yield FolderSource(folder, with_log)
    else:
        with path.open("rb") as file:
            yield BackupSource(BackupReader(file, str(path)), path.stat().st_size)


def install(state: State, chunks: Iterable[bytes]) -> None:
    taking = state.install()
    for chunk in chunks:
        taking.add(chunk, lambda: None)
    taking.finish(lambda: None)


def machine_for(header: Header, machine: StateMachine | None) -> StateMachine:
    """The name in a file is compared, never imported."""
    machine = DocumentStore() if machine is None else machine
    if header.machine.rpartition(":")[2] != type(machine).__qualname__:
        raise ArchiveError(f"the state is that of {header.machine!r}; name it with --machine")
    return machine


def executor_for(state: State, header: Header, machine: StateMachine) -> Executor:
    executor = Executor(state, machine)
    executor.load(header.cluster_id, header.restored_at)
    return executor


def apply(executor: Executor, logged: Logged) -> None:
    executor.apply(logged.slot, b"" if is_membership(logged.value) else logged.value)
