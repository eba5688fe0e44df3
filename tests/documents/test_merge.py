import math
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgpack import ExtType

from paxos.documents.merge import merge
from paxos.errors import Conflict
from support.edits import SHAPES, TEXTS, attempt, example, git_merge, tally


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
        ("x}", "x}y}", "X}y}", "X}y}"),
        ("t_i_e", "t_i_N_e", "T_i_N_e", "T_i_N_e"),
        ("t_i_e", "t_i_N_e", "t_I_N_e", "t_I_N_e"),
        ("t_i_e", "t_i_N_e", "t_i_N_E", "t_i_N_E"),
        ("a__b", "aX__b", "a__G__b", "aX__G__b"),
        ("abcdef", "bcadef", "abcdeF", "bcadeF"),
        ("_tax_b", "_ta_b", "_tax_G_b", "_ta_G_b"),
        ("_ta_b", "_taX_b", "_ta_G_b", "_taX_G_b"),
        ("abcd", "acd", "abd", "ad"),
        ("abcd", "aXbcd", "acd", "aXcd"),
        ("afbfc", "aGbfc", "afbGc", "aGbGc"),
    ],
)
def test_lines_merge_either_way_round(base, ours, theirs, merged):
    assert merge(text(base), text(ours), text(theirs)) == text(merged)
    assert merge(text(base), text(theirs), text(ours)) == text(merged)


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        pytest.param("mme", "me", "Lme", id="one line dropped, or two"),
        pytest.param("j_kl", "jN__kl", "jN__l", id="a shared blank line looks like a replacement"),
        pytest.param("abc", "aNbc", "abNc", id="a new line was moved"),
        pytest.param("ab", "aXYZb", "aXZb", id="an addition was cut down"),
        pytest.param("abcde", "bcade", "bcdea", id="one line moved to two places"),
        pytest.param("abcde", "bcdea", "bcde", id="moved and deleted"),
        pytest.param("a_bcdef", "cdefa_b", "abcdef", id="an edit inside what was moved"),
        pytest.param("zaaaz", "zaaz", "zaXaaz", id="above or below the line that went"),
        pytest.param("abcde", "abde", "abdbcde", id="a shared deletion, and copies beside it"),
        pytest.param("ab_cd", "abcd", "ab_cbcd_", id="a deleted line among copies"),
        pytest.param("", ["X", ""], "X", id="both fill an empty text"),
    ],
)
def test_doubt_is_a_conflict(base, ours, theirs):
    assert attempt(text(base), text(ours), text(theirs)) is None
    assert attempt(text(base), text(theirs), text(ours)) is None


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_edits_a_few_lines_apart_are_each_made_once(kind, shape):
    outcomes = tally(attempt, kind, shape, 400, gap=4, copies=False)
    assert not outcomes["wrong"]
    assert outcomes["conflict"] <= (60 if kind == "repeated" and shape != "disjoint" else 4)


@pytest.mark.parametrize("kind", TEXTS)
def test_a_repeated_save_changes_nothing_and_the_sides_are_alike(kind):
    repeats = []
    for seed in range(400):
        base, ours, theirs, _ = example(kind, "disjoint", seed, gap=4, copies=False)
        merged = attempt(base, ours, theirs)
        assert merged == attempt(base, theirs, ours)
        if merged is not None:
            repeats += [attempt(base, side, merged) for side in (ours, theirs)]
            assert set(repeats[-2:]) <= {merged, None}
    assert repeats.count(None) < len(repeats) * (0.1 if kind == "repeated" else 0.01)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("kind", TEXTS)
def test_against_git(kind):
    for shape in SHAPES:
        for seed in range(50):
            *sides, right = example(kind, shape, seed, gap=4, copies=False)
            if git_merge(*sides) == right:
                assert attempt(*sides) in ((right, None) if kind == "repeated" else (right,))
    # Copies of nearby lines can make two sets of edits give the same texts, and fool any merge.
    ours, gits = (
        sum(tally(merger, kind, shape, 100)["wrong"] for shape in SHAPES)
        for merger in (attempt, git_merge)
    )
    assert ours <= gits / 8


@pytest.mark.parametrize("kind", ["prose", "code"])
def test_copies_of_nearby_lines_do_not_mislead_it(kind):
    assert not sum(tally(attempt, kind, shape, 1000)["wrong"] for shape in SHAPES)


def test_text_in_a_field_or_in_bytes_is_merged_with_the_same_care():
    base, ours, theirs = (text(each) for each in ("t_i_e", "t_i_N_e", "T_i_N_e"))
    assert merge({"a": base}, {"a": ours, "b": 1}, {"a": theirs}) == {"a": theirs, "b": 1}
    assert merge(base.encode(), ours.encode(), theirs.encode()) == theirs.encode()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.randoms())
def test_each_change_to_a_map_is_made_once(rng):
    values = [None, 0, "a\nb", [], [1], [1, 1], {}, {"x": [1]}]
    sides = [{"in": {}} for _ in range(4)]
    for field in range(8):
        old, new = rng.sample([*values, "absent"], 2)
        by = rng.choice([(), (1, 3), (2, 3), (1, 2, 3)])
        for number, side in enumerate(sides):
            if (value := new if number in by else old) != "absent":
                (side["in"] if field % 2 else side)[field] = value
    base, ours, theirs, right = sides
    assert merge(base, ours, theirs) == merge(base, ours, right) == right


def test_an_extension_is_not_a_list():
    merged = merge({"a": [1, b"x"]}, {"a": ExtType(1, b"x")}, {"a": [1, b"x"], "b": 1})
    assert isinstance(merged["a"], ExtType)


def test_maps_too_deep_to_merge_conflict():
    sides = [{}, {"a": 1}, {"b": 1}]
    for _ in range(1000):
        sides = [{"in": side} for side in sides]
    with pytest.raises(Conflict, match="too deeply"):
        merge(*sides)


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


def test_a_large_text_with_many_changed_lines_still_merges():
    base = [f"line {n}" for n in range(120_000)]
    ours = [line if n % 3 else "changed" for n, line in enumerate(base)]
    theirs, merged = list(base), list(ours)
    theirs[60_001] = merged[60_001] = "theirs"
    assert merge(text(base), text(ours), text(theirs)) == text(merged)


def test_a_rewrite_too_large_to_diff_is_one_edit():
    old, new = ["a"] * 60_000, ["b"] * 60_000
    base, ours = text(["top", *old, "end"]), text(["top", *new, "end"])
    assert merge(base, ours, text(["TOP", *old, "END"])) == text(["TOP", *new, "END"])
    with pytest.raises(Conflict):
        merge(base, ours, text(["top", *old[:9], "X", *old[10:], "end"]))
