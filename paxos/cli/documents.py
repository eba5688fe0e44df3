"""`paxos save`, `read`, `delete` and `list`."""

import os
import sys
from typing import Any, BinaryIO

import click

from paxos import Client
from paxos.cli.options import (
    REVISION,
    at_option,
    consistency_option,
    if_revision_option,
    json_option,
    read_input,
    selector_option,
    with_client,
)
from paxos.cli.output import print_bytes, print_documents, print_json
from paxos.client import values


def _parse_labels(pairs: tuple[str, ...]) -> dict[str, str] | None:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE", param_hint="--label")
    return dict(pair.split("=", 1) for pair in pairs) or None


@click.command()
@click.argument("key")
@click.argument("value", required=False)
@click.option("--file", type=click.File("rb"), help="Take the value from this file.")
@click.option("--json", "as_json", is_flag=True, help="Parse the input and store the structure.")
@if_revision_option
@click.option(
    "--base", metavar="N", type=REVISION, help="Merge with what was saved since this revision."
)
@click.option(
    "--label", metavar="NAME=VALUE", multiple=True, help="Replace the labels; may be repeated."
)
@with_client
def save(
    db: Client,
    key: str,
    value: str | None,
    file: BinaryIO | None,
    as_json: bool,
    if_revision: int | None,
    base: int | None,
    label: tuple[str, ...],
) -> None:
    """Save a document, and print its revision.

    The value is VALUE, or --file, or else standard input. The revision is the --base for your
    next edit of that value, even if this save merged others' edits in.

    \b
    Example:
      paxos save notes/todo --json '{"title": "Milk"}' --label list=shopping
    """
    if value is not None and file is not None:
        raise click.UsageError("give VALUE or --file, not both")
    if base is not None and if_revision is not None:
        raise click.UsageError("give --base or --if-revision, not both")
    labels = _parse_labels(label)
    data = read_input(file or sys.stdin.buffer) if value is None else os.fsencode(value)
    content = values.parse_json(data) if as_json else values.from_bytes(data)
    click.echo(db.save(key, content, if_revision=if_revision, base=base, labels=labels))


@click.command()
@click.argument("key")
@consistency_option
@at_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with revision and labels.")
@with_client
def read(db: Client, key: str, consistency: Any, at: int | None, as_json: bool) -> None:
    """Print a document, byte for byte as it was saved.

    A structure is printed as JSON.

    \b
    Example:
      paxos read notes/todo --consistency quorum
    """
    document = db.read(key, consistency=consistency, at=at)
    if as_json:
        print_json(values.as_record(document))
        return
    data = values.to_bytes(document.value)
    print_bytes(data)
    if sys.stdout.isatty() and sys.stderr.isatty() and not data.endswith(b"\n"):
        click.echo(err=True)  # for the prompt's sake, and not as part of the value


@click.command()
@click.argument("key")
@if_revision_option
@with_client
def delete(db: Client, key: str, if_revision: int | None) -> None:
    """Delete a document, and print the deletion's revision.

    \b
    Example:
      paxos delete notes/todo --if-revision 7
    """
    click.echo(db.delete(key, if_revision=if_revision))


@click.command("list")
@click.argument("prefix", default="")
@selector_option
@consistency_option
@at_option
@json_option
@with_client
def list_(
    db: Client, prefix: str, selector: str | None, consistency: Any, at: int | None, as_json: bool
) -> None:
    """List the documents under a prefix, in key order.

    \b
    Example:
      paxos list notes/ --selector 'list in (shopping,work)'
    """
    print_documents(db.list(prefix, selector=selector, at=at, consistency=consistency), as_json)
