"""Fills an empty data folder, so that its node can found a new cluster on an old state."""

import contextlib
import hashlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from paxos.archive.file import ArchiveError
from paxos.archive.moments import Moment, describe, in_utc
from paxos.archive.objects import is_url
from paxos.archive.past import ArchiveSource, Start
from paxos.archive.playback import Playback
from paxos.archive.source import (
    BackupSource,
    executor_for,
    faults_named,
    install,
    machine_for,
    open_backup,
    open_folders,
)
from paxos.archive.survivors import Survivors
from paxos.documents.revision import revision_of
from paxos.host import InlineWorker
from paxos.machine.base import StateMachine
from paxos.storage.folder import Folder, Identity
from paxos.storage.log import AcceptorLog
from paxos.storage.state import State

Progress = Callable[[int, int], object]  # Bytes done, and about how many there are.
Source = BackupSource | Survivors | Start


class Restored(NamedTuple):
    slot: int
    origin: str  # Equal on all founders that were restored from the same sources.
    stranded: int = 0  # Slots whose votes were left out.
    sure: bool = False  # That no acknowledged write is missing.
    notes: Sequence[str] = ()  # What was taken from where.


class _Stopped:
    """The log's clock, where nothing is timed."""

    def now(self) -> float:
        return 0.0

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        raise RuntimeError("there is no event loop")


def restore(
    sources: Path | str | Sequence[Path | str],
    data_dir: Path,
    machine: StateMachine | None = None,
    progress: Progress = lambda done, total: None,
    with_log: bool = True,
    until: Moment | None = None,
    checkpoint: int | None = None,
) -> Restored:
    """From one backup, an archive's URL, or the folders of any number of one cluster's nodes."""
    paths = [sources] if isinstance(sources, Path | str) else sources
    with _open(paths, machine, with_log, until, checkpoint) as source:
        _require_empty(data_dir)  # Before it is made private, and again once it is locked.
        with faults_named(data_dir), contextlib.closing(Folder.open(data_dir)) as folder:
            _require_empty(data_dir)
            try:
                return _fill(folder, source, machine, progress, until)
            except BaseException:
                for name in folder.disk.list():
                    folder.disk.remove(name)
                raise


@contextlib.contextmanager
def _open(
    sources: Sequence[Path | str],
    machine: StateMachine | None,
    with_log: bool,
    until: Moment | None,
    checkpoint: int | None,
) -> Iterator[Source]:
    paths = list(map(Path, sources))
    if any(map(is_url, sources)):
        if len(sources) > 1 or not with_log:
            raise ArchiveError("give an archive as the only source, and without --without-log")
        yield ArchiveSource(str(sources[0])).begin(until, checkpoint)
    elif (until, checkpoint) != (None, None):
        raise ArchiveError("--until and --checkpoint need an archive, given by its URL")
    elif len(paths) == 1 and not paths[0].is_dir():
        with open_backup(paths[0]) as backup:
            yield backup
    else:
        with open_folders(paths, with_log) as folders:
            yield Survivors(folders, machine)


def _require_empty(data_dir: Path) -> None:
    if data_dir.is_dir() and any(entry.is_file() for entry in data_dir.iterdir()):
        raise ArchiveError(f"{data_dir} is not empty; restore into a new folder")


def _completeness(complete_at: float) -> str:
    """The archiver may have stopped long before the cluster did."""
    if not complete_at:
        return "The archive does not say until when it is complete, so writes may be missing."
    return f"It has every write acknowledged before {in_utc(complete_at)}; later ones may be lost."


def _fill(
    folder: Folder,
    source: Source,
    machine: StateMachine | None,
    progress: Progress,
    until: Moment | None,
) -> Restored:
    header, digest = source.header, hashlib.sha256()
    # Revisions go on from the date in microseconds, which no cluster's writes can keep up with.
    restored_at = time.time_ns() // 1000
    if restored_at <= header.restored_at:
        raise ArchiveError("this machine's date is before the cluster's last restore; correct it")
    if not isinstance(source, BackupSource):
        machine = machine_for(header, machine)
    done, notes = 0, []

    def advance(size_bytes: int) -> None:
        nonlocal done
        done += size_bytes
        progress(done, max(done, source.size_bytes))

    def chunks() -> Iterator[bytes]:
        for chunk in source.chunks():
            if not isinstance(source, Start):
                digest.update(chunk)
            advance(len(chunk))
            yield chunk

    # The log comes first and the identity last: no node starts on a log with no identity.
    node_id = secrets.token_hex(8)
    log = AcceptorLog(folder.disk, InlineWorker(), _Stopped(), node_id.encode(), 0)
    state = State(folder.backend, InlineWorker())
    with faults_named(source.path):
        install(state, chunks())
        slot = state.checkpointed
        if isinstance(source, Survivors) and machine is not None:
            executor = executor_for(state, header, machine)
            for logged in source.log():
                executor.apply(logged.slot, logged.value)
                digest.update(b"%d %d %b" % (logged.slot, len(logged.value), logged.value))
                slot = logged.slot
            executor.flush()
        elif isinstance(source, Start):
            executor = executor_for(state, header, machine)
            Playback(source, executor, until).run(advance)
            executor.flush()
            slot, revision = executor.applied, revision_of(executor)
            # Of the outcome, so that founders agree even if they began at different checkpoints.
            digest.update(f"{header.cluster_id} {slot} {revision} {executor.effects}".encode())
            notes = [f"The state is as of {describe(revision, executor.date)}."]
            if until is None:
                notes.append(_completeness(source.end(slot).complete_at))
        else:
            executor_for(state, header, None)  # It refuses a state of a later version.
    state.table("meta").delete(b"membership")  # The new founders take its place.
    state.checkpoint(slot, lambda: None)
    log.skip(slot)
    log.sync(lambda: None)
    origin = digest.hexdigest()[:16]
    folder.save(Identity(node_id, "", "", header.machine, origin=origin, restored_at=restored_at))
    if isinstance(source, Survivors):
        return Restored(slot, origin, source.stranded, source.sure, source.notes())
    return Restored(slot, origin, notes=notes)
