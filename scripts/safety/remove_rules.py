"""Show that the tests can fail: take each safety rule out of a copy of the source, in turn."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from xml.etree import ElementTree

import click
from rule import Edit, Rule
from safety_rules import RULES

ROOT = Path(__file__).resolve().parents[2]
LIMIT_S = 3600


class Verdict(NamedTuple):
    caught: bool
    lines: list[str]


def edited(root: Path, edits: Iterable[Edit]) -> dict[str, str]:
    """The new text of each file that the edits change."""
    texts: dict[str, str] = {}
    for path, old, new in edits:
        text = texts.get(path) or (root / path).read_text()
        if text.count(old) != 1:
            raise click.ClickException(f"{path} has {text.count(old)} of {old!r}; mend the edit")
        texts[path] = text.replace(old, new)
    return texts


def story_id(root: Path, story: str) -> str:
    for path in sorted(root.glob("tests/sim/test_*.py")):
        if f"def {story}(" in path.read_text():
            return f"{path.relative_to(root)}::{story}"
    raise click.ClickException(f"tests/sim/ has no {story}")


def copy_source(source: Path, target: Path) -> None:
    for folder in ("paxos", "tests"):
        shutil.copytree(source / folder, target / folder)
    shutil.copy(source / "pyproject.toml", target)


def run_module(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", *arguments],
        cwd=root,
        env=os.environ | {"PYTHONPATH": str(root)},
        capture_output=True,
        text=True,
        timeout=LIMIT_S,
    )


def failures(root: Path, stories: Iterable[str]) -> list[str]:
    """Run these stories, and return the first line of each failure."""
    tests = sorted({story_id(root, story) for story in stories})
    result = run_module(root, "pytest", "--junitxml=report.xml", *tests)
    if result.returncode > 1:
        raise click.ClickException(f"pytest could not run:\n{result.stdout}{result.stderr}")
    report = ElementTree.parse(root / "report.xml")
    return [
        each.get("message", "").partition("\n")[0].removeprefix("paxos.sim.scheduler.")
        for each in [*report.iter("failure"), *report.iter("error")]
    ]


def is_misbehaviour(failure: str) -> bool:
    """An edit that merely crashes a node, or stalls a story, shows nothing about the rule."""
    checked = failure.startswith(("Violation", "AssertionError", "assert"))
    return checked and " stopped with " not in failure and "Violation: waited" not in failure


def explore(root: Path, scenario: str) -> Verdict:
    """Only a violation counts, and not a crash or a sight that went unseen."""
    result = run_module(root, "paxos.explore", scenario)
    last = (result.stderr or result.stdout).splitlines()[-1]
    return Verdict(
        last.startswith("Violation"), [last if result.returncode else f"{scenario} passed"]
    )


def remove(source: Path, seeds: int, rule: Rule) -> Verdict:
    with TemporaryDirectory() as folder:
        root = Path(folder)
        copy_source(source, root)
        for path, text in edited(root, rule.edits).items():
            (root / path).write_text(text)
        failed = failures(root, [rule.story])
        caught = list(filter(is_misbehaviour, failed))
        lines = [rule.story, (caught or failed or ["passed"])[0][:96]]
        explored = explore(root, rule.scenario) if rule.scenario else Verdict(True, [])
        lines += explored.lines
        if seeds:
            result = run_module(root, "paxos.sim", "--seeds", str(seeds), "--jobs", "1")
            lines.append((result.stdout or result.stderr).splitlines()[-1])
        return Verdict(bool(caught) and explored.caught, lines)


@click.command(help=__doc__)
@click.argument("words", default="")
@click.option("--seeds", type=click.IntRange(0), default=0, help="Try this many random runs too.")
@click.option("--jobs", type=click.IntRange(1, 256), help="Processes. [default: one per core]")
def main(words: str, seeds: int, jobs: int | None) -> None:
    rules = [rule for rule in RULES if words in rule.name]
    if not rules:
        raise click.ClickException(f"no rule's name contains {words!r}")
    caught = 0
    with TemporaryDirectory() as folder, ThreadPoolExecutor(jobs or os.cpu_count()) as pool:
        source = Path(folder)
        copy_source(ROOT, source)
        if failed := failures(source, [rule.story for rule in rules]):
            raise click.ClickException(f"a story fails with every rule in place: {failed[0]}")
        scenarios = sorted({rule.scenario for rule in rules} - {""})
        for result in pool.map(partial(run_module, source, "paxos.explore"), scenarios):
            if result.returncode:
                output = result.stdout + result.stderr
                raise click.ClickException(f"a scenario fails with every rule in place:\n{output}")
        verdicts = pool.map(partial(remove, source, seeds), rules)
        for rule, verdict in zip(rules, verdicts, strict=True):
            caught += verdict.caught
            click.echo(f"{'caught' if verdict.caught else 'MISSED'}  {rule.name}")
            for line in verdict.lines:
                click.echo(f"        {line}")
    click.echo(f"{caught} of {len(rules)} removals were caught")
    raise SystemExit(caught < len(rules))


if __name__ == "__main__":
    main()
