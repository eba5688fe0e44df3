"""Three-way merge: by line for text, by field for maps. Edits that overlap are a Conflict."""

from collections.abc import Sequence
from typing import Any, AnyStr, NamedTuple

import msgpack
from rapidfuzz.distance import Levenshtein

from paxos.errors import Conflict

# A diff costs lines x changed lines. Past this, all from the first change to the last is one edit.
MAX_DIFF_WORK = 2_000_000_000

_ABSENT = object()


class _Overlap(Exception):
    """Says where."""


class _Edit(NamedTuple):
    """`lines` take the place of base[start:stop]."""

    start: int
    stop: int
    lines: Sequence[Any]


def merge(base: Any, ours: Any, theirs: Any) -> Any:
    """`base` with the changes of both sides. A change that both made is made once."""
    try:
        return _merge(base, ours, theirs, "")
    except _Overlap as overlap:
        message = f"both sides changed {overlap}"
        raise Conflict(message, base=base, ours=ours, theirs=theirs) from None


def _merge(base: Any, ours: Any, theirs: Any, field: str) -> Any:
    if _same(ours, theirs) or _same(base, theirs):
        return ours
    if _same(base, ours):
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


def _same(left: Any, right: Any) -> bool:
    """Equal as stored: 1, 1.0 and True differ, NaN is NaN, and the order of fields is nothing."""
    if left is _ABSENT or right is _ABSENT:
        return left is right
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[k], right[k]) for k in left)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(_same, left, right))
    return bool(msgpack.packb(left) == msgpack.packb(right))


def _merge_text(base: AnyStr, ours: AnyStr, theirs: AnyStr, newline: AnyStr, field: str) -> AnyStr:
    lines = base.split(newline)
    edits = _diff(lines, ours.split(newline)) + _diff(lines, theirs.split(newline))
    merged: list[AnyStr] = []
    last = None
    for edit in sorted(edits):
        if edit == last:
            continue
        if last and _collide(last, edit):
            raise _Overlap(f"line {edit.start + 1}" + (f" of the field {field}" if field else ""))
        merged += lines[last.stop if last else 0 : edit.start]
        merged += edit.lines
        last = edit
    return newline.join(merged + lines[last.stop if last else 0 :])


def _collide(first: _Edit, second: _Edit) -> bool:
    """They share a line, or both add lines at one spot, where nothing says which come first."""
    both_add = all(len(edit.lines) > edit.stop - edit.start for edit in (first, second))
    return second.start < first.stop or (second.start == first.stop and both_add)


def _diff(old: list[AnyStr], new: list[AnyStr]) -> list[_Edit]:
    """The fewest changed lines, so that an edit among repeated lines stays where it was made."""
    numbers = {line: number for number, line in enumerate(dict.fromkeys(old + new))}
    a, b = [numbers[line] for line in old], [numbers[line] for line in new]
    most = MAX_DIFF_WORK // max(len(a), len(b))
    distance = Levenshtein.distance(a, b, score_cutoff=most, score_hint=1)
    if distance > most:
        start = _common_length(a, b)
        tail = _common_length(a[start:][::-1], b[start:][::-1])
        return [_Edit(start, len(old) - tail, new[start : len(new) - tail])]
    edits = []
    start = new_start = 0
    for same in Levenshtein.editops(a, b, score_hint=distance).as_matching_blocks():
        if (same.a, same.b) != (start, new_start):
            edits.append(_Edit(start, same.a, new[new_start : same.b]))
        start, new_start = same.a + same.size, same.b + same.size
    return edits


def _common_length(a: list[int], b: list[int]) -> int:
    differences = (at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
