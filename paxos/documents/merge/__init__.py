"""Three-way merge: by line for text, by field for maps. Edits that overlap are a Conflict."""

from typing import Any, AnyStr

import msgpack

from paxos.documents.merge.text import Clash, merge_lines
from paxos.errors import Conflict

_ABSENT = object()
_ARRAYS = (list, tuple)  # But not an ExtType, which is a kind of tuple.


class _Overlap(Exception):
    """Both sides changed the same place, which the message names."""


def merge(base: Any, ours: Any, theirs: Any) -> Any:
    """`base` with the changes of both sides. A change that both made is made once."""
    try:
        return _merge(base, ours, theirs, "")
    except _Overlap as overlap:
        message = f"both sides changed {overlap}"
    except RecursionError:
        message = "the value is nested too deeply to merge"
    raise Conflict(message, base=base, ours=ours, theirs=theirs)


def _merge(base: Any, ours: Any, theirs: Any, field: str) -> Any:
    if same(ours, theirs) or same(base, theirs):
        return ours
    if same(base, ours):
        return theirs
    sides = (base, ours, theirs)
    if all(isinstance(side, dict) for side in sides):
        merged = {}
        for name in theirs | ours:
            b, o, t = (side.get(name, _ABSENT) for side in sides)
            if (value := _merge(b, o, t, f"{field}[{name!r}]")) is not _ABSENT:
                merged[name] = value
        return merged
    if all(isinstance(side, str) for side in sides):
        return _merge_text(base, ours, theirs, "\n", field)
    # Files are saved as bytes. As in git, one that holds a NUL has no lines.
    if all(isinstance(side, bytes) and b"\0" not in side for side in sides):
        return _merge_text(base, ours, theirs, b"\n", field)
    raise _Overlap(f"the field {field}" if field else "the value")


def same(left: Any, right: Any) -> bool:
    """Equal as stored: 1, 1.0 and True differ, NaN is NaN, and the order of fields is ignored."""
    pairs = [(left, right)]  # A value may be nested deeper than Python can recurse.
    while pairs:
        left, right = pairs.pop()
        if isinstance(left, dict) and isinstance(right, dict):
            if left.keys() != right.keys():
                return False
            pairs += ((value, right[name]) for name, value in left.items())
        elif type(left) in _ARRAYS and type(right) in _ARRAYS:
            if len(left) != len(right):
                return False
            pairs += zip(left, right, strict=True)
        elif left is _ABSENT or right is _ABSENT:
            return left is right
        elif msgpack.packb(left) != msgpack.packb(right):
            return False
    return True


def _merge_text(base: AnyStr, ours: AnyStr, theirs: AnyStr, newline: AnyStr, field: str) -> AnyStr:
    lines = base.split(newline) if base else []
    try:
        return newline.join(merge_lines(lines, ours.split(newline), theirs.split(newline)))
    except Clash as clash:
        place = f"line {clash.at + 1}" + (f" of the field {field}" if field else "")
        raise _Overlap(place) from None
