"""Checks recorded histories: `python -m paxos.sim.histories FILE...`.

It reads Jepsen's logs of one register, and Porcupine's histories of string keys.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from paxos.sim.linearizability import Model, Operation, Register, Text, find_violation

_TYPE = r":(invoke|ok|fail|info)"
_STRING = r'"(?:[^"\\]|\\.)*"'
_JEPSEN = re.compile(rf"INFO\s+jepsen\.util\s+-\s+(\d+)\s+{_TYPE}\s+:(read|write|cas)\s+(.+)")
_PORCUPINE = re.compile(
    rf"\{{:process (\d+), :type {_TYPE}, :f :(get|put|append), "
    rf":key ({_STRING}), :value (nil|{_STRING})\}}"
)


class _Event(NamedTuple):
    process: str
    type: str
    key: str
    verb: str
    values: tuple[Any, ...]


def parse(text: str) -> tuple[list[Operation], Model]:
    """A history, with line numbers for times, and the model that its format implies."""
    if text.lstrip().startswith("{"):
        history = list(_operations(text.split("\n"), _porcupine_event))
        return history, Text(history)
    return list(_operations(text.split("\n"), _jepsen_event)), Register()


def _jepsen_event(line: str) -> _Event:
    if not (match := _JEPSEN.fullmatch(line)):
        raise ValueError("not a Jepsen register event")
    process, type_, verb, value = match.groups()
    words = [] if value.startswith(":") else value.strip("[]").split()  # as in :timed-out
    values = tuple(None if word == "nil" else int(word) for word in words)
    return _Event(process, type_, "", verb, values)


def _porcupine_event(line: str) -> _Event:
    if not (match := _PORCUPINE.fullmatch(line)):
        raise ValueError("not a Porcupine key-value event")
    process, type_, verb, key, value = match.groups()
    verb = {"get": "read", "put": "write"}.get(verb, verb)
    text = "" if value == "nil" else json.loads(value)
    return _Event(process, type_, json.loads(key), verb, (text,))


def _operations(lines: Iterable[str], read: Callable[[str], _Event]) -> Iterator[Operation]:
    waiting: dict[str, Operation] = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and (operation := _follow(waiting, read(line.strip()), number)):
                yield operation
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    yield from waiting.values()


def _follow(waiting: dict[str, Operation], event: _Event, time: int) -> Operation | None:
    """The operation that this event ends, unless it certainly did and showed nothing."""
    call = waiting.pop(event.process, None)
    if event.type == "invoke":
        if call:
            raise ValueError(f"process {event.process} already has a call in progress")
        command = ("read",) if event.verb == "read" else (event.verb, *event.values)
        waiting[event.process] = Operation(event.key, command, time)
        return None
    if not call or (call.key, call.command[0]) != (event.key, event.verb):
        raise ValueError(f"process {event.process} made no such call")
    if event.type == "info":
        return call
    if event.verb == "cas":
        return call._replace(returned=time, result=event.type == "ok")
    if event.type == "fail":
        return None
    if event.verb == "read":
        [value] = event.values
        return call._replace(returned=time, result=value)
    return call._replace(returned=time)


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(dir_okay=False, path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    """Say whether each history is linearizable. Exit with 1 if any is not."""
    status = 0
    for path in files:
        try:
            violation = find_violation(*parse(path.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError) as error:
            raise click.UsageError(f"{path}: {error}") from None
        if violation:
            status = 1
            click.echo(f"{path}\tnot linearizable: no order explains line {violation.returned}")
        else:
            click.echo(f"{path}\tlinearizable")
    raise SystemExit(status)


if __name__ == "__main__":
    main()
