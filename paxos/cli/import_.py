"""`paxos import`: saves items in transactions, and says how far it came."""

import os
import time
from typing import BinaryIO

import click

from paxos import Client, Conflict, Forbidden, InvalidRequest, OutcomeUnknown, PaxosError
from paxos.cli.items import BadInput, Item, read_items
from paxos.cli.main import failure
from paxos.cli.options import with_client
from paxos.cli.transfer import DOCUMENTS_COLUMN, counted, progress_bar
from paxos.limits import MAX_BULK_ITEMS, MIB, MIN_TTL_S

BATCH_BYTES = 1 * MIB


class Importer:
    """Saves items in order, a transaction at a time, and knows how far it has come."""

    def __init__(self, db: Client, skip_leased: bool, if_absent: bool) -> None:
        self.db, self._skip_leased, self._if_absent = db, skip_leased, if_absent
        self.written = 0
        self.expired = self.leased = self.present = 0
        self.place = "line 1"  # of the first item not known to be written
        self._batch: dict[str, Item] = {}
        self._batch_bytes = 0

    def add(self, item: Item) -> None:
        self.leased += item.leased
        if item.leased and self._skip_leased:
            return
        if item.expires_at is not None and item.expires_at <= time.time():
            self.expired += 1
            return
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
        now = time.time()
        try:
            self.db.transact(
                expect={item.key: 0 for item in items if self._if_absent},
                save={item.key: item.value for item in items},
                labels={item.key: item.labels for item in items},
                ttl={
                    item.key: max(MIN_TTL_S, item.expires_at - now)
                    for item in items
                    if item.expires_at is not None
                },
            )
            self.written += len(items)
        except Conflict:
            present = self.db.read_many(item.key for item in items)
            self.present += len(present)
            if absent := [item for item in items if item.key not in present]:
                self._save(absent)
        except OutcomeUnknown as error:
            doubt = f"{self.place} to {items[-1].place} may have been written, and nothing after"
            raise failure(error, f"{counted(self.written)} written; {doubt}") from error
        except (InvalidRequest, Forbidden):
            if len(items) == 1:
                raise
            # Nothing was changed. Halving finds the item at fault, and saves those before it.
            self._save(items[: len(items) // 2])
            self._save(items[len(items) // 2 :])


def _size_bytes(file: BinaryIO) -> int | None:
    if not file.seekable():
        return None
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    return end


@click.command("import")
@click.argument("file", default="-", type=click.File("rb"))
@click.option("--allow-empty", is_flag=True, help="Take empty input to mean no documents.")
@click.option("--empty-values", is_flag=True, help="Take etcd's keys though none has a value.")
@click.option("--skip-leased", is_flag=True, help="Leave out etcd's keys that have a lease.")
@click.option("--if-absent", is_flag=True, help="Leave out the keys that exist already.")
@with_client
def import_(
    db: Client,
    file: BinaryIO,
    allow_empty: bool,
    empty_values: bool,
    skip_leased: bool,
    if_absent: bool,
) -> None:
    """Save the documents of an export, or etcd's keys.

    Documents with the same keys are replaced. At a bad line it stops, with everything before that
    line written. With no FILE, it reads standard input.

    \b
    Example:
      paxos import notes.jsonl
      etcdctl get --prefix "" -w json | paxos import
    """
    importer, total = Importer(db, skip_leased, if_absent), _size_bytes(file)
    try:
        with progress_bar(DOCUMENTS_COLUMN) as show:
            try:
                for count, item in enumerate(read_items(file, allow_empty, empty_values)):
                    importer.add(item)
                    if count % 64 == 0:
                        done = file.tell() if total else 0
                        show(completed=done, total=total, documents=importer.written)
            except BadInput:
                importer.flush()
                raise
            importer.flush()
    except (BadInput, PaxosError) as error:
        place = error.place if isinstance(error, BadInput) else importer.place
        note = f"{counted(importer.written)} written before it, and nothing from there on"
        raise failure(error, note, place) from error
    click.echo(f"Imported {counted(importer.written)}.", err=True)
    if importer.present:
        click.echo(f"Left out {counted(importer.present)} that existed.", err=True)
    if importer.expired:
        click.echo(f"Left out {counted(importer.expired)} that had expired.", err=True)
    if importer.leased and skip_leased:
        click.echo(f"Left out {counted(importer.leased)} with a lease.", err=True)
    elif importer.leased:
        warning = f"{counted(importer.leased)} had a lease, and now will not expire"
        click.echo(f"Warning: {warning}; see --skip-leased.", err=True)
