"""Rewriting the state file, and going on when the volume is full."""

import contextlib
import os
import shutil
from random import Random

import pytest

from paxos.host import InlineWorker
from paxos.storage import pages
from paxos.storage.disk import Damage
from paxos.storage.folder import Folder
from paxos.storage.snapshot import decode_chunk
from paxos.storage.state import NoRoom, State
from paxos.tuning import Tuning
from support.storage import ManualWorker
from support.volumes import fill_up, free_bytes, small_volume

MIB = 1 << 20
SMALL = Tuning(checkpoint_bytes=4096, slice_rows=8, chunk_rows=10)


def nothing():
    pass


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:

        def opened(path, worker=None, tuning=SMALL):
            folder = stack.enter_context(contextlib.closing(Folder.open(path)))
            return folder, State(folder.backend, worker or InlineWorker(), tuning)

        yield opened


@pytest.fixture
def volume(tmp_path):
    with small_volume(tmp_path / "volume", 32) as path:
        yield path


def contents(state):
    return {(name, key): value for name in "tu" for key, value in state.table(name).scan()}


def change(state, model, random, count):
    for _ in range(count):
        name, key = random.choice("tu"), b"%03d" % random.randrange(150)
        if random.random() < 0.3:
            state.table(name).delete(key)
            model.pop((name, key), None)
        else:
            model[name, key] = random.randbytes(random.choice([10, 500, 5000]))
            state.table(name).put(key, model[name, key])


def rows_in(snapshot):
    chunks = map(decode_chunk, iter(snapshot.next_chunk, None))
    return {(n, k): v for chunk in chunks for n, rows in chunk.tables.items() for k, v in rows}


def rewrite(state):
    ended = []
    state.rewrite(ended.append)
    while not ended:
        state.checkpoint(state.checkpointed, nothing)
    return ended[0]


def test_a_rewrite_keeps_up_with_writes_and_a_kill_at_any_step_finds_a_checkpoint(tmp_path, opened):
    worker, random, model, ended = ManualWorker(), Random(1), {}, []
    _, state = opened(tmp_path / "a", worker)
    change(state, model, random, 300)
    state.checkpoint(0, nothing)
    worker.drain()
    saved = [model.copy()]
    state.rewrite(ended.append)
    while not ended:
        saved.append(model.copy())
        state.checkpoint(len(saved) - 1, nothing)
        while worker.jobs:
            worker.step()
            change(state, model, random, 1)
            shutil.copytree(tmp_path / "a", tmp_path / "killed")
            folder, found = opened(tmp_path / "killed")
            assert found.checkpointed >= state.checkpointed
            assert contents(found) == saved[found.checkpointed]
            folder.close()
            shutil.rmtree(tmp_path / "killed")
    assert ended == [None] and len(saved) > 4 and contents(state) == model


def test_a_rewrite_gives_space_back_and_leaves_a_reader_its_snapshot(tmp_path, opened):
    folder, state = opened(tmp_path)
    random, model = Random(2), {}
    change(state, model, random, 300)
    state.checkpoint(1, nothing)
    for _ in range(2):
        snapshot, then = state.snapshot(), model.copy()
        for _ in range(20):
            change(state, model, random, 100)
            state.checkpoint(1, nothing)
        assert state.pinned_bytes > 4 * state.sizes.used and not state.reusable_bytes
        assert rewrite(state) is None
        assert not state.pinned_bytes
        assert (tmp_path / "state.mdb").stat().st_size == state.sizes.file < 1.5 * state.sizes.used
        assert rows_in(snapshot) == then
    passed = []
    while not any(passed):
        state.scrub(passed.append)
    folder.close()
    assert not pages.problems(tmp_path / "state.mdb")
    assert contents(opened(tmp_path)[1]) == model


@pytest.mark.parametrize("harm", ["changed", "hidden"])
def test_a_rewrite_does_not_pass_damage_on(tmp_path, opened, harm):
    folder, state = opened(tmp_path)
    state.table("t").put(b"k", b"value")
    state.checkpoint(1, nothing)
    with contextlib.closing(folder.backend.view()) as view:
        spoiled = b"V" + bytes(view.get(b"\1k"))[1:]
    folder.backend.write(*([[(b"\1k", spoiled)]] if harm == "changed" else [[], [b"\1k"]]))
    folder.backend.commit()
    inode = (tmp_path / "state.mdb").stat().st_ino
    with pytest.raises(Damage):
        rewrite(state)
    assert (tmp_path / "state.mdb").stat().st_ino == inode


@pytest.mark.parametrize("steps", range(0, 40, 3))
def test_a_snapshot_takes_the_place_of_a_rewrite(tmp_path, opened, steps):
    worker, theirs = ManualWorker(), {}
    _, donor = opened(tmp_path / "donor")
    change(donor, theirs, Random(3), 50)
    folder, state = opened(tmp_path / "a", worker)
    change(state, {}, Random(4), 30)
    state.rewrite(lambda error: None)
    state.checkpoint(1, nothing)
    for _ in range(steps):
        if worker.jobs:
            worker.step()
    install = state.install()
    for chunk in iter(donor.snapshot_now(2).next_chunk, None):
        install.add(chunk, nothing)
    install.finish(nothing)
    worker.drain()
    assert not state.rewriting
    folder.close()
    assert contents(opened(tmp_path / "a")[1]) == theirs


def put_large(state, keys):
    rows = {("t", b"%d" % key): os.urandom(MIB) for key in keys}
    for (name, key), value in rows.items():
        state.table(name).put(key, value)
    return rows


def test_a_checkpoint_that_does_not_fit_waits_in_memory(volume, opened):
    folder, state = opened(volume / "a")
    model = put_large(state, [0])
    state.checkpoint(1, nothing)
    filler = fill_up(volume, 2 * MIB)
    model |= put_large(state, range(4))
    state.checkpoint(2, nothing)
    assert state.starved and state.checkpointed == 1 and contents(state) == model
    assert free_bytes(volume) == 2 * MIB  # The failed commit kept none of it.
    model |= put_large(state, [3])
    filler.unlink()
    state.checkpoint(3, nothing)
    assert not state.starved
    folder.close()
    assert contents(opened(volume / "a")[1]) == model


def test_the_reserve_serves_the_log_a_checkpoint_and_a_restart(volume, opened):
    folder, state = opened(volume / "a")
    folder.disk.reserve(12 * MIB)
    fill_up(volume)
    folder.disk.create("file")
    folder.disk.pwrite("file", 0, bytes(MIB))
    model = put_large(state, [0])
    for _ in range(2):
        fill_up(volume)
        state.checkpoint(1, nothing)
    assert state.checkpointed == 1
    folder.close()
    fill_up(volume)
    assert contents(opened(volume / "a")[1]) == model


def test_a_rewrite_or_a_snapshot_that_does_not_fit_leaves_the_state_alone(volume, opened):
    _, state = opened(volume / "a")
    model = put_large(state, range(6))
    state.checkpoint(1, nothing)
    fill_up(volume, 3 * MIB)
    assert isinstance(rewrite(state), OSError)
    install = state.install()
    with pytest.raises(NoRoom):
        for chunk in iter(state.snapshot().next_chunk, None):
            install.add(chunk, nothing)
        install.finish(nothing)
    assert free_bytes(volume) > 2 * MIB and contents(state) == model
