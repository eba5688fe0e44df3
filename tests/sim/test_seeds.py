"""Seeded runs of the whole product. `python -m paxos.sim --seeds N` runs any number."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from paxos.consensus.grantor import Grantor
from paxos.sim.__main__ import main
from paxos.sim.run import run_seed
from paxos.sim.scheduler import Violation

SEEDS = 300


def simulate(*arguments, **environment):
    command = [sys.executable, "-m", "paxos.sim", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
def test_further_seeds_keep_every_invariant():
    assert "150 of 150 seeds passed" in simulate("--first", SEEDS, "--seeds", 150)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_hundreds_of_seeds_keep_every_invariant_and_reach_every_feature():
    report = simulate("--seeds", SEEDS)
    assert f"{SEEDS} of {SEEDS} seeds passed" in report
    counts = {name: int(n.replace(",", "")) for name, n in re.findall(r"(\w+) ([\d,]*\d)", report)}
    assert counts["slots"] > 20 * SEEDS and counts["elections"] > SEEDS
    for reached in (
        *("local_reads", "quorum_reads", "stale_reads", "lease_losses", "slots_fetched"),
        *("snapshots_installed", "membership_changes", "disks_wiped", "damage_found"),
        *("deaths_at_the_disk", "full_disk_stops", "outcomes_unknown"),
        *("done_transact", "done_watch", "done_turn", "done_append", "done_delete"),
        *("done_history", "selections", "past_reads", "merges"),
        *("founders_rejoined", "removals_obeyed", "differences_made", "folders_set_aside"),
        *("production_sizes", "version_rises", "distant_sites"),
        *("done_increment", "done_txn", "done_count", "reverse_pages", "sweeps", "done_swept"),
        *("done_claim", "done_finish", "done_unclaimed", "compacted"),
    ):
        assert counts.get(reached, 0) >= 3, reached


@pytest.mark.parametrize("seed", [443, 839, 4314, 4499, 5889, 7130, 7425, 7713, 8751, 9216])
def test_a_seed_that_once_found_a_fault_in_the_product(seed):
    assert run_seed(seed).counters["slots"]


@pytest.mark.parametrize("seed", [3, 8])
def test_a_seed_repeats_byte_for_byte_in_another_process(seed):
    first = simulate("--seed", seed, PYTHONHASHSEED="1")
    assert first == simulate("--seed", seed, PYTHONHASHSEED="2")
    assert f"digest {run_seed(seed).digest:08x}" in first
    assert f"digest {run_seed(seed + 1).digest:08x}" not in first


def test_a_broken_rule_fails_a_seed_and_the_report_says_how_to_repeat_it(monkeypatch):
    monkeypatch.setattr(Grantor, "holders", lambda self, now: ())
    result = CliRunner().invoke(main, ["--seeds", "8", "--jobs", "1"])
    assert result.exit_code == 1
    seed, reason = re.search(r"python -m paxos.sim --seed (\d+)\n +(.*)", result.output).groups()
    with pytest.raises(Violation) as again:
        run_seed(int(seed))
    assert str(again.value) in reason and "has a lease" in reason


def test_the_schedule_in_the_docs_runs():
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
