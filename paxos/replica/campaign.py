"""Becoming the leader, and ceasing to be: the pre-vote, then phase 1."""

from typing import TYPE_CHECKING

from twisted.logger import Logger

from paxos.consensus.ballot import Ballot
from paxos.consensus.election import Election
from paxos.consensus.messages import Fetched, Nack, PreVote, PreVoted, Promise, TakeOver
from paxos.consensus.proposer import Proposer
from paxos.replica.leader import Leader

if TYPE_CHECKING:
    from paxos.replica import Replica

log = Logger()


class Campaign:
    def __init__(self, replica: "Replica") -> None:
        self._replica, self._now = replica, replica.clock.now
        self.election = Election(replica.id, replica.timing, replica.random, self._now())
        self._candidate: Proposer | None = None
        self._prepared = False
        self._chosen = 0  # known to be, before the candidate's Prepare left

    def leader(self) -> str:
        """The leader that this node hears, or ""."""
        replica = self._replica
        if replica.leader:
            return replica.id
        leader = self.election.leader(self._now())
        return "" if leader == replica.id else leader

    def eligible(self) -> bool:
        replica = self._replica
        fit = replica.state.checked and not replica.stopping and not replica.checkpoints.stalled()
        return fit and replica.member is not None and replica.member.may_lead

    def start(self) -> None:
        if self._replica.membership.voters == (self._replica.id,):
            self._canvass()

    def tick(self) -> None:
        # The tick is coarse, so a time-out that falls before the next one gets its own timer.
        left_s = self.election.deadline - self._now()
        if left_s < self._replica.timing.heartbeat_s and not self._replica.leader:
            self._replica.later(max(left_s, 0), self._time_out)

    def _time_out(self) -> None:
        if self._now() >= self.election.deadline and not self._replica.leader:
            self._canvass()

    # Following

    def follow(self, ballot: Ballot) -> bool:
        """A leader has spoken. Returns whether it is the latest."""
        replica = self._replica
        if ballot < self.election.ballot:
            return False
        changed = ballot != self.election.ballot
        if changed:
            self._record(ballot)
        if ballot.node != replica.id:
            self.give_up()
        self.election.hear_leader(ballot, self._now())
        if changed:
            replica.router.resubmit()
        return True

    def hearing(self, peer: str) -> None:
        # It may be this node that was too busy to listen, so the leader gets longer than usual.
        if peer == self.election.leader(self._now() - self._replica.timing.election_s):
            self.election.hear_leader(self.election.ballot, self._now())

    def promised(self, ballot: Ballot) -> None:
        """Another candidate has our promise: give it time to finish."""
        if ballot.node != self._replica.id:
            self.give_up()
            self.election.restart_timer(self._now())

    def give_up(self) -> None:
        self._candidate = None
        if self._replica.leader:
            self._replica.leader = None
            self.election.forget_leader()
            self.election.restart_timer(self._now())

    def _record(self, ballot: Ballot) -> None:
        replica = self._replica
        member = replica.membership.get(ballot.node)
        name = member.name if member else ballot.node
        replica.counters["elections"] += ballot.node != self.election.ballot.node
        replica.elections.append({"leader": name, "ballot": ballot.round, "at": self._now()})
        log.info("{name} leads, with ballot {round}", name=name, round=ballot.round)

    # The pre-vote

    def _canvass(self) -> None:
        pre_vote = self.election.canvass(self._now())
        if self.eligible():
            self._replica.broadcast(self._replica.membership.voters, pre_vote)

    def handle_pre_vote(self, candidate: str, pre_vote: PreVote) -> None:
        replica = self._replica
        if not replica.leader and self.election.supports(candidate, self._now()):
            replica.send(candidate, PreVoted(pre_vote.attempt, replica.acceptor.promised))

    def handle_pre_voted(self, voter: str, reply: PreVoted) -> None:
        if self.election.handle_pre_voted(voter, reply, self._replica.membership.voters):
            self._stand()

    def handle_take_over(self, leader: str, take_over: TakeOver) -> None:
        if take_over.ballot == self.election.ballot and not self._candidate:
            self.election.observe(take_over.ballot)
            self._stand()

    # Phase 1

    def _stand(self) -> None:
        replica = self._replica
        self.give_up()
        if self.eligible():
            ballot = self.election.next_ballot(replica.acceptor.promised, self._now())
            self._candidate = Proposer(ballot, replica.membership.voters, replica.acceptor.released)
            grants = replica.view.answering().values()
            self._chosen = max([grant.released for grant in grants], default=0)
            # Our own promise is synced first, so that no restart can use this ballot again.
            self._prepared = False
            replica.send(replica.id, self._candidate.prepare())

    def handle_promise(self, acceptor: str, promise: Promise) -> None:
        replica, candidate = self._replica, self._candidate
        if not candidate or promise.ballot != candidate.ballot:
            return
        if not self._prepared:
            self._prepared = True
            others = [voter for voter in candidate.voters if voter != replica.id]
            replica.broadcast(others, candidate.prepare())
        self.election.restart_timer(self._now())
        if next_page := candidate.handle_promise(acceptor, promise):
            replica.send(acceptor, next_page)
        if promise.released > replica.acceptor.released:
            replica.catch_up.fetch(acceptor)
        self.try_to_lead()
        released = replica.acceptor.released
        if self._candidate is candidate and (
            values := tuple(candidate.deduce(released, self._chosen))
        ):
            replica.catch_up.handle_fetched("", Fetched(released + 1, values))
            if self._candidate is candidate and replica.acceptor.released > released:
                self._stand()  # for the next page of votes

    def try_to_lead(self) -> None:
        replica, candidate = self._replica, self._candidate
        if candidate and candidate.may_recover(replica.acceptor.released):
            self._candidate = None
            replica.leader = Leader(replica, candidate)
            replica.leader.start()

    def handle_nack(self, acceptor: str, nack: Nack) -> None:
        leader = self._replica.leader
        self.election.observe(nack.promised)
        if leader and nack.ballot == leader.proposer.ballot:
            # Perhaps only a failed candidate outbid us. If so, our followers will have us again.
            self.give_up()
            self._canvass()
        elif self._candidate and nack.ballot == self._candidate.ballot:
            self._candidate = None

    def voters_changed(self) -> None:
        """Promises from the old voters say nothing of later slots: run phase 1 again."""
        leader = self._replica.leader
        if leader and not self.eligible():
            leader.abdicate()
        elif leader or self._candidate:
            if leader:
                leader.announcer.tell_now()
            self._stand()
