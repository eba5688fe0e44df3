"""`paxos watch`, `history`, `retention` and `edit`: a document over time."""

import json
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

import click

from paxos import Client, InvalidRequest, NotFound, OutcomeUnknown, PaxosError, Unavailable
from paxos.cli.main import failure
from paxos.cli.options import REVISION, json_option, read_input, selector_option, with_client
from paxos.cli.output import (
    describe,
    print_documents,
    print_json,
    print_line,
    print_table,
    printable,
)
from paxos.client import values

BOUND = click.IntRange(0, 2**53 - 1)


@click.command()
@click.argument("prefix", default="")
@click.option("--after", metavar="N", type=REVISION, help="Start after this revision, not now.")
@click.option("--exact", is_flag=True, help="Watch one key, not a prefix.")
@selector_option
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.FloatRange(0),
    help="End once nothing has changed for this long.",
)
@json_option
@with_client
def watch(db: Client, prefix: str, wait: float | None, as_json: bool, **options: Any) -> None:
    """Print each change under a prefix, until Ctrl-C.

    \b
    Example:
      paxos watch notes/ --after 7 --json
    """
    for change in db.watch(prefix, timeout=wait, **options):
        if as_json:
            print_json(values.as_record(change) | {"ends_revision": change.ends_revision})
        else:
            print_line(f"{change.revision}  {printable(change.key)}  {describe(change)}")


@click.command()
@click.argument("key")
@json_option
@with_client
def history(db: Client, key: str, as_json: bool) -> None:
    """List a document's kept versions, newest first.

    \b
    Example:
      paxos history notes/todo
      paxos read notes/todo --at 7
    """
    print_documents(db.history(key), as_json, dated=True)


@click.command()
@click.option("--versions", metavar="N", type=BOUND, help="Keep this many, however old.")
@click.option("--age", metavar="SECONDS", type=float, help="Also keep all that are younger.")
@click.option("--bytes", "size_bytes", metavar="N", type=BOUND, help="Keep at most this much.")
@json_option
@with_client
def retention(db: Client, as_json: bool, **bounds: Any) -> None:
    """Show or set the bounds on the replaced versions that are kept.

    The bounds are for the whole cluster. Lowering one drops the oldest versions for good.
    --versions without --age sets the age to 0.

    \b
    Example:
      paxos retention --versions 500000 --age 86400
    """
    if setting := any(bound is not None for bound in bounds.values()):
        db.set_retention(**bounds)
    try:
        facts = db.retention()
    except Unavailable as error:
        if not setting:
            raise
        raise OutcomeUnknown(f"the bounds were set, but cannot be read back: {error}") from error
    if as_json:
        print_json(facts)
        return
    rows = [(unit, facts[f"kept_{unit}"], facts[unit]) for unit in ("versions", "bytes")]
    print_table(("HISTORY", "KEPT", "BOUND"), rows)
    print_line(f"Revisions {facts['compacted']} to {facts['revision']} can be read.")
    if age := facts.get("age"):
        print_line(f"Versions younger than {age:.12g} seconds are bounded only by bytes.")


@click.command()
@click.argument("key")
@with_client
def edit(db: Client, key: str) -> None:
    """Edit a document in $EDITOR, merging with other saves.

    A structure is edited as JSON. If the result cannot be saved, it is kept in a file.

    \b
    Example:
      EDITOR=nano paxos edit notes/todo
    """
    condition: dict[str, Any]
    try:
        document = db.read(key)
        value, condition = document.value, {"base": document}
    except NotFound:
        value, condition = "", {"if_revision": 0}
    if isinstance(value, bytes):
        raise InvalidRequest(f"{key!r} is binary; use `paxos read` and `paxos save --file`")
    is_text = isinstance(value, str)
    text = value if is_text else json.dumps(values.tag(value), ensure_ascii=False, indent=2) + "\n"
    before = text.encode()

    handle, name = tempfile.mkstemp(prefix="paxos-", suffix=".txt" if is_text else ".json")
    with os.fdopen(handle, "wb") as file:
        file.write(before)
    kept = f"your text is kept in {shlex.quote(name)}"
    try:
        click.edit(filename=name)
        with open(name, "rb") as edited:
            after = read_input(edited)
        if after == before:
            click.echo("Nothing was changed.", err=True)
        else:
            value = after.decode() if is_text else values.untag(values.parse_json(after))
            click.echo(db.save(key, value, **condition))
    except (PaxosError, UnicodeDecodeError, click.ClickException) as error:
        raise failure(error, kept) from error
    Path(name).unlink()
