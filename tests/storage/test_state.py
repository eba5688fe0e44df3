import contextlib
import faulthandler
import mmap
import os
import resource
import signal
import threading
from random import Random

import pytest
from lmdb.verify import verify

from paxos.host import InlineWorker
from paxos.storage import lmdb_backend
from paxos.storage import state as state_module
from paxos.storage.disk import Damage
from paxos.storage.folder import Folder
from paxos.storage.state import BadSnapshot, State
from paxos.tuning import Tuning
from support.storage import ManualWorker


def nothing():
    pass


@pytest.fixture
def reopen(tmp_path, monkeypatch):
    """Gives a state in the named folder, after closing any earlier one there."""
    monkeypatch.setattr(state_module, "_INSTALL_COMMIT_BYTES", 300)
    folders = {}

    def reopen(name="a", worker=None, **sizes):
        if name in folders:
            folders[name].close()
        folders[name] = Folder.open(tmp_path / name)
        return State(
            folders[name].backend,
            worker or InlineWorker(),
            Tuning(chunk_rows=10, slice_rows=5, **sizes),
        )

    reopen.close = lambda name="a": folders[name].close()
    yield reopen
    for folder in folders.values():
        folder.close()


def rows_of(tag, count=35):
    return [(b"key-%03d" % n, b"%b-%03d" % (tag, n)) for n in range(count)]


def fill(state, tag, slot, count=35):
    for key, value in rows_of(tag, count):
        state.table("t").put(key, value)
    state.checkpoint(slot, nothing)
    return state


def chunks_of(state, tables=None):
    snapshot = state.snapshot(tables)
    chunks = list(iter(snapshot.next_chunk, None))
    snapshot.close()
    return chunks


def install(state, chunks):
    taking = state.install()
    for chunk in chunks:
        taking.add(chunk, nothing)
    taking.finish(nothing)


@pytest.mark.parametrize("seed", range(5))
def test_tables_act_as_sorted_maps_through_checkpoints_and_restarts(reopen, seed):
    random, worker = Random(seed), ManualWorker()
    keys = [b"", b"\0", b"\xff" * 510, b"\xff" * 509, *(b"%d" % n for n in range(150))]
    keys += [b"7" * size + b"%d" % n for size in (600, 1099) for n in range(10)]
    state, model, saved = reopen(worker=worker), {}, {0: {}}
    for slot in range(1, 2500):
        name, key, action = random.choice("xy"), random.choice(keys), random.random()
        table = state.table(name)
        table.rereads = name == "x"
        if action < 0.5:
            model[name, key] = random.randbytes(random.choice([0, 5, 3000]))
            table.put(key, model[name, key])
        elif action < 0.7:
            model.pop((name, key), None)
            table.delete(key)
        elif action < 0.75:
            stop = random.choice([None, *keys])
            assert list(table.scan(key, stop)) == sorted(
                (k, value)
                for (n, k), value in model.items()
                if n == name and k >= key and (stop is None or k < stop)
            )
        elif action < 0.77 and not state.checkpointing:
            saved[slot] = dict(model)
            state.checkpoint(slot, nothing)
        elif action > 0.998:
            checkpointed, worker = state.checkpointed, ManualWorker()
            state = reopen(worker=worker)
            assert state.checkpointed == checkpointed
            model = dict(saved[checkpointed])
        elif worker.jobs:
            worker.step()
        assert state.table(name).get(key) == model.get((name, key))
    assert state.checkpointed > 0


def test_a_key_over_the_limit_is_refused_and_absent(reopen):
    table = fill(reopen(), b"v", 1).table("t")
    with pytest.raises(ValueError, match="1101 bytes"):
        table.put(b"k" * 1101, b"")
    assert (table.get(b"k" * 2000), list(table.scan(b"k" * 2000))) == (None, [])


def test_a_scan_that_writes_sees_the_same_whatever_is_checkpointed(reopen):
    def run(state, checkpoint):
        table, seen = state.table("t"), []
        for key, value in rows_of(b"v"):
            table.put(key, value)
        for key, _ in table.scan():
            seen.append(key)
            table.delete(key)
            table.delete(b"key-%03d" % (len(seen) * 3))
            if checkpoint:
                state.checkpoint(len(seen), nothing)
        assert list(table.scan()) == []
        return seen

    assert run(reopen("a"), True) == run(reopen("b"), False)


