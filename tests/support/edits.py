"""Seeded merges whose right result is known. Run this file to count how they come out."""

import inspect
import json.decoder
import random
import shutil
import subprocess
import tempfile
import textwrap
from collections import Counter
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from paxos import Conflict
from paxos.documents.merge import merge

TEXTS = ("prose", "code", "repeated")
# Which edits each side makes: those that both make, or those of its own.
SHAPES = {
    "disjoint": ({"ours"}, {"theirs"}),
    "shared": ({"both", "ours"}, {"both", "theirs"}),
    "included": ({"both"}, {"both", "theirs"}),
}
WINDOW_LINES = 40


@cache
def sources(kind):
    """From the standard library, so that no edit to this project changes what a seed means."""
    if kind == "prose":
        return [topics[name].splitlines() for name in sorted(topics)]
    modules = inspect, json.decoder, random, shutil, subprocess, tempfile, textwrap
    return [inspect.getsource(module).splitlines() for module in modules]


def excerpt(kind, rng):
    if kind == "repeated":
        pool = ["", "}", "- milk", "- eggs", "    pass", "end", "0", "1"][: rng.randint(3, 8)]
        return rng.choices(pool, k=WINDOW_LINES)
    lines = rng.choice(sources(kind))
    start = rng.randrange(max(1, len(lines) - WINDOW_LINES))
    return lines[start : start + WINDOW_LINES]


def example(kind, shape, seed, gap=1, copies=True):
    """Base, ours, theirs and the right result. `gap` unchanged lines or more part the edits.

    With `copies`, some edits add copies of the lines around them.
    """
    rng = random.Random(f"{kind} {shape} {seed}")
    base = excerpt(kind, rng)
    sides = SHAPES[shape]
    owners = sorted(sides[0] | sides[1]) * rng.randint(1, 2)
    rng.shuffle(owners)
    edits, at = [], rng.randint(0, 4)
    for number, owner in enumerate(owners):
        if at > len(base):
            break
        new = [f"new {number}.{n}" for n in range(rng.randint(1, 3))]
        near = base[max(0, at - 3) :][: rng.randint(1, 5)]
        choices = [(0, new), (0, [*new, ""]), (0, ["", *new]), (rng.randint(1, 3), new)]
        choices += [(rng.randint(1, 3), [])]
        if copies:
            choices += [(0, near[:-1] + new), (0, near), (1, near[:1])]
        removed, added = rng.choice(choices)
        edits.append((owner, at, at + removed, added))
        at += removed + gap + rng.choice((0, 1, 2, 4, 7))

    def text(owners):
        lines = list(base)
        for owner, start, stop, added in reversed(edits):
            if owner in owners:
                lines[start:stop] = added
        return "".join(f"{line}\n" for line in lines)

    return text(()), text(sides[0]), text(sides[1]), text(owners)


def attempt(base, ours, theirs):
    try:
        return merge(base, ours, theirs)
    except Conflict:
        return None


def git_merge(base, ours, theirs):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"base": base, "ours": ours, "theirs": theirs}.items():
            Path(folder, name).write_text(text)
        command = ["git", "merge-file", "--stdout", "ours", "base", "theirs"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert 0 <= done.returncode < 128, done.stderr  # The number of conflicts.
    return None if done.returncode else done.stdout


def tally(merger, kind, shape, seeds, **options):
    outcomes = Counter()
    for seed in range(seeds):
        *sides, right = example(kind, shape, seed, **options)
        outcomes[{right: "right", None: "conflict"}.get(merger(*sides), "wrong")] += 1
    return outcomes


if __name__ == "__main__":
    print("| Text | Edits | Wrong | Conflict | git: wrong | git: conflict |")
    print("| --- " * 6 + "|")
    for kind in TEXTS:
        for shape in SHAPES:
            counts = [tally(merger, kind, shape, 1000) for merger in (attempt, git_merge)]
            cells = [each[outcome] for each in counts for outcome in ("wrong", "conflict")]
            print("|", " | ".join(map(str, [kind, shape, *cells])), "|")
