"""Tables for people and JSON for programs. rich is slow to load, so only what draws imports it."""

import json
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import IO, Any

from paxos.client import values
from paxos.client.documents import Document

PREVIEW_CHARACTERS = 60
TABLE_ROWS = 10_000  # a table is laid out in memory, so a long listing is several tables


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


def write_records(output: IO[bytes], records: Iterable[dict[str, Any]]) -> int:
    """JSON Lines, and their number.

    A line is closed only as the next is written. So the output of a command that fails or is
    killed ends within a line, and no reader of a pipe takes it to be whole.
    """
    encode = json.JSONEncoder(ensure_ascii=False).encode
    count, ending = 0, ""
    for record in records:
        output.write(f"{ending}{encode(record)[:-1]}".encode())
        count, ending = count + 1, "}\n"
    output.write(ending.encode())
    output.flush()
    return count


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row, never wrapped, so that grep works. rich's own tables are too slow."""
    from rich.cells import cell_len, set_cell_size

    table = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    print_line("\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in table))


def preview(value: Any) -> str:
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    text = value if isinstance(value, str) else values.to_bytes(value).decode().rstrip()
    return printable(text[:PREVIEW_CHARACTERS]) + "…" * (len(text) > PREVIEW_CHARACTERS)


def describe(document: Document) -> str:
    return "<deleted>" if document.deleted else preview(document.value)


def print_documents(documents: Iterable[Document], as_json: bool, dated: bool = False) -> None:
    if as_json:
        write_records(sys.stdout.buffer, map(values.as_record, documents))
        return
    rows = (
        (
            document.key,
            document.revision,
            *([_saved(document)] if dated else []),
            ",".join(f"{name}={value}" for name, value in document.labels.items()),
            describe(document),
        )
        for document in documents
    )
    while page := list(islice(rows, TABLE_ROWS)):
        print_table(("KEY", "REVISION", *["SAVED"] * dated, "LABELS", "VALUE"), page)


def _saved(document: Document) -> str:
    return values.date_text(date) if (date := document.saved_at) else "-"


def print_keys(documents: Iterable[Document], as_json: bool) -> None:
    if as_json:
        # With a null in its place, `import` would take the record, and wipe out the value.
        records = map(values.as_record, documents)
        bare = ({name: each[name] for name in each if name != "value"} for each in records)
        write_records(sys.stdout.buffer, bare)
        return
    for document in documents:
        print_line(printable(document.key), flush=False)
    sys.stdout.buffer.flush()
