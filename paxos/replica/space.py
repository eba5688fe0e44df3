"""Room on the disks: when to warn, when to refuse growth, and when to give space back."""

from collections import deque
from collections.abc import Callable
from math import inf

from paxos import limits
from paxos.consensus.messages import Room, Usage
from paxos.consensus.participant import Participant
from paxos.host import Logger
from paxos.limits import MIB
from paxos.machine.executor import Executor
from paxos.replica.checkpoints import Checkpoints
from paxos.replica.turn import Turn
from paxos.storage.address_space import map_bytes
from paxos.storage.lmdb_backend import MAP_BYTES
from paxos.storage.log import AcceptorLog
from paxos.storage.reserve import LOG_SHARE_BYTES, Volume
from paxos.storage.state import Snapshot

BUSY_S = 10.0  # Checkpoints this recent show how many free pages the writes need.
REST_S = 10.0  # between two rewrites, at least
CRAMPED_S = 30.0  # before a snapshot that did not fit is tried again; it may have shrunk
REST_FACTOR = 10  # So rewrites take up no more than a tenth of the time.


class Space:
    def __init__(
        self,
        paxos: Participant,
        executor: Executor,
        log: AcceptorLog,
        checkpoints: Checkpoints,
        turn: Turn,
        logger: Logger,
    ) -> None:
        self._paxos, self._state, self._disk = paxos, executor.state, log.disk
        self._machine, self._log = executor.machine, log
        self._checkpoints, self._turn, self._logger = checkpoints, turn, logger
        self.usage = Usage()
        self.refusal = ""  # Why the cluster takes no more data, if it does not.
        self.on_refusal: Callable[[str], object] = lambda reason: None
        self._free_before: dict[Snapshot, int] = {}
        self._churns: deque[tuple[float, int]] = deque()  # When, and how many bytes.
        self._slot, self._needed_bytes = self._state.checkpointed, 0
        self._cramped_until, self._wanted_bytes = -inf, 0
        self._rewrite_at = self._failed_at = self._filled_at = -inf
        self._filling = self._closing = self._map_bound = self._starved = False

    @property
    def keys(self) -> int | None:
        """How many documents this replica holds, if it knows."""
        return None if self._machine is None else self._machine.key_count()

    def warning(self) -> str | None:
        """The worst that is known of any member's disk, if it needs attention."""
        if self.refusal:
            return self.refusal
        names = self._members_at(Room.LOW)
        return f"the disk of {names} is nearly full" if names else None

    def tick(self) -> None:
        state, volume = self._state, self._disk.volume()
        most = map_bytes(MAP_BYTES)  # A process with little address space can fill its map first.
        free = max(0, min(volume.free, most - state.sizes.file))
        self._map_bound = free < volume.free
        volume = Volume(min(volume.total, most), free, volume.reserved)
        margin = min(limits.DISK_MARGIN_BYTES, volume.total // 4)
        room = self._room(volume, margin)
        self._checkpoints.cramped = self._cramped(volume)
        self._judge(volume, room, margin)
        self._checkpoints.tight = self.usage.room == Room.FULL
        # With nothing left to write into, waiting keeps reads going where a failure would not.
        self._checkpoints.exhausted = volume.free + volume.reserved < min(2 * MIB, margin // 16)
        if state.checked:
            self._limit_snapshots(volume.free, room, margin)
            self._consider_rewrite(volume, margin)
            self._fill_reserve(volume, margin)
            if self._machine is not None:
                self._machine.count_more_keys()
        names = self._members_at(Room.FULL)
        refusal = names and (
            f"the disk of {names} is full, so the cluster takes no more data: make room there, "
            "or delete documents and lower the retention"
        )
        if refusal != self.refusal:
            self.refusal = refusal
            self.on_refusal(refusal)

    def _room(self, volume: Volume, margin: int) -> int:
        """How much more data fits before growth is refused."""
        state = self._state
        # Pages that were free as the file grew are those that checkpoints need to work in.
        if state.sizes.file > self.usage.file_bytes > 0 and self.usage.room != Room.FULL:
            self._needed_bytes = min(state.reusable_bytes, margin // 2)
        in_file = max(state.reusable_bytes - self._needed_bytes, 0) - state.unsaved_bytes
        # The log cannot use those pages, so some of the margin must lie outside the file.
        outside = volume.free + volume.reserved + min(in_file, 0) - margin // 4
        if (state.rewriting or self._closing) and self.usage.room != Room.FULL:
            return outside  # The second file is no reason to refuse, since one will soon go.
        return min(volume.free + in_file - margin, outside)

    def _cramped(self, volume: Volume) -> bool:
        """Whether a snapshot has just failed to fit, and would again."""
        state, now = self._state, self._turn.now()
        if state.unfit_bytes:  # Rows take more room in the file than in a chunk.
            self._cramped_until, self._wanted_bytes = now + CRAMPED_S, 3 * state.unfit_bytes
            state.unfit_bytes = 0
        return now < self._cramped_until and volume.free < self._wanted_bytes

    def _judge(self, volume: Volume, room: int, margin: int) -> None:
        before, low = self.usage.room, min(limits.DISK_WARNING_BYTES, volume.total // 8)
        leeway = margin // 16  # So that a disk on the line does not cross it at every tick.
        if not volume.total:  # The file system does not say.
            level = Room.AMPLE
        elif self._state.starved or room < (leeway if before == Room.FULL else 0):
            level = Room.FULL
        else:
            short = room < low + (leeway if before else 0) or self._checkpoints.cramped
            level = Room.LOW if short else Room.AMPLE
        if self._state.starved and not self._starved:
            self._logger.warn("A checkpoint does not fit; deleting may not help, so make room")
        self._starved = self._state.starved
        self.usage = Usage(level, volume.free, *self._state.sizes)
        if level != before:
            words = {Room.AMPLE: "has room again", Room.LOW: "is nearly full", Room.FULL: "is full"}
            log = self._logger.warn if level else self._logger.info
            what = "address space for the state (ulimit -v)" if self._map_bound else "disk"
            free = volume.free // MIB
            log("The {what} {how}: {free} MiB are free", what=what, how=words[level], free=free)
            if level == Room.FULL:
                self._log.drop_spares()

    def _members_at(self, level: int) -> str:
        """One that is down has no say, or a full disk that stopped it would stop all writes."""
        paxos = self._paxos
        reports = paxos.detector.answering(paxos.timing.patience_s)
        usages = {peer: report.usage for peer, report in reports.items()} | {paxos.id: self.usage}
        return ", ".join(
            member.name
            for member in paxos.membership.members
            if (usage := usages.get(member.id)) and usage.room == level
        )

    def _limit_snapshots(self, free: int, room: int, margin: int) -> None:
        """A reader keeps old pages and the log. It must not be why writes are refused."""
        self._free_before = {each: self._free_before.get(each, free) for each in self._state.lent}
        for snapshot, before in self._free_before.items():
            if room < margin // 4 and before - free > margin // 4:
                self._logger.warn("Dropped a snapshot that was being read: the disk is too full")
                snapshot.close()

    def _consider_rewrite(self, volume: Volume, margin: int) -> None:
        state, now = self._state, self._turn.now()
        working = self._working_bytes(now)
        if state.rewriting or now < self._failed_at + REST_S:
            return
        file, used = state.sizes
        slack, unused = 2 * state.tuning.checkpoint_bytes, file - used
        # The copy needs its size, and the node needs room to work meanwhile.
        spare = volume.free - state.unsaved_bytes - used - used // 8
        reserved = max(volume.reserved - LOG_SHARE_BYTES, 0)
        if min(state.pinned_bytes, unused) > max(used // 4, slack):
            # The reader keeps the old file to itself, and that stops growing.
            due = spare > margin + margin // 2
        elif now < self._rewrite_at:
            due = False
        elif self.usage.room == Room.FULL:
            due = unused > max(used, slack) // 8 and spare + reserved > MIB and not state.starved
        else:
            fits = spare + reserved > min(margin // 2, used + MIB)
            due = unused > max(used // 2, slack) + working and fits
        if due:
            state.rewrite(lambda error: self._rewritten(error, file, now))

    def _working_bytes(self, now: float) -> int:
        """The free pages that the writes need. LMDB reuses one only some checkpoints later."""
        state, churns = self._state, self._churns
        if state.checkpointed != self._slot:
            self._slot = state.checkpointed
            churns.append((now, state.churn_bytes))
        while churns and churns[0][0] < now - BUSY_S:
            churns.popleft()
        return 4 * max((size for _, size in churns), default=0)

    def _rewritten(self, error: OSError | None, before: int, began: float) -> None:
        now = self._turn.now()
        self._rewrite_at = now + max(REST_S, REST_FACTOR * (now - began))
        if error:
            self._failed_at = now
            self._logger.warn("Could not rewrite the state file: {error}", error=error)
        else:
            self._turn.counters["rewrites"] += 1
            self._closing = True  # The worker has yet to close the old file.
            self._state.in_background(lambda: None, self._closed)
            sizes = {"old": before // MIB, "new": self._state.sizes.file // MIB}
            self._logger.info("Rewrote the state file: {old} MiB became {new} MiB", **sizes)

    def _closed(self) -> None:
        self._closing = False

    def _fill_reserve(self, volume: Volume, margin: int) -> None:
        """A small state needs little room to delete in, so the reserve grows with it."""
        wanted = 2 * LOG_SHARE_BYTES + self._state.sizes.file // MIB * MIB
        wanted = min(wanted, limits.DISK_RESERVE_BYTES, volume.total // 16)
        missing, now = wanted - volume.reserved, self._turn.now()
        idle = not self._filling and now > self._filled_at + 1 and not self._state.starved
        if idle and 0 < missing < volume.free - margin // 4:
            self._filling = True
            self._state.in_background(lambda: self._disk.reserve(wanted), self._filled)

    def _filled(self) -> None:
        self._filling, self._filled_at = False, self._turn.now()