def test_a_flipped_bit_in_a_row_is_never_served_nor_taken_for_absence(reopen, tmp_path):
    fill(reopen(), b"value", 1)
    reopen.close()
    path = tmp_path / "a" / "state.mdb"
    whole = path.read_bytes()
    start = whole.index(b"\1key-017value-017")
    for bit in range(8 * (len(b"\1key-017value-017") + 8)):
        data = bytearray(whole)
        data[start + bit // 8] ^= 1 << bit % 8
        path.write_bytes(data)
        with pytest.raises(Damage):
            reopen().table("t").get(b"key-017")
        with pytest.raises(Damage):
            list(reopen().table("t").scan(b"key-017", b"key-018"))
        with pytest.raises(Damage):
            list(reopen().table("t").scan(b"key-017", b"key-018", reverse=True))
        with pytest.raises(Damage):
            chunks_of(reopen())
        reopen.close()


def test_a_key_damaged_while_open_is_never_listed_and_never_miscounted(reopen, tmp_path):
    table = fill(reopen(), b"value", 1).table("t")
    with open(tmp_path / "a" / "state.mdb", "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        start = data.find(b"\1key-017value-017")
        for bit in range(8 * len(b"\1key-017")):
            data[start + bit // 8] ^= 1 << bit % 8
            for low, high in (17, 18), (10, 18), (17, 30), (0, 35):
                span = b"key-%03d" % low, b"key-%03d" % high
                for read in table.keys(*span), table.scan(*span), table.scan(*span, reverse=True):
                    with pytest.raises(Damage):
                        list(read)
                with contextlib.suppress(Damage):
                    assert table.count(*span, 99) == (high - low, None)
            with pytest.raises(Damage):
                table.count(b"", None, 17)
            data[start + bit // 8] ^= 1 << bit % 8


@pytest.mark.parametrize("kept", [100, 4096, 8192, 20_000, -4096])
def test_a_state_file_cut_short_is_damage(reopen, tmp_path, kept):
    fill(reopen(), b"v" * 1000, 1)
    reopen.close()
    path = tmp_path / "a" / "state.mdb"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(Damage):
        list(reopen().table("t").scan())


def test_equal_states_give_equal_chunks_however_they_were_built(reopen):
    one, other = reopen("a"), reopen("b")
    other.table("unused")
    other.table("u").put(b"k", b"v")
    fill(one, b"old", 1)
    one.table("u").put(b"k", b"v")
    assert chunks_of(fill(one, b"v", 9)) == chunks_of(fill(other, b"v", 9))
    install(other, chunks_of(one, ["u"]))
    assert (other.table("u").get(b"k"), list(other.table("t").scan())) == (b"v", [])


def test_a_snapshot_outlives_checkpoints_and_installs(reopen):
    state = fill(reopen(), b"old", 1)
    expected, snapshot = chunks_of(state), state.snapshot()
    fill(state, b"new", 2)
    install(state, chunks_of(fill(reopen("b"), b"other", 3)))
    assert list(iter(snapshot.next_chunk, None)) == expected
    snapshot.close()


def test_an_install_replaces_everything_at_once_even_during_a_checkpoint(reopen):
    chunks, worker = chunks_of(fill(reopen("b"), b"new", 50)), ManualWorker()
    state = fill(reopen(worker=worker), b"old", 1, count=40)
    table = state.table("t")
    table.rereads = True
    install(state, chunks)
    while state.checkpointed != 50:
        assert state.checkpointing
        assert list(table.scan()) == rows_of(b"old", 40)
        state.table("late").put(b"k", b"v")
        worker.step()
    assert (list(table.scan()), state.table("late").get(b"k")) == (rows_of(b"new"), None)
    assert (table.get(b"key-000"), table.get(b"key-039")) == (b"new-000", None)
    table.put(b"z", b"after")
    state.checkpoint(51, nothing)
    worker.drain()
    assert list(reopen().table("t").scan()) == [*rows_of(b"new"), (b"z", b"after")]


def test_bad_chunks_are_refused_and_change_nothing(reopen, tmp_path):
    source = fill(reopen("b"), b"new", 50)
    chunks, later = chunks_of(source), chunks_of(fill(source, b"newer", 51))
    state = fill(reopen(), b"old", 1)
    garbled = chunks[0][:20] + b"?" + chunks[0][21:]
    for bad in ([], [b""], [garbled], chunks[1:], chunks[:-1], chunks * 2, chunks[:1] + later[1:]):
        with pytest.raises(BadSnapshot):
            install(state, bad)
        assert list(state.table("t").scan()) == rows_of(b"old")
    state.install().abandon()
    assert os.listdir(tmp_path / "a") == ["state.mdb"]
    install(state, chunks)
    assert state.checkpointed == 50


def in_child(work):
    if (pid := os.fork()) == 0:
        try:
            os._exit(work())
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def test_an_install_killed_at_any_step_leaves_the_old_state_or_the_new(reopen, tmp_path):
    chunks, outcomes = chunks_of(fill(reopen("b"), b"new", 50)), set()
    fill(reopen(), b"old", 1)
    for steps in range(len(chunks) + 2):
        reopen.close()

        def work(steps=steps):
            worker = ManualWorker()
            install(reopen(worker=worker), chunks)
            for _ in range(steps):
                worker.step()
            os.kill(os.getpid(), signal.SIGKILL)

        assert in_child(work) == -signal.SIGKILL
        state = reopen()
        outcomes.add(state.checkpointed)
        assert list(state.table("t").scan()) == rows_of({1: b"old", 50: b"new"}[state.checkpointed])
        assert os.listdir(tmp_path / "a") == ["state.mdb"]
    assert outcomes == {1, 50}


@pytest.mark.parametrize("during", ["checkpoint", "install"])
def test_with_no_room_there_is_an_error_and_the_old_state(reopen, during):
    chunks = chunks_of(fill(reopen("b"), b"x" * 9000, 50))
    fill(reopen(), b"old", 1)
    reopen.close()

    def grow(state):
        install(state, chunks) if during == "install" else fill(state, b"x" * 9000, 50)

    def work():
        state = reopen()
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(OSError, match="is the disk full"):
            grow(state)
        return state.checkpointed

    assert in_child(work) == 1
    state = reopen()
    assert list(state.table("t").scan()) == rows_of(b"old")
    grow(state)
    assert state.checkpointed == 50


@pytest.mark.parametrize("daemon", [False, True])
def test_a_page_that_crashes_lmdb_is_damage_at_the_next_start(
    reopen, tmp_path, monkeypatch, daemon
):
    monkeypatch.setattr(lmdb_backend, "QUICK_CHECK_BYTES", 0)
    fill(reopen(), b"value", 1)
    reopen.close()
    path = tmp_path / "a" / "state.mdb"
    data = bytearray(path.read_bytes())
    page = data.index(b"\1key-017") // mmap.PAGESIZE * mmap.PAGESIZE
    data[page + 17] ^= 0x80  # The page's first row now lies past the end of the file.
    path.write_bytes(data)

    def work():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        folder = Folder.open(path.parent)
        faulthandler.disable()
        if daemon:
            folder.record_crashes()
        State(folder.backend, InlineWorker()).table("t").get(b"key-017")

    assert in_child(work) == -signal.SIGBUS
    with pytest.raises(Damage, match="pages"):
        reopen()


def test_a_crash_with_another_cause_costs_one_check(reopen, tmp_path):
    fill(reopen(), b"value", 1)
    (tmp_path / "a" / "crash").write_text("Fatal Python error")
    assert list(reopen().table("t").scan()) == rows_of(b"value")
    assert (tmp_path / "a" / "crash").read_text() == ""


def test_a_snapshot_of_the_moment_equals_one_of_its_checkpoint(reopen):
    worker = ManualWorker()
    state = fill(reopen(worker=worker), b"stored", 1)
    worker.drain()
    fill(state, b"frozen", 2, count=20)
    state.table("t").delete(b"key-030")
    state.table("t").put(b"key-000", b"fresh")
    snapshot = state.snapshot_now(3)
    worker.drain()
    state.checkpoint(3, nothing)
    worker.drain()
    expected = chunks_of(state)
    fill(state, b"later", 4)
    worker.drain()
    assert list(iter(snapshot.next_chunk, None)) == expected


@pytest.mark.timeout(20, method="thread")
@pytest.mark.parametrize("during", ["checkpoint", "install"])
def test_a_folder_closes_although_a_stopped_worker_left_a_transaction_open(reopen, during):
    chunks, worker = chunks_of(fill(reopen("b"), b"n", 50)), ManualWorker()
    fill(reopen(), b"old", 1)
    state = reopen(worker=worker)
    install(state, chunks) if during == "install" else fill(state, b"new", 50)
    thread = threading.Thread(target=worker.step)
    thread.start()
    thread.join()
    assert list(reopen().table("t").scan()) == rows_of(b"old")
    assert fill(reopen(), b"new", 2).checkpointed == 2


def test_no_flipped_bit_in_a_page_of_a_stopped_state_gives_a_wrong_answer(reopen, tmp_path):
    """Every bit that steers LMDB in a page's head, and some others; before and after a write."""
    state = reopen()
    for slot, tag in enumerate((b"old" * 30, b"new" * 30), 1):  # So that free pages look right.
        state.table("t").put(b"large", tag * 100)
        fill(state, tag, slot, count=90)
    state.checkpoint(3, nothing)
    expected = dict(state.table("t").scan())
    reopen.close()
    path, random, refused = tmp_path / "a" / "state.mdb", Random(1), 0
    whole = path.read_bytes()
    pages = range(0, len(whole), mmap.PAGESIZE)
    bits = [8 * page + bit for page in pages for bit in range(8 * 10, 8 * 18)]
    bits += [8 * (page + mmap.PAGESIZE) - random.randrange(1, 400) for page in list(pages) * 30]
    bits += [8 * page + random.randrange(8 * 16, 8 * 152) for page in list(pages[:2]) * 100]
    for bit in bits:
        data = bytearray(whole)
        data[bit // 8] ^= 1 << bit % 8
        path.write_bytes(data)
        try:
            state = reopen()
            assert {key: state.table("t").get(key) for key in expected} == expected
            state.table("t").delete(b"key-050")
            state.checkpoint(4, nothing)
            assert dict(state.table("t").scan()) | {b"key-050": expected[b"key-050"]} == expected
        except Damage:
            refused += 1
        reopen.close()
    assert len(bits) // 5 < refused < len(bits)


def test_a_large_state_is_read_once_it_adds_up_and_written_once_its_pages_are_sound(
    reopen, tmp_path, monkeypatch
):
    fill(fill(reopen(), b"old", 1), b"new", 2)
    reopen.close()
    monkeypatch.setattr(lmdb_backend, "QUICK_CHECK_BYTES", 0)
    reopen().check()
    reopen.close()
    path, worker = tmp_path / "a" / "state.mdb", ManualWorker()
    data = bytearray(path.read_bytes())
    data[16 + 24 + 32] ^= 2  # The count of free lists, which no read needs.
    path.write_bytes(data)

    state = reopen(worker=worker)
    state.check(lambda: state.checkpoint(3, nothing))
    assert not state.checked
    worker.step()
    assert state.checked and list(state.table("t").scan()) == rows_of(b"new")
    with pytest.raises(Damage, match="freeDB"):
        worker.drain()
    assert path.read_bytes() == data


def test_a_large_state_that_lmdb_will_not_open_is_damage(reopen, tmp_path, monkeypatch):
    fill(reopen(), b"v", 1)
    reopen.close()
    monkeypatch.setattr(lmdb_backend, "QUICK_CHECK_BYTES", 0)
    with (tmp_path / "a" / "state.mdb").open("r+b") as file:
        file.seek(20)
        file.write(b"\x09")  # Its version.
    with pytest.raises(Damage):
        reopen()


def test_pages_that_a_shrunken_record_keeps_are_not_damage(tmp_path):
    backend = lmdb_backend.LmdbBackend(tmp_path)
    for size in (40_000, 9000):
        backend.write([(b"k", bytes(size))])
    backend.commit()
    backend.close()
    assert len(verify(str(tmp_path / "state.mdb"), subdir=False)) == 3
    lmdb_backend.LmdbBackend(tmp_path).close()


@pytest.mark.parametrize("lost", [None, b"key-003", b"key-030"])
def test_a_scrub_adds_up_the_rows_across_checkpoints(reopen, lost):
    state, random, ends = fill(reopen(scrub_rows=4), b"v", 1), Random(2), []
    if lost:
        state._backend.write([], [b"\1" + lost])
    with pytest.raises(Damage, match="add up") if lost else contextlib.nullcontext():
        for slot in range(2, 60):
            key = b"key-%03d" % random.randrange(5, 28)
            state.table("t").put(key, b"%d" % slot) if slot % 3 else state.table("t").delete(key)
            state.checkpoint(slot, nothing)
            state.scrub(ends.append)
    assert sum(ends) == 0 if lost else sum(ends) > 3
