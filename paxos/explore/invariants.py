"""What must hold, judged from the facts alone. Nothing here asks the core, even for a majority."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations

from paxos.consensus.ballot import Ballot
from paxos.explore.facts import Applied, Fact, Overlooked, Proposed, Voted, show

MAJORITY = 2


def violations(facts: Collection[Fact]) -> Iterator[str]:
    proposed: dict[tuple[Ballot, int], bytes] = {}
    for fact in facts:
        match fact:
            case Proposed(ballot, slot, value):
                if proposed.setdefault((ballot, slot), value) != value:
                    yield f"ballot {show(ballot)} proposed two values in slot {slot}"
            case Overlooked(reader, slot):
                yield f"a read at {reader} missed slot {slot}, which was applied before it began"
    votes = Counter((fact.ballot, fact.slot) for fact in facts if isinstance(fact, Voted))
    chosen: defaultdict[int, set[bytes]] = defaultdict(set)
    for (ballot, slot), value in proposed.items():
        if votes[ballot, slot] >= MAJORITY:
            chosen[slot].add(value)
            if len(chosen[slot]) > 1:
                yield f"two values were chosen in slot {slot}"
    # With one value chosen, this also makes every node apply the same.
    for fact in facts:
        if isinstance(fact, Applied) and fact.value not in chosen[fact.slot]:
            yield f"{show(fact.value)} was applied in slot {fact.slot}, but not chosen"


def sights(facts: Collection[Fact]) -> Iterator[str]:
    """What is of interest among these facts. `Node` notes what only one node can see."""
    yield from (f"slot {fact.slot} applied" for fact in facts if isinstance(fact, Applied))
    proposals = [fact for fact in facts if isinstance(fact, Proposed)]
    yield from ("hole filled" for fact in proposals if not fact.value)
    for one, other in combinations(proposals, 2):
        if one.slot == other.slot:
            yield "value recovered" if one.value == other.value else "rival values"
