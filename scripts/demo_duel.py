"""Two proposers outbid each other and choose nothing, until one is recognised as the leader.

P and Q are proposers; F0, F1 and F2 are acceptors. A leader runs phase 1 once for all slots, so
the demo ends by counting messages per write with phase 1 and without.
"""

from random import Random

from helpers.narration import Story, run
from helpers.stage import NOW, Stage

from paxos.consensus.election import Election
from paxos.consensus.messages import Heartbeat, PreVoted
from paxos.consensus.proposer import Proposer
from paxos.consensus.timing import Timing

ACCEPTORS = ("F0", "F1", "F2")
BOUTS = 4
WRITES = 2


def demo(story: Story) -> None:
    stage = Stage(story, ACCEPTORS)
    story.cast(["P", *ACCEPTORS, "Q"])

    story.chapter("The duel: each Prepare arrives just before the rival's Accept")
    ahead, behind = stage.proposer("P", 1), stage.proposer("Q", 1)
    stage.prepare(ahead, *ACCEPTORS)
    chosen = 0
    for _ in range(BOUTS):
        accept = stage.first_accept(ahead, f"value of {ahead.ballot.node}")
        behind = stage.outbid(behind)
        stage.prepare(behind, *ACCEPTORS)
        chosen += stage.accept(ahead, accept, *ACCEPTORS)
        ahead, behind = behind, ahead
    leader, name = ahead, ahead.ballot.node
    story.note(name, f"{stage.messages} messages so far, and {chosen} values chosen")

    story.chapter("A distinguished leader: a rival now needs a pre-vote before it may prepare")
    if wins_pre_vote(story, stage, leader, behind.ballot.node):
        stage.prepare(stage.outbid(behind), *ACCEPTORS)
    stage.accept(leader, stage.first_accept(leader, f"value of {name}"), *ACCEPTORS)

    story.chapter("Multi-Paxos: the promises cover every later slot")
    before = stage.messages
    for number in range(WRITES):
        stage.accept(leader, leader.propose(f"fast {number}".encode()), *ACCEPTORS)
    without = (stage.messages - before) / WRITES

    story.chapter("Basic Paxos, for comparison: phase 1 before each write")
    before = stage.messages
    for number in range(WRITES):
        leader = stage.outbid(leader)
        stage.prepare(leader, *ACCEPTORS)
        stage.accept(leader, stage.first_accept(leader, f"slow {number}"), *ACCEPTORS)
    with_phase_1 = (stage.messages - before) / WRITES
    story.note(name, f"messages per write: {with_phase_1:g} with phase 1, {without:g} without")


def wins_pre_vote(story: Story, stage: Stage, leader: Proposer, rival: str) -> bool:
    elections = {name: Election(name, Timing(), Random(0), NOW) for name in (*ACCEPTORS, rival)}
    for name in ACCEPTORS:
        story.message(leader.ballot.node, name, Heartbeat(leader.ballot, leader.released, ()))
        elections[name].hear_leader(leader.ballot, NOW)
    pre_vote, won = elections[rival].canvass(NOW), False
    for name in ACCEPTORS:
        story.message(rival, name, pre_vote)
        if elections[name].supports(rival, NOW):
            reply = PreVoted(pre_vote.attempt, stage.acceptors[name].promised)
            story.message(name, rival, reply)
            won = elections[rival].handle_pre_voted(name, reply, ACCEPTORS)
        else:
            story.note(name, f"hears {elections[name].leader(NOW)}, so gives no support")
    return won


if __name__ == "__main__":
    run(demo, __doc__)
