"""The full run takes a minute. Here: the edits still fit the source, and the verdicts are real."""

import importlib

import pytest

from paxos.explore.scenarios import DEFAULT
from support.scripts import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "safety")
    return importlib.import_module("remove_rules")


def test_every_edit_still_applies_and_its_story_exists(script):
    for rule in script.RULES:
        script.story_id(ROOT, rule.story)
        for path, text in script.edited(ROOT, rule.edits).items():
            assert text != (ROOT / path).read_text()
            compile(text, path, "exec")


def test_every_schedule_has_a_rule_that_it_guards(script):
    sources = "".join(path.read_text() for path in ROOT.glob("tests/sim/test_schedules_*.py"))
    guards = {rule.story for rule in script.RULES if f"def {rule.story}(" in sources}
    assert len(guards) == sources.count("def test_")


def test_a_removal_is_caught_but_a_harmless_edit_or_a_crash_is_not(script):
    rule = next(rule for rule in script.RULES if rule.name == "a lower Accept is refused")
    (edit,) = rule.edits
    assert script.remove(ROOT, 0, rule).caught
    for new in (f"{edit.old}  # harmless", "if undefined:"):
        assert not script.remove(ROOT, 0, rule._replace(edits=[edit._replace(new=new)])).caught


def test_every_default_scenario_is_named_by_a_rule(script):
    assert {rule.scenario for rule in script.RULES} - {""} == {each.name for each in DEFAULT}


def test_a_removal_is_missed_if_its_scenario_passes(script):
    rule = next(rule for rule in script.RULES if rule.name == "a lower Accept is refused")
    verdict = script.remove(ROOT, 0, rule._replace(scenario="late-grant"))
    assert (verdict.caught, verdict.lines[-1]) == (False, "late-grant passed")


def test_a_crash_of_the_explorer_catches_nothing(script, tmp_path):
    script.copy_source(ROOT, tmp_path)
    edit = script.Edit("paxos/consensus/acceptor.py", "if ballot < self.promised:", "if undefined:")
    (tmp_path / edit.path).write_text(script.edited(ROOT, [edit])[edit.path])
    caught, (line,) = script.explore(tmp_path, "duel")
    assert not caught and line.startswith("NameError")
