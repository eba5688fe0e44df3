"""A safety rule, the edit that takes it out of the source, and the story that must then fail."""

from typing import NamedTuple


class Edit(NamedTuple):
    path: str
    old: str  # It occurs exactly once in the file.
    new: str


class Rule(NamedTuple):
    name: str
    story: str  # A test in tests/sim/.
    edits: tuple[Edit, ...]
    scenario: str = ""  # If one is named, paxos.explore must also find a violation in it.


def rule(name: str, story: str, *edits: tuple[str, str, str], scenario: str = "") -> Rule:
    return Rule(name, f"test_{story}", tuple(Edit(*edit) for edit in edits), scenario)


ACCEPTOR = "paxos/consensus/acceptor.py"
COORDINATOR = "paxos/consensus/coordinator.py"
GRANTOR = "paxos/consensus/grantor.py"
LEARNER = "paxos/consensus/learner.py"
PROPOSER = "paxos/consensus/proposer.py"
CANDIDATE = "paxos/consensus/candidate.py"
LEADER = "paxos/consensus/leader.py"
PARTICIPANT = "paxos/consensus/participant.py"
READS = "paxos/consensus/reads.py"
VOTER = "paxos/consensus/voter.py"
CATCH_UP = "paxos/replica/catchup.py"
REPLICA = "paxos/replica/replica.py"
EXECUTOR = "paxos/machine/executor.py"
LOG = "paxos/storage/log.py"
FORMATION = "paxos/node/formation.py"
ADMISSION = "paxos/replica/admission.py"
DIVERGENCE = "paxos/replica/divergence.py"
SEGMENTS = "paxos/storage/segments.py"
STATE = "paxos/storage/state.py"
