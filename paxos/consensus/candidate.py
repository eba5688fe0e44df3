"""The candidate: a proposer in phase 1.

Its own promise is synced before any other voter is asked, so no restart can use its ballot again.
"""

from attrs import define

from paxos.consensus.messages import Promise
from paxos.consensus.proposer import Proposer
from paxos.consensus.runtime import Runtime


@define(eq=False)
class Candidate:
    proposer: Proposer
    chosen: int  # The slots through this one are known to have been chosen before it stood.
    _runtime: Runtime
    _asked_others: bool = False
    deduced: bool = False  # It has learned slots from a witness's votes.

    def start(self) -> None:
        self._runtime.send((self.proposer.ballot.node,), self.proposer.prepare())

    def handle_promise(self, acceptor: str, promise: Promise) -> None:
        proposer = self.proposer
        if not self._asked_others:
            self._asked_others = True
            others = [voter for voter in proposer.voters if voter != proposer.ballot.node]
            self._runtime.send(others, proposer.prepare())
        if next_page := proposer.handle_promise(acceptor, promise):
            self._runtime.send((acceptor,), next_page)
