"""What one side did to a text. Lines are given as numbers, equal for equal lines."""

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

Lines = list[int]


class Edit(NamedTuple):
    """`lines` take the place of base[start:stop]."""

    start: int
    stop: int
    lines: Lines

    @property
    def growth(self) -> int:
        return len(self.lines) - (self.stop - self.start)


def apply(base: Lines, edits: list[Edit], start: int, stop: int) -> Lines:
    """base[start:stop], with edits that lie in it, in order."""
    result: Lines = []
    for edit in edits:
        result += base[start : edit.start]
        result += edit.lines
        start = edit.stop
    return result + base[start:stop]


def unique_lines(lines: Lines) -> dict[int, int]:
    """The place of each line that occurs once, in order."""
    counts = Counter(lines)
    return {line: at for at, line in enumerate(lines) if counts[line] == 1}


def moved_lines(old: dict[int, int], new: dict[int, int]) -> set[int]:
    """The fewest unique lines without which the others are in the same order on both sides."""
    kept = [line for line in old if line in new]
    places = [new[line] for line in kept]
    if places == sorted(places):
        return set()
    ends: list[int] = []  # The lowest place at which a rising run of each length ends.
    depths = []
    for place in places:
        depths.append(depth := bisect_left(ends, place))
        ends[depth : depth + 1] = [place]
    moved, wanted = set(), len(ends) - 1
    for line, depth in zip(reversed(kept), reversed(depths), strict=True):
        if depth == wanted:
            wanted -= 1
        else:
            moved.add(line)
    return moved


def distance(old: Lines, new: Lines, most: int) -> int:
    """How many lines must be added, removed or replaced, or `most + 1`."""
    return Levenshtein.distance(old, new, score_cutoff=most, score_hint=1)


def diff(old: Lines, new: Lines, most: int) -> list[Edit]:
    """The fewest changed lines. Past `most`, all from the first change to the last is one edit."""
    changed = distance(old, new, most)
    if changed > most:
        head = _common_length(old, new)
        tail = _common_length(old[head:][::-1], new[head:][::-1])
        blocks = [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    else:
        found = Levenshtein.editops(old, new, score_hint=changed).as_matching_blocks()
        blocks = [(block.a, block.b, block.size) for block in found]
    return _widened(old, new, blocks)


def _widened(old: Lines, new: Lines, blocks: list[tuple[int, int, int]]) -> list[Edit]:
    """The edits between matching blocks, each spread over every place where it could have been.

    Nothing says which of two equal lines was removed, so the edit takes in both.
    """
    spans: list[tuple[int, int, int, int]] = []
    start = new_start = 0
    for stop, new_stop, size in blocks:
        resume = stop + size, new_stop + size
        if (start, new_start) != (stop, new_stop):
            if (before := new_start - start) != (after := new_stop - stop):
                floor = spans[-1][1] if spans else 0
                while (
                    start > floor and start + after > 0 and old[start - 1] == new[start - 1 + after]
                ):
                    start -= 1
                while (
                    stop < resume[0]
                    and stop + before < len(new)
                    and old[stop] == new[stop + before]
                ):
                    stop += 1
            span = start, stop, start + before, stop + after
            if spans and spans[-1][1] == start:
                first = spans.pop()
                span = first[0], stop, first[2], stop + after
            spans.append(span)
        start, new_start = resume
    return [Edit(start, stop, new[first:end]) for start, stop, first, end in spans]


def _common_length(a: Lines, b: Lines) -> int:
    differences = (at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
