"""The production acceptor and proposer with no network: a demo delivers each message itself."""

from collections.abc import Iterable

from helpers.narration import Story
from paxos.consensus.acceptor import Acceptor
from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.consensus.messages import Accept, Accepted, Nack, Promise
from paxos.consensus.proposer import Proposer

NOW = 0.0  # Time matters only to leases, and nobody here holds one.


class NoJournal:
    """Nobody on this stage crashes, so nothing needs a disk."""

    def ignore(self, *arguments: object, **named: object) -> None: ...

    promise = accept = learn = release = skip = ignore


class Stage:
    def __init__(self, story: Story, acceptors: Iterable[str]) -> None:
        self.story = story
        self.acceptors = {name: Acceptor(NoJournal()) for name in acceptors}
        self.messages = 0
        self._outbid: dict[str, Ballot] = {}  # the highest ballot in each proposer's Nacks

    def proposer(self, name: str, round: int, released: int = 0) -> Proposer:
        return Proposer(Ballot(round, name), list(self.acceptors), released)

    def outbid(self, loser: Proposer) -> Proposer:
        """The same node, with a ballot past all that it has been refused for."""
        name = loser.ballot.node
        highest = max(loser.ballot, self._outbid.get(name, NO_BALLOT))
        return self.proposer(name, highest.round + 1, loser.released)

    def prepare(self, proposer: Proposer, *acceptors: str) -> bool:
        """Phase 1. Returns whether a majority has promised."""
        for name in acceptors:
            prepare = proposer.prepare()
            self._exchange(proposer, name, prepare, self.acceptors[name].handle_prepare(prepare))
        return proposer.may_recover(proposer.released)

    def first_accept(self, proposer: Proposer, wish: str) -> Accept:
        """After phase 1. A proposer gets its wish only if the promises hold no vote."""
        recovered = proposer.recover(proposer.released)
        if not recovered:
            return proposer.propose(wish.encode())
        if recovered[0].value != wish.encode():
            carried = self.story.show_value(recovered[0].value)
            self.story.note(proposer.ballot.node, f'wanted "{wish}", but must carry {carried}')
        return recovered[0]

    def accept(self, proposer: Proposer, accept: Accept, *acceptors: str) -> bool:
        """Phase 2. Returns whether the value is chosen."""
        for name in acceptors:
            self._exchange(proposer, name, accept, self.acceptors[name].handle_accept(accept))
        if chosen := proposer.release(NOW):
            value = self.story.show_value(accept.value)
            self.story.note(proposer.ballot.node, f"{value} is chosen in slot {accept.slot}")
        return chosen

    def _exchange(self, proposer: Proposer, acceptor: str, request: object, reply: object) -> None:
        name = proposer.ballot.node
        self.story.message(name, acceptor, request)
        self.story.message(acceptor, name, reply)
        self.messages += 2
        match reply:
            case Promise():
                proposer.handle_promise(acceptor, reply)
            case Accepted():
                proposer.handle_accepted(acceptor, reply, NOW)
            case Nack():
                self._outbid[name] = max(reply.promised, self._outbid.get(name, NO_BALLOT))
