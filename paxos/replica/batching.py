"""At the leader: gathering entries into slots, stamping them, and pacing the pipeline."""

from collections import deque
from random import Random

from paxos.consensus.leader import WINDOW_SLOTS, Leader
from paxos.formats.entries import DATE, LAST_DATE, SIGNATURE_BYTES, Batch, Date
from paxos.limits import MAX_SLOT_WEIGHT
from paxos.machine.encoding import packer
from paxos.machine.executor import Executor
from paxos.replica.checkpoints import Checkpoints
from paxos.replica.turn import Turn

BATCH_BYTES = 2**19  # a single entry may be larger
WINDOW_BYTES = 4 * 2**20
QUEUE_BYTES = 64 * 2**20
# While a slot is in flight, the next one gathers entries until it is this old or this large.
GATHER_S = 0.002
GATHER_BYTES = 2**15
QUIET_BYTES = 2**12
DATE_DRIFT_S = 0.1


class Batcher:
    def __init__(
        self, executor: Executor, checkpoints: Checkpoints, turn: Turn, random: Random
    ) -> None:
        self._executor, self._checkpoints, self._turn = executor, checkpoints, turn
        self._random, self._pack = random, packer()
        self.stamped_at = turn.now()  # when this node applied the last stamp in the log
        self.serve(None)

    def serve(self, leader: Leader | None) -> None:
        """Begin afresh. What was queued is sent again by the nodes that took it in."""
        self._leader = leader
        self.queue: deque[tuple[bytes, int]] = deque()  # entries, with their weights
        self.quiet = True  # the last slot held one small entry, and none was in flight
        self._large: dict[int, bytes] = {}  # the entries in flight that fill a slot alone
        self._queued_bytes = 0
        self._weight = 0  # proposed since nothing was last in flight
        self._due_at: int | None = None  # the executor's `dues`, when the last was queued
        self._proposed_at = self._last_stamp = 0.0
        self._stamp_offset: float | None = None
        self._signature = self._random.randbytes(SIGNATURE_BYTES)

    def enqueue(self, entry: bytes, weight: int = 0) -> None:
        """An entry past the limit is dropped. The node that took it in sends it again."""
        if self._queued_bytes < QUEUE_BYTES and not (len(entry) > BATCH_BYTES and self._has(entry)):
            self.queue.append((entry, weight))
            self._queued_bytes += len(entry)
        self._turn.flush_soon()

    def propose(self) -> None:
        leader = self._leader
        if self._large and leader:
            self._large = {s: e for s, e in self._large.items() if s in leader.proposer.proposals}
        while self.queue and leader and self._may_propose(leader):
            if len(self.queue[0][0]) > BATCH_BYTES:
                self._large[leader.proposer.next_slot] = self.queue[0][0]
            leader.propose(self._next_batch(in_flight=bool(leader.proposer.proposals)))

    def tick(self) -> None:
        self.queue_due()
        if self.queue:
            self._turn.flush_soon()

    def queue_due(self) -> None:
        """Queue the machine's own command, if it has one and the last has been applied."""
        executor, leader = self._executor, self._leader
        outstanding = self._due_at == executor.dues or self._queued_bytes >= QUEUE_BYTES
        if leader and leader.ready and not outstanding and (entry := executor.due(self._stamp())):
            self._due_at = executor.dues
            self.enqueue(entry)

    def _has(self, entry: bytes) -> bool:
        """A repeat does no harm to the state, but on a slow link it would double the wait."""
        return entry in self._large.values() or any(entry == each for each, _ in self.queue)

    def _may_propose(self, leader: Leader) -> bool:
        if not leader.ready or self._checkpoints.congested:
            return False
        in_flight = leader.proposer.proposals
        if not in_flight:
            return True
        if self._weight >= MAX_SLOT_WEIGHT:  # congestion shows only once a slot is applied
            return False
        gather_s = GATHER_S + 2 * leader.timing.trip_s / WINDOW_SLOTS  # So the window lasts.
        if self._queued_bytes < GATHER_BYTES and self._turn.now() - self._proposed_at < gather_s:
            return False
        size = sum([len(proposal.value) for proposal in in_flight.values()])
        return len(in_flight) < WINDOW_SLOTS and size < WINDOW_BYTES

    def _next_batch(self, in_flight: bool) -> bytes:
        entries: list[bytes] = []
        size = weight = 0
        for entry, more in self.queue:
            too_heavy = more and weight + more > MAX_SLOT_WEIGHT
            if entries and (too_heavy or size + len(entry) > BATCH_BYTES):
                break
            entries.append(entry)
            size += len(entry)
            weight += more
        for _ in entries:
            self.queue.popleft()
        self._queued_bytes -= size
        self._proposed_at = self._turn.now()
        self._weight = self._weight + weight if in_flight else weight
        self.quiet = not in_flight and len(entries) == 1 and size < QUIET_BYTES
        after = max(self._last_stamp, self._executor.stamp)
        self._last_stamp = max(after, self._stamp())
        if self._executor.version > 1:
            date = self._turn.date()
            if abs(date - self._last_stamp - (self._executor.epoch or 0.0)) > DATE_DRIFT_S:
                entries.insert(0, self._pack(Date(DATE, min(max(0.0, date), LAST_DATE))))
        return self._pack(Batch(self._last_stamp, entries, after, self._signature))

    def _stamp(self) -> float:
        """Cluster time, which follows on from the last stamp in the log and never runs ahead."""
        if self._stamp_offset is None:
            self._stamp_offset = self._executor.stamp - self.stamped_at
        return self._stamp_offset + self._turn.now()
