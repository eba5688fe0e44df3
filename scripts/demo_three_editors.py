"""Three editors save one file at once, and Paxos chooses exactly one of their drafts.

A0, A1 and A2 are proposers. Each approaches a different majority of the acceptors F0, F1 and F2.
Ballot 30.A2 is round 30 of proposer A2.
"""

from helpers.narration import Story, run
from helpers.stage import Stage

from paxos.consensus.learner import Learner
from paxos.consensus.messages import Fetch, Fetched, Released
from paxos.consensus.proposer import Proposer

MAJORITIES = {"A0": ("F0", "F1"), "A1": ("F1", "F2"), "A2": ("F2", "F0")}


def demo(story: Story) -> None:
    stage = Stage(story, ["F0", "F1", "F2"])
    story.cast([*MAJORITIES, *stage.acceptors])

    def propose(editor: Proposer) -> bool:
        name = editor.ballot.node
        if not editor.may_recover(editor.released):
            story.note(name, f"no majority for ballot {editor.ballot.round}")
            return False
        accept = stage.first_accept(editor, f"draft of {name}")
        return stage.accept(editor, accept, *MAJORITIES[name])

    story.chapter("All three ask for promises at once")
    a0, a1, a2 = stage.proposer("A0", 10), stage.proposer("A1", 20), stage.proposer("A2", 30)
    for editor, acceptor in (a0, "F1"), (a1, "F1"), (a1, "F2"), (a2, "F2"), (a2, "F0"), (a0, "F0"):
        stage.prepare(editor, acceptor)

    story.chapter("Those with a majority's promises propose their drafts")
    losers = [editor for editor in (a0, a1, a2) if not propose(editor)]

    for loser in losers:
        name = loser.ballot.node
        story.chapter(f"{name} tries again")
        editor = stage.proposer(name, loser.ballot.round + 1)
        while not stage.prepare(editor, *MAJORITIES[name]):
            editor = stage.outbid(editor)
        propose(editor)

    story.chapter("The learners beside the acceptors hear the outcome")
    announce(story, stage, editor)


def announce(story: Story, stage: Stage, proposer: Proposer) -> None:
    released = Released(proposer.ballot, proposer.released)
    learners = {name: Learner(acceptor) for name, acceptor in stage.acceptors.items()}
    logs = {}
    for name, learner in learners.items():
        story.message(proposer.ballot.node, name, released)
        learner.handle_announcement(released.ballot, released.through)
        logs[name] = dict(learner.from_votes())
    peer = next(name for name, log in logs.items() if log)
    for name, learner in learners.items():
        if learner.behind:
            story.note(name, "voted at another ballot, so asks a peer")
            fetched = Fetched(1, tuple(logs[peer].values()))
            story.message(name, peer, Fetch(1))
            story.message(peer, name, fetched)
            logs[name] = dict(learner.from_peer(fetched))
    for name, log in logs.items():
        story.note(name, f"the file is {story.show_value(log[1])}")


if __name__ == "__main__":
    run(demo, __doc__)
