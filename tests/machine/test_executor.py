import sys

import msgpack
import pytest

from paxos import CommandFailed, Conflict, InvalidRequest, PaxosError, Unavailable, limits
from paxos.errors import UnknownClient
from paxos.formats.entries import Batch
from paxos.machine.base import StateMachine
from paxos.machine.executor import Executor
from paxos.storage.disk import Damage
from support.machines import Copy


def fail(error):
    raise error


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


ENDINGS = {
    "deep result": lambda state: nested(1022),
    "deep facts": lambda state: fail(Conflict("no", fact=nested(1020))),
    "raises": lambda state: 1 / 0,
    "exits": lambda state: sys.exit(1),
    "names an object": lambda state: fail(ValueError(object())),
    "bad text": lambda state: fail(ValueError("\ud800")),
    "bad facts": lambda state: fail(Conflict("no", fact=object())),
    "misleads": lambda state: fail(Unavailable("send it again")),
    "bad result": lambda state: {1, 2},
    "huge number": lambda state: 1 << 64,
    "unreadable result": lambda state: {(1, 2): 3},
    "bad value": lambda state: state.update(other=object()),
    "unreadable value": lambda state: state.update(other={(1, 2): 3}),
}
OTHER_ENDINGS = {
    "long": lambda state: "x" * 1000,
    "conflict": lambda state: fail(Conflict("taken", revision=7)),
    "own code": lambda state: fail(Conflict("taken", code="mine")),
    "damage": lambda state: fail(Damage("a bit flipped")),
    "memory": lambda state: fail(MemoryError()),
    "push": lambda state: state.setdefault("items", []).append(state["count"]),
    "alias": lambda state: state["items"],
    "swap": lambda state: [state.pop("items"), state.update(a=1), list(state)][2],
}


class Counter(StateMachine):
    def apply(self, command):
        self.state["count"] = count = self.state.get("count", 0) + 1
        ending = (ENDINGS | OTHER_ENDINGS).get(command[0])
        return ending(self.state) if ending else count

    def query(self, query):
        if query == ["write"]:
            self.state["count"] = 0
        return dict(self.state)

    def touches(self, command):
        return command[1]


@pytest.fixture
def copy(tmp_path):
    copy = Copy(tmp_path / "a", Counter)
    yield copy
    copy.close()


def write(client_id, lowest, *numbers):
    return ["write", client_id, lowest, [[number, ["add"]] for number in numbers]]


def test_a_write_sent_again_gets_its_first_result_even_after_a_restart(copy):
    me = copy.register()
    assert copy.apply(write(me, 1, 1, 3), write(me, 1, 3)) == [[[1, 0, 1], [3, 0, 2]], [[3, 0, 2]]]
    copy.restart()
    assert copy.apply(write(me, 1, 1, 2, 3)) == [[[1, 0, 1], [2, 0, 3], [3, 0, 2]]]
    assert copy.query() == {"count": 3}


@pytest.mark.parametrize("lowest", [3, 1 << 60])
def test_a_late_copy_of_an_answered_write_is_never_applied(copy, lowest):
    me = copy.register()
    copy.apply(write(me, 1, 1, 2, 3, 4), write(me, lowest, lowest))
    before = copy.query()
    [results] = copy.apply(write(me, 1, 1, 2))
    assert [code for _, code, _ in results] == [UnknownClient.code] * 2
    assert copy.query() == before


@pytest.mark.parametrize("stranger", [b"", b"x" * 28, b"x" * 2000])
def test_an_unknown_client_is_refused(copy, stranger):
    assert copy.apply(write(stranger, 1, 1))[0][0][1] == UnknownClient.code
    assert copy.query() == {}


def test_idle_records_go_and_a_late_registration_does_not_bring_one_back(copy):
    idle = [copy.register(bytes([n]) * 16) for n in range(20)]
    busy = copy.register()
    copy.now += limits.CLIENT_IDLE_S + 1
    copy.apply(write(busy, 1, 1))
    fresh = [copy.register(bytes([n]) * 16) for n in range(40)]
    assert not set(idle) & set(fresh)
    assert copy.rows("clients") == 41
    assert copy.apply(write(idle[0], 1, 1))[0][0][1] == UnknownClient.code
    assert copy.apply(write(busy, 1, 1)) == [[[1, 0, 1]]]


