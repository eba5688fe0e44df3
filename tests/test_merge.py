import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paxos.errors import Conflict
from paxos.merge import merge


def text(letters):
    return "\n".join(letters)


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("abc", "Xbc", "abY", "XbY"),
        ("abc", "Xbc", "aYc", "XYc"),
        ("abc", "bc", "abcY", "bcY"),
        ("abc", "aXbc", "aYc", "aXYc"),
        ("abcde", "XbZde", "abZdY", "XbZdY"),
        ("aaaaa", "aXaaa", "aaaYa", "aXaYa"),
    ],
)
def test_lines_merge_either_way_round(base, ours, theirs, merged):
    assert merge(text(base), text(ours), text(theirs)) == text(merged)
    assert merge(text(base), text(theirs), text(ours)) == text(merged)


def test_line_endings_are_kept():
    assert merge(b"a\r\nb\r\n", b"\xff\r\nb\r\n", b"a\r\nb\r\nc") == b"\xff\r\nb\r\nc"
    assert merge("a\nb", "a\nb\nc", "X\nb") == "X\nb\nc"


def test_maps_merge_by_field_at_any_depth():
    base = {"gone": 1, "deep": {"x": 1, "y": 1}, "body": "a\nb", "nan": math.nan}
    ours = {"deep": {"x": 2, "y": 1}, "body": "X\nb", "nan": float("nan"), 7: None}
    theirs = {"gone": 1, "deep": {"x": 1, "y": 3}, "body": "a\nY", "nan": 0}
    assert merge(base, ours, theirs) == {
        "deep": {"x": 2, "y": 3},
        "body": "X\nY",
        "nan": 0,
        7: None,
    }


def test_a_change_of_type_is_a_change():
    assert merge({"a": 1, "b": 1}, {"a": True, "b": 1}, {"a": 1, "b": 2})["a"] is True


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "where"),
    [
        (text("abc"), text("aXc"), text("aYc"), "line 2"),
        (text("abc"), text("ac"), text("aYc"), "line 2"),
        (text("ab"), text("abX"), text("abY"), "line 3"),
        (text("abcd"), text("ad"), text("abXcd"), "line 3"),
        ({"a": {"b": 1}}, {"a": {}}, {"a": {"b": 2}}, "['a']['b']"),
        ({}, {"a": 1}, {"a": 1.0}, "['a']"),
        ([1], [1, 2], [0, 1], "the value"),
        (b"\0\na\nb", b"\0\nX\nb", b"\0\na\nY", "the value"),
    ],
)
def test_overlapping_edits_conflict_with_both_sides(base, ours, theirs, where):
    for one, other in (ours, theirs), (theirs, ours):
        with pytest.raises(Conflict) as caught:
            merge(base, one, other)
        assert (caught.value.ours, caught.value.theirs) == (one, other)
        assert where in str(caught.value)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from("ab"), min_size=1, max_size=12), st.randoms())
def test_no_new_line_is_lost_or_doubled(base, rng):
    def edited(mark):
        lines = list(base)
        for n in range(rng.randint(1, 3)):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randint(0, 2)] = [f"{mark}{n}"]
        return lines

    sides = {"X": edited("X"), "Y": edited("Y")}
    try:
        merged = merge(text(base), *map(text, sides.values())).split("\n")
    except Conflict:
        return
    assert len(merged) == len(sides["X"]) + len(sides["Y"]) - len(base)
    for mark, lines in sides.items():
        assert [x for x in merged if mark in x] == [x for x in lines if mark in x]


@pytest.mark.parametrize("pattern", [["same line"], ["a", "b"], ["{", "  x = 1", "}", ""]])
def test_a_megabyte_of_repeated_lines(pattern):
    base = pattern * (1_000_000 // len(text(pattern) + "\n"))
    ours, theirs, merged = list(base), list(base), list(base)
    for n, at in enumerate(random.Random(1).sample(range(len(base)), 200)):
        (ours, theirs)[n % 2][at] = merged[at] = f"edit {n}"
    assert merge(text(base), text(ours), text(theirs)) == text(merged)


def test_a_rewrite_too_large_to_diff_is_one_edit():
    old, new = ["a"] * 60_000, ["b"] * 60_000
    base, ours = text(["top", *old, "end"]), text(["top", *new, "end"])
    assert merge(base, ours, text(["TOP", *old, "END"])) == text(["TOP", *new, "END"])
    with pytest.raises(Conflict):
        merge(base, ours, text(["top", *old[:9], "X", *old[10:], "end"]))
