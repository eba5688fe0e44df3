"""`paxos export`: documents as JSON Lines."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from paxos import Client, Document
from paxos.cli.options import selector_option, with_client
from paxos.cli.output import write_records
from paxos.cli.transfer import DOCUMENTS_COLUMN, counted, progress_bar, whole_file
from paxos.client import values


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
    tally: Counter[str] = Counter()
    with (
        whole_file(file) as output,
        progress_bar(DOCUMENTS_COLUMN, quiet=output.isatty()) as show,
    ):
        count = write_records(output, _records(db.list(prefix, selector=selector), show, tally))
    click.echo(f"Exported {counted(count)}.", err=True)
    if tally["in sessions"]:
        tied = counted(tally["in sessions"])
        click.echo(f"An import will not bring back the sessions of {tied}.", err=True)


def _records(
    documents: Iterable[Document], show: Callable[..., None], tally: Counter[str]
) -> Iterator[dict[str, Any]]:
    for count, document in enumerate(documents, 1):
        record = {"key": document.key, "value": values.tag(document.value)}
        if document.labels:
            record["labels"] = document.labels
        if date := document.expires_at:
            record["expires_at"] = values.date_text(date)
        if document.session:
            tally["in sessions"] += 1
        yield record
        if count % 256 == 0:
            show(documents=count)
