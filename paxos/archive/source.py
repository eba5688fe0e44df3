"""A backup file or a stopped node's folder, read alike and never changed."""

import contextlib
import itertools
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from paxos.archive.file import ArchiveError, BackupReader, Header
from paxos.archive.objects import LABEL
from paxos.consensus.ballot import Ballot
from paxos.consensus.membership import Membership
from paxos.documents.store import DocumentStore
from paxos.formats.versions import NEWEST, VersionError, require
from paxos.host import InlineWorker
from paxos.machine.base import StateMachine
from paxos.machine.executor import Executor
from paxos.storage.disk import Damage
from paxos.storage.folder import Folder, FolderError
from paxos.storage.ledger import Ledger, recover, slots_in
from paxos.storage.lmdb_backend import STATE_FILE
from paxos.storage.log import Passed
from paxos.storage.segments import Kind, Position, Segments
from paxos.storage.state import BadSnapshot, State
from paxos.storage.stored import Checkpoint


class Logged(NamedTuple):
    slot: int
    ballot: Ballot | None  # None if the value was fetched from a peer.
    released: bool  # If not, the node had voted for it and not recorded the outcome.
    value: bytes


class BackupSource:
    def __init__(self, path: Path, reader: BackupReader) -> None:
        self.path, self.size_bytes = path, path.stat().st_size
        self.header, self.chunks = reader.header, reader.chunks


class FolderSource:
    def __init__(self, path: Path, folder: Folder, with_log: bool) -> None:
        identity = folder.identity
        if identity is None or STATE_FILE not in folder.disk.list():
            hint = f"; give an archive as {path.absolute().as_uri()}" * (path / LABEL).exists()
            raise ArchiveError(f"{path} holds no node's data{hint}")
        self.path, self.identity, self.with_log = path, identity, with_log
        self.has_state = identity.type != "witness"
        self.size_bytes = folder.disk.size(STATE_FILE)
        self._backend = folder.backend
        self.state = State(folder.backend, InlineWorker())
        self.state.check()
        if identity.founders:
            require(Membership.decode(identity.founders).version, NEWEST)
        slot = self.state.checkpointed
        self.header = Header(slot, identity.cluster_id, identity.machine, identity.restored_at)
        self._segments = Segments(folder.disk, identity.salt)
        self._ledger, self._votes = recover(self._segments, slot) if with_log else (Ledger(), {})
        self._ledger.enter((Kind.SKIP, slot), Position(0, 0))
        self.released = self._ledger.released if with_log else 0
        self._passed = sorted(self._ledger.passed)

    def tables(self) -> set[str]:
        with contextlib.closing(self._backend.view()) as view:
            return set(Checkpoint(view).names)

    def chunks(self, tables: Collection[str] | None = None) -> Iterator[bytes]:
        with faults_named(self.path), contextlib.closing(self.state.snapshot(tables)) as snapshot:
            yield from iter(snapshot.next_chunk, None)

    def counters(self) -> Executor:
        """The checkpoint's membership and digests. With no machine, it writes nothing."""
        with faults_named(self.path):
            return executor_for(self.state, self.header, None)

    def scratch(self) -> State:
        """The checkpoint again, for writes that go no further than this object's memory."""
        return State(self._backend, InlineWorker())

    def vouches_for(self, slot: int) -> bool:
        """Whether the log still has any vote that the node cast in this slot."""
        return slot > self._ledger.trimmed or slot in self._ledger.passed

    def held(self, first: int) -> Iterator[Logged]:
        """All that the log has, in order. Under a snapshot, only a fetched value is certain."""
        passed = self._passed[bisect_left(self._passed, first) :]
        for slot, ballot, value in self._read(passed, self._ledger.passed.__getitem__):
            yield Logged(slot, ballot, ballot is None, value)
        yield from self._since_snapshot(first)

    def log(self, first: int) -> Iterator[Logged]:
        """An acknowledged write may be no more than a vote. Past a gap, none can be applied."""
        following = itertools.count(self._ledger.released + 1)
        gap = next(slot for slot in following if slot not in self._votes)
        return itertools.takewhile(lambda logged: logged.slot < gap, self._since_snapshot(first))

    def _since_snapshot(self, first: int) -> Iterator[Logged]:
        """The released slots, and then the votes, which may have gaps."""
        released = range(max(first, self._ledger.first), self._ledger.released + 1)
        for slot, ballot, value in self._read(released, self._ledger.position):
            yield Logged(slot, ballot, True, value)
        for slot, (ballot, value) in self._votes.items():
            if slot >= first:
                yield Logged(slot, ballot, False, value)

    def _read(self, slots: Iterable[int], position: Callable[[int], Position]) -> Iterator[Passed]:
        for at, group in itertools.groupby(slots, position):
            with faults_named(self.path):
                records = slots_in(self._segments.read(at))
            for slot in group:
                record = records[slot]
                yield slot, Ballot(*record[2:4]) if record[0] == Kind.ACCEPT else None, record[-1]


def stateless(path: Path) -> ArchiveError:
    return ArchiveError(f"{path} is a witness's, and holds no state; a replica's folder is needed")


@contextlib.contextmanager
def faults_named(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (Damage, BadSnapshot) as error:
        raise ArchiveError(f"{path} is damaged ({error}); use another copy") from error
    except (FolderError, VersionError) as error:
        text = str(error)
        named = str(Path(path).absolute()) in text
        raise ArchiveError(text if named else f"{path}: {text}") from error


@contextlib.contextmanager
def open_backup(path: Path) -> Iterator[BackupSource]:
    with path.open("rb") as file:
        yield BackupSource(path, BackupReader(file, str(path)))


@contextlib.contextmanager
def open_folders(paths: Iterable[Path], with_log: bool = True) -> Iterator[list[FolderSource]]:
    with contextlib.ExitStack() as stack:
        sources: list[FolderSource] = []
        for path in paths:
            if not path.is_dir():
                raise ArchiveError(f"{path} is not a folder; give one backup, or only folders")
            with faults_named(path):
                folder = stack.enter_context(contextlib.closing(Folder.open(path, read_only=True)))
                # Before its state is opened, which LMDB allows only once in a process.
                for other in sources:
                    if folder.identity and folder.identity.id == other.identity.id:
                        raise ArchiveError(
                            f"{other.path} and {path} are both node {other.identity.name}'s; "
                            "give only its latest folder"
                        )
                sources.append(FolderSource(path, folder, with_log))
        yield sources


def install(state: State, chunks: Iterable[bytes]) -> None:
    taking = state.install()
    for chunk in chunks:
        taking.add(chunk, lambda: None)
    taking.finish(lambda: None)


@contextlib.contextmanager
def unpacked(chunks: Iterable[bytes]) -> Iterator[State]:
    """A snapshot as a state, in a temporary folder."""
    with (
        tempfile.TemporaryDirectory(prefix="paxos-replay-") as scratch,
        contextlib.closing(Folder.open(scratch)) as folder,
    ):
        state = State(folder.backend, InlineWorker())
        install(state, chunks)
        yield state


def machine_for(header: Header, machine: StateMachine | None) -> StateMachine:
    """The name in a file is compared, never imported."""
    machine = DocumentStore() if machine is None else machine
    if header.machine.rpartition(":")[2] != type(machine).__qualname__:
        raise ArchiveError(f"the state is that of {header.machine!r}; name it with --machine")
    return machine


def executor_for(state: State, header: Header, machine: StateMachine | None) -> Executor:
    executor = Executor(state, machine)
    executor.load(header.cluster_id, header.restored_at)
    return executor
