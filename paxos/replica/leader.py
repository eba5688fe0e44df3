"""The distinguished leader: phase 2 only, batched and pipelined."""

from collections import deque
from typing import TYPE_CHECKING

from twisted.logger import Logger

from paxos.consensus.ballot import NO_OP
from paxos.consensus.membership import Membership, is_majority
from paxos.consensus.messages import (
    Accept,
    Accepted,
    Heartbeat,
    Invalidate,
    Invalidated,
    TakeOver,
)
from paxos.consensus.proposer import Proposer
from paxos.consensus.roster import Roster
from paxos.limits import MAX_SLOT_WEIGHT
from paxos.machine.lineage import SIGNATURE_BYTES
from paxos.replica.announcements import Announcer

if TYPE_CHECKING:
    from paxos.replica import Replica

BATCH_BYTES = 2**19  # a single entry may be larger
WINDOW_SLOTS = 32
WINDOW_BYTES = 4 * 2**20
QUEUE_BYTES = 64 * 2**20
# While a slot is in flight, the next one gathers entries until it is this old or this large.
GATHER_S = 0.002
GATHER_BYTES = 2**15
QUIET_BYTES = 2**12

log = Logger()


class Leader:
    def __init__(self, replica: "Replica", proposer: Proposer) -> None:
        self._replica, self.proposer = replica, proposer
        self._now, self._timing = replica.clock.now, replica.timing
        self._elected_at = self._proposed_at = self._now()
        self._queue: deque[tuple[bytes, int]] = deque()  # entries, with their weights
        self._queued_bytes = 0
        self._weight = 0  # proposed since nothing was last in flight
        self._recovered = 0  # the last slot taken over from earlier leaders
        self._stamp_offset: float | None = None
        self._last_stamp = 0.0
        self._signature = replica.random.randbytes(SIGNATURE_BYTES)
        self.announcer = Announcer(replica, proposer)
        self.quiet = True  # the last slot held one small entry, and none was in flight
        self._roster = Roster(self._timing)
        self._listed: tuple[str, ...] = ()
        self._recently_released: deque[int] = deque([0], maxlen=4)  # at each heartbeat
        self._last_accepted: dict[str, int] = {}
        self._last_invalidated: dict[str, int] = {}
        self._review_at: float | None = None
        self._stuck_ticks = 0
        self._change: Membership | None = None  # waits for the slots in flight
        self._successor: str | None = None  # set while handing over; "" means anyone

    def start(self) -> None:
        accepts = self.proposer.recover(self._replica.acceptor.released)
        self._recovered = self.proposer.next_slot - 1
        self._beat()
        for accept in accepts:
            self._send(accept)
        self._replica.flush_soon()

    @property
    def _in_office(self) -> bool:
        return self._replica.leader is self

    @property
    def ready(self) -> bool:
        """Whether new values may be proposed. Stamps and membership build on recovered slots."""
        recovered = self._replica.executor.applied >= self._recovered
        changing = self._change is not None or self.proposer.closed
        return recovered and not changing and self._successor is None

    # Proposing

    def enqueue(self, entry: bytes, weight: int = 0) -> None:
        """An entry past the limit is dropped. The node that took it in sends it again."""
        if self._queued_bytes < QUEUE_BYTES:
            self._queue.append((entry, weight))
            self._queued_bytes += len(entry)
        self._replica.flush_soon()

    def change_membership(self, membership: Membership) -> None:
        self._change = membership
        self._replica.flush_soon()

    def flush(self) -> None:
        # A change waits until every earlier slot is released. Otherwise a later leader could put
        # other changes in those slots and then recover this one, which would undo them.
        if self._change and not self.proposer.proposals:
            change, self._change = self._change, None
            self._send(self.proposer.propose(change.encode()))
        self._propose_queued()
        self.announcer.tell_soon()

    def _propose_queued(self) -> None:
        while self._queue and self._in_office and self._may_propose():
            self._send(self.proposer.propose(self._next_batch()))

    def _may_propose(self) -> bool:
        if not self.ready or self._replica.checkpoints.congested:
            return False
        in_flight = self.proposer.proposals
        if not in_flight:
            return True
        if self._weight >= MAX_SLOT_WEIGHT:  # congestion shows only once a slot is applied
            return False
        if self._queued_bytes < GATHER_BYTES and self._now() - self._proposed_at < GATHER_S:
            return False
        size = sum([len(proposal.value) for proposal in in_flight.values()])
        return len(in_flight) < WINDOW_SLOTS and size < WINDOW_BYTES

    def _next_batch(self) -> bytes:
        executor, queue = self._replica.executor, self._queue
        entries: list[bytes] = []
        size = weight = 0
        for entry, more in queue:
            too_heavy = more and weight + more > MAX_SLOT_WEIGHT
            if entries and (too_heavy or size + len(entry) > BATCH_BYTES):
                break
            entries.append(entry)
            size += len(entry)
            weight += more
        for _ in entries:
            queue.popleft()
        self._queued_bytes -= size
        self._proposed_at = self._now()
        in_flight = self.proposer.proposals
        self._weight = self._weight + weight if in_flight else weight
        self.quiet = not in_flight and len(entries) == 1 and size < QUIET_BYTES
        after = max(self._last_stamp, executor.stamp)
        self._last_stamp = max(after, self._stamp())
        return executor.pack(self._last_stamp, entries, after, self._signature)

    def _stamp(self) -> float:
        if self._stamp_offset is None:
            self._stamp_offset = self._replica.cluster_time() - self._now()
        return self._stamp_offset + self._now()

    def _send(self, accept: Accept) -> None:
        replica = self._replica
        if len(accept.value) > BATCH_BYTES:  # on a starved machine, copying it can take a time-out
            replica.broadcast(replica.other_acceptors(), self._heartbeat())
        self.announcer.sending(accept)
        replica.broadcast(replica.membership.acceptors, accept)

    # Releasing

    def handle_accepted(self, acceptor: str, accepted: Accepted) -> None:
        self._last_accepted[acceptor] = accepted.slot
        if self.proposer.handle_accepted(acceptor, accepted, self._now()):
            self._release()

    def handle_invalidated(self, holder: str, invalidated: Invalidated) -> None:
        self.proposer.handle_invalidated(holder, invalidated)
        self._release()

    def _release(self) -> None:
        # One reading: a deadline that passed between two would be neither met nor waited for.
        now = self._now()
        if self.proposer.release(now):
            self._stuck_ticks = 0
            # Applying takes a while, and the followers could be working meanwhile.
            self._propose_queued()
            if not self._replica.executor.waiting:
                self.announcer.tell_soon()  # the writers are at other nodes
            self._replica.learn(self.proposer.ballot, self.proposer.released)
            if self._queue or self._change:
                self._replica.flush_soon()
            else:
                self.announcer.tell_soon()
        if not self._in_office:
            return
        if self.proposer.proposals:
            self._chase_holders(now)
        elif self._successor is not None:
            self.abdicate()

    def _chase_holders(self, now: float) -> None:
        """Invalidate holders that are slow to accept, and wake when their time runs out."""
        me, due = self._replica.id, {}
        for slot, chosen_at in self.proposer.chosen():
            for holder, deadline in self.proposer.awaited(slot, now).items():
                invalidated = self._last_invalidated.get(holder, 0)
                # Invalidating ourselves costs no message, so there is nothing to wait for.
                at_once = holder == me or self._last_accepted.get(holder, 0) < invalidated
                if slot <= invalidated:
                    self._review_by(deadline)
                elif at_once or now >= chosen_at + self._timing.invalidate_s:
                    due[holder] = slot
                    self._review_by(deadline)
                else:
                    self._review_by(chosen_at + self._timing.invalidate_s)
        self._last_invalidated |= due
        for holder, slot in due.items():
            self._replica.send(holder, Invalidate(slot))

    def _review_by(self, when: float) -> None:
        if self._review_at is None or when < self._review_at:
            self._review_at = when
            self._replica.later(max(0, when - self._now()), lambda: self._review(when))

    def _review(self, when: float) -> None:
        if self._review_at == when and self._in_office:
            self._review_at = None
            self._release()

    # Upkeep

    def tick(self) -> None:
        replica = self._replica
        if self._lost_majority():
            log.warn("No longer leading: a majority does not answer")
            replica.campaign.give_up()
            return
        self._beat()
        if not self._in_office:
            return
        self._resend()
        if self._successor is not None:
            if self._stuck_ticks > 1 or not self.proposer.proposals:
                self.abdicate()
        elif replica.checkpoints.stalled() and self._best_successor():
            log.warn("Handing over leadership: the disk has stalled")
            self.hand_over()
        elif self.ready and not self.proposer.proposals:
            self._fill_abandoned_slots()
        if self.ready and (entry := replica.executor.due(self._stamp())):
            self.enqueue(entry)
        if self._queue:
            replica.flush_soon()

    def connected(self, peer: str) -> None:
        if peer in self._replica.membership.acceptors:
            self._replica.send(peer, self._heartbeat())
            self._resend_to(peer)

    def _heartbeat(self) -> Heartbeat:
        return Heartbeat(self.proposer.ballot, self.proposer.released, self._listed)

    def _beat(self) -> None:
        members, now = self._replica.membership.members, self._now()
        new = now - self._elected_at < self._timing.election_s
        answering, expected = self._replica.view.answering(), self._recently_released[0]
        keeps_up = {
            member.id: new or (member.id in answering and answering[member.id].released >= expected)
            for member in members
            if member.may_lead
        }
        self._listed = self._roster.update(keeps_up, now)
        self._recently_released.append(self.proposer.released)
        self._replica.broadcast(self._replica.membership.acceptors, self._heartbeat())

    def _lost_majority(self) -> bool:
        replica = self._replica
        if self._now() - self._elected_at < self._timing.patience_s:
            return False
        answering = replica.view.answering(self._timing.patience_s)
        return not is_majority([replica.id, *answering], replica.membership.voters)

    def _resend(self) -> None:
        """An Accept is lost only to a reset or a full acceptor, so resending backs off."""
        self._stuck_ticks = ticks = self._stuck_ticks + 1 if self.proposer.proposals else 0
        if ticks in (3, 6) or (ticks and ticks % 12 == 0):
            for peer in self._replica.membership.acceptors:
                if peer == self._replica.id or not self._replica.peers.backlogged(peer):
                    self._resend_to(peer)

    def _resend_to(self, peer: str) -> None:
        self._last_invalidated.pop(peer, None)
        for slot, proposal in list(self.proposer.proposals.items()):
            if peer not in proposal.accepted_by and slot in self.proposer.proposals:
                self._replica.send(peer, self.proposer.accept(slot))

    def _fill_abandoned_slots(self) -> None:
        """A vote left by a deposed leader holds up reads until its slot has been decided."""
        grants, members = self._replica.view.answering(), self._replica.membership.ids
        top = max([grant.floor for peer, grant in grants.items() if peer in members], default=0)
        for _ in range(min(top - self.proposer.released, WINDOW_SLOTS)):
            self._send(self.proposer.propose(NO_OP))

    # Handing over

    def hand_over(self, successor: str = "") -> None:
        """Finish the slots in flight, then have another node campaign at once."""
        self._successor = successor
        if not self.proposer.proposals:
            self.abdicate()

    def abdicate(self) -> None:
        successor = self._successor or self._best_successor()
        self.announcer.tell_now()
        self._replica.campaign.give_up()
        if successor:
            self._replica.send(successor, TakeOver(self.proposer.ballot))

    def _best_successor(self) -> str | None:
        replica = self._replica
        fit = {
            peer: grant.released
            for peer, grant in replica.view.answering().items()
            if grant.may_lead and peer != replica.id and peer in replica.membership.voters
        }
        return max(fit, key=fit.__getitem__, default=None)
