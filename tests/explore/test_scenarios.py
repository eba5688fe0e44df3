"""The core, in every order. scripts/safety/remove_rules.py shows that these can fail."""

import pytest
from click.testing import CliRunner

from paxos.consensus import proposer
from paxos.explore.__main__ import main
from paxos.explore.scenario import Scenario
from paxos.explore.scenarios import DEFAULT, SCENARIOS


def explore(name):
    return CliRunner().invoke(main, [name], catch_exceptions=False)


@pytest.mark.long
@pytest.mark.parametrize("name", [scenario.name for scenario in DEFAULT])
def test_no_order_of_steps_breaks_an_invariant(name):
    result = explore(name)
    assert result.exit_code == 0, result.output


def test_a_scenario_fails_if_it_never_gets_to_what_it_is_about(monkeypatch):
    monkeypatch.setitem(SCENARIOS, "duel", Scenario("duel", "rival values", stand="a", propose="a"))
    result = explore("duel")
    assert result.exit_code == 1
    assert "duel never saw: rival values" in result.output


def test_a_violation_is_told_step_by_step(monkeypatch):
    monkeypatch.setattr(proposer, "is_majority", lambda nodes, voters: bool(nodes))
    result = explore("lease")
    assert result.exit_code == 1
    assert result.output.splitlines()[1:] == [
        'a proposes  => Accept(1a, 1, "a1", 0) a>b; Accept(1a, 1, "a1", 0) a>c',
        "a syncs  => Released(1a, 1) a>b; Released(1a, 1) a>c",
        'a applies what it has learned  => applies "a1" in slot 1',
        'Violation in lease: "a1" was applied in slot 1, but not chosen',
    ]
