import hashlib
from random import Random

import pytest

from paxos.host import InlineWorker
from paxos.sim.disk import Folder, View
from paxos.storage.disk import Damage
from paxos.storage.snapshot import decode_chunk
from paxos.storage.state import State
from paxos.tuning import Tuning

SHARED = [b"k" * size + b"%03d" % n for size in (20, 507, 508, 600, 1097) for n in range(12)]
APART = [b"%03d" % n * 350 for n in range(12)]
ROWS = sorted((key, key[-3:]) for key in SHARED + APART)


def nothing(*_):
    pass


def state_in(folder):
    tuning = Tuning(chunk_rows=7, slice_rows=5, checkpoint_bytes=1000)
    return State(folder.backend, InlineWorker(), tuning)


def filled(rows=ROWS):
    folder = Folder()
    state = state_in(folder)
    for name in "tu":
        for key, value in rows:
            state.table(name).put(key, value)
    state.checkpoint(1, nothing)
    return folder, state


def chunks_of(state):
    return list(iter(state.snapshot().next_chunk, None))


def test_a_snapshot_holds_whole_keys_and_installs_to_the_same_rows():
    folder, state = filled()
    chunks = chunks_of(state)
    assert [row for each in chunks for row in decode_chunk(each).tables.get("t", ())] == ROWS
    other = Folder()
    taking = state_in(other).install()
    for chunk in chunks:
        taking.add(chunk, nothing)
    taking.finish(nothing)
    assert chunks_of(state_in(other)) == chunks
    assert other.backend.rows.keys() == folder.backend.rows.keys()


def test_deleted_keys_leave_no_branch_behind_even_during_a_rewrite():
    folder, state = filled()
    left = Random(1).sample(ROWS, len(ROWS))
    while left:
        state.rewrite(nothing)
        for name in "tu":
            for key, _ in left[-6:]:
                state.table(name).delete(key)
        del left[-6:]
        state.checkpoint(state.checkpointed + 1, nothing)
        assert folder.backend.rows.keys() == filled(left)[0].backend.rows.keys()
        assert list(state.table("u").scan()) == sorted(left)
    assert state_in(folder).checked


def test_a_missing_or_damaged_row_of_the_tree_stops_a_snapshot():
    folder, state = filled(ROWS[::5])
    whole = dict(folder.backend.rows)
    assert len(whole) > 2 * len(ROWS[::5]) + 10
    for key in whole.keys() - {b"\0"}:
        rest = {other: whole[other] for other in whole if other != key}
        for rows in rest, rest | {key[:-1] + bytes([key[-1] ^ 1]): whole[key]}:
            state.table("t").checkpoint.view = View(rows)
            with pytest.raises(Damage):
                chunks_of(state)


def test_one_of_many_keys_that_begin_alike_is_found_without_reading_the_others(monkeypatch):
    rows = [(b"k" * 600 + b"%04d" % n, b"") for n in range(200)]
    table, read, scan = filled(rows)[1].table("t"), [], View.scan
    monkeypatch.setattr(View, "scan", lambda *both: (read.append(r) or r for r in scan(*both)))
    assert next(table.scan(rows[150][0])) == rows[150]
    assert 0 < len(read) < 10


def test_the_layout_on_disk_stays_as_it_is():
    key = bytes(range(250)) * 4
    first, second, third = (hashlib.sha256(key[:cut]).digest() for cut in (0, 477, 954))
    assert {row for row in filled([(key, b"")])[0].backend.rows if row[0] == 129} == {
        b"\x81" + first + key[:477] + b"\0",
        b"\x81" + second + key[477:954] + b"\0",
        b"\x81" + third + key[954:],
    }
