import contextlib
import tempfile
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from paxos.host import InlineWorker
from paxos.sim import disk
from paxos.storage import layer
from paxos.storage.folder import Folder
from paxos.storage.state import State
from paxos.storage.table import MAX_KEY_BYTES
from support.storage import ManualWorker

ENDS = b"", b"\0", b"3", b"\xff"
KEYS = sorted(
    [b"", b"\0", b"\xff" * MAX_KEY_BYTES, b"\xff" * (MAX_KEY_BYTES - 1)]
    + [b"%d" % n for n in range(60)]
    + [b"3" * size + end for size in (476, 509, 510, 953, 954, 1099) for end in ENDS]
    + [b"5" * 600 + b"%d" % n for n in range(20)]
)
places = st.integers(0, len(KEYS))
bounds = st.sampled_from([*KEYS, b"3\0", b"5" * 3000, b"\xff" * 3000])
steps = st.one_of(
    st.tuples(st.sampled_from(["put", "delete"]), places, st.integers(1, 60), st.integers(1, 3)),
    st.tuples(st.just("read"), bounds, st.none() | bounds, st.integers(0, 100)),
    st.tuples(st.sampled_from(["freeze", "finish", "fail"])),
)


@contextlib.contextmanager
def opened(kind):
    if kind == "simulated":
        yield disk.Folder()
    else:
        with tempfile.TemporaryDirectory() as path:
            folder = Folder.open(Path(path) / "data")
            with contextlib.closing(folder):
                yield folder


def compare(table, model, start, stop, most):
    rows = sorted(
        row for row in model.items() if start <= row[0] and (stop is None or row[0] < stop)
    )
    keys = [key for key, _ in rows]
    assert table.count(start, stop, most) == (len(keys[:most]), [*keys[most:], None][0])
    assert list(table.scan(start, stop)) == rows
    assert list(table.scan(start, stop, reverse=True)) == rows[::-1]
    assert list(table.keys(start, stop)) == keys


@pytest.mark.parametrize("kind", ["simulated", "lmdb"])
@settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(script=st.lists(steps, min_size=15, max_size=40), few=st.sampled_from([2, 512]))
def test_a_table_reads_as_a_sorted_dict_does(kind, script, few):
    with opened(kind) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(layer, "_FEW_KEYS", few)
        worker, model = ManualWorker(), dict.fromkeys(KEYS[::2] + KEYS[:50], b"first")
        state = State(folder.backend, worker)
        before, table, after = map(state.table, "abc")
        for key, value in model.items():
            for each in before, table, after:
                each.put(key, value)
        for slot, (verb, *rest) in enumerate([("freeze",), ("finish",), *script], 1):
            if verb == "read":
                compare(table, model, *rest)
            elif verb == "freeze":
                if not state.checkpointing:
                    state.checkpoint(slot, lambda: None)
            elif verb in ("finish", "fail"):
                folder.disk.full = verb == "fail"  # Only the simulated disk heeds it.
                while worker.jobs:
                    worker.step()
            else:
                for key in KEYS[rest[0] :: rest[2]][: rest[1]]:
                    if verb == "put":
                        model[key] = b"%d" % slot * (slot % 3)
                        table.put(key, model[key])
                    else:
                        model.pop(key, None)
                        table.delete(key)
                    assert table.get(key) == model.get(key)
            if slot % 2:
                compare(table, model, b"", None, 70)
        assert [table.get(key) for key in KEYS] == [model.get(key) for key in KEYS]
        assert list(table.rows_now()) == sorted(model.items())


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lying", ["fresh", "frozen", "stored", "stored under frozen deletions"])
def test_taking_the_first_key_costs_the_same_however_many_were_taken(lying, reverse):
    looks = 0

    class Counting(dict):
        def get(self, *arguments):
            nonlocal looks
            looks += 1
            return super().get(*arguments)

    worker = InlineWorker() if lying == "stored" else ManualWorker()
    state = State(disk.Folder().backend, worker)
    table, keys = state.table("t"), [b"%05d" % n for n in range(2000)]
    for key in keys:
        table.put(key, b"job")
    if lying != "fresh":
        state.checkpoint(1, lambda: None)
    keys = keys[::-1] if reverse else keys
    if lying == "stored under frozen deletions":
        while worker.jobs:
            worker.step()
        for key in keys[:1000]:
            table.delete(key)
        state.checkpoint(2, lambda: None)
        del keys[:1000]
    for each in table.fresh, table.frozen:
        each.rows = Counting(each.rows)
    for key in keys:
        assert list(islice(table.scan(reverse=reverse), 1)) == [(key, b"job")]
        table.delete(key)
    assert table.count(b"", None, 5) == (0, None)
    assert looks < 40 * len(keys)


def test_the_effects_hold_every_key_and_value_written():
    state = State(disk.Folder().backend, InlineWorker())
    state.table("t").put(b"key", b"value")
    state.table("u").delete(b"other")
    assert state.effects == [b"key", b"value", b"other"]
