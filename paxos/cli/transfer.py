"""What the verbs that move much data share: a progress bar, and a file that is whole or absent."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeElapsedColumn

from paxos.storage.disk import sync_folder

DOCUMENTS_COLUMN = TextColumn("{task.fields[documents]:,} documents")


@contextlib.contextmanager
def progress_bar(*amounts: ProgressColumn, quiet: bool = False) -> Iterator[Callable[..., None]]:
    """On standard error, and only if that is a terminal. Gives the bar's `Progress.update`."""
    with Progress(
        BarColumn(),
        *amounts,
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=quiet or not sys.stderr.isatty(),
    ) as progress:
        yield partial(progress.update, progress.add_task("", total=None, documents=0))


def counted(count: int) -> str:
    return f"{count:,} document{'s' * (count != 1)}"


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears only once it is complete, so half an export never passes for one."""
    if path == Path("-"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():
        with path.open("wb") as pipe:
            yield pipe
    else:
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent.resolve(strict=True)) as folder:
            with open(Path(folder, path.name), "wb") as file:
                os.fchmod(file.fileno(), 0o600)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)
        sync_folder(path.parent)
