"""Runs a program in scripts/ as a user would."""

import sys
from pathlib import Path

from support.cluster import run_cli

ROOT = Path(__file__).parents[2]


def run_script(name, *arguments, cwd=None):
    """Its lines, with each run of spaces made one."""
    program = (sys.executable, ROOT / "scripts" / f"{name}.py")
    output = run_cli(*arguments, program=program, cwd=cwd).stdout.decode()
    return [" ".join(line.split()) for line in output.splitlines()]


def assert_in_order(lines, *beginnings):
    rest = iter(lines)
    for beginning in beginnings:
        found = any(line.startswith(beginning) for line in rest)
        assert found, f"no {beginning!r} in its place in:\n" + "\n".join(lines)
