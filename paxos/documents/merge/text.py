"""Merging lines.

A diff is a guess, and where lines repeat, one edit can look like two different ones. So the text
is cut at lines that leave no doubt. A stretch between them that both sides changed is merged only
if it gives no sign of such a mistake.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Container, Iterator
from itertools import chain, pairwise
from typing import AnyStr

from rapidfuzz.distance import Indel

from paxos.documents.merge.diff import Edit, Lines, apply, diff, distance, moved_lines, unique_lines

# A diff costs lines x changed lines, and this bounds the product.
MAX_DIFF_WORK = 2_000_000_000

_BySide = tuple[list[Edit], list[Edit]]


class Clash(Exception):
    """The edits overlap, or may, at this index in the base."""

    def __init__(self, at: int) -> None:
        self.at = at


def merge_lines(base: list[AnyStr], ours: list[AnyStr], theirs: list[AnyStr]) -> list[AnyStr]:
    lines = list(dict.fromkeys(chain(base, ours, theirs)))
    number = dict(zip(lines, range(len(lines)), strict=True)).__getitem__
    merged = _merge(*(list(map(number, side)) for side in (base, ours, theirs)))
    return list(map(lines.__getitem__, merged))


def _merge(base: Lines, ours: Lines, theirs: Lines) -> Lines:
    """Cuts at the lines that occur once in each text, and that neither side moved."""
    in_base, in_ours, in_theirs = map(unique_lines, (base, ours, theirs))
    moved = moved_lines(in_base, in_ours) | moved_lines(in_base, in_theirs)
    cuts = (
        (at, in_ours[line], in_theirs[line])
        for line, at in in_base.items()
        if line in in_ours and line in in_theirs and line not in moved
    )
    ends = len(base), len(ours), len(theirs)
    most = MAX_DIFF_WORK // max(ends)
    edits = []
    b = o = t = 0
    for b_end, o_end, t_end in chain(cuts, [ends]):
        if b < b_end or o < o_end or t < t_end:
            old, one, other = base[b:b_end], ours[o:o_end], theirs[t:t_end]
            if one == other or other == old:
                new = one
            elif one == old:
                new = other
            elif not moved.isdisjoint(old):
                raise Clash(b)  # The other side's edit may belong where these lines went.
            else:
                try:
                    new = _merge_stretch(old, one, other, in_base, most)
                except Clash as clash:
                    raise Clash(b + clash.at) from None
            if new != old:
                edits.append(Edit(b, b_end, new))
        b, o, t = b_end + 1, o_end + 1, t_end + 1
    merged = apply(base, edits, 0, len(base))
    _refuse_repeats(base, ours, theirs, merged, [edit for edit in edits if edit.growth > 0])
    if moved:
        # To take a line out is the same edit on both sides only if they put it in the same place.
        ours_has, theirs_has, merged_has = map(Counter, (ours, theirs, merged))
        for line in sorted(moved):
            if merged_has[line] != ours_has[line] + theirs_has[line] - 1:
                raise Clash(in_base[line])
    return merged


def _merge_stretch(
    base: Lines, ours: Lines, theirs: Lines, unique: Container[int], most: int
) -> Lines:
    diffs = diff(base, ours, most), diff(base, theirs, most)
    shifted = any(edit.growth for edit in chain(*diffs))
    if shifted and (whole := _including(base, ours, theirs, most)) is not None:
        return whole
    edits = _combine(base, diffs, most)
    merged = apply(base, edits, 0, len(base))
    _refuse_repeats(base, ours, theirs, merged, edits)
    # Where every edit replaces line for line, each line is still in its place.
    if shifted and (
        _among_copies(base, (ours, theirs), diffs, unique)
        or _closer_than_merged(ours, theirs, merged, most)
        or _merged_from_the_end(base, ours, theirs, most) != merged
    ):
        raise Clash(edits[0].start)
    return merged


def _combine(base: Lines, diffs: _BySide, most: int) -> list[Edit]:
    edits = []
    for start, stop, sides in _groups(base, diffs):
        old = base[start:stop]
        one, other = (apply(base, side, start, stop) for side in sides)
        if old in (one, other) or one == other:
            edits.append(Edit(start, stop, other if one == old else one))
        elif (whole := _including(old, one, other, most)) is not None:
            edits.append(Edit(start, stop, whole))
        else:
            raise Clash(max(side[0].start for side in sides))
    return edits


def _groups(base: Lines, diffs: _BySide) -> Iterator[tuple[int, int, _BySide]]:
    """Edits that share a line, or add lines at one spot, where nothing says which come first."""
    start = stop = 0
    adds_last = False
    sides: _BySide = [], []
    for edit, side in sorted((each, n) for n in (0, 1) for each in diffs[n]):
        old = base[edit.start : edit.stop]
        adds_first = edit.growth > 0 and edit.lines[:1] != old[:1]
        if not (edit.start < stop or (edit.start == stop and adds_last and adds_first)):
            if any(sides):
                yield start, stop, sides
            start, sides = edit.start, ([], [])
        sides[side].append(edit)
        if edit.stop >= stop:
            stop, adds_last = edit.stop, edit.growth > 0 and edit.lines[-1:] != old[-1:]
    yield start, stop, sides


def _including(base: Lines, ours: Lines, theirs: Lines, most: int) -> Lines | None:
    """The side that made all of the other's edits and more, if that is plain."""
    (near, less), (far, more) = sorted(
        (distance(base, side, most), side) for side in (ours, theirs)
    )
    # An edit that only changes how often a line occurs is too easily found in another.
    if far > most or set(less) == set(base) or distance(less, more, far - near) != far - near:
        return None
    # A longer form of one edit may be the older, which somebody has since cut down on purpose.
    edits = diff(less, base, most) + [edit for edit in diff(less, more, most) if edit.growth]
    if any(first.stop >= second.start for first, second in pairwise(sorted(edits))):
        return None
    return more


