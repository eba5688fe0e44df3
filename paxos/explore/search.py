"""The search. It has no limit but the scenario's, and its reductions lose no violation.

1. The network is the set of all messages ever sent. To deliver one leaves it there, and none need
   be delivered. That covers every loss, repeat, delay and order.
2. Nodes affect each other only through facts and the clock, so their steps are not interleaved. A
   *world* is some known facts and, for each node, all of the runs that those allow it. Any choice
   of one run for each node is a state that the cluster can really reach, and each is judged.
3. The search branches when a fact that only some runs have made would let a node do something new.
   In the next world that fact is known, and its maker keeps only the runs that made it.
4. A world is dropped if another has the same facts and clock, and all of its runs.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from paxos.explore import invariants
from paxos.explore.local import Facts, Local, Reach, bits
from paxos.explore.scenario import Scenario


class World(NamedTuple):
    """The facts that any node may act on, and where each node can get to with them."""

    known: int
    clock: tuple[float, ...]  # Each time that it has moved to.
    reaches: tuple[Reach, ...]
    parent: "World | None" = None
    mover: int | None = None  # The node whose facts led here from the parent. None is the clock.


class Violation(NamedTuple):
    """An invariant that fails in a world, once each node has made these facts."""

    what: str
    world: World
    claims: tuple[int, ...]


class Search:
    """One scenario's search. After `run`, its attributes say what it met."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.facts = scenario, Facts(scenario)
        self.sights: set[str] = set()
        self.worlds: list[World] = []
        self.judged: set[int] = set()  # Each set of facts that the invariants were given.
        nodes, facts = scenario.start()
        self.locals = [Local(node, scenario, self.facts, self.sights) for node in nodes]
        self._given = self.facts.mask(facts)
        self._claims: set[tuple[frozenset[int], ...]] = set()

    @property
    def unseen(self) -> set[str]:
        return set(self.scenario.sights.split(", ")) - self.sights

    @property
    def widest(self) -> int:
        """The most states of the cluster that one world stands for."""
        return max(prod(len(each.runs) for each in world.reaches) for world in self.worlds)

    def run(self) -> Violation | None:
        # Every move adds to a world's rank, so its rivals are all known before it is expanded.
        ranks: defaultdict[int, dict[object, list[World]]] = defaultdict(dict)
        ranks[0][None] = [World(self._given, (), tuple(local.start for local in self.locals))]
        while ranks:
            for rivals in ranks.pop(min(ranks)).values():
                for world in self._widest_of(rivals):
                    self.worlds.append(world)
                    if violation := self._judge(world):
                        return violation
                    for after in self._moves(world):
                        rank = ranks[after.known.bit_count() + len(after.clock)]
                        rank.setdefault((after.known, after.clock), []).append(after)
        return None

    def _extend(self, reaches: tuple[Reach, ...], known: int) -> tuple[Reach, ...]:
        inputs, pairs = self.facts.inputs, zip(self.locals, reaches, strict=True)
        return tuple([local.extend(reach, known & inputs[local.name]) for local, reach in pairs])

    def _widest_of(self, rivals: list[World]) -> list[World]:
        kept: list[World] = []
        for world in rivals:
            world = world._replace(reaches=self._extend(world.reaches, world.known))
            if not any(_within(world, other) for other in kept):
                kept = [other for other in kept if not _within(other, world)] + [world]
        return kept

    def _moves(self, world: World) -> Iterator[World]:
        known, clock, reaches, *_ = world
        unknown = self.facts.usable & ~known
        for at, reach in enumerate(reaches):
            if certain := reach.certain & unknown:  # This rules out no run, so it needs no branch.
                yield World(known | certain, clock, reaches, world, at)
                return
        for at, local in enumerate(self.locals):
            for fact in bits(reaches[at].possible & unknown):
                reach = local.having(reaches[at], fact)
                narrowed = (*reaches[:at], reach, *reaches[at + 1 :])
                if self._extend(narrowed, known | fact) != narrowed:
                    yield World(known | reach.certain & unknown, clock, narrowed, world, at)
        if len(clock) < self.scenario.waits:
            pairs = list(zip(self.locals, reaches, strict=True))
            for until in sorted({due for local, reach in pairs for due in local.deadlines(reach)}):
                waited = tuple([local.waited(reach, until) for local, reach in pairs])
                yield World(known, (*clock, until), waited, world)

    def _judge(self, world: World) -> Violation | None:
        if (choices := tuple([reach.claims for reach in world.reaches])) in self._claims:
            return None
        self._claims.add(choices)
        given = self._given & self.facts.judged
        for a, b, c in product(*map(sorted, choices)):
            if (mask := given | a | b | c) not in self.judged:
                self.judged.add(mask)
                facts = self.facts.listed(mask)
                self.sights.update(invariants.sights(facts))
                if what := next(invariants.violations(facts), None):
                    return Violation(what, world, (a, b, c))
        return None


def _within(world: World, other: World) -> bool:
    pairs = zip(world.reaches, other.reaches, strict=True)
    return all(one is wider or one.runs <= wider.runs for one, wider in pairs)
