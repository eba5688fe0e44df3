"""The voter: an acceptor and a grantor, and the rules on when their replies may leave.

1. A Promise or an Accepted leaves only once the journal has been synced.
2. An Accepted names the lease holders as of the moment that it leaves.
3. A grant's floor covers every slot that has been accepted, synced or not.
4. After a restart, no Accepted leaves until the forgotten grants have run out.
"""

from collections.abc import Callable
from functools import partial

from attrs import Factory, define, evolve

from paxos.consensus.acceptor import Acceptor
from paxos.consensus.ballot import Ballot
from paxos.consensus.grantor import Grantor
from paxos.consensus.messages import (
    Accept,
    Accepted,
    Grant,
    LeaseRequest,
    Nack,
    Prepare,
    Promise,
    Report,
)
from paxos.consensus.runtime import Runtime

Held = list[tuple[str, Promise | Accepted]]  # Replies, each with its recipient.
# Given a slot: the last one that the journal has skipped, and its votes from one to the other.
Passed = Callable[[int], tuple[int, list[tuple[int, Ballot | None, bytes]]]]


@define(eq=False)
class Voter:
    acceptor: Acceptor
    grantor: Grantor
    _runtime: Runtime
    _passed: Passed | None = None  # Only a witness has this.
    held: Held = Factory(list)  # They wait for a sync that has yet to begin.

    def handle_prepare(self, proposer: str, prepare: Prepare) -> bool:
        """Returns whether it promised."""
        reply = self.acceptor.handle_prepare(prepare)
        if self._passed and isinstance(reply, Promise):
            # A witness has no state to give in place of skipped slots, but may have the last vote.
            through, votes = self._passed(prepare.first)
            passed = [(slot, ballot or prepare.ballot, value) for slot, ballot, value in votes]
            reply = evolve(reply, passed_through=through, passed=tuple(passed))
        return self._reply(proposer, reply)

    def handle_accept(self, proposer: str, accept: Accept) -> bool:
        """Returns whether it accepted."""
        reply = self.acceptor.handle_accept(accept)
        return reply is not None and self._reply(proposer, reply)

    def handle_lease_request(self, holder: str, request: LeaseRequest, report: Report) -> None:
        duration_s = self.grantor.grant(holder, request, self._runtime.now())
        self._runtime.send((holder,), Grant(request.tag, duration_s, self.acceptor.top, report))

    def begin_sync(self) -> Held:
        """The replies to give back to `synced`, once a sync that begins now has ended."""
        held, self.held = self.held, []
        return held

    def synced(self, held: Held) -> None:
        for to, reply in held:
            if isinstance(reply, Accepted):
                self._send_accepted(to, reply)
            else:
                self._runtime.send((to,), reply)

    def _reply(self, to: str, reply: Promise | Accepted | Nack) -> bool:
        if isinstance(reply, Nack):
            self._runtime.send((to,), reply)
            return False
        self.held.append((to, reply))
        self._runtime.flush_soon()
        return True

    def _send_accepted(self, to: str, reply: Accepted) -> None:
        runtime, now = self._runtime, self._runtime.now()
        if now < self.grantor.silent_until:
            runtime.later(self.grantor.silent_until - now, partial(self._send_accepted, to, reply))
        else:
            runtime.send((to,), Accepted(reply.ballot, reply.slot, self.grantor.holders(now)))
