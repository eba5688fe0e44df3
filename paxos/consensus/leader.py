"""The distinguished leader: a proposer that has finished phase 1, and now runs only phase 2.

1. It proposes new values only once the slots that it recovered have been applied.
2. A membership change waits until every earlier slot is released. Otherwise a later leader could
   put other changes in those slots and then recover this one, which would undo them.
3. A lease holder that is slow to accept a chosen slot is invalidated, or waited out.

A leader has one ballot and one membership for life.
"""

from math import inf

from paxos.consensus.announcer import Announcer
from paxos.consensus.ballot import NO_OP
from paxos.consensus.detector import FailureDetector
from paxos.consensus.membership import Membership, is_majority
from paxos.consensus.messages import Accept, Accepted, Heartbeat, Invalidate
from paxos.consensus.proposer import Proposer
from paxos.consensus.roster import Roster
from paxos.consensus.runtime import Runtime
from paxos.consensus.timing import Timing, Trail

WINDOW_SLOTS = 32  # in flight at once
SMALL_BYTES, LARGE_BYTES = 2**16, 2**19
REPORT_TICKS = 3.5  # How far behind the report of a replica that keeps up may be.


class Leader:
    def __init__(
        self,
        proposer: Proposer,
        membership: Membership,
        detector: FailureDetector,
        timing: Timing,
        runtime: Runtime,
    ) -> None:
        self.proposer, self._membership, self._detector = proposer, membership, detector
        self.timing, self._runtime, self._me = timing, runtime, proposer.ballot.node
        self._followers = [peer for peer in membership.acceptors if peer != self._me]
        self.announcer = Announcer(proposer, self._followers, runtime)
        self.applied = 0
        self.successor: str | None = None  # set while handing over; "" means anyone
        self._elected_at = runtime.now()
        self._recovered = 0  # the last slot taken over from earlier leaders
        self._change: Membership | None = None
        self._roster = Roster(timing)
        self._listed: tuple[str, ...] = ()
        self._released = Trail()
        self._last_accepted: dict[str, int] = {}
        self._last_invalidated: dict[str, int] = {}
        self._stuck_ticks = 0
        self._resend_tick = 3.0

    # Proposing

    def start(self, applied: int) -> None:
        self.applied = applied
        accepts = self.proposer.recover(applied)
        self._recovered = self.proposer.next_slot - 1
        self._beat()
        for accept in accepts:
            self._send(accept)

    @property
    def ready(self) -> bool:
        """Whether new values may be proposed. Stamps and membership build on recovered slots."""
        changing = self._change is not None or self.proposer.closed
        return self.applied >= self._recovered and not changing and self.successor is None

    def propose(self, value: bytes) -> None:
        self._send(self.proposer.propose(value))

    def change_membership(self, membership: Membership) -> None:
        self._change = membership
        self._propose_change()

    def _propose_change(self) -> None:
        if self._change and not self.proposer.proposals:
            change, self._change = self._change, None
            self.propose(change.encode())

    def _send(self, accept: Accept) -> None:
        if len(accept.value) > LARGE_BYTES:  # On a starved machine, copying it can take a time-out.
            self._runtime.send(self._followers, self._heartbeat())
        self.announcer.announced = accept.released
        self._runtime.send(self._membership.acceptors, accept)

    # Releasing

    def handle_accepted(self, acceptor: str, accepted: Accepted) -> bool:
        """Returns whether the slot is chosen, and awaits its release."""
        self._last_accepted[acceptor] = accepted.slot
        return self.proposer.handle_accepted(acceptor, accepted, self._runtime.now())

    def release(self, now: float) -> bool:
        """Returns whether the released prefix grew."""
        if not self.proposer.release(now):
            return False
        self._stuck_ticks, self._resend_tick = 0, 3
        self._propose_change()
        return True

    def chase_holders(self, now: float) -> float:
        """Invalidate the holders that are slow to accept. Returns when to try a release again."""
        due, again_at = {}, inf
        for slot, chosen_at in self.proposer.chosen():
            slow_at = chosen_at + self.timing.invalidate_s
            for holder, deadline in self.proposer.awaited(slot, now).items():
                invalidated = self._last_invalidated.get(holder, 0)
                # Invalidating ourselves costs no message, so there is nothing to wait for.
                # Nor is there if the holder's last Invalidated has outrun its Accepted.
                slow = self._last_accepted.get(holder, 0) < self.proposer.invalidated.get(holder, 0)
                at_once = holder == self._me or slow
                if slot > invalidated and (at_once or now >= slow_at):
                    due[holder] = invalidated = slot
                again_at = min(again_at, deadline if slot <= invalidated else slow_at)
        self._last_invalidated |= due
        for holder, slot in due.items():
            self._runtime.send((holder,), Invalidate(slot))
        return again_at

    # Upkeep

    def tick(self) -> None:
        self._beat()
        # An Accept is lost only to a reset or a full acceptor, so resending backs off.
        self._stuck_ticks = self._stuck_ticks + 1 if self.proposer.proposals else 0
        # It takes a few ticks more to hear that a large value is still on its way.
        large = sum([len(each.value) for each in self.proposer.proposals.values()]) > SMALL_BYTES
        if self._overdue_ticks >= self._resend_tick + (3 if large else 0):
            self._resend_tick = self._overdue_ticks + min(self._resend_tick, 12)
            for peer in self._membership.acceptors:
                if not self._runtime.backlogged(peer):
                    self._resend_to(peer)
        if self.ready and not self.proposer.proposals:
            self._fill_abandoned_slots()

    @property
    def _overdue_ticks(self) -> float:
        """For how long no slot has been released, beyond what the measured delays explain."""
        return self._stuck_ticks - self.timing.slowness_s // self.timing.heartbeat_s

    def connected(self, peer: str, for_values: bool) -> None:
        if peer in self._followers and for_values:
            self._resend_to(peer)
        elif peer in self._followers:
            self._last_invalidated.pop(peer, None)
            self._runtime.send((peer,), self._heartbeat())

    def lost_majority(self) -> bool:
        patience_s = self.timing.patience_s
        answering = [self._me, *self._detector.answering(patience_s)]
        new = self._runtime.now() - self._elected_at < patience_s
        return not new and not is_majority(answering, self._membership.voters)

    def _heartbeat(self) -> Heartbeat:
        return Heartbeat(self.proposer.ballot, self.proposer.released, self._listed)

    def _beat(self) -> None:
        now = self._runtime.now()
        new = now - self._elected_at < self.timing.election_s
        lag_s = REPORT_TICKS * self.timing.heartbeat_s + 2 * self.timing.trip_s
        answering, expected = self._detector.answering(), self._released.at(now - lag_s)
        keeps_up = {
            member.id: new or (member.id in answering and answering[member.id].released >= expected)
            for member in self._membership.members
            if member.may_lead
        }
        self._listed = self._roster.update(keeps_up, now)
        self._released.add(self.proposer.released, now)
        self._runtime.send(self._membership.acceptors, self._heartbeat())

    def _resend_to(self, peer: str) -> None:
        self._last_invalidated.pop(peer, None)
        for slot, proposal in self.proposer.proposals.items():
            if peer not in proposal.accepted_by:
                self._runtime.send((peer,), self.proposer.accept(slot))

    def _fill_abandoned_slots(self) -> None:
        """A vote left by a deposed leader holds up reads until its slot has been decided."""
        reports, members = self._detector.answering(), self._membership.ids
        top = max([report.top for peer, report in reports.items() if peer in members], default=0)
        for _ in range(min(top - self.proposer.released, WINDOW_SLOTS)):
            self.propose(NO_OP)

    # Handing over

    @property
    def may_leave(self) -> bool:
        """Whether it is handing over, and the slots in flight have finished or are stuck."""
        return self.successor is not None and (
            not self.proposer.proposals or self._overdue_ticks > 1
        )

    def best_successor(self, membership: Membership) -> str | None:
        fit = {
            peer: report.released
            for peer, report in self._detector.answering().items()
            if report.may_lead and peer != self._me and peer in membership.voters
        }
        return max(fit, key=fit.__getitem__, default=None)