def test_a_client_that_never_acknowledges_loses_its_record(copy, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEPT_RESULTS", 2)
    me = copy.register()
    assert copy.apply(write(me, 1, 1, 2, 3)) == [[[1, 0, 1], [2, 0, 2], [3, 0, 3]]]
    assert copy.apply(write(me, 1, 3))[0][0][1] == UnknownClient.code


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failed_command_changes_nothing_on_any_replica(copy, tmp_path, ending):
    first, failed, last = copy.batch(["add"], [ending], ["add"])
    assert (first, type(failed), last) == (1, CommandFailed, 2)
    assert " at 0x" not in str(failed)
    other = Copy(tmp_path / "b", Counter)
    for slot, batch in enumerate(copy.log, 1):
        other.executor.apply(slot, batch)
        other.restart()
    assert other.contents() == copy.contents()
    assert other.query() == {"count": 2}
    other.close()


def test_a_machine_may_raise_the_errors_that_clients_know(copy):
    with pytest.raises(Conflict, match="taken") as caught:
        copy.execute("conflict")
    assert caught.value.revision == 7
    with pytest.raises(PaxosError, match="taken"):
        copy.execute("own code")


@pytest.mark.parametrize(("ending", "error"), [("damage", Damage), ("memory", MemoryError)])
def test_one_replicas_trouble_is_not_a_result(copy, ending, error):
    with pytest.raises(error):
        copy.execute(ending)


def test_the_state_acts_as_a_dict_and_results_are_copies(copy):
    assert copy.batch(["push"], ["alias"], ["push"]) == [None, [1], None]
    assert copy.query() == {"count": 3, "items": [1, 3]}
    assert copy.execute("swap") == ["a", "count"]
    with pytest.raises(InvalidRequest, match="only a command"):
        copy.query("write")
    assert copy.query() == {"a": 1, "count": 4}


@pytest.mark.parametrize(
    ("commands", "keys"),
    [
        ([["add", ["a"]], ["add", ["b", "c"]]], {"a", "b", "c"}),
        ([["add", "whole"]], {"whole"}),
        ([["add", ["a"]], ["add", None]], None),
        ([["add"]], None),  # `touches` raises.
    ],
)
def test_what_a_batch_touches(copy, commands, keys):
    changed = []
    copy.executor.watching, copy.executor.on_changed = True, changed.append
    copy.batch(*commands)
    assert changed == [set(), keys]
    assert copy.executor.touched(copy.log[-1]) == keys


def test_time_never_runs_backwards(copy):
    for copy.now in (5.0, 3.0):
        copy.execute("add")
    copy.restart()
    assert copy.machine.now == copy.executor.stamp == 5.0


def test_due_commands_are_applied_and_a_broken_due_stops_nothing(copy):
    copy.machine.due = lambda now: None if copy.query() else ["add"]
    copy.wait(1)
    assert copy.query() == {"count": 1}
    copy.machine.due = lambda now: 1 / 0
    assert copy.executor.due(2.0) is None


def test_a_restore_forgets_clients_once(copy):
    old = copy.register()
    copy.restart("new", restored_at=10**15)
    assert copy.apply(write(old, 1, 1))[0][0][1] == UnknownClient.code
    new = copy.register()
    copy.restart("new", restored_at=10**15)
    assert copy.apply(write(new, 1, 1)) == [[[1, 0, 1]]]


def test_a_witness_keeps_only_its_place_and_the_membership(copy):
    witness = Executor(copy.state, None)
    witness.load("cluster", 0)
    witness.apply(1, msgpack.packb(Batch(1.0, [msgpack.packb(["register", b"n"])], 0.0)))
    witness.membership = b"members"
    witness.flush()
    again = Executor(copy.state, None)
    again.load("cluster", 0)
    assert (again.applied, again.membership, copy.rows("clients")) == (1, b"members", 0)


def test_a_mark_is_reported_once_its_whole_batch_is_applied(copy):
    me, seen = copy.register(), []
    copy.executor.on_mark = lambda token: seen.append((token, copy.query()))
    copy.apply(["mark", b"token"], write(me, 1, 1))
    assert seen == [(b"token", {"count": 1})]
    copy.apply(["mark", b"alone"])
    assert copy.executor.touched(copy.log[-1]) == set()


@pytest.mark.parametrize("restart", [False, True])
def test_kept_results_are_bounded_in_bytes(copy, monkeypatch, restart):
    monkeypatch.setattr(limits, "MAX_KEPT_RESULT_BYTES", 2500)
    me, codes = copy.register(), []
    for lowest, number in [(1, 1), (1, 2), (2, 3), (4, 4), (4, 5), (4, 6), (4, 6)]:
        codes.append(copy.apply(["write", me, lowest, [[number, ["long"]]]])[0][0][1])
        if restart:
            copy.restart()
    assert codes == [0] * 6 + [UnknownClient.code]
    assert (copy.query(), copy.rows("clients")) == ({"count": 6}, 0)
