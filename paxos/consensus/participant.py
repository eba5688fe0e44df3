"""One node's whole part in Paxos. It is always a voter and a learner, and has one of three roles.

    Follower --wins a pre-vote, or is asked to take over--> Candidate
    Candidate --has a majority's promises, and has caught up with them--> Leader
    Candidate or Leader --applies a membership change--> Candidate, under a new ballot
    Candidate or Leader --promises to another, hears a later leader, or gets a Nack--> Follower
    Leader --learns a slot from a peer, loses its majority, or hands over--> Follower

Only this file changes the role. Its owner hands it messages and ticks, syncs its journal, applies
what its learner gives out, and then calls `advance`.
"""

from collections.abc import Collection, Iterator
from functools import partial
from math import inf
from random import Random
from typing import Protocol

from attrs import define

from paxos.consensus import messages
from paxos.consensus.ballot import Ballot
from paxos.consensus.candidate import Candidate
from paxos.consensus.coordinator import Coordinator
from paxos.consensus.detector import FailureDetector
from paxos.consensus.election import Election
from paxos.consensus.leader import Leader
from paxos.consensus.learner import Learner
from paxos.consensus.membership import Member, Membership
from paxos.consensus.messages import Fetched, Report
from paxos.consensus.proposer import Proposer
from paxos.consensus.reads import Keys, ReadBarrier
from paxos.consensus.runtime import Runtime
from paxos.consensus.timing import Timing
from paxos.consensus.voter import Voter
from paxos.tuning import Tuning


class Owner(Protocol):
    """What a participant reports upward. None of these may call its handlers before returning."""

    def released(self) -> None:
        """The learner has heard of slots to apply."""

    def deduced(self, fetched: Fetched) -> None:
        """These slots were chosen, and are to be taken as if a peer had sent them."""

    def fetch(self, source: str) -> None:
        """That peer has released slots which this node lacks."""

    def role_changed(self, why: str) -> None: ...

    def leader_changed(self, old: Ballot, new: Ballot) -> None: ...

    def complete(self, asker: str, report: Report) -> Report:
        """Fill in what only the owner knows."""

    def touched_by(self, value: bytes) -> Keys: ...


@define(eq=False)
class Follower:
    """A node that proposes nothing. `announcer.py` says what it means to be eager."""

    eager_ticks: int = 0  # Counts down from when somebody here last waited for a slot.


