"""The replica: it builds its parts, joins them to the participant, and ticks them."""

from collections.abc import Callable, Collection
from functools import partial
from random import Random
from typing import Any, NamedTuple

from paxos.consensus.acceptor import Acceptor
from paxos.consensus.ballot import Ballot
from paxos.consensus.delays import FORGOTTEN_S, LONGEST, DelayMeter
from paxos.consensus.grantor import Grantor
from paxos.consensus.membership import Member, Membership
from paxos.consensus.messages import Accept, Fetched, Grant, LeaseRequest, Message, Report
from paxos.consensus.participant import Participant
from paxos.consensus.timing import DRIFT_MARGIN, Timing
from paxos.consensus.voter import Voter
from paxos.host import Logger, NodeClock
from paxos.machine.executor import Executor
from paxos.replica.admission import Admission
from paxos.replica.applier import Applier
from paxos.replica.arrivals import Arrivals
from paxos.replica.batching import Batcher
from paxos.replica.catchup import CatchUp
from paxos.replica.catchup_server import CatchUpServer
from paxos.replica.checkpoints import Checkpoints
from paxos.replica.divergence import DivergenceCheck
from paxos.replica.lease_limit import LeaseLimit, Record
from paxos.replica.routing import Router
from paxos.replica.scrubber import keep_scrubbing
from paxos.replica.space import Space
from paxos.replica.status import Elections, member_row
from paxos.replica.strangers import is_plausible
from paxos.replica.turn import Observer, Peers, Turn
from paxos.storage.log import AcceptorLog

Handler = Callable[[str, Any], None]  # Of a sender and its message.

PUT_OFF_BYTES = 4096  # Where nobody waits, small slots are applied several at once.
_SLOT_BYTES = 256


class Origin(NamedTuple):
    """What the data folder and the start line say of this replica."""

    me: Member
    founders: Membership
    start_line: Collection[str]  # The names in its --cluster, if it was given one.
    cluster_id: str
    restored_at: int
    longest_lease_s: float  # that it may have granted before this start
    record_lease: Record


