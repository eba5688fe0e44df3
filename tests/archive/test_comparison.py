"""Folders that are restored together must agree, wherever their checkpoints stand."""

import contextlib
from contextlib import closing

import msgpack
import pytest

from paxos.archive.restore import restore
from paxos.consensus.ballot import Ballot
from paxos.host import InlineWorker
from paxos.storage.folder import Folder
from paxos.storage.state import State
from support.survivors import members, new_folder, refusal, save


def signed(slot, leader=b"x", value=0):
    return msgpack.packb([*msgpack.unpackb(save(f"k{slot}", value)), leader * 8])


LOG = [signed(1), signed(2), members("abw").encode(), b"", signed(5), signed(6)]


@pytest.fixture
def folder(tmp_path):
    def write(name, values, checkpoint, skipped=0, wrong=0, votes=()):
        """The log lacks the first `skipped` slots. The state goes astray in slot `wrong`."""
        with new_folder(tmp_path / name, "abw") as (log, executor):
            for slot, value in votes:
                log.accept(slot, Ballot(1, "x"), value)
            log.skip(skipped)
            for slot, value in enumerate(values, 1):
                log.learn(slot, value)
                log.release(slot)
                if value == LOG[2]:
                    executor.membership = value
                applied = signed(slot, value="wrong") if slot == wrong else value
                executor.apply(slot, applied)
                if slot == checkpoint:
                    executor.flush()
                    executor.state.checkpoint(slot, lambda: None)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("behind", "ahead"),
    [
        ({"values": LOG, "checkpoint": 0}, {"wrong": 2}),
        ({"values": LOG, "checkpoint": 2, "wrong": 2}, {}),
        ({"values": LOG, "checkpoint": 2}, {"wrong": 2, "skipped": 6}),
        ({"values": LOG[:2], "checkpoint": 1}, {"wrong": 5}),
        (
            {"values": LOG[:4], "checkpoint": 1},
            {"wrong": 5, "skipped": 6, "votes": [(5, LOG[4]), (6, LOG[5])]},
        ),
    ],
)
def test_replicas_whose_states_differ_are_named(folder, tmp_path, behind, ahead):
    a, b = folder("a", **behind), folder("b", LOG, 6, **ahead)
    error = refusal(tmp_path, b, folder("w", LOG[:2], 2), a)
    assert f"{a} and {b} differ in their states at slot 6" in error and "paxos replay" in error
    assert restore([a], tmp_path / "chosen").slot == len(behind["values"])


@pytest.mark.parametrize(("name", "checkpoint"), [("a", 1), ("a", 2), ("w", 1), ("w", 2)])
def test_a_fork_is_found_though_only_one_log_holds_it(folder, tmp_path, name, checkpoint):
    forked = folder(name, [LOG[0], signed(2, b"y")], checkpoint)
    error = refusal(tmp_path, forked, folder("b", LOG, 6, skipped=6))
    assert "differ in their logs through slot 2" in error and str(forked) in error


def test_replicas_that_agree_restore_as_the_furthest_does_alone(folder, tmp_path):
    paths = [folder("a", LOG[:2], 1), folder("c", LOG, 3), folder("b", LOG, 5)]
    together, alone = restore(paths, tmp_path / "one"), restore(paths[2], tmp_path / "two")
    assert together.origin == alone.origin and together.sure
    assert not any("compare" in note for note in together.notes)


@pytest.mark.parametrize("votes", [[], [(6, signed(6, b"y", "lost"))]])
def test_it_says_so_if_no_log_leads_from_one_state_to_the_other(folder, tmp_path, votes):
    a, b = folder("a", LOG[:5], 2, votes=votes), folder("b", LOG, 6, skipped=6)
    notes = restore([a, b], tmp_path / "new").notes
    assert f"Could not compare the state of {a} with that of {b}" in notes[-2]


def test_a_checkpoint_of_format_2_equals_its_upgrade(folder, tmp_path):
    old, new = (folder(name, [save("k")], 1) for name in "ab")
    with contextlib.closing(Folder.open(old)) as opened:
        state = State(opened.backend, InlineWorker())
        state.check()
        meta = state.table("meta")
        meta.delete(b"lineage")
        meta.delete(b"effects")
        meta.put(b"digest", msgpack.packb(7))
        state.checkpoint(1, lambda: None)
    assert restore([old, new], tmp_path / "new").sure


def test_a_difference_that_only_a_verify_showed_is_named(folder, tmp_path):
    paths = [folder("a", LOG, 3), folder("b", LOG, 5)]
    for digest, path in enumerate(paths):
        with closing(Folder.open(path)) as opened:
            state = State(opened.backend, InlineWorker())
            state.audits = ((2, digest),)
            state.checkpoint(state.checkpointed, lambda: None)
    assert "differ in what `paxos verify` found at slot 2" in refusal(tmp_path, *paths)
