"""The reductions lose nothing and invent nothing, as far as a plain search can follow."""

from functools import cache

import pytest

from paxos.explore import snapshot
from paxos.explore.facts import Sent, Step
from paxos.explore.node import NAMES
from paxos.explore.scenario import Scenario
from paxos.explore.search import Search
from paxos.explore.snapshot import fingerprint, load, save

A_LEADS = "a stand, a sync, b Prepare, b sync, a Promise, b Heartbeat, c Heartbeat, drop"
C_HOLDS = f"{A_LEADS}, c ask, b LeaseRequest, c Grant, drop"
SMALL = [
    Scenario("ballots", "", f"{A_LEADS}, a propose", stand="c", cut="ac", lost="Heartbeat"),
    Scenario("crash", "", A_LEADS, propose="a", crash="b", cut="ac"),
    Scenario("lease", "", C_HOLDS, propose="a", readers="c", waits=2, lost="Released"),
    Scenario("round", "", A_LEADS, propose="a", ask="c", readers="c", cut="ac"),
]
each_small = pytest.mark.parametrize("scenario", SMALL, ids=lambda scenario: scenario.name)


def searched(scenario):
    search = Search(scenario)
    assert search.run() is None
    return search


def judged(search):
    return {frozenset(search.facts.listed(mask)) for mask in search.judged}


def plain(scenario, instants=()):
    """Interleave single steps. Returns each node state, and each set of facts to be judged."""
    numbers, nodes = {}, []

    def number(node):
        if numbers.setdefault(fingerprint(node), len(nodes)) == len(nodes):
            nodes.append(node)
        return numbers[fingerprint(node)]

    @cache
    def take(state, step):
        facts, _ = (node := load(save(nodes[state]))).take(step)
        return number(node), frozenset(fact for fact in facts if not scenario.loses(fact))

    @cache
    def moves(state, facts):
        steps = [step for fact in facts for step in scenario.steps_on(fact, nodes[state].name)]
        return {take(state, step) for step in [*nodes[state].own_steps(), *steps]}

    first, given = scenario.start()
    queue = [(tuple(map(number, first)), frozenset(f for f in given if not scenario.loses(f)), 0)]
    seen = set(queue)
    for states, facts, waits in queue:
        after = {
            ((*states[:at], target, *states[at + 1 :]), facts | made, waits)
            for at in range(len(NAMES))
            for target, made in moves(states[at], facts)
        }
        loops = [nodes[state].loop for state in states]
        deadlines = {due for loop in loops for due, _ in loop.timers.values()}
        for due in deadlines.union(instants) if waits < scenario.waits else ():
            if due > loops[0].time:
                waited = tuple(take(state, Step("wait", due))[0] for state in states)
                after.add((waited, facts, waits + 1))
        queue += after - seen
        seen |= after
    return {*numbers, *(frozenset(f for f in each if type(f) is not Sent) for _, each, _ in seen)}


@pytest.mark.long
@each_small
def test_the_search_reaches_just_what_plain_interleaving_does(scenario):
    search = searched(scenario)
    states = {fingerprint(load(each.saved)) for local in search.locals for each in local.states}
    # A world's clock moves to any of its runs' deadlines, and takes the other runs along.
    instants = {instant for world in search.worlds for instant in world.clock}
    assert plain(scenario) <= states | judged(search) <= plain(scenario, instants)


@each_small
def test_the_fields_that_a_fingerprint_ignores_change_nothing(scenario, monkeypatch):
    usual = searched(scenario)
    monkeypatch.setattr(snapshot, "IGNORED", {"ReadBarrier": {"_arrivals"}})  # It has no bound.
    finer = searched(scenario)
    assert (judged(finer), finer.sights) == (judged(usual), usual.sights)
