"""Where an archive's objects lie: the interface, and a folder. `s3.py` has the bucket."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from paxos.errors import PaxosError
from paxos.storage.disk import sync_file, sync_folder

UNFINISHED = "unfinished"  # The subfolder in which files are written.
ABANDONED_S = 600.0


class StoreError(PaxosError):
    """The store did not do as asked. It may later."""


class StoreRefusal(StoreError):
    """It will not until somebody changes a setting or a permission."""


class Store(Protocol):
    """Objects named NAME or KIND/NAME. Each is whole or absent, and durable once it is put."""

    def prepare(self) -> None:
        """Called once before the first `put`."""

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, data: bytes, replace: bool = True) -> None:
        """Unless it may `replace`, an object that exists is left as it is."""

    def names(self, kind: str, after: str = "") -> Iterator[str]:
        """Those of one kind that sort after `after`, in order."""

    def delete(self, names: Iterable[str]) -> None:
        """It does not matter if some are gone already."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def prepare(self) -> None:
        """Only now is the folder made, or a volume that went away would be written under."""
        with _errors(StoreRefusal):
            for folder in reversed([self._root, *self._root.parents]):
                _make(folder)

    def get(self, name: str) -> bytes | None:
        with _errors(), contextlib.suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return None

    def put(self, name: str, data: bytes, replace: bool = True) -> None:
        path, unfinished = self._root / name, self._root / UNFINISHED
        with _errors():
            _make(unfinished)
            _make(path.parent)
            descriptor, temporary = tempfile.mkstemp(dir=unfinished)
            try:
                with open(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    sync_file(descriptor)
                with contextlib.suppress(FileExistsError):
                    (os.replace if replace else os.link)(temporary, path)
            finally:
                Path(temporary).unlink(missing_ok=True)
            sync_folder(path.parent)

    def names(self, kind: str, after: str = "") -> Iterator[str]:
        with _errors(), contextlib.suppress(FileNotFoundError):
            names = (f"{kind}/{name}" for name in os.listdir(self._root / kind))
            return iter(sorted(name for name in names if name > after))
        return iter(())

    def delete(self, names: Iterable[str]) -> None:
        """Also clears away the files of a writer that was killed."""
        with _errors():
            folders = set()
            for path in map(self._root.joinpath, names):
                path.unlink(missing_ok=True)
                folders.add(path.parent)
            for folder in folders:
                sync_folder(folder)
            for path in map(self._root.joinpath, self.names(UNFINISHED)):
                with contextlib.suppress(FileNotFoundError):
                    if path.stat().st_mtime < time.time() - ABANDONED_S:
                        path.unlink()


def _make(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)


@contextlib.contextmanager
def _errors(kind: type[StoreError] = StoreError) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise StoreRefusal(str(error)) from error
    except OSError as error:
        raise kind(str(error)) from error
