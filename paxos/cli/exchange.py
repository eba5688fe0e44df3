"""`paxos export` and `import`: documents as JSON Lines, and keys from etcd."""

import base64
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from paxos import Client, Forbidden, InvalidRequest, OutcomeUnknown, PaxosError
from paxos.cli.documents import selector_option
from paxos.cli.main import failure
from paxos.cli.options import with_client
from paxos.client import values
from paxos.limits import MAX_BULK_ITEMS, MAX_IMPORT_LINE_BYTES, MIB
from paxos.storage.disk import sync_folder

BATCH_BYTES = 1 * MIB
# What `list --json` adds to a record. The cluster assigns these, so they are not imported.
ASSIGNED = {"revision", "created", "version"}


def _progress(quiet: bool = False) -> Progress:
    return Progress(
        TextColumn("{task.fields[documents]:,} documents"),
        BarColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=quiet or not sys.stderr.isatty(),
    )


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


@click.command()
@click.argument(
    "file", default="-", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("--prefix", default="", help="Only the keys under this prefix.")
@selector_option
@with_client
def export(db: Client, file: Path, prefix: str, selector: str | None) -> None:
    """Write the documents of one revision as JSON Lines.

    With no FILE, to standard output.

    \b
    Example:
      paxos export notes.jsonl --prefix notes/
    """
    encode = json.JSONEncoder(ensure_ascii=False).encode
    count = 0
    with whole_file(file) as output, _progress(quiet=output.isatty()) as progress:
        task = progress.add_task("", total=None, documents=0)
        for count, document in enumerate(db.list(prefix, selector=selector), 1):
            record = {"key": document.key, "value": values.tag(document.value)}
            if document.labels:
                record["labels"] = document.labels
            output.write(f"{encode(record)}\n".encode())
            if count % 256 == 0:
                progress.update(task, documents=count)
    click.echo(f"Exported {_documents(count)}.", err=True)


def _documents(count: int) -> str:
    return f"{count:,} document{'s' * (count != 1)}"


class Item(NamedTuple):
    place: str  # where it is in the input, such as "line 7"
    key: str
    value: Any
    labels: dict[str, str]
    size_bytes: int


class Importer:
    """Saves items in order, a transaction at a time, and knows how far it has come."""

    def __init__(self, db: Client) -> None:
        self.db = db
        self.written = 0
        self.place = "line 1"  # of the first item not known to be written
        self._batch: dict[str, Item] = {}
        self._batch_bytes = 0

    def add(self, item: Item) -> None:
        if (
            item.key in self._batch
            or len(self._batch) == MAX_BULK_ITEMS
            or self._batch_bytes + item.size_bytes > BATCH_BYTES
        ):
            self.flush()
        self._batch[item.key] = item
        self._batch_bytes += item.size_bytes

    def flush(self) -> None:
        items = list(self._batch.values())
        self._batch, self._batch_bytes = {}, 0
        if items:
            self._save(items)

    def _save(self, items: list[Item]) -> None:
        self.place = items[0].place
        try:
            self.db.transact(
                save={item.key: item.value for item in items},
                labels={item.key: item.labels for item in items},
            )
            self.written += len(items)
        except OutcomeUnknown as error:
            doubt = f"{self.place} to {items[-1].place} may have been written, and nothing after"
            raise failure(error, f"{_documents(self.written)} written; {doubt}") from error
        except (InvalidRequest, Forbidden):
            if len(items) == 1:
                raise
            # Nothing was changed. Halving finds the item at fault, and saves those before it.
            self._save(items[: len(items) // 2])
            self._save(items[len(items) // 2 :])


class BadInput(Exception):
    def __init__(self, place: str, reason: object) -> None:
        super().__init__(str(reason))
        self.place = place


def _read_items(file: BinaryIO) -> Iterator[Item]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_IMPORT_LINE_BYTES + 1), b""), 1):
        place = f"line {number}"
        try:
            if len(line) > MAX_IMPORT_LINE_BYTES:
                raise InvalidRequest(f"it is over {MAX_IMPORT_LINE_BYTES // MIB} MiB")
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            if text in ("{", "[") or text.startswith("[{"):
                raise InvalidRequest("expected one whole object per line, as `jq -c` writes")
            record = values.parse_json(text)
            if isinstance(record, dict) and "header" in record:
                yield from _from_etcd(place, record)
            else:
                yield _from_record(place, record, len(line))
        except UnicodeDecodeError as error:
            raise BadInput(place, f"byte {error.start + 1} is not UTF-8") from error
        except RecursionError as error:
            raise BadInput(place, "the value is nested too deeply") from error
        except InvalidRequest as error:
            raise BadInput(place, error) from error


def _from_record(place: str, record: Any, size_bytes: int) -> Item:
    match record:
        case {"key": str(key), "value": value, **rest}:
            labels = rest.pop("labels", {})
            if unknown := rest.keys() - ASSIGNED:
                raise InvalidRequest(f"unknown field {min(map(str, unknown))!r}")
            if not isinstance(labels, dict):
                raise InvalidRequest('"labels" must be an object')
            return Item(place, key, values.untag(value), labels, size_bytes)
    raise InvalidRequest('expected one object per line, as in {"key": "name", "value": 1}')


def _from_etcd(line: str, answer: dict[str, Any]) -> Iterator[Item]:
    """etcd leaves out whatever is empty, and writes keys and values in base64."""
    pairs = answer.get("kvs", [])
    if not isinstance(pairs, list):
        raise InvalidRequest('"kvs" must be a list')
    if answer.get("more"):
        raise InvalidRequest("etcd gave only some of its keys; run etcdctl without --limit")
    for number, pair in enumerate(pairs, 1):
        place = f"{line}, key {number}"
        try:
            key = base64.b64decode(pair["key"], validate=True).decode()
            value = base64.b64decode(pair.get("value", ""), validate=True)
        except UnicodeDecodeError as error:
            raise BadInput(place, f"the key {error.object!r} is not UTF-8") from error
        except (KeyError, TypeError, ValueError) as error:
            raise BadInput(place, "expected a key and a value in base64") from error
        yield Item(place, key, values.from_bytes(value), {}, len(key) + len(value))


def _size_bytes(file: BinaryIO) -> int | None:
    if not file.seekable():
        return None
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    return end


@click.command("import")
@click.argument("file", default="-", type=click.File("rb"))
@with_client
def import_(db: Client, file: BinaryIO) -> None:
    """Save the documents of an export, or etcd's keys.

    Documents with the same keys are replaced. At a bad line it stops, with everything before that
    line written. With no FILE, it reads standard input.

    \b
    Example:
      paxos import notes.jsonl
      etcdctl get --prefix "" -w json | paxos import
    """
    importer, total = Importer(db), _size_bytes(file)
    try:
        with _progress() as progress:
            task = progress.add_task("", total=total, documents=0)
            try:
                for count, item in enumerate(_read_items(file)):
                    importer.add(item)
                    if count % 64 == 0:
                        done = file.tell() if total else 0
                        progress.update(task, completed=done, documents=importer.written)
            except BadInput:
                importer.flush()
                raise
            importer.flush()
    except (BadInput, PaxosError) as error:
        place = error.place if isinstance(error, BadInput) else importer.place
        note = f"{_documents(importer.written)} written before it, and nothing from there on"
        raise failure(error, note, place) from error
    click.echo(f"Imported {_documents(importer.written)}.", err=True)
