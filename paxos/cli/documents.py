"""`paxos save`, `read`, `increment`, `delete`, `list` and `count`."""

import os
import sys
from typing import Any, BinaryIO

import click

from paxos import Client
from paxos.cli.options import (
    REVISION,
    at_option,
    consistency_option,
    end_option,
    if_revision_option,
    json_option,
    read_input,
    selector_option,
    start_option,
    with_client,
)
from paxos.cli.output import print_bytes, print_documents, print_json, print_keys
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
@click.option("--ttl", metavar="SECONDS", type=float, help="Have it deleted after this long.")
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
    ttl: float | None,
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
    click.echo(db.save(key, content, if_revision=if_revision, base=base, labels=labels, ttl=ttl))


@click.command()
@click.argument("key")
@click.option("--by", metavar="N", type=int, default=1, help="Add this, not 1; may be negative.")
@click.option(
    "--ttl",
    metavar="SECONDS",
    type=float,
    help="If this creates it, have it deleted after so long.",
)
@with_client
def increment(db: Client, key: str, by: int, ttl: float | None) -> None:
    """Add to a whole number, and print the sum.

    An absent document counts as 0. To set a counter, use `paxos save KEY --json NUMBER`.

    \b
    Example:
      paxos increment visits --by 5
    """
    click.echo(db.increment(key, by, ttl=ttl))


@click.command()
@click.argument("key")
@consistency_option
@at_option
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with revision, labels and dates."
)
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
@click.argument("key", required=False)
@if_revision_option
@click.option("--prefix", help="Delete every document under this prefix, and print how many.")
@start_option
@end_option
@click.option("--yes", is_flag=True, help="Confirm an empty --prefix, which covers every document.")
@with_client
def delete(
    db: Client,
    key: str | None,
    if_revision: int | None,
    prefix: str | None,
    start: str | None,
    end: str | None,
    yes: bool,
) -> None:
    """Delete a document, and print the deletion's revision.

    With --prefix, all the documents go at one revision.

    \b
    Example:
      paxos delete notes/todo --if-revision 7
      paxos delete --prefix notes/
    """
    if key is not None and prefix is None:
        if start is not None or end is not None:
            raise click.UsageError("--start and --end narrow a --prefix")
        click.echo(db.delete(key, if_revision=if_revision))
    elif key is not None or prefix is None:
        raise click.UsageError("give either KEY or --prefix")
    elif if_revision is not None:
        raise click.UsageError("--if-revision is for one KEY, not a --prefix")
    elif not (prefix or yes):
        raise click.UsageError("an empty --prefix covers every document; add --yes to mean that")
    elif "" in (start, end):  # As an unset shell variable gives.
        raise click.UsageError("--start and --end cannot be empty; leave out one that is not meant")
    else:
        click.echo(db.delete_prefix(prefix, start=start, end=end))


@click.command("list")
@click.argument("prefix", default="")
@selector_option
@start_option
@end_option
@click.option("--reverse", is_flag=True, help="Begin with the highest key.")
@click.option("--limit", metavar="N", type=click.IntRange(1, 2**63 - 1), help="At most this many.")
@click.option("--keys-only", is_flag=True, help="Print one key a line, and fetch no values.")
@consistency_option
@at_option
@json_option
@with_client
def list_(db: Client, prefix: str, keys_only: bool, as_json: bool, **options: Any) -> None:
    """List the documents under a prefix, in key order.

    \b
    Example:
      paxos list notes/ --selector 'list in (shopping,work)'
      paxos list jobs/ --reverse --limit 10 --keys-only
    """
    show = print_keys if keys_only else print_documents
    show(db.list(prefix, keys_only=keys_only, **options), as_json)


@click.command()
@click.argument("prefix", default="")
@selector_option
@start_option
@end_option
@consistency_option
@at_option
@with_client
def count(db: Client, prefix: str, **options: Any) -> None:
    """Print how many documents are under a prefix.

    \b
    Example:
      paxos count jobs/ --selector state=failed
    """
    click.echo(db.count(prefix, **options))
