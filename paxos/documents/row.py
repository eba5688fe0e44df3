"""One version of a document, as it is stored: a msgpack array of these fields."""

from typing import Any

Row = list[Any]

(
    VALUE,  # Encoded; or its size, if it lies in `blobs`; or None, for a deletion.
    REVISION,
    CREATED,
    VERSION,
    LABELS,
    SESSION,  # Clients get the fields down to here.
    OLD_LABELS,
    NUMBER,  # Of the change that wrote it.
    PREVIOUS,  # The number of the change before, to the same key.
    SKIPS,  # The revision and number of some earlier ones, in turn.
    WRITES,  # How many the key has had, with deletions. At cluster version 1 the row ends here.
    SAVED_AT,  # The date, in milliseconds.
    DEADLINE,  # In milliseconds of the cluster's time, or 0.
    SWEEP,  # The id of the sweep that made this deletion, or 0.
    HIDES,  # Never stored: the row that a sweep has yet to replace with this one.
) = range(15)

NEVER_WRITTEN: tuple[Any, ...] = (None, 0, 0, 0, None, 0, None, 0, 0, (), 0)


def deadline_of(row: Row) -> int:
    return row[DEADLINE] if len(row) > DEADLINE else 0


def sweep_of(row: Row) -> int:
    return row[SWEEP] if len(row) > SWEEP else 0
