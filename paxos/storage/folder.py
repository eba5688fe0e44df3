"""A node's data folder: locked, private, and marked with whose it is."""

import errno
import faulthandler
import fcntl
import itertools
import os
import stat
import tempfile
from pathlib import Path
from typing import Protocol, Self

import attrs
import msgpack
from twisted.logger import Logger

from paxos.storage.backend import Backend
from paxos.storage.checksum import seal, unseal
from paxos.storage.disk import Damage, Disk, RealDisk, sync_file, sync_folder
from paxos.storage.lmdb_backend import STATE_FILE, LmdbBackend
from paxos.storage.reach import BEGUN
from paxos.storage.segments import LOG_FILE

FORMAT = 3
OLDEST_FORMAT = 2  # What it lacks is added as the node runs.
IDENTITY_FILE = "identity"
CRASH_FILE = "crash"

log = Logger()


class FolderError(Exception):
    """The folder cannot be used. The message is one line for the operator."""


@attrs.frozen
class Identity:
    id: str
    name: str
    type: str
    machine: str
    founders: bytes | None = None
    formed: bool = False
    cluster_id: str = ""
    longest_term_s: float = 0.0  # Of any lease that it has granted.
    origin: str = ""  # The digest of the backup that was restored here.
    restored_at: int = 0  # In microseconds.
    format: int = FORMAT

    @property
    def salt(self) -> bytes:
        """For the acceptor log."""
        return self.id.encode()


def load_identity(disk: Disk) -> Identity | None:
    names = disk.list()
    if IDENTITY_FILE not in names:
        if BEGUN in names or any(map(LOG_FILE.fullmatch, names)):
            raise Damage("the folder has a log but no identity")
        return None
    sealed = disk.pread(IDENTITY_FILE, 0, disk.size(IDENTITY_FILE))
    version, fields = msgpack.unpackb(unseal(sealed, "the identity file"))
    if not OLDEST_FORMAT <= version <= FORMAT:
        raise FolderError(
            f"the data folder has format {version}, and this release reads formats "
            f"{OLDEST_FORMAT} to {FORMAT}: run the release that wrote it"
        )
    return Identity(**fields, format=version)


def save_identity(disk: Disk, identity: Identity) -> None:
    new = IDENTITY_FILE + ".new"
    disk.create(new)
    fields = attrs.asdict(identity)
    disk.pwrite(new, 0, seal(msgpack.packb([fields.pop("format"), fields])))
    disk.sync(new)
    disk.rename(new, IDENTITY_FILE)
    disk.sync_folder()


class DataFolder(Protocol):
    """What a node uses of a Folder. The simulator hands in its own."""

    @property
    def disk(self) -> Disk: ...

    @property
    def backend(self) -> Backend: ...

    @property
    def identity(self) -> Identity | None: ...

    def save(self, identity: Identity) -> None: ...

    def set_aside(self) -> Path: ...

    def count_set_aside(self) -> int: ...

    def close(self) -> None: ...


class Folder:
    """`open` never raises Damage: `identity` and `backend` do, when `set_aside` is to hand."""

    def __init__(self, path: Path, lock: int, read_only: bool) -> None:
        self.path = path
        self.disk = RealDisk(path, read_only)
        self._lock: int | None = lock
        self._read_only = read_only
        self._identity: Identity | None = None
        self._backend: LmdbBackend | None = None

    @classmethod
    def open(cls, path: str | Path, read_only: bool = False) -> Self:
        path = Path(path).absolute()
        lock = None
        try:
            if not read_only:
                _make(path)
            lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(lock, (fcntl.LOCK_SH if read_only else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            if not read_only:
                _make_private(path, lock)
                sync_file(lock)  # The last process may have died between a rename and its sync.
        except OSError as error:
            if lock is not None:
                os.close(lock)
            if isinstance(error, BlockingIOError):
                raise FolderError(
                    f"the data folder {path} is locked by another process: stop that one first"
                ) from None
            raise FolderError(f"cannot use {path} as a data folder: {error.strerror}") from None
        return cls(path, lock, read_only)

    @property
    def identity(self) -> Identity | None:
        """None in a new folder."""
        if self._identity is None:
            self._identity = load_identity(self.disk)
        return self._identity

    @property
    def backend(self) -> LmdbBackend:
        if self._backend is None:
            note = self.path / CRASH_FILE
            trace = note.read_text(errors="replace") if note.exists() else ""
            self._backend = LmdbBackend(self.path, self._read_only, suspect=bool(trace))
            if trace and not self._read_only:
                log.warn("The last run crashed, but the state is sound: {trace}", trace=trace)
                os.truncate(note, 0)
        return self._backend

    def record_crashes(self) -> None:
        """Have a fatal signal leave a note, so that the next start checks the state's pages.

        This takes over the process's faulthandler, so it is for a daemon to call.
        """
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        faulthandler.enable(open(os.open(self.path / CRASH_FILE, flags, 0o600), "wb"))  # noqa: SIM115

    def save(self, identity: Identity) -> None:
        save_identity(self.disk, identity)
        self._identity = identity

    def set_aside(self) -> Path:
        """Move our files into a new subfolder, leaving this one as new. Stop the workers first."""
        self._close_files()
        candidates = (self.path / f"damaged-{number}" for number in itertools.count(1))
        aside = next(path for path in candidates if not path.exists())
        aside.mkdir(0o700)
        names = self.disk.list()
        # A crash part-way leaves BEGUN without an identity, which is damage again.
        if BEGUN not in names:
            self.disk.create(BEGUN)
        segments = filter(LOG_FILE.fullmatch, names)
        for name in (IDENTITY_FILE, STATE_FILE, *segments, CRASH_FILE, BEGUN):
            if (self.path / name).exists():
                sync_folder(self.path)
                self.disk.rename(name, f"{aside.name}/{name}")
                sync_folder(aside)
        sync_folder(self.path)
        return aside

    def count_set_aside(self) -> int:
        return len(list(self.path.glob("damaged-*")))

    def close(self) -> None:
        self._close_files()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _close_files(self) -> None:
        if self._backend is not None:
            self._backend.close()
        self._backend = self._identity = None
        self.disk.close()


def _make_private(path: Path, descriptor: int) -> None:
    """A volume may be root's, and lent to our group. Then only the files in it are private."""
    try:
        os.fchmod(descriptor, 0o700)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):
            raise
        # Some C libraries' `access` overlooks ACLs and capabilities, so we try it.
        with tempfile.TemporaryFile(dir=path):
            pass
        if os.fstat(descriptor).st_mode & stat.S_IWOTH:
            log.warn("Every user may write in {path}, and only its owner can stop that", path=path)


def _make(path: Path) -> None:
    if not path.exists():
        _make(path.parent)
        path.mkdir(0o700, exist_ok=True)
        sync_folder(path.parent)
