"""`paxos log`: named, append-only logs."""

import os
import sys

import click

from paxos import Client
from paxos.cli.options import REVISION, json_option, read_input, with_client
from paxos.cli.output import print_bytes, print_json
from paxos.client import values


@click.group()
def log() -> None:
    """Append to, read and trim named logs.

    \b
    Example:
      paxos log append audit started
      paxos log read audit --follow
    """


@log.command()
@click.argument("name")
@click.argument("records", metavar="[VALUE]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Parse each value and store the structure.")
@with_client
def append(db: Client, name: str, records: tuple[str, ...], as_json: bool) -> None:
    """Append records, all or none, and print the first one's position.

    With no VALUE, standard input is one record.

    \b
    Example:
      paxos log append audit --json '{"user": "ana"}' '{"user": "bo"}'
    """
    data = [os.fsencode(record) for record in records] or [read_input(sys.stdin.buffer)]
    click.echo(db.append(name, *map(values.parse_json if as_json else values.from_bytes, data)))


@log.command()
@click.argument("name")
@click.option("--from", "start", metavar="N", type=REVISION, help="Start at this position.")
@click.option("--follow", is_flag=True, help="Wait for more, until Ctrl-C.")
@json_option
@with_client
def read(db: Client, name: str, start: int | None, follow: bool, as_json: bool) -> None:
    """Print a log's records, each followed by a newline if it lacks one.

    \b
    Example:
      paxos log read audit --from 100 --json
    """
    for record in db.records(name, start=start, follow=follow):
        if as_json:
            print_json({"position": record.position, "value": values.tag(record.value)}, follow)
        else:
            print_bytes(values.to_bytes(record.value).removesuffix(b"\n") + b"\n", follow)
    print_bytes(b"")


@log.command()
@click.argument("name")
@click.argument("before", type=REVISION)
@with_client
def trim(db: Client, name: str, before: int) -> None:
    """Drop the records before a position, and print the first that is kept.

    \b
    Example:
      paxos log trim audit 100
    """
    click.echo(db.trim(name, before))
