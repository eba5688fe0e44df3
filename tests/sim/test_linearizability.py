import csv
import itertools
import math
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from paxos.sim.histories import main, parse
from paxos.sim.linearizability import Operation, Register, Text, find_violation

HISTORIES = Path(__file__).resolve().parents[3] / "shared" / "histories"


@pytest.mark.skipif(not HISTORIES.is_dir(), reason="../shared/histories is absent")
def test_histories_with_known_verdicts():
    with (HISTORIES / "verdicts.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        known = {row["file"]: row["linearizable"] == "true" for row in rows}
    assert set(known.values()) == {True, False}
    found = {name: not find_violation(*parse((HISTORIES / name).read_text())) for name in known}
    assert found == known


def test_a_stale_read_is_named():
    stale = Operation("k", ("read",), 5, 6, 1)
    history = [Operation("k", ("write", 1), 1, 2), Operation("k", ("write", 2), 3, 4), stale]
    assert find_violation(history, Register()) == stale


@pytest.mark.parametrize(
    ("seen", "legal"), [([0, 0], True), ([0, 1], True), ([1, 1], True), ([1, 0], False)]
)
def test_an_unknown_write_happens_late_or_never_but_is_not_undone(seen, legal):
    reads = [Operation("k", ("read",), 2 + n, 2.5 + n, value) for n, value in enumerate(seen)]
    assert (not find_violation([Operation("k", ("write", 1), 1), *reads], Register(0))) == legal


def perform(state, command):
    match command:
        case ("read",):
            return state, state
        case ("write", value):
            return value, None
        case ("append", value):
            return state + value, None
        case ("cas", old, new):
            return (new, True) if state == old else (state, False)


def by_trying_every_order(history, state=""):
    deadline = min((each.returned for each in history), default=math.inf)
    for n, each in enumerate(history):
        after, result = perform(state, each.command)
        fits = each.called <= deadline and (each.returned == math.inf or result == each.result)
        if fits and by_trying_every_order(history[:n] + history[n + 1 :], after):
            return True
    return deadline == math.inf


def true_history(rng, commands, spread, unknown):
    """What clients would see of a correct store that performs one command at each tick."""
    state, history = "", []
    for now, command in enumerate(commands):
        after, result = perform(state, command)
        call = Operation("k", command, now - rng.randint(0, spread))
        if rng.random() < unknown:
            state = rng.choice([state, after])
        else:
            state, call = after, call._replace(returned=now + rng.randint(0, spread), result=result)
        history.append(call)
    return history


@pytest.mark.parametrize("verb", ["cas", "append"])
def test_it_agrees_with_trying_every_order(verb):
    rng, verdicts = random.Random(1), []
    others = [(verb, *values) for values in itertools.product("ab", repeat=1 + (verb == "cas"))]
    choices = [("read",)] * 3 + [("write", "a"), ("write", "b"), *others]
    for _ in range(3000):
        history = true_history(rng, rng.choices(choices, k=7), spread=2, unknown=0.3)
        moved, by = rng.randrange(7), rng.randint(-6, 6)
        call = history[moved]
        history[moved] = call._replace(called=call.called + by, returned=call.returned + by)
        model = Register("") if verb == "cas" else Text(history)
        verdicts.append(by_trying_every_order(history))
        assert (not find_violation(history, model)) == verdicts[-1], history
    assert 100 < verdicts.count(False) < 2900


@pytest.mark.parametrize("verb", ["write", "append"])
def test_a_long_history_with_a_fault_at_its_end(verb):
    rng = random.Random(2)
    commands = [
        rng.choice([("read",), (verb, f"{n},"), ("write", f"{n};") if n % 5 == 0 else ("read",)])
        for n in range(2000)
    ]
    history = true_history(rng, commands, spread=6, unknown=0.02)
    assert not find_violation(history, Text(history))
    early = next(each for each in history if each.result)
    history.append(early._replace(called=3000, returned=3001))
    assert find_violation(history, Text(history)) == history[-1]


def test_the_command(tmp_path):
    def run(*events):
        path = tmp_path / "history.log"
        path.write_text("".join(f"INFO  jepsen.util - {event}\r\n" for event in events))
        result = CliRunner().invoke(main, [str(path)])
        return result.exit_code, result.output

    read = ["1 :invoke :read nil", "1 :ok :read 3"]
    assert run("0 :invoke :write 3", *read)[0] == 0
    status, output = run(*read)
    assert (status, "no order explains line 2" in output) == (1, True)
    status, output = run(read[1])
    assert (status, "line 1: process 1 made no such call" in output) == (2, True)
