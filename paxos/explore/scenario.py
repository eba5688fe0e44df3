"""The bounds of one search, and the scripted steps that lead to its start."""

from typing import NamedTuple

from paxos.explore.facts import Applied, Fact, Sent, Step
from paxos.explore.node import NAMES, Node


class Scenario(NamedTuple):
    """Each budget lists nodes: "aab" lets a take that step twice after the prefix, and b once."""

    name: str
    sights: str  # What the search must come across, or it has shown too little.
    prefix: str = ""
    stand: str = ""
    propose: str = ""
    ask: str = ""
    crash: str = ""
    readers: str = ""  # These may read any number of times.
    waits: int = 0  # How often the clock may move.
    cut: str = ""  # Two nodes between which, after the prefix, every message is lost.
    lost: str = ""  # The kinds of message that are always lost after the prefix.

    def start(self) -> tuple[list[Node], list[Fact]]:
        """Run the prefix: "a stand" is a step, and "b Prepare" delivers every Prepare for b.

        A message that it delivers is not repeated later. "drop" loses all that are under way,
        and "drop b Accept" or "drop Accept" loses only those.
        """
        leases = bool(self.ask) or " ask" in self.prefix
        nodes = {name: Node(name, (), leases) for name in NAMES}
        facts: list[Fact] = []
        for line in filter(None, self.prefix.split(", ")):
            name, *words = line.split()
            if name == "drop":
                facts = [fact for fact in facts if not _is_mail(fact, *words)]
                continue
            mail = [fact for fact in facts if _is_mail(fact, name, *words)]
            facts = [fact for fact in facts if fact not in mail]
            for step in [Step("receive", sent) for sent in mail] or [Step(words[0])]:
                facts += nodes[name].take(step)[0]
        for name, node in nodes.items():
            verbs = ("ask", "crash", "propose", "stand")
            node.budget = [verb for verb in verbs for each in getattr(self, verb) if each == name]
        return list(nodes.values()), facts

    def steps_on(self, fact: Fact, name: str) -> list[Step]:
        """The steps that this fact allows that node, from now on."""
        if isinstance(fact, Applied):
            return [Step("fetch", fact)] + [Step("read", fact)] * (name in self.readers)
        return [Step("receive", fact)] if isinstance(fact, Sent) and fact.to == name else []

    def loses(self, fact: Fact) -> bool:
        cut = isinstance(fact, Sent) and {fact.sender, fact.to} == set(self.cut)
        return cut or any(_is_mail(fact, kind) for kind in self.lost.split())


def _is_mail(fact: Fact, *words: str) -> bool:
    return isinstance(fact, Sent) and {fact.to, type(fact.message).__name__} >= set(words)
