"""`paxos export`: documents as JSON Lines."""

import json
from pathlib import Path

import click

from paxos import Client
from paxos.cli.options import selector_option, with_client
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
    encode = json.JSONEncoder(ensure_ascii=False).encode
    count, ending = 0, ""
    with (
        whole_file(file) as output,
        progress_bar(DOCUMENTS_COLUMN, quiet=output.isatty()) as progress,
    ):
        task = progress.add_task("", total=None, documents=0)
        for count, document in enumerate(db.list(prefix, selector=selector), 1):
            record = {"key": document.key, "value": values.tag(document.value)}
            if document.labels:
                record["labels"] = document.labels
            # A line is closed only as the next is written. So the output of an export that fails
            # or is killed ends within a line, and no reader of a pipe takes it to be whole.
            output.write(f"{ending}{encode(record)[:-1]}".encode())
            ending = "}\n"
            if count % 256 == 0:
                progress.update(task, documents=count)
        output.write(ending.encode())
    click.echo(f"Exported {counted(count)}.", err=True)
