import itertools

import pytest

from paxos import CommandFailed, InvalidRequest, NotYet, StateMachine
from paxos.testing import Harness


class Timers(StateMachine):
    def check(self, command):
        if not isinstance(command, list):
            raise InvalidRequest("a command is a list")

    def apply(self, command):
        name, delay_s = command
        if delay_s is None:
            del self.state[name]
        else:
            self.state[name] = "half done"
            self.state[name] = self.now + delay_s
        return name, self.now

    def query(self, name):
        if name in self.state:
            raise NotYet("waiting")
        return 1 / name.count("a")

    def due(self, now):
        return next(([name, None] for name, at in self.state.items() if at <= now), None)


def test_time_moves_only_when_told_and_due_commands_follow():
    timers = Harness(Timers)
    assert timers.execute(("a", 5)) == ["a", 0]
    timers.advance(4)
    assert timers.execute(["b", 5]) == ["b", 4]
    assert (timers.query("a"), timers.state) == ("waiting", {"a": 5, "b": 9})
    timers.advance(1)
    assert (timers.query("a"), timers.state) == (1, {"b": 9})
    timers.advance(10**7)
    assert timers.execute(["c", 1]) == ["c", 10**7 + 5]


def test_errors_are_a_clients_with_their_cause_and_change_nothing():
    timers = Harness(Timers)
    with pytest.raises(InvalidRequest, match="is a list"):
        timers.execute("a")
    with pytest.raises(CommandFailed, match="TypeError") as caught:
        timers.execute(["a", "soon"])
    assert isinstance(caught.value.__cause__, TypeError) and timers.state == {}
    with pytest.raises(CommandFailed, match="ZeroDivisionError"):
        timers.query("z")


TICKS = itertools.count()


class Careless(StateMachine):
    seen = 0

    def apply(self, fault):
        self.seen += 1
        if fault == "changes":
            self.state["at"] = next(TICKS)
        return self.seen if fault == "results" else None

    def query(self, query):
        return self.seen

    def due(self, now):
        return "always"


@pytest.mark.parametrize("fault", ["changes", "results", "answers", "still asks"])
def test_a_machine_that_would_break_a_cluster_is_caught(fault, monkeypatch):
    monkeypatch.setattr("paxos.testing.machine.MAX_DUE", 20)
    careless = Harness(Careless)
    careless.execute("nothing")
    calls = {"answers": careless.query, "still asks": lambda _: careless.advance(1)}
    with pytest.raises(AssertionError, match=fault):
        calls.get(fault, careless.execute)(fault)
