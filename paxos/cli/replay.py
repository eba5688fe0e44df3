"""`paxos replay`."""

import itertools
import json
from pathlib import Path
from typing import Any

import click

from paxos import InvalidRequest
from paxos.archive.moments import Moment, in_utc, parse_moment
from paxos.archive.objects import is_url
from paxos.archive.playback import Applied, commands_in
from paxos.archive.replay import Command, Replay, Step
from paxos.cli.options import json_option
from paxos.cli.output import print_bytes, print_documents, print_json, print_line, printable
from paxos.client import values
from paxos.machine.base import StateMachine
from paxos.machine.loading import load_machine

SHOWN_CHARACTERS = 120


class Source(click.Path):
    """A file or folder that exists, or an archive's URL."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if is_url(value) else super().convert(value, param, ctx)


class MomentType(click.ParamType):  # type: ignore[type-arg]  # Older clicks take none.
    name = "revision|date"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return parse_moment(value)
        except InvalidRequest as error:
            self.fail(printable(str(error)), param, ctx)


SOURCE, MOMENT = Source(exists=True, path_type=Path), MomentType()
checkpoint_option = click.option(
    "--checkpoint",
    metavar="SLOT",
    type=click.IntRange(0),
    help="If an archive's checkpoint is damaged: start from this earlier one.",
)


def _machine(context: click.Context, option: click.Parameter, path: str | None) -> object:
    try:
        return None if path is None else load_machine(path)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


machine_option = click.option(
    "--machine",
    metavar="MODULE:CLASS",
    callback=_machine,
    help="The cluster's state machine, if it is not the document store.",
)


def _short(value: Any) -> str:
    text = repr(value)
    return printable(text[:SHOWN_CHARACTERS]) + "…" * (len(text) > SHOWN_CHARACTERS)


def _outcome(command: Command) -> str:
    if command.error:
        return f" -> {type(command.error).__name__}: {printable(str(command.error))}"
    return "" if command.result is None else f" -> {_short(command.result)}"


def _record(command: Command) -> dict[str, Any]:
    body, error, result = command
    return {
        "command": values.tag(body),
        "result": values.tag(result),
        "error": error and str(error),
    }


def _print_applied(applied: Applied, as_json: bool) -> None:
    """One line, which names the revision to go back to, so that grep finds all that is needed."""
    command = Command(applied.command, applied.error, applied.result)
    date = in_utc(applied.date) if applied.date else None
    if as_json:
        place = {"slot": applied.slot, "date": date, "before": applied.before}
        print_json(place | {"revision": applied.after} | _record(command), flush=False)
    else:
        place_text = f"{date + '  ' if date else ''}after revision {applied.before}"
        print_line(f"{place_text}  {_short(command.body)}{_outcome(command)}", flush=False)


def _print_step(step: Step, as_json: bool) -> None:
    members = step.membership and [member.name for member in step.membership.members]
    if as_json:
        print_json(
            {
                "slot": step.slot,
                "ballot": step.ballot,
                "released": step.released,
                "members": members,
                "commands": list(map(_record, step.commands)),
            }
        )
        return
    ballot = f"ballot {step.ballot.round}.{step.ballot.node}" if step.ballot else "fetched"
    lines = [
        f"slot {step.slot}  {ballot}"
        + "  (a vote; its outcome is not recorded)" * (not step.released)
    ]
    if members:
        lines.append(f"  members: {', '.join(members)}")
    lines += [f"  {_short(command.body)}{_outcome(command)}" for command in step.commands]
    print_line("\n".join(lines))


@click.command()
@click.argument("source", type=SOURCE)
@click.option(
    "--until",
    type=MOMENT,
    help="Stop at this moment of an archive, or after this slot of a folder.",
)
@click.option("--since", type=MOMENT, help="Print an archive's commands from this moment on.")
@checkpoint_option
@click.option("--save", metavar="KEY VALUE", nargs=2, multiple=True, help="Try a save.")
@click.option("--delete", metavar="KEY", multiple=True, help="Try a deletion.")
@click.option("--execute", metavar="JSON", multiple=True, help="Try a command on the machine.")
@click.option("--read", metavar="KEY", help="Print a document.")
@click.option("--list", "prefix", metavar="PREFIX", help="List documents.")
@click.option("--query", metavar="JSON", help="Put a query to the machine.")
@machine_option
@json_option
def replay(
    source: Path | str,
    until: Moment | None,
    since: Moment | None,
    checkpoint: int | None,
    save: tuple[tuple[str, str], ...],
    delete: tuple[str, ...],
    execute: tuple[str, ...],
    read: str | None,
    prefix: str | None,
    query: str | None,
    machine: StateMachine | None,
    as_json: bool,
) -> None:
    """Look into a backup, an archive or a stopped node's folder, without changing it.

    With no question, prints the log that it holds. Otherwise it applies that log,
    tries the saves, deletions and commands in that order, in memory, and answers.

    \b
    Example:
      paxos replay /var/lib/paxos --until 1200 --read notes/todo
      paxos replay s3://backups/paxos --since 2027-01-04T16:00Z | grep delete
      paxos replay s3://backups/paxos --until 1200 --list notes/ --json | paxos import
    """
    asked = save or delete or execute or (read, prefix, query) != (None, None, None)
    archived = is_url(source)
    if archived and not asked and checkpoint is None:
        for applied in commands_in(str(source), machine, since, until):
            _print_applied(applied, as_json)
        print_bytes(b"")
        return
    if since is not None:
        raise click.UsageError("--since is for printing an archive's log, with no question")
    if checkpoint is not None and not (archived and asked):
        raise click.UsageError("--checkpoint is for a question about an archive")
    slot = until if isinstance(until, int) and not archived else None
    if not archived and slot != until:
        raise click.UsageError("--until takes a date only for an archive, given by its URL")
    with Replay(source, machine, until=until if archived else None, checkpoint=checkpoint) as past:
        if not asked:
            for step in itertools.chain(past.earlier_steps(), past.steps(_ahead(past, slot))):
                if slot is not None and step.slot > slot:
                    break
                _print_step(step, as_json)
            click.echo(f"The checkpoint is of slot {past.checkpointed}.", err=True)
            return
        click.echo(f"At {past.position}." if archived else f"At slot {past.run(slot)}.", err=True)
        tried = itertools.chain(
            (past.save(key, value) for key, value in save),
            map(past.delete, delete),
            (past.execute(values.untag(values.parse_json(command))) for command in execute),
        )
        for result in tried:
            click.echo(f"Dry run: {json.dumps(values.tag(result))}", err=True)
        if read is not None and as_json:
            print_json(values.as_record(past.read(read)))
        elif read is not None:
            print_bytes(values.to_bytes(past.read(read).value))
        if prefix is not None:
            print_documents(past.list(prefix), as_json)
        if query is not None:
            print_json(values.tag(past.query(values.untag(values.parse_json(query)))))


def _ahead(past: Replay, until: int | None) -> int | None:
    """Slots before the checkpoint can be shown, though the state cannot go back to them."""
    return None if until is None else max(until, past.slot)
