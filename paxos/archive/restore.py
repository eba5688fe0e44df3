"""Fills an empty data folder, so that its node can found a new cluster on an old state."""

import contextlib
import hashlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from paxos.archive.file import ArchiveError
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
from paxos.host import InlineWorker
from paxos.machine.base import StateMachine
from paxos.storage.folder import Folder, Identity
from paxos.storage.log import AcceptorLog
from paxos.storage.state import State

Progress = Callable[[int, int], object]  # Bytes done, and about how many there are.


class Restored(NamedTuple):
    slot: int
    origin: str  # Equal on all founders that were restored from the same sources.
    stranded: int = 0  # Slots whose votes were left out.
    sure: bool = False  # That no acknowledged write is missing.
    notes: Sequence[str] = ()  # What was taken from which folder.


class _Stopped:
    """The log's clock, where nothing is timed."""

    def now(self) -> float:
        return 0.0

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> None:
        raise RuntimeError("there is no event loop")


def restore(
    sources: Path | Sequence[Path],
    data_dir: Path,
    machine: StateMachine | None = None,
    progress: Progress = lambda done, total: None,
    with_log: bool = True,
) -> Restored:
    """From one backup, or from the folders of any number of one cluster's nodes."""
    paths = [sources] if isinstance(sources, Path) else sources
    with _open(paths, machine, with_log) as source:
        _require_empty(data_dir)  # Before it is made private, and again once it is locked.
        with faults_named(data_dir), contextlib.closing(Folder.open(data_dir)) as folder:
            _require_empty(data_dir)
            try:
                return _fill(folder, source, machine, progress)
            except BaseException:
                for name in folder.disk.list():
                    folder.disk.remove(name)
                raise


@contextlib.contextmanager
def _open(
    paths: Sequence[Path], machine: StateMachine | None, with_log: bool
) -> Iterator[BackupSource | Survivors]:
    if len(paths) == 1 and not paths[0].is_dir():
        with open_backup(paths[0]) as backup:
            yield backup
    else:
        with open_folders(paths, with_log) as folders:
            yield Survivors(folders, machine)


def _require_empty(data_dir: Path) -> None:
    if data_dir.is_dir() and any(entry.is_file() for entry in data_dir.iterdir()):
        raise ArchiveError(f"{data_dir} is not empty; restore into a new folder")


def _fill(
    folder: Folder,
    source: BackupSource | Survivors,
    machine: StateMachine | None,
    progress: Progress,
) -> Restored:
    header, digest = source.header, hashlib.sha256()
    # Revisions go on from the date in microseconds, which no cluster's writes can keep up with.
    restored_at = time.time_ns() // 1000
    if restored_at <= header.restored_at:
        raise ArchiveError("this machine's date is before the cluster's last restore; correct it")
    if isinstance(source, Survivors):
        machine = machine_for(header, machine)

    def chunks() -> Iterator[bytes]:
        done = 0
        for chunk in source.chunks():
            digest.update(chunk)
            done += len(chunk)
            progress(done, source.size_bytes)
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
    return Restored(slot, origin)