def _refuse_repeats(
    base: Lines, ours: Lines, theirs: Lines, merged: Lines, edits: list[Edit]
) -> None:
    """If the other side put all of an edit's new lines elsewhere, it may be that edit, moved."""
    old = set(base)
    if both := set(ours).intersection(theirs) - old:
        in_ours, in_theirs, now = map(Counter, (ours, theirs, merged))
        twice = {line for line in both if now[line] > max(in_ours[line], in_theirs[line])}
        for edit in edits:
            if (new := set(edit.lines) - old) and new <= twice:
                raise Clash(edit.start)


def _among_copies(
    base: Lines, sides: tuple[Lines, Lines], diffs: _BySide, unique: Container[int]
) -> bool:
    """One side copied lines, and the other added or removed some there. By which copy?"""
    counts, old = [Counter(side) for side in sides], set(base)
    one, other = ({(start, stop, tuple(lines)) for start, stop, lines in side} for side in diffs)
    own = sorted(one - other), sorted(other - one)
    for copier, mover in (0, 1), (1, 0):
        shifts = [(start, stop) for start, stop, lines in own[mover] if len(lines) != stop - start]
        if shifts and any(
            counts[copier][line] > max(1, counts[mover][line]) for line in old if line in unique
        ):
            return True
        # A line that the base repeats, such as a blank one, counts only in an edit of no new lines.
        copies = [edit for edit in own[copier] if old.issuperset(edit[2])]
        starts, stops = [edit[0] for edit in copies], [edit[1] for edit in copies]
        added = [set(edit[2]) for edit in copies]
        for start, stop in shifts:
            around = set(base[max(0, start - 1) : stop + 1])
            touching = added[bisect_left(stops, start) : bisect_right(starts, stop)]
            if not all(map(around.isdisjoint, touching)):
                return True
    return False


def _closer_than_merged(ours: Lines, theirs: Lines, merged: Lines, most: int) -> bool:
    """Sides that are closer to each other than by way of the merge share an edit that it missed."""
    by_merge = distance(ours, merged, most) + distance(theirs, merged, most)
    if distance(ours, theirs, by_merge) == by_merge:
        return False
    # Replacing lines is a short cut between any two edits near each other, so count without it.
    by_merge = sum(Indel.distance(x, merged, score_cutoff=2 * by_merge) for x in (ours, theirs))
    return Indel.distance(ours, theirs, score_cutoff=by_merge) < by_merge


def _merged_from_the_end(base: Lines, ours: Lines, theirs: Lines, most: int) -> Lines | None:
    """A second opinion: read backwards, a diff chooses otherwise among equally short edits."""
    base, ours, theirs = base[::-1], ours[::-1], theirs[::-1]
    try:
        edits = _combine(base, (diff(base, ours, most), diff(base, theirs, most)), most)
    except Clash:
        return None
    return apply(base, edits, 0, len(base))[::-1]
