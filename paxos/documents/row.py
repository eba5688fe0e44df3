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
    WRITES,  # How many the key has had, with deletions.
) = range(11)

NEVER_WRITTEN: tuple[Any, ...] = (None, 0, 0, 0, None, 0, None, 0, 0, (), 0)
