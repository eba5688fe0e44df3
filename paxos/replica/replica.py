"""The replica: it hands each message to its role, and applies what the learner releases."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from random import Random
from typing import Any, Protocol

from attrs import define, evolve

from paxos.consensus import messages
from paxos.consensus.acceptor import PROMISE_BYTES, Acceptor
from paxos.consensus.ballot import NO_OP, Ballot
from paxos.consensus.coordinator import Coordinator
from paxos.consensus.grantor import Grantor
from paxos.consensus.learner import Learner
from paxos.consensus.membership import Member, Membership, is_membership
from paxos.consensus.messages import Accept, Accepted, Grant, Heartbeat, Message, Nack
from paxos.consensus.timing import DRIFT_MARGIN, Timing
from paxos.host import Clock
from paxos.machine.executor import Executor
from paxos.replica.admission import Admission, Done
from paxos.replica.agreement import Agreement
from paxos.replica.announcements import Listener
from paxos.replica.campaign import Campaign
from paxos.replica.catchup import CatchUp
from paxos.replica.checkpoints import Checkpoints
from paxos.replica.donor import Donor
from paxos.replica.leader import Leader
from paxos.replica.reads import Reads
from paxos.replica.routing import Router
from paxos.replica.scrubber import keep_scrubbing
from paxos.replica.strangers import is_plausible
from paxos.replica.view import View
from paxos.storage.disk import Damage
from paxos.storage.log import AcceptorLog
from paxos.storage.state import State

_NEWS = (messages.LeaseRequest, Grant)  # All that passes between replicas whose logs differ.


class Peers(Protocol):
    def send(self, ids: Iterable[str], message: Message) -> None: ...
    def backlogged(self, identity: str, /) -> bool: ...
    def update(self, membership: Membership) -> None: ...


@define
class _Unsent:
    """A Promise or Accepted that waits for its sync."""

    to: str
    reply: messages.Promise | Accepted


class Replica:
    def __init__(
        self,
        me: Member,
        founders: Membership,
        start_line: Collection[str],
        cluster_id: str,
        restored_at: int,
        longest_term_s: float,
        log: AcceptorLog,
        state: State,
        executor: Executor,
        peers: Peers,
        clock: Clock,
        random: Random,
        timing: Timing,
    ) -> None:
        """`start_line` has the names in this node's --cluster, if it was given one."""
        self.me, self.id, self.cluster_id = me, me.id, cluster_id
        self.start_line = start_line
        self.founders, self.restored_at = founders, restored_at
        self.log, self.state, self.executor = log, state, executor
        self.peers, self.clock, self.random, self.timing = peers, clock, random, timing
        self.counters: Counter[str] = Counter()
        self.elections: deque[dict[str, Any]] = deque(maxlen=20)
        self.on_applied: list[Callable[[], object]] = []
        self.on_new_leader: list[Callable[[], object]] = []
        self.stopping = self._stopped = False
        self._unsent: list[_Unsent] = []
        self._flush_due = False
        self._load()

        self.acceptor = Acceptor(log, Ballot(*log.promised), log.released, log.votes)
        self.learner = Learner(self.acceptor)
        self.grantor = Grantor(timing.term_s, longest_term_s, clock.now())
        self.coordinator = Coordinator(self.membership.voters, executor.applied, random)
        self.leader: Leader | None = None
        self.view = View(self)
        self.campaign = Campaign(self)
        self.router = Router(self)
        self.reads = Reads(self)
        self.admission = Admission(self)
        self.checkpoints = Checkpoints(self)
        self.catch_up = CatchUp(self)
        self.donor = Donor(self)
        self.listener = Listener(self)
        self.agreement = Agreement(self)
        self._handlers: dict[type, Callable[[str, Any], None]] = {
            messages.Prepare: self._handle_prepare,
            messages.Accept: self._handle_accept,
            messages.Released: self._handle_released,
            messages.Heartbeat: self._handle_heartbeat,
            messages.LeaseRequest: self._handle_lease_request,
            messages.Grant: self._handle_grant,
            messages.Invalidate: self._handle_invalidate,
            messages.Accepted: self._handle_accepted,
            messages.Invalidated: self._handle_invalidated,
            messages.Hurry: self._handle_hurry,
            messages.PreVote: self.campaign.handle_pre_vote,
            messages.PreVoted: self.campaign.handle_pre_voted,
            messages.Promise: self.campaign.handle_promise,
            messages.Nack: self.campaign.handle_nack,
            messages.TakeOver: self.campaign.handle_take_over,
            messages.Forward: self.router.handle_forward,
            messages.ChangeRequest: self.router.handle_change_request,
            messages.Fetch: self.donor.handle_fetch,
            messages.FetchChunk: self.donor.handle_fetch_chunk,
            messages.Fetched: self.catch_up.handle_fetched,
            messages.Trimmed: self.catch_up.handle_trimmed,
            messages.Chunk: self.catch_up.handle_chunk,
        }

    # Life cycle

    def start(self, loaded: Callable[[], object]) -> None:
        """It votes at once. The rest waits for the state's check, and then `loaded` is told."""

        def checked() -> None:
            self.agreement.restart()
            self.apply(self._logged_since_checkpoint())
            loaded()
            self.campaign.start()
            for store in (self.state, self.log):
                keep_scrubbing(store.scrub, self.later)

        self.peers.update(self.membership)
        self.state.check(checked)
        self._tick()

    def hand_over(self, done: Callable[[], object]) -> None:
        """Stop leading and asking for leases, but keep answering until the last one has run out."""
        self.stopping = True
        if self.leader:
            self.leader.hand_over()
        alone = len(self.membership.members) == 1
        self.later(0 if alone else self.timing.term_s * (1 + 2 * DRIFT_MARGIN), done)

    def stop(self) -> None:
        self._stopped = True
        self.catch_up.stop()
        self.donor.stop()

    def later(self, delay_s: float, callback: Callable[[], object]) -> None:
        self.clock.call_later(delay_s, lambda: self._stopped or callback())

    def _tick(self) -> None:
        self.later(self.timing.heartbeat_s, self._tick)
        self.listener.tick()
        self.campaign.tick()
        if self.leader:
            self.leader.tick()
        for part in (self.reads, self.router, self.admission, self.catch_up, self.donor):
            part.tick()
        self.agreement.judge()
        self.checkpoints.tick()
        self.log.tick()

    # What the node and its clients call

    @property
    def refusal(self) -> str | None:
        """Why this node serves no data, if it does not."""
        return self.absence or self.agreement.objection or None

    @property
    def absence(self) -> str | None:
        """Why it serves not even an operator."""
        if not self.state.checked:
            return f"node {self.me.name} is checking its data"
        if self.stopping:
            return f"node {self.me.name} is stopping"
        if self.me.type == "witness":
            return f"node {self.me.name} is a witness, and holds no data"
        if self.id in self.membership.retired:
            return f"node {self.me.name} has been removed from the cluster"
        return None if self.member else f"node {self.me.name} is still joining the cluster"

    @property
    def may_apply(self) -> bool:
        return self.state.checked and not self.checkpoints.congested

    def status(self) -> dict[str, Any]:
        return self.view.status()

    def admit(self, member: Member) -> str | None:
        return self.admission.admit(member)

    def admin(self, verb: str, name: str, done: Done) -> None:
        self.admission.request(verb, name, done)

    def connected(self, peer: str) -> None:
        self.reads.ask([peer])
        if self.leader:
            self.leader.connected(peer)

    def hearing(self, peer: str) -> None:
        """A large frame is on its way in, with any heartbeat stuck behind it."""
        self.campaign.hearing(peer)

    # Messages

    def receive(self, sender: str, message: Message) -> None:
        if self._stopped or (sender in self.agreement.forked and type(message) not in _NEWS):
            return
        if sender in self.membership.ids or is_plausible(message, self.acceptor):
            self._handlers[type(message)](sender, message)

    def send(self, to: str, message: Message) -> None:
        self.broadcast((to,), message)

    def broadcast(self, to: Collection[str], message: Message) -> None:
        """Peers come first, so that their disks work while ours does."""
        to_self = self.id in to
        if others := len(to) - to_self:
            self.counters["peer_messages"] += others
            self.peers.send(to, message)
        if to_self:
            self.receive(self.id, message)

    def other_acceptors(self) -> list[str]:
        return [peer for peer in self.membership.acceptors if peer != self.id]

    def flush_soon(self) -> None:
        """All that arrives in one turn of the event loop shares a slot, a round and a sync."""
        if not self._flush_due:
            self._flush_due = True
            self.clock.call_later(0, self._flush)

    def _flush(self) -> None:
        if self._stopped:
            return
        if self.leader:
            self.leader.flush()
        self._flush_due = False
        self.router.flush()
        self.reads.flush()
        if self._unsent:
            unsent, self._unsent = self._unsent, []
            # A busy leader has its clients to attend to meanwhile.
            wait = not self.leader or self.leader.quiet
            self.log.sync(partial(self._send_synced, unsent), wait)
        if not self._stopped:
            self.listener.apply_if_due()

    # As acceptor

    def _handle_prepare(self, proposer: str, prepare: messages.Prepare) -> None:
        reply = self.acceptor.handle_prepare(prepare)
        if not isinstance(reply, Nack):
            self.campaign.promised(prepare.ballot)
            if self.me.type == "witness":
                # It has no state to give in place of skipped slots, but it may have the last vote.
                through, held = self.log.passed(prepare.first, PROMISE_BYTES)
                passed = [(slot, ballot or prepare.ballot, value) for slot, ballot, value in held]
                reply = evolve(reply, passed_through=through, passed=tuple(passed))
        self._reply_when_synced(proposer, reply)

    def _handle_accept(self, proposer: str, accept: Accept) -> None:
        if self._unsent:  # a burst: what was put off takes up room
            self.listener.apply_if_due()
        if self.checkpoints.congested:
            return
        if reply := self.acceptor.handle_accept(accept):
            self.reads.pending_changed()
            self._reply_when_synced(proposer, reply)
        if isinstance(reply, Accepted) and proposer != self.id:
            self.campaign.follow(accept.ballot)
            self.listener.handle_accept(accept)

    def _reply_when_synced(self, to: str, reply: messages.Promise | Accepted | Nack) -> None:
        if isinstance(reply, Nack):
            self.send(to, reply)
        else:
            self._unsent.append(_Unsent(to, reply))
            self.flush_soon()

    def _send_synced(self, synced: list[_Unsent]) -> None:
        for unsent in synced:
            if isinstance(unsent.reply, Accepted):
                self._send_accepted(unsent.to, unsent.reply)
            elif not self._stopped:
                self.send(unsent.to, unsent.reply)

    def _send_accepted(self, to: str, reply: Accepted) -> None:
        now = self.clock.now()
        if now < self.grantor.silent_until:
            self.later(self.grantor.silent_until - now, lambda: self._send_accepted(to, reply))
        elif not self._stopped:
            self.send(to, Accepted(reply.ballot, reply.slot, self.grantor.holders(now)))

    def _handle_heartbeat(self, leader: str, heartbeat: Heartbeat) -> None:
        if heartbeat.ballot < self.acceptor.promised:
            self.send(leader, Nack(heartbeat.ballot, self.acceptor.promised))
        elif self.campaign.follow(heartbeat.ballot):
            self.grantor.roster = heartbeat.roster
            self.learn(heartbeat.ballot, heartbeat.released)

    def _handle_lease_request(self, holder: str, request: messages.LeaseRequest) -> None:
        now = self.clock.now()
        self.view.askers[holder] = None
        grant = Grant(
            request.tag,
            self.grantor.grant(holder, request, now),
            self.acceptor.released,
            floor=self.acceptor.top,
            leader=self.campaign.leader(),
            checkpointed=self.state.checkpointed,
            leased=self.coordinator.leased(now),
            may_lead=self.campaign.eligible(),
            eager=self.listener.eager_ticks > 0,
            durable=self.log.durable if self.state.checked else 0,
            log_after=self.log.first - 1,
            founders=self.admission.founders,
            digests=self.agreement.digests(),
            verdict=self.agreement.verdict(holder),
        )
        self.send(holder, grant)

    # As proposer

    def _handle_accepted(self, acceptor: str, accepted: Accepted) -> None:
        if self.leader:
            self.leader.handle_accepted(acceptor, accepted)

    def _handle_invalidated(self, holder: str, invalidated: messages.Invalidated) -> None:
        if self.leader:
            self.leader.handle_invalidated(holder, invalidated)

    def _handle_hurry(self, follower: str, hurry: messages.Hurry) -> None:
        if self.leader and follower in self.membership.acceptors:
            self.leader.announcer.handle_hurry(follower, hurry)

    # As coordinator

    def _handle_grant(self, voter: str, grant: Grant) -> None:
        self.agreement.handle_grant(voter, grant)
        if voter in self.agreement.forked:
            return
        self.view.handle_grant(voter, grant)
        self.coordinator.handle_grant(voter, grant)
        self.reads.wake()
        if self.leader:
            self.leader.announcer.handle_grant(voter, grant)

    def _handle_invalidate(self, leader: str, invalidate: messages.Invalidate) -> None:
        self.send(leader, self.coordinator.handle_invalidate(invalidate))

    # As learner

    def _handle_released(self, leader: str, released: messages.Released) -> None:
        self.learn(released.ballot, released.through)

    def learn(self, ballot: Ballot, through: int) -> None:
        self.learner.handle_announcement(ballot, through)
        self.apply_announced()

    def apply_announced(self) -> None:
        self.listener.put_off_bytes = 0
        if self.learner.behind and self.may_apply:
            self.apply(self.learner.from_votes())
            if self.learner.behind:
                self.catch_up.fetch()

    def apply(self, released: Iterable[tuple[int, bytes]]) -> None:
        before, membership = self.executor.applied, self.membership
        for slot, value in released:
            self.reads.pending_changed()
            self.checkpoints.applied_bytes += len(value)
            if is_membership(value):
                self.executor.membership = value
                self._adopt(Membership.decode(value))
                value = NO_OP
            self.executor.apply(slot, value)
            self.agreement.applied(slot)
            if value:
                self._stamped_at = self.clock.now()
        if self.executor.applied > before:
            self._advanced(membership)

    def installed(self, slot: int) -> None:
        """A snapshot has replaced the state."""
        membership = self.membership
        self.acceptor.skip(slot)
        self.reads.pending_changed()
        self._load()
        self.agreement.restart()
        self._advanced(membership)
        self.router.resubmit()  # the results of our clients' writes may be inside it

    def cluster_time(self) -> float:
        """Seconds that follow on from the last stamp in the log, and never run ahead of it."""
        return self.executor.stamp + self.clock.now() - self._stamped_at

    def _advanced(self, earlier: Membership) -> None:
        self.agreement.advanced()
        self.coordinator.advance(self.executor.applied, self.membership.voters)
        if self.membership is not earlier and self.membership != earlier:
            self.peers.update(self.membership)
            self.admission.changed(earlier)
            self.campaign.voters_changed()
        self.reads.wake()
        for callback in self.on_applied:
            callback()
        self.donor.wake()
        self.campaign.try_to_lead()
        self.checkpoints.consider()

    def _load(self) -> None:
        self.executor.load(self.cluster_id, self.restored_at)
        self._stamped_at = self.clock.now()
        stored = self.executor.membership
        self._adopt(Membership.decode(stored) if stored else self.founders)

    def _adopt(self, membership: Membership) -> None:
        self.membership = membership
        self.member = membership.get(self.id)

    def _logged_since_checkpoint(self) -> Iterator[tuple[int, bytes]]:
        while (first := self.executor.applied + 1) <= self.acceptor.released:
            values = self.log.read(first, 2**20)
            if not values:
                raise Damage(f"the log lacks slot {first}, which follows the checkpoint")
            yield from enumerate(values, first)
