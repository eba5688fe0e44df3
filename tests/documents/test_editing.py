"""Saves with a base, and calls that are made of several writes."""

import copy
import json
import pickle
import random
import re
from pathlib import Path

import pytest

from paxos import Conflict, Forbidden, InvalidRequest, OutcomeUnknown, Unavailable, limits
from support.machines import Direct


@pytest.fixture
def merged(db):
    """What a save returned after it merged another's edit in."""
    base = db.save("doc", "1\n2\n3\n")
    db.save("doc", "1\n2\ntheirs\n")
    return db.save("doc", "mine\n2\n3\n", base=base)


def test_an_autosave_keeps_what_it_merged(db, store, merged):
    revision = merged
    for line in "mine!", "mine!!", "1":
        store.restart()
        carried = json.loads(json.dumps(revision))
        revision = Direct(store).save("doc", f"{line}\n2\n3\n", base=carried)
        assert db.read("doc").value == f"{line}\n2\ntheirs\n"
    with pytest.raises(Conflict, match="line 3"):
        db.save("doc", "1\n2\nmine\n", base=revision)


@pytest.mark.parametrize("seed", range(5))
def test_editors_who_seldom_read_lose_nothing(db, seed):
    rng = random.Random(seed)
    start = "".join(f"# {name}\n\nend of {name}\n" for name in "abc")
    editors = dict.fromkeys("abc", (start, db.save("doc", start)))
    typed = []
    for number in range(60):
        name = rng.choice("abc")
        text, base = editors[name]
        if rng.random() < 0.2:
            document = db.read("doc")
            text, base = document.value, rng.choice((document, document.revision))
        typed.append(f"{name} {number}")
        text = text.replace(f"end of {name}", f"{typed[-1]}\n\nend of {name}")
        for _ in range(rng.choice((1, 1, 2))):
            revision = db.save("doc", text, base=base)
        editors[name] = text, revision
    lines = db.read("doc").value.splitlines()
    assert [x for x in lines if x[-1:].isdigit()] == sorted(typed, key=lambda line: line[0])


def test_no_condition_holds_at_a_revision_whose_merge_was_not_seen(db, merged):
    for write in (
        lambda: db.save("doc", "", if_revision=merged),
        lambda: db.delete("doc", if_revision=merged),
        lambda: db.transact(expect={"doc": merged}, delete=["doc"]),
    ):
        with pytest.raises(Conflict, match="before others' edits were merged in"):
            write()


def test_readers_see_only_the_merged_version(db, merged):
    versions = list(db.history("doc"))
    assert [each.value for each in versions] == ["mine\n2\ntheirs\n", "1\n2\ntheirs\n", "1\n2\n3\n"]
    assert list(db.watch(after=0)) == versions[::-1]
    assert db.read("doc", at=merged) == versions[0]
    assert list(db.watch(after=merged)) == []


@pytest.mark.parametrize("source", ["read", "latest"])
def test_one_who_has_read_the_merge_can_undo_it(db, merged, source):
    base = db.read("doc").revision if source == "read" else db.revision()
    revision = db.save("doc", "mine\n2\n3\n", base=base)
    assert db.read("doc")[1:3] == ("mine\n2\n3\n", revision)


def test_drafts_go_with_the_history_and_then_an_autosave_conflicts(db, store, merged):
    assert store.rows("blobs") == 1
    db.set_retention(versions=0)
    assert (store.rows("blobs"), db.retention()["kept_bytes"]) == (0, 0)
    with pytest.raises(Conflict, match="is gone"):
        db.save("doc", "mine!\n2\n3\n", base=merged)


def test_a_draft_too_large_to_send_is_no_base(db, store):
    filler = "x" * (limits.MAX_VALUE_BYTES // 2)
    base = db.save("doc", {"filler": filler})
    db.save("doc", {"filler": filler, "theirs": 1})
    revision = db.save("doc", {"filler": filler, "mine": 1}, base=base)
    store.restart()
    with pytest.raises(Conflict, match="is gone"):
        db.save("doc", {"filler": filler, "mine": 2}, base=revision)
    assert db.read("doc").value.keys() == {"filler", "theirs", "mine"}


def test_a_repeated_save_needs_no_history(db):
    db.set_retention(versions=0)
    base = db.save("doc", "old")
    db.save("doc", "new", base=base)
    assert db.save("doc", "new", base=base) == db.read("doc").revision


def test_a_document_as_the_base_needs_no_history(db):
    db.set_retention(versions=0)
    db.save("doc", "1\n2\n3")
    document = db.read("doc")
    db.save("doc", "1\n2\ntheirs")
    revision = db.save("doc", "mine\n2\n3", base=document)
    with pytest.raises(Conflict, match="is gone"):
        db.save("doc", "mine!\n2\n3", base=revision)
    assert db.read("doc").value == "mine\n2\ntheirs"


@pytest.mark.parametrize(
    "carry", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_base_may_have_been_edited_in_place(db, carry):
    db.save("doc", {"items": [1]})
    document = db.read("doc")
    db.save("doc", {"items": [1], "theirs": 1})
    document.value["items"].append(2)
    db.save("doc", document.value, base=carry(document))
    assert db.read("doc").value == {"items": [1, 2], "theirs": 1}


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "right"),
    [("1\n2", "A\n2", "1\nB", "A\nB"), ({}, {"a": 1}, {"b": 1}, {"a": 1, "b": 1})],
)
def test_a_base_may_carry_the_edited_value(db, base, ours, theirs, right):
    db.save("doc", base)
    edited = db.read("doc")._replace(value=ours)._replace(labels={})
    db.save("doc", theirs)
    db.save("doc", edited.value, base=edited)
    assert db.read("doc").value == right


def test_a_document_is_no_base_for_its_successor(db):
    db.save("doc", {"a": 1})
    document = db.read("doc")
    db.delete("doc")
    db.save("doc", {"b": 1}, base=next(db.history("doc")))
    with pytest.raises(Conflict, match="created anew"):
        db.save("doc", {"a": 1, "c": 1}, base=document)


def test_a_bad_base_is_named(db):
    db.save("doc", 1)
    with pytest.raises(InvalidRequest, match="a version of 'doc', not of 'other'"):
        db.save("other", 2, base=db.read("doc"))
    for base in True, 1.0, "1", -1, {"a": 1}:
        with pytest.raises(InvalidRequest, match="base takes a Document or a revision"):
            db.save("doc", 2, base=base)


@pytest.mark.parametrize("error", [Unavailable, Forbidden])
@pytest.mark.parametrize("steps", range(4))
def test_a_trim_that_stops_halfway_does_not_deny_it(db, monkeypatch, steps, error):
    monkeypatch.setattr(limits, "TRIM_STEP_VERSIONS", 2)
    db.append("log", *range(9))
    allowed = iter(range(steps))

    def refuse_in_the_end():
        if next(allowed, None) is None:
            raise error("no more")

    db.before_write = refuse_in_the_end
    first = 1 + 2 * steps
    with pytest.raises(OutcomeUnknown if steps else error, match="no more") as caught:
        db.trim("log", 9)
    assert next(db.records("log")).position == first
    assert not steps or f"position {first}" in str(caught.value)


def test_the_examples_of_merging_run_as_written(db):
    page = (Path(__file__).parents[2] / "docs" / "merging.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"db": db})
    assert db.read("essay").value == "One!\ntwo\nTHREE\n"