class Replica:
    def __init__(
        self,
        origin: Origin,
        log: AcceptorLog,
        executor: Executor,
        peers: Peers,
        clock: NodeClock,
        random: Random,
        timing: Timing,
        logger: Logger,
        observer: Observer | None = None,
    ) -> None:
        self.origin, self.me, self.id = origin, origin.me, origin.me.id
        self.log, self.executor, self.state = log, executor, executor.state
        self._peers, self._logger, tuning = peers, logger, self.state.tuning
        self.turn = turn = Turn(self.id, clock, peers, observer)
        turn.on_propose, turn.on_flush = self._propose, self._flush
        executor.on_due_failed = self._due_failed
        self.clock, self.counters = clock, turn.counters
        self.elections = Elections(self.id, turn.now)
        self.stopping = self._was_leased = False
        self._put_off_bytes = 0  # of the Accepts whose news is yet to be acted on

        voter = Voter(
            Acceptor(log, Ballot(*log.promised), log.released, log.votes, tuning.promise_bytes),
            Grantor(timing.lease_s, origin.longest_lease_s, clock.now()),
            turn,
            partial(log.passed, max_bytes=tuning.passed_bytes)
            if self.me.type == "witness"
            else None,
        )
        recorded_s = max(origin.longest_lease_s, timing.lease_s)
        self._lease_limit = LeaseLimit(
            voter.grantor, timing, turn, origin.record_lease, recorded_s, clock.now()
        )
        self._meter = DelayMeter()
        membership = self._load()
        self.paxos = paxos = Participant(
            self.me, membership, executor.applied, voter, timing, tuning, random, turn, self
        )
        self.divergence = divergence = DivergenceCheck(paxos, executor, turn, logger)
        self.catch_up_server = server = CatchUpServer(paxos, log, executor, divergence, turn)
        self.checkpoints = checkpoints = Checkpoints(
            paxos, log, executor, server.pinned, turn, random
        )
        self.space = Space(paxos, executor, log, checkpoints, turn, logger)
        self._batcher = batcher = Batcher(executor, checkpoints, turn, random)
        self.router = Router(paxos, batcher, turn)
        self._applier = applier = Applier(
            paxos, executor, checkpoints, divergence, batcher, turn, self._load, self._advanced
        )
        newcomer = not origin.founders.get(self.id)
        self._arrivals = arrivals = Arrivals(paxos, turn)
        self.catch_up = CatchUp(
            paxos,
            executor,
            applier,
            checkpoints,
            self.router,
            arrivals,
            newcomer,
            turn,
            random,
            logger,
        )
        self.admission = Admission(
            paxos, self.router, divergence.differs, origin.start_line, turn, logger
        )
        if observer:
            observer.created(self)

    # Life cycle

    def start(self, loaded: Callable[[], object]) -> None:
        """It votes at once. The rest waits for the state's check, and then `loaded` is told."""

        def checked() -> None:
            self._applier.replay(self.log)
            loaded()
            self.paxos.serving = not self.stopping
            if self.paxos.membership.voters == (self.id,):
                self.paxos.canvass()
            for store in (self.state, self.log):
                keep_scrubbing(store.scrub, self.turn.later, self.state.tuning.scrub_rest_s)

        self._peers.update(self.paxos.membership)
        self.state.check(partial(self.turn.run, checked))
        self.turn.run(self._tick)

    def hand_over(self, done: Callable[[], object]) -> None:
        """Stop leading and asking for leases, but keep answering until the last one has run out."""
        self.stopping, self.paxos.serving = True, False
        self.turn.run(self.paxos.hand_over)
        alone = len(self.paxos.membership.members) == 1
        self.turn.later(0 if alone else self.paxos.timing.lease_s * (1 + 2 * DRIFT_MARGIN), done)

    def stop(self) -> None:
        self.turn.stopped = True
        self.catch_up.stop()
        self.catch_up_server.stop()

    def _load(self) -> Membership:
        origin = self.origin
        self.executor.load(origin.cluster_id, origin.restored_at, origin.founders.version)
        stored = self.executor.membership
        return Membership.decode(stored) if stored else origin.founders

    # What the node and the group ask

    @property
    def refusal(self) -> str | None:
        """Why this node serves no data, if it does not."""
        return self.absence or self.divergence.objection or None

    @property
    def absence(self) -> str | None:
        """Why it serves not even an operator."""
        if not self.state.checked:
            return f"node {self.me.name} is checking its data"
        if self.stopping:
            return f"node {self.me.name} is stopping"
        if self.me.type == "witness":
            return f"node {self.me.name} is a witness, and holds no data"
        if self.id in self.paxos.membership.retired:
            return f"node {self.me.name} has been removed from the cluster"
        return None if self.paxos.member else f"node {self.me.name} is still joining the cluster"

    def admit(self, member: Member, newest: int) -> str | None:
        """Returns why a newcomer cannot be let in, if it cannot."""
        old = self.paxos.membership.named(member.name)
        gone = old and old.id not in (member.id, *self.paxos.detector.answering())
        if old and gone and old.address == member.address:
            self.divergence.forget(old.id)
        return self.admission.admit(member, newest) if self.state.checked else self.absence

    def status(self) -> dict[str, Any]:
        leader = self.paxos.membership.get(self.router.leader())
        return {
            "leader": leader.name if leader else None,
            "ballot": self.paxos.election.ballot.round,
            "node": self.me.name,
            "counters": dict(self.counters),
            "cluster_id": self.origin.cluster_id,
            "version": self.paxos.membership.version,
            "settled": self.admission.settled,
            "members": [
                member_row(self.paxos, m, self.space.usage) for m in self.admission.shown()
            ],
            "elections": self.elections.rows(),
            "keys": self.space.keys,
            "warning": self.space.warning(),
        }

    # Messages. `net/roles.py` picks the handler, and most go straight to the participant.

    def receive(self, handler: Handler, sender: str, message: Message) -> None:
        """To be run as a step."""
        if sender in self.divergence.forked and type(message) not in (LeaseRequest, Grant):
            return  # Only reports pass between replicas whose logs differ.
        member = sender in self.paxos.membership.ids
        if member or is_plausible(message, self.paxos.acceptor, self.executor):
            if self.turn.observer:
                self.turn.observer.receiving(message, partial(handler, sender, message))
            else:
                handler(sender, message)

    def handle_accept(self, proposer: str, accept: Accept) -> None:
        if proposer == self.id or not self._arrivals.holds(proposer, accept):
            self._accept(proposer, accept)

    def _accept(self, proposer: str, accept: Accept) -> None:
        if self.paxos.voter.held:  # In a burst, applying first keeps the acceptor from filling up.
            self._apply_if_due()
        # The batcher's window bounds our own. If we dropped one, fetching it would depose us.
        has_room = proposer == self.id or not self.checkpoints.congested
        if has_room and self.paxos.handle_accept(proposer, accept):
            self._put_off_bytes += len(accept.value) + _SLOT_BYTES
            if self.paxos.eager:
                self._apply_released()

    def handle_grant(self, voter: str, grant: Grant) -> None:
        if (asked_at := self.paxos.coordinator.asked_at(grant.tag)) is not None:
            self._meter.round_trip(voter, self.turn.now() - asked_at)
        if won := grant.report.won:
            self.elections.hear(voter, *won)
        self.divergence.handle_report(voter, grant.report)
        if voter not in self.divergence.forked:
            self.paxos.handle_grant(voter, grant)
        for held in self._arrivals.due():
            self._accept(*held)

    def connected(self, peer: str, for_values: bool) -> None:
        self.paxos.connected(peer, for_values)
        if for_values and peer == self.router.leader():
            self.router.resubmit()

    def hearing(self, peer: str, busy_since: float, frame_since: float, accepts: bool) -> None:
        """Part of a frame has come, on a link that may be the one for Accepts."""
        election, now = self.paxos.election, self.turn.now()
        self._meter.receiving(now - frame_since, now - busy_since if accepts else 0.0, now)
        # It may be this node that was too busy to listen, so the leader gets longer than usual.
        if peer == election.leader(now - self.paxos.timing.election_s):
            election.hear_leader(election.ballot, now)
            if accepts:
                self._arrivals.hear_part()

    # What the participant reports, as its `Owner`

    def released(self) -> None:
        self.turn.post(self._carry_on_leading if self.paxos.leader else self._apply_released)

    def deduced(self, fetched: Fetched) -> None:
        self.turn.post(self.catch_up.handle_fetched, "", fetched)

    def fetch(self, source: str) -> None:
        self.catch_up.fetch(source)

    def role_changed(self, why: str) -> None:
        self._batcher.serve(self.paxos.leader)
        if why:
            self._logger.warn(why)

    def leader_changed(self, old: Ballot, new: Ballot) -> None:
        member = self.paxos.membership.get(new.node)
        name = member.name if member else new.node
        self.counters["elections"] += new.node != old.node
        self.elections.add(new, name)
        self._logger.info("{name} leads, with ballot {round}", name=name, round=new.round)
        self.router.resubmit()

    def complete(self, asker: str, report: Report) -> Report:
        return report._replace(
            checkpointed=self.state.checkpointed,
            durable=self.log.durable if self.state.checked else 0,
            log_after=self.log.first - 1,
            founders=self.admission.founders,
            digests=self.divergence.digests(),
            verdict=self.divergence.verdict(asker),
            version=self.executor.newest,
            delays=self._meter.own,
            receiving=self._arrivals.receiving,
            usage=self.space.usage,
            won=self.elections.won(),
        )

    def touched_by(self, value: bytes) -> set[str] | None:
        return self.executor.touched(value)

    # Steps

    def _propose(self) -> None:
        if leader := self.paxos.leader:
            self._batcher.propose()
            leader.announcer.tell_soon()

    def _flush(self) -> None:
        paxos, voter = self.paxos, self.paxos.voter
        self.router.flush()
        if paxos.reads.round_wanted:
            paxos.reads.round_wanted = False
            self.counters["read_rounds"] += 1
            paxos.ask_for_grants(paxos.membership.voters)
        if voter.held:
            # Only a quiet node waits for the disk. A busy leader has clients to attend to.
            synced = partial(self.turn.run, voter.synced, voter.begin_sync())
            self.log.sync(synced, wait=self._batcher.quiet)
        if self._put_off_bytes:
            self.turn.post(self._apply_if_due)  # After the replies, which the leader awaits.

    def _carry_on_leading(self) -> None:
        # Applying takes a while, and the followers could be working meanwhile.
        self._batcher.propose()
        if self.paxos.leader and not self.executor.waiting:  # The writers are at other nodes.
            self.paxos.leader.announcer.tell_soon()
        self._apply_released()
        if self._batcher.queue:
            self.turn.flush_soon()
        elif self.paxos.leader:
            self.paxos.leader.announcer.tell_soon()

    def _apply_if_due(self, least_bytes: int = PUT_OFF_BYTES) -> None:
        due = self._put_off_bytes >= (1 if self.paxos.eager else least_bytes)
        if due and not self.paxos.leader:  # A leader applies only what it has released.
            self._apply_released()

    def _apply_released(self) -> None:
        self._put_off_bytes, learner = 0, self.paxos.learner
        if learner.behind and self._applier.may_apply:
            self._applier.apply(learner.from_votes())
            if learner.behind:
                self.catch_up.fetch()

    def _advanced(self, earlier: Membership) -> None:
        membership = self.paxos.membership
        if membership is not earlier and membership != earlier:
            self._peers.update(membership)
            self.admission.changed(earlier)
        self.catch_up_server.wake()

    def _tick(self) -> None:
        paxos = self.paxos
        self.turn.later(paxos.timing.heartbeat_s, self._tick)
        self._adapt()
        self._apply_if_due(1)  # Or catch-up would take these slots for missed, and fetch them.
        paxos.stalled, leader = self.checkpoints.stalled(), paxos.leader
        staying = leader and leader.successor is None
        if paxos.stalled and leader and staying and leader.best_successor(paxos.membership):
            self._logger.warn("Handing over leadership: the disk has stalled")
            paxos.hand_over()
        if self.executor.watching:
            paxos.hurry()
        paxos.tick()
        self._was_leased, was_leased = paxos.reads.leased(), self._was_leased
        if was_leased and not self._was_leased and not self.refusal:
            self.counters["lease_losses"] += 1
            self._logger.warn("Lost the read lease: reads ask a majority until it is back")
        if self.state.checked:
            self.admission.tick()
        for part in (self._batcher, self.router, self.catch_up, self.catch_up_server):
            part.tick()
        self.divergence.judge()
        self.space.tick()
        self.checkpoints.tick()
        self.log.tick()

    def _adapt(self) -> None:
        paxos, membership = self.paxos, self.paxos.membership
        reports = paxos.detector.answering(FORGOTTEN_S)
        if paxos.member:  # A far read-only replica is no reason for the voters to slow down.
            reports = {peer: reports[peer] for peer in membership.acceptors if peer in reports}
        syncs_s = self.log.syncs_s
        delays = self._meter.tick(reports, membership.voters, sorted(syncs_s)[1], self.turn.now())
        paxos.timing.adapt(delays, min(max(syncs_s[-1], self.log.stalled_s()), LONGEST.sync_s))
        self._lease_limit.tick()

    def _due_failed(self, error: Exception) -> None:
        self.executor.on_due_failed = lambda error: None  # Once is enough.
        self._logger.error("The state machine's due() raised {kind}", kind=type(error).__name__)
