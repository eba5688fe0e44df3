"""Tables for people and JSON for programs. rich is slow to load, so only what draws imports it."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: str) -> str:
    """Text on one line that cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_bytes(data: bytes, flush: bool = True) -> None:
    sys.stdout.buffer.write(data)
    if flush:
        sys.stdout.buffer.flush()


def print_line(line: str, flush: bool = True) -> None:
    print_bytes(f"{line}\n".encode(), flush)


def print_json(value: Any, flush: bool = True) -> None:
    print_line(json.dumps(value, ensure_ascii=False), flush)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(heading, overflow="fold") for heading in headings]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    # A pipe has no width, and a wrapped row would defeat grep.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
