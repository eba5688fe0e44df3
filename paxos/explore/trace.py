"""Turning a world back into plain steps, and running those on fresh nodes to tell the story."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise

from paxos.explore import invariants
from paxos.explore.facts import Applied, Fact, Overlooked, Sent, Step, show
from paxos.explore.local import Local
from paxos.explore.node import NAMES
from paxos.explore.scenario import Scenario
from paxos.explore.search import Search, Violation, World

Taken = tuple[str, Step]  # By whom.
Path = list[tuple[int, Step]]  # Each step, after the number of the world that it is taken in.


def steps_to(search: Search, violation: Violation) -> list[Taken]:
    worlds = [violation.world]
    while parent := worlds[0].parent:
        worlds.insert(0, parent)
    steps = [
        (index, local.name, step)
        for at, local in enumerate(search.locals)
        for index, step in _shortest(local, at, worlds, violation.claims[at], search.facts.judged)
    ]
    steps.sort(key=lambda each: (each[0], each[2].verb == "wait"))
    return [(name, step) for _, name, step in steps]


def _shortest(local: Local, at: int, worlds: list[World], claim: int, judged: int) -> Path:
    """The fewest steps in which one node can play its part in these worlds, and make its claim."""
    owed = [
        after.known & ~world.known if after.mover == at else 0 for world, after in pairwise(worlds)
    ]
    relevant, seen = sum(owed) | judged, set()
    queue: deque[tuple[int, int, int, Path]] = deque([(0, 0, 0, [])])
    while True:
        index, number, made, path = queue.popleft()
        if (index, number, made) in seen or made & judged & ~claim:
            continue
        seen.add((index, number, made))
        if index == len(owed):
            if made & judged == claim:
                return path
        elif (after := worlds[index + 1]).mover is None:
            wait = index, Step("wait", until := after.clock[-1])
            queue.append((index + 1, local.wait(number, until), made, [*path, wait]))
        elif not owed[index] & ~made:
            queue.appendleft((index + 1, number, made, path))
        for _, makes, target, step in local.edges(number, worlds[index].known):
            queue.append((index, target, made | makes & relevant, [*path, (index, step)]))


def tell(scenario: Scenario, steps: list[Taken]) -> Iterator[str]:
    """These nodes are never saved or merged, so a violation cannot be the work of a reduction."""
    nodes, facts = scenario.start()
    if scenario.prefix:
        yield f"after {scenario.prefix}:"
    for name, step in steps:
        if isinstance(step.what, Fact) and step.what not in facts:
            raise RuntimeError(f"the trace uses {step.what}, which never came about")
        made, _ = nodes[NAMES.index(name)].take(step)
        facts += made
        if step.verb != "wait":
            effects = "; ".join(filter(None, map(_effect, made)))
            yield f"{name} {_action(step)}{'  => ' * bool(effects)}{effects}"
        elif name == NAMES[0]:
            yield f"the clock moves to {show(step.what)}"
    if not any(invariants.violations(set(facts))):
        raise RuntimeError("the trace does not end in a violation")


def _action(step: Step) -> str:
    match step:
        case "fetch", Applied(slot):
            return f"fetches slot {slot}"
        case "read", Applied(slot):
            return f"begins a read, which must see slot {slot}"
        case "crash", kept:
            return f"crashes and restarts, keeping {kept} unsynced records"
        case "apply", _:
            return "applies what it has learned"
    return f"{step.verb}s {step.what or ''}".strip()


def _effect(fact: Fact) -> str:
    if isinstance(fact, Applied):
        return f"applies {show(fact.value)} in slot {fact.slot}"
    if isinstance(fact, Overlooked):
        return f"answers without slot {fact.slot}"
    return str(fact) if isinstance(fact, Sent) else ""