class Participant:
    def __init__(
        self,
        me: Member,
        membership: Membership,
        applied: int,
        voter: Voter,
        timing: Timing,
        tuning: Tuning,
        random: Random,
        runtime: Runtime,
        owner: Owner,
    ) -> None:
        self.me, self.id, self.timing, self.applied = me, me.id, timing, applied
        self.membership, self.member = membership, membership.get(me.id)
        self._tuning, self._runtime, self._owner = tuning, runtime, owner
        self.voter, self.acceptor, self.learner = voter, voter.acceptor, Learner(voter.acceptor)
        self.coordinator = Coordinator(membership.voters, applied, random)
        self.reads = ReadBarrier(
            self.coordinator, self.acceptor, runtime, owner.touched_by, self.hurry
        )
        self.detector = FailureDetector(timing, runtime.now)
        self.election = Election(me.id, timing, random, runtime.now())
        self.role: Follower | Candidate | Leader = Follower()
        self.leader: Leader | None = None  # The role, if it is that one.
        self.serving = False  # The owner sets this while the node should lead and hold leases,
        self.stalled = False  # and this while its disk is too slow for a leader.
        self._askers: dict[str, None] = {}  # Who has asked for a grant since the last tick.
        self._review_at = inf

    @property
    def eligible(self) -> bool:
        return self.serving and not self.stalled and bool(self.member and self.member.may_lead)

    @property
    def eager(self) -> bool:
        return isinstance(self.role, Follower) and self.role.eager_ticks > 0

    def heard_leader(self) -> str:
        """The leader that this node hears, which may be itself, or ""."""
        leader = self.election.leader(self._runtime.now())
        return self.id if self.leader else "" if leader == self.id else leader

    # As acceptor

    def handle_prepare(self, proposer: str, prepare: messages.Prepare) -> None:
        if self.voter.handle_prepare(proposer, prepare) and prepare.ballot.node != self.id:
            self._step_down()
            # That candidate gets time to finish.
            self.election.restart_timer(self._runtime.now(), in_phase_1=True)

    def handle_accept(self, proposer: str, accept: messages.Accept) -> bool:
        """Returns whether it took another node's Accept, whose news the owner is to act on."""
        self.reads.pending_changed()
        if not self.voter.handle_accept(proposer, accept) or proposer == self.id:
            return False
        self._follow(accept.ballot)
        self.learner.handle_announcement(accept.ballot, accept.released)
        return True

    def handle_heartbeat(self, leader: str, heartbeat: messages.Heartbeat) -> None:
        if heartbeat.ballot < self.acceptor.promised:
            self._runtime.send((leader,), messages.Nack(heartbeat.ballot, self.acceptor.promised))
        elif (leader != self.id or self.leader) and self._follow(heartbeat.ballot):
            self.voter.grantor.roster = heartbeat.roster
            self._learn(heartbeat.ballot, heartbeat.released)

    def handle_pre_vote(self, candidate: str, pre_vote: messages.PreVote) -> None:
        if not self.leader and self.election.supports(candidate, self._runtime.now()):
            if candidate != self.id:
                self.election.expect_phase_1()
            reply = messages.PreVoted(pre_vote.attempt, self.acceptor.promised)
            self._runtime.send((candidate,), reply)

    def handle_lease_request(self, holder: str, request: messages.LeaseRequest) -> None:
        self._askers[holder] = None
        released, top, leased = self.acceptor.released, self.acceptor.top, self.reads.leased()
        report = Report(released, top, self.heard_leader(), leased, self.eligible, self.eager)
        self.voter.handle_lease_request(holder, request, self._owner.complete(holder, report))

    # As proposer, in phase 1

    def canvass(self) -> None:
        """Ask for pre-votes, which come before any Prepare."""
        pre_vote = self.election.canvass(self._runtime.now())
        if self.eligible:
            self._runtime.send(self.membership.voters, pre_vote)

    def handle_pre_voted(self, voter: str, reply: messages.PreVoted) -> None:
        if self.election.handle_pre_voted(voter, reply, self.membership.voters):
            self.stand()

    def handle_take_over(self, leader: str, take_over: messages.TakeOver) -> None:
        if take_over.ballot == self.election.ballot and not isinstance(self.role, Candidate):
            self.election.observe(take_over.ballot)
            self.stand()

    def stand(self) -> None:
        """Begin phase 1, under a new ballot."""
        self._step_down()
        if self.eligible:
            ballot = self.election.next_ballot(self.acceptor.promised, self._runtime.now())
            proposer = Proposer(ballot, self.membership.voters, self.acceptor.released)
            chosen = max([each.released for each in self.detector.answering().values()], default=0)
            self._become(candidate := Candidate(proposer, chosen, self._runtime))
            candidate.start()

    def handle_promise(self, acceptor: str, promise: messages.Promise) -> None:
        candidate, released = self.role, self.acceptor.released
        if not isinstance(candidate, Candidate) or promise.ballot != candidate.proposer.ballot:
            return
        candidate.handle_promise(acceptor, promise)
        self.election.restart_timer(self._runtime.now(), in_phase_1=True)
        if promise.released > released:
            self._owner.fetch(acceptor)
        if candidate.proposer.may_recover(released):
            self._lead(candidate)
        elif values := tuple(candidate.proposer.deduce(released, candidate.chosen)):
            candidate.deduced = True
            self._owner.deduced(Fetched(released + 1, values))

    def handle_nack(self, acceptor: str, nack: messages.Nack) -> None:
        self.election.observe(nack.promised)
        role = self.role
        if not isinstance(role, Follower) and nack.ballot == role.proposer.ballot:
            self._step_down()
            if isinstance(role, Leader):
                self.canvass()  # If only a failed candidate outbid us, we will be chosen again.

    # As proposer, in phase 2

    def handle_accepted(self, acceptor: str, accepted: messages.Accepted) -> None:
        if self.leader and self.leader.handle_accepted(acceptor, accepted):
            self._release(self.leader)

    def handle_invalidated(self, holder: str, invalidated: messages.Invalidated) -> None:
        if self.leader:
            self.leader.proposer.handle_invalidated(holder, invalidated)
            self._release(self.leader)

    def handle_hurry(self, follower: str, hurry: messages.Hurry) -> None:
        if self.leader:
            self.leader.announcer.handle_hurry(follower, hurry)

    def hand_over(self, successor: str = "") -> None:
        """Finish the slots in flight, then have another node campaign at once."""
        if self.leader:
            self.leader.successor = successor
            self._release(self.leader)

    def _release(self, leader: Leader) -> None:
        # One reading: a deadline that passed between two would be neither met nor waited for.
        now = self._runtime.now()
        if leader.release(now):
            self._learn(leader.proposer.ballot, leader.proposer.released)
        if leader.may_leave:
            self._abdicate(leader)
        elif leader.proposer.proposals and (when := leader.chase_holders(now)) < self._review_at:
            self._review_at = when
            self._runtime.later(max(0, when - now), partial(self._review, when))

    def _review(self, when: float) -> None:
        if self._review_at == when and self.leader:
            self._review_at = inf
            self._release(self.leader)

    # As learner

    def handle_released(self, leader: str, released: messages.Released) -> None:
        self._learn(released.ballot, released.through)

    def learn_from_peer(self, fetched: Fetched) -> Iterator[tuple[int, bytes]]:
        self._stop_leading()
        return self.learner.from_peer(fetched)

    def learn_from_snapshot(self, slot: int) -> None:
        self._stop_leading()
        self.acceptor.skip(slot)

    def advance(self, applied: int, membership: Membership) -> None:
        """The owner has applied the log through this slot, where this is the membership."""
        changed = membership is not self.membership and membership != self.membership
        self.applied, self.membership, role = applied, membership, self.role
        self.coordinator.advance(applied, membership.voters)
        if changed:
            self.member = membership.get(self.id)
            self._membership_changed()
        elif isinstance(role, Leader):
            role.applied = applied
        elif isinstance(role, Candidate):
            if role.proposer.may_recover(self.acceptor.released):
                self._lead(role)
            elif role.deduced:
                self.stand()  # for the witness's next page of votes
        self.reads.pending_changed()
        self.reads.wake()

    def hurry(self) -> None:
        """A write, a watch, a read or a peer awaits a slot here, and more are likely to."""
        if isinstance(follower := self.role, Follower):
            was_eager, follower.eager_ticks = follower.eager_ticks, self._tuning.eager_ticks
            if not was_eager:
                if leader := self.heard_leader():
                    self._runtime.send((leader,), messages.Hurry(self.applied))
                self._runtime.flush_soon()  # The owner may have put off applying.

    def _learn(self, ballot: Ballot, through: int) -> None:
        self.learner.handle_announcement(ballot, through)
        if self.learner.behind:
            self._owner.released()

    # As lease holder

    def ask_for_grants(self, peers: Collection[str]) -> None:
        wanted = self.serving and self.member and self.member.may_lead
        duration_s = self.timing.lease_s if wanted else 0.0
        self._runtime.send(peers, self.coordinator.request(duration_s, self._runtime.now()))

    def handle_grant(self, voter: str, grant: messages.Grant) -> None:
        self.detector.hear(voter, grant.report)
        self.coordinator.handle_grant(voter, grant)
        self.reads.wake()
        if self.leader:
            self.leader.announcer.handle_report(voter, grant.report)

    def handle_invalidate(self, leader: str, invalidate: messages.Invalidate) -> None:
        self._runtime.send((leader,), self.coordinator.handle_invalidate(invalidate))

    # Upkeep

    def tick(self) -> None:
        """Called once in each heartbeat's interval."""
        role, now = self.role, self._runtime.now()
        if not isinstance(role, Leader):
            # The tick is coarse, so a time-out that falls before the next one gets its own timer.
            if self.election.deadline - now < self.timing.heartbeat_s:
                self._runtime.later(max(self.election.deadline - now, 0), self._time_out)
            if isinstance(role, Follower) and role.eager_ticks:
                role.eager_ticks -= 1
        elif role.lost_majority():
            self._step_down("No longer leading: a majority does not answer")
        else:
            role.tick()
            if role.may_leave:
                self._abdicate(role)
        self.reads.forget_before(now - self.timing.patience_s)
        # Non-voters are asked too: their grants count for nothing, but carry their reports.
        peers = dict.fromkeys(member.id for member in self.membership.members)
        askers, self._askers = self._askers, {}
        if not self.heard_leader():
            peers |= askers  # A stranger may be a member by a change that only it can tell us of.
        self.ask_for_grants(peers)

    def connected(self, peer: str, for_values: bool) -> None:
        """What was sent on the last such link may have been lost."""
        if not for_values:
            self.ask_for_grants([peer])
        if self.leader:
            self.leader.connected(peer, for_values)

    def _time_out(self) -> None:
        if self._runtime.now() >= self.election.deadline and not self.leader:
            self.canvass()

    # Changes of role

    def _become(self, role: Follower | Candidate | Leader, why: str = "") -> None:
        self.role, self._review_at = role, inf
        self.leader = role if isinstance(role, Leader) else None
        self._owner.role_changed(why)

    def _lead(self, candidate: Candidate) -> None:
        proposer = candidate.proposer
        leader = Leader(proposer, self.membership, self.detector, self.timing, self._runtime)
        self._become(leader)
        leader.start(self.acceptor.released)

    def _follow(self, ballot: Ballot) -> bool:
        """A leader has spoken. Returns whether it is the latest."""
        if ballot < self.election.ballot:
            return False
        if ballot != self.election.ballot:
            self._owner.leader_changed(self.election.ballot, ballot)
        if ballot.node != self.id and type(self.role) is not Follower:
            self._step_down()
        self.election.hear_leader(ballot, self._runtime.now())
        return True

    def _step_down(self, why: str = "") -> None:
        if self.leader:
            self.election.forget_leader()
            self.election.restart_timer(self._runtime.now())
        if not isinstance(self.role, Follower):
            self._become(Follower(), why)

    def _stop_leading(self) -> None:
        """Else it would announce, under its own ballot, a slot in which its own value lost."""
        if self.leader:
            self._step_down()

    def _abdicate(self, leader: Leader) -> None:
        successor = leader.successor or leader.best_successor(self.membership)
        leader.announcer.tell_now()
        self._step_down()
        if successor:
            self._runtime.send((successor,), messages.TakeOver(leader.proposer.ballot))

    def _membership_changed(self) -> None:
        """Promises from the old voters say nothing of later slots, so phase 1 runs again."""
        if self.leader and not self.eligible:
            self._abdicate(self.leader)
        elif not isinstance(self.role, Follower):
            if self.leader:
                self.leader.announcer.tell_now()
            self.stand()
