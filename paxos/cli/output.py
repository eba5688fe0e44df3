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
    """One line a row, never wrapped, so that grep works. rich's own tables are too slow."""
    from rich.cells import cell_len, set_cell_size

    table = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    print_line("\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in table))
