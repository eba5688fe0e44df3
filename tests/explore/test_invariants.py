import pytest

from paxos.consensus.ballot import Ballot
from paxos.explore.facts import Applied, Overlooked, Proposed, Voted
from paxos.explore.invariants import violations

FIRST, SECOND = Ballot(1, "a"), Ballot(2, "b")


def votes(ballot, value, voters):
    return [Proposed(ballot, 1, value), *(Voted(voter, ballot, 1) for voter in voters)]


@pytest.mark.parametrize(
    ("facts", "found"),
    [
        ([*votes(FIRST, b"x", "ab"), *votes(SECOND, b"x", "bc"), Applied(1, b"x")], None),
        ([*votes(FIRST, b"x", "a"), *votes(SECOND, b"y", "bc"), Applied(1, b"y")], None),
        ([*votes(FIRST, b"x", "ab"), *votes(SECOND, b"y", "bc")], "two values were chosen"),
        ([*votes(FIRST, b"x", "a"), *votes(SECOND, b"x", "b"), Applied(1, b"x")], "not chosen"),
        ([*votes(FIRST, b"x", "ab"), Applied(1, b"x"), Applied(1, b"y")], "not chosen"),
        ([*votes(FIRST, b"x", ""), *votes(FIRST, b"y", "")], "proposed two values"),
        ([Overlooked("c", 1)], "missed slot 1"),
    ],
)
def test_the_facts_are_judged(facts, found):
    assert [found in each for each in violations(facts)] == ([True] if found else [])
