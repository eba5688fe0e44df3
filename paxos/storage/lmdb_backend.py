"""The real backend: one LMDB file. All writing must come from one thread."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path

import lmdb

from paxos.limits import DISK_RESERVE_BYTES
from paxos.storage import pages, reserve
from paxos.storage.address_space import LEAST_BYTES, map_bytes
from paxos.storage.backend import Row, Sizes, Stored, tails_of
from paxos.storage.disk import FULL_SYNC, Damage, sync_folder
from paxos.storage.resident import Resident

STATE_FILE = "state.mdb"
STAGED_FILE = "staged.mdb"
UNCHECKED_FILE = "unchecked"  # Present while pages are read ahead of their check.
MAP_BYTES = 1 << 40  # Address space only: the file grows as it fills.
QUICK_CHECK_BYTES = 32 << 20  # A file this small is checked in about a tenth of a second.
_LEAST_FREE_BYTES = 256 << 10  # With less, the volume counts as full.

_BROKEN = (
    lmdb.CorruptedError,
    lmdb.PageNotFoundError,
    lmdb.InvalidError,
    lmdb.VersionMismatchError,
    lmdb.CursorFullError,
    lmdb.BadTxnError,
)


def _damage(error: Exception) -> Damage:
    return Damage(f"{STATE_FILE} is damaged: {error}")


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except _BROKEN as error:
        raise _damage(error) from error
    except lmdb.Error as error:  # LMDB reports a write cut short as an I/O error.
        # The log's thread may have given up some of the reserve since then.
        cut_short = type(error) is lmdb.Error and _free_bytes(path) < 2 * DISK_RESERVE_BYTES
        if cut_short or isinstance(error, lmdb.DiskError | lmdb.MapFullError):
            raise OSError(errno.ENOSPC, f"cannot write {path}: the disk is full") from error
        raise OSError(f"cannot use {path} ({error}); is the disk full?") from error


def _free_bytes(path: Path) -> int:
    return reserve.measure(path.parent).free


class _File:
    """An environment, closed once the backend and all its views have let go."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.path = path
        lock = path.with_name(path.name + "-lock")
        if not read_only:
            reserve.spend(path.parent, _LEAST_FREE_BYTES - _free_bytes(path))
            lock.write_bytes(bytes(16384))  # LMDB maps it: a hole on a full disk means SIGBUS.
        with _writing(path):
            self.env = lmdb.open(
                str(path),
                LEAST_BYTES if read_only else map_bytes(MAP_BYTES),  # LMDB adds what is in use.
                subdir=False,
                readonly=read_only,
                lock=not read_only,
                mode=0o600,
            )
        if not read_only:
            lock.unlink()  # No other process shares it, and the file may be renamed while open.
        self.users: list[object] = [self]
        self._resident = Resident(path)
        self._transaction: lmdb.Transaction[memoryview] | None = None

    def missing_bytes(self) -> int:
        """LMDB leaves its last pages unwritten if they are free, but so does a cut."""
        return max(0, self.sizes().file - self.path.stat().st_size)

    def sizes(self) -> Sizes:
        stat = self.env.stat()
        used = stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"]
        return Sizes((self.env.info()["last_pgno"] + 1) * stat["psize"], used * stat["psize"])

    def roll_back(self) -> None:
        self._abort()
        with _writing(self.path):  # LMDB refuses this if it cannot tell which commit is the last.
            self.env.begin().abort()
        self._fit()  # No commit uses the pages past its end.

    def tails(self, keys: Iterable[bytes]) -> list[int]:
        with _writing(self.path):
            return tails_of(map(self._begin().get, keys, repeat(b"")))

    def write(self, rows: Iterable[tuple[bytes, bytes]], deleted: Iterable[bytes] = ()) -> None:
        with _writing(self.path):
            delete = self._begin().delete
            for key in deleted:
                delete(key)
            with self._begin().cursor() as cursor:
                cursor.putmulti(rows)

    def _begin(self) -> "lmdb.Transaction[memoryview]":
        if self._transaction is None:
            self._transaction = self.env.begin(write=True, buffers=True)
        return self._transaction

    def commit(self) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction is not None:
            with _writing(self.path):
                transaction.commit()
                if FULL_SYNC is not None:  # LMDB's last write goes only as far as the cache.
                    self.env.sync(True)
            # If it is short, the next start would wonder. If it is long, a failed commit left that.
            self._fit()

    def _fit(self) -> None:
        """A commit that is durable must not seem to have failed for want of room."""
        try:
            if (size := self.sizes().file) != self.path.stat().st_size:
                os.truncate(self.path, size)
        except OSError as error:
            if not reserve.is_no_room(error):
                raise

    def let_go(self, user: object) -> None:
        self.users.remove(user)
        if self.users:
            self._resident.shed()
        else:
            self.close()

    def close(self) -> None:
        self._abort()  # Or py-lmdb would wait for its thread, for ever.
        self.env.close()

    def _abort(self) -> None:
        if self._transaction is not None:
            self._transaction.abort()
            self._transaction = None


