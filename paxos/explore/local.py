"""Each node's states, as numbers. The core runs once for each different state and step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import and_, or_
from typing import NamedTuple

from attrs import Factory, define

from paxos.explore.facts import Fact, Sent, Step
from paxos.explore.node import NAMES, Node
from paxos.explore.scenario import Scenario
from paxos.explore.snapshot import fingerprint, load, save

Run = tuple[int, int]  # Where some steps of one node lead: its state, and the facts that they made.


class Facts:
    """Numbers the facts, so that a set of them is a mask of bits."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._bits: dict[Fact, int] = {}
        self._facts: list[Fact] = []
        self.judged = 0  # All but the messages.
        self.usable = 0  # Those that allow some node a step,
        self.inputs = dict.fromkeys(NAMES, 0)  # and those that allow each node one.

    def mask(self, facts: Iterable[Fact]) -> int:
        lost = self._scenario.loses
        return sum({self._bits.get(each) or self._add(each) for each in facts if not lost(each)})

    def listed(self, mask: int) -> list[Fact]:
        return [self._facts[bit.bit_length() - 1] for bit in bits(mask)]

    def _add(self, fact: Fact) -> int:
        bit = self._bits[fact] = 1 << len(self._facts)
        self._facts.append(fact)
        if not isinstance(fact, Sent):
            self.judged |= bit
        for name in NAMES:
            if self._scenario.steps_on(fact, name):
                self.usable |= bit
                self.inputs[name] |= bit
        return bit


def bits(mask: int) -> Iterator[int]:
    while bit := mask & -mask:
        mask ^= bit
        yield bit


class Edge(NamedTuple):
    """A step that has some effect."""

    needs: int  # The fact that allows it, if any.
    makes: int
    target: int
    step: Step


@define(eq=False)
class Reach:
    """A set of one node's runs. Equal sets are one object."""

    runs: frozenset[Run]
    certain: int  # The facts that every run has made,
    possible: int  # and those that some run has.
    claims: frozenset[int]  # What the invariants would see of each run.


@define
class _State:
    """One state of one node, and the steps that have been tried in it."""

    saved: bytes
    deadlines: list[float]
    untried: list[Step]
    tried: int = 0  # A mask of facts.
    edges: list[Edge] = Factory(list)
    later: dict[float, int] = Factory(dict)


class Local:
    """The graph of one node's states. It grows only by steps that the search has reached."""

    def __init__(self, node: Node, scenario: Scenario, facts: Facts, sights: set[str]) -> None:
        self.name, self._scenario, self._facts, self._sights = node.name, scenario, facts, sights
        self.states: list[_State] = []
        self.steps = 0
        self._by_bytes: dict[bytes, int] = {}
        self._by_fingerprint: dict[object, int] = {}
        self._reaches: dict[frozenset[Run], Reach] = {}
        self.extend, self.having = cache(self._extend), cache(self._having)
        self.waited = cache(self._waited)
        self.start = self._reach([(self._number(node), 0)])

    def edges(self, number: int, known: int) -> list[Edge]:
        """The steps that are enabled in this state, given these facts."""
        state = self.states[number]
        while state.untried:
            self._try(number, state.untried.pop(), 0)
        new = known & self._facts.inputs[self.name] & ~state.tried
        state.tried |= new
        for bit in bits(new):
            for step in self._scenario.steps_on(self._facts.listed(bit)[0], self.name):
                self._try(number, step, bit)
        return [edge for edge in state.edges if edge.needs & known == edge.needs]

    def _extend(self, reach: Reach, known: int) -> Reach:
        """Carry these runs on in every way that these facts allow."""
        facts, queue = self._facts, list(reach.runs)
        # Of two runs that differ only in the messages sent, one may have sent all that the other
        # has. It then stands for both, since any message may be lost.
        best: defaultdict[Run, list[int]] = defaultdict(list)
        for number, made in queue:
            best[number, made & facts.judged].append(made)
        while queue:
            number, before = queue.pop()
            for _, makes, target, _ in self.edges(number, known):
                made = before | makes
                rivals = best[target, made & facts.judged]
                for other in rivals:
                    if made | other == other:
                        break
                else:
                    rivals[:] = [other for other in rivals if made | other != made] + [made]
                    queue.append((target, made))
        return self._reach([(key[0], made) for key, rivals in best.items() for made in rivals])

    def _having(self, reach: Reach, fact: int) -> Reach:
        return self._reach([run for run in reach.runs if run[1] & fact])

    def _waited(self, reach: Reach, until: float) -> Reach:
        return self._reach([(self.wait(number, until), made) for number, made in reach.runs])

    def deadlines(self, reach: Reach) -> set[float]:
        return {due for number, _ in reach.runs for due in self.states[number].deadlines}

    def _reach(self, listed: list[Run]) -> Reach:
        if (runs := frozenset(listed)) not in self._reaches:
            masks = {made for _, made in runs}
            claims = frozenset([made & self._facts.judged for made in masks])
            self._reaches[runs] = Reach(runs, reduce(and_, masks), reduce(or_, masks), claims)
        return self._reaches[runs]

    def wait(self, number: int, until: float) -> int:
        state = self.states[number]
        if until not in state.later:
            node = load(state.saved)
            node.wait(until)
            state.later[until] = self._number(node)
        return state.later[until]

    def _try(self, number: int, step: Step, needs: int) -> None:
        self.steps += 1
        node = load(self.states[number].saved)
        facts, sights = node.take(step)
        self._sights.update(sights)
        makes, target = self._facts.mask(facts), self._number(node)
        if makes or target != number:
            self.states[number].edges.append(Edge(needs, makes, target, step))

    def _number(self, node: Node) -> int:
        saved = save(node)
        if saved not in self._by_bytes:  # Equal bytes spare the slower fingerprint.
            number = self._by_fingerprint.setdefault(fingerprint(node), len(self.states))
            self._by_bytes[saved] = number
            if number == len(self.states):
                deadlines = [due for due, _ in node.loop.timers.values() if due > node.loop.time]
                self.states.append(_State(saved, deadlines, list(node.own_steps())))
        return self._by_bytes[saved]