class _View:
    def __init__(self, file: _File) -> None:
        self._file = file
        try:
            self._transaction = file.env.begin(buffers=True)
            self._cursor = self._transaction.cursor()
        except _BROKEN as error:
            raise _damage(error) from error
        file.users.append(self)

    def get(self, key: bytes) -> Stored | None:
        try:
            return self._transaction.get(key)
        except _BROKEN as error:
            raise _damage(error) from error

    def around(self, key: bytes) -> tuple[Row | None, Row | None]:
        cursor = self._cursor
        try:
            above = cursor.item() if cursor.set_range(key) else None
            found = cursor.prev() if above else cursor.last()
            return cursor.item() if found else None, above
        except _BROKEN as error:
            raise _damage(error) from error

    def scan(self, start: bytes) -> Iterator[Row]:
        try:
            cursor = self._transaction.cursor()
            if cursor.set_range(start):
                yield from cursor.iternext()
        except _BROKEN as error:
            raise _damage(error) from error

    def scan_back(self, stop: bytes) -> Iterator[Row]:
        try:
            cursor = self._transaction.cursor()
            if cursor.prev() if cursor.set_range(stop) else cursor.last():
                yield from cursor.iterprev()
        except _BROKEN as error:
            raise _damage(error) from error

    def keys(self, start: bytes) -> Iterator[Stored]:
        try:
            cursor = self._transaction.cursor()
            if cursor.set_range(start):
                yield from cursor.iternext(values=False)
        except _BROKEN as error:
            raise _damage(error) from error

    def tails(self, keys: Iterable[bytes]) -> list[int]:
        try:
            return tails_of(map(self._transaction.get, keys, repeat(b"")))
        except _BROKEN as error:
            raise _damage(error) from error

    def close(self) -> None:
        self._transaction.abort()
        self._file.let_go(self)


class LmdbBackend:
    def __init__(self, folder: Path, read_only: bool = False, suspect: bool = False) -> None:
        """If `suspect`, every page is checked first, however long that takes."""
        self._folder = folder
        self._staged: _File | None = None
        if not read_only:
            self.unstage()
            if not (folder / STATE_FILE).exists():  # By way of a rename, so never half made.
                new = _File(folder / STAGED_FILE)
                new.env.sync(True)
                new.let_go(new)
                self._rename()
        self.checked = False
        self._marker = None if read_only else folder / UNCHECKED_FILE
        suspect = suspect or (folder / UNCHECKED_FILE).exists()  # They may have ended the last run.
        if suspect or (folder / STATE_FILE).stat().st_size <= QUICK_CHECK_BYTES:
            self.check()
        try:
            self._file = _File(folder / STATE_FILE, read_only)
        except OSError:
            self.check()  # A damaged first page can look like any other failure to open.
            raise
        if self._file.missing_bytes():
            try:
                self.check()
            except Damage:
                self.close()
                raise
        if self._marker and not self.checked:
            self._marker.touch(0o600)

    def check(self) -> None:
        if not self.checked:
            path = self._folder / STATE_FILE
            small = path.stat().st_size <= QUICK_CHECK_BYTES
            if found := (pages.problems if small else pages.problems_apart)(path):
                raise Damage(f"{STATE_FILE} has broken or missing pages ({found[0]})")
            self.checked = True
            self._unmark()

    def view(self) -> _View:
        return _View(self._file)

    def write(self, rows: Iterable[tuple[bytes, bytes]], deleted: Iterable[bytes] = ()) -> None:
        self._file.write(rows, deleted)

    def tails(self, keys: Iterable[bytes]) -> list[int]:
        return self._file.tails(keys)

    def commit(self) -> None:
        self._file.commit()

    def sizes(self) -> Sizes:
        return self._file.sizes()

    def roll_back(self) -> None:
        self._file.roll_back()

    def make_room(self, size: int) -> None:
        reserve.spend(self._folder, size - _free_bytes(self._file.path), reserve.LOG_SHARE_BYTES)

    def stage(self) -> _File:
        self.unstage()
        self._staged = _File(self._folder / STAGED_FILE)
        return self._staged

    def adopt(self) -> None:
        if self._staged is None:
            raise RuntimeError("no store is staged")
        self._rename()
        old, self._file, self._staged = self._file, self._staged, None
        self._file.path = old.path
        old.let_go(old)

    def unstage(self) -> None:
        if self._staged is not None:
            self._staged.close()
            self._staged = None
        (self._folder / STAGED_FILE).unlink(missing_ok=True)

    def close(self) -> None:
        if self._staged is not None:
            self.unstage()
        self._file.close()
        self._unmark()

    def _unmark(self) -> None:
        if self._marker:
            self._marker.unlink(missing_ok=True)

    def _rename(self) -> None:
        (self._folder / STAGED_FILE).replace(self._folder / STATE_FILE)
        sync_folder(self._folder)
