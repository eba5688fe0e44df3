"""Catching up: fetching released slots from any peer, or a snapshot if they have been trimmed."""

import math
from functools import partial
from random import Random

from attrs import Factory, define

from paxos.consensus.messages import Chunk, Fetch, FetchChunk, Fetched, Trimmed
from paxos.consensus.participant import Participant
from paxos.host import Logger
from paxos.machine.executor import Executor
from paxos.replica.applier import Applier
from paxos.replica.arrivals import Arrivals
from paxos.replica.checkpoints import Checkpoints
from paxos.replica.routing import Router
from paxos.replica.turn import Turn
from paxos.storage.state import BadSnapshot, Install, NoRoom

CHUNKS_IN_FLIGHT = 4
MAX_PATIENCE_FACTOR = 16


@define
class _Transfer:
    id: int
    install: Install
    asked: int = 0
    received: int = 0
    ended: bool = False


@define(eq=False)
class CatchUp:
    _paxos: Participant
    _executor: Executor
    _applier: Applier
    _checkpoints: Checkpoints
    _router: Router
    _arrivals: Arrivals
    _newcomer: bool  # It was not among the founders.
    _turn: Turn
    _random: Random
    _logger: Logger
    _source: str = ""  # who owes us a reply
    _heard_at: float = 0.0
    _patience_factor: int = 1
    _failed_at: dict[str, float] = Factory(dict)
    _transfer: _Transfer | None = None
    _fetched: int = 0  # since it was last level with the others
    _known_released: int = 0  # by some peer, as of the last tick

    def stop(self) -> None:
        if self._transfer and not self._transfer.ended:
            self._transfer.install.abandon()
        self._transfer, self._source = None, ""

    def tick(self) -> None:
        if self._source and self._source_failed():
            self._give_up_on_source()
        forgiven = self._turn.now() - MAX_PATIENCE_FACTOR * self._paxos.timing.patience_s
        self._failed_at = {peer: at for peer, at in self._failed_at.items() if at > forgiven}
        missed = self._paxos.acceptor.released < self._known_released or self._paxos.learner.behind
        reports = self._paxos.detector.answering().values()
        self._known_released = max([report.released for report in reports], default=0)
        if missed or self._pulling():
            self.fetch()
        elif self._fetched and not self._source:
            self._logger.info(
                "Caught up: fetched {count} slots from the others", count=self._fetched
            )
            self._fetched = 0

    def _source_failed(self) -> bool:
        if self._transfer and self._transfer.ended:
            return False
        waited_s, timing = self._turn.now() - self._heard_at, self._paxos.timing
        # Starting a snapshot again throws work away, so its source gets longer.
        grace_s = 4 * timing.patience_s if self._transfer else timing.election_s
        if (
            self._paxos.detector.reports.get(self._source)
            and self._paxos.detector.silence_s(self._source) > grace_s
        ):
            return waited_s > grace_s
        if waited_s < max(grace_s, timing.patience_s * self._patience_factor + timing.slowness_s):
            return False
        # The link may only be slow, in which case asking again just as soon would never end.
        self._patience_factor = min(2 * self._patience_factor, MAX_PATIENCE_FACTOR)
        return True

    def _give_up_on_source(self) -> None:
        self._failed_at[self._source] = self._turn.now()
        self.stop()

    def _pulling(self) -> bool:
        """A replica that no leader speaks to keeps a Fetch open instead."""
        return not self._paxos.heard_leader()

    # Slots

    def fetch(self, source: str = "") -> None:
        """Ask for the next slots, unless a reply is already awaited from a source as good."""
        awaited = self._source and source in ("", self._source)
        if awaited or self._transfer or not self._applier.may_apply:
            return
        if self._arrivals.expecting and not source and not self._paxos.acceptor.votes:
            return  # The next slot is likely to be on its way, and a slow link can ill afford two.
        self._source, self._heard_at = source or self._choose_source(), self._turn.now()
        if self._source:
            lineage = self._executor.lineage.at(self._paxos.acceptor.released)
            self._turn.send((self._source,), Fetch(self._wanted(), lineage))

    def _wanted(self) -> int:
        """A newcomer asks for slot 0, which no log has, and so gets a snapshot. If it applied the
        whole log, a command that is not deterministic would part it from the others for good."""
        new = not self._paxos.acceptor.released and self._newcomer
        return 0 if new and self._paxos.me.type != "witness" else self._paxos.acceptor.released + 1

    def _choose_source(self) -> str:
        reports, parent = self._paxos.detector.answering(), self._parent()
        reports.pop(self._paxos.id, None)
        if parent in reports and reports[parent].leader and parent not in self._failed_at:
            return parent
        ahead = [peer for peer in reports if reports[peer].released > self._paxos.acceptor.released]
        if self._paxos.learner.behind and (leader := self._paxos.heard_leader()) not in (
            "",
            self._paxos.id,
        ):
            ahead.append(leader)

        def rank(peer: str) -> tuple[float, bool, bool]:
            leader = reports[peer].leader if peer in reports else peer
            # The leader is spared if possible: it is the busiest node.
            return -self._failed_at.get(peer, -math.inf), leader != "", leader != peer

        return max(ahead or reports, key=rank, default="")

    def _parent(self) -> str:
        """Read-only replicas feed one another in a binary tree, so the voters feed only one."""
        tree = [
            member.id for member in self._paxos.membership.members if member.type == "read-only"
        ]
        index = tree.index(self._paxos.id) if self._paxos.id in tree else 0
        return tree[(index - 1) // 2] if index else ""

    def handle_fetched(self, source: str, fetched: Fetched) -> None:
        if source == self._source and not self._transfer:
            self._source, self._patience_factor = "", 1
        wanted = self._paxos.acceptor.released + 1
        useful = fetched.first <= wanted < fetched.first + len(fetched.values)
        if not self._applier.may_apply:
            return
        if useful:
            self._applier.apply(self._checkpoints.while_room(self._paxos.learn_from_peer(fetched)))
            count = self._paxos.acceptor.released + 1 - wanted
            self._turn.counters["slots_fetched"] += count
            if count > 1:  # a single slot may just have outrun its announcement
                self._fetched += count
        self._carry_on()

    def _carry_on(self) -> None:
        self._applier.apply(self._paxos.learner.from_votes())
        if self._paxos.learner.behind or self._pulling():
            self.fetch()

    # Snapshots

    def handle_trimmed(self, source: str, trimmed: Trimmed) -> None:
        if source != self._source or self._transfer:
            return
        member = self._paxos.membership.get(source)
        if trimmed.first != self._wanted() or self._checkpoints.cramped:
            self._source = ""
        elif self._paxos.me.type != "witness" and self._is_witness(source):
            self._give_up_on_source()
        else:
            self._logger.info(
                "Catching up from a snapshot of {name}", name=member.name if member else source
            )
            self._transfer = _Transfer(self._random.getrandbits(63), self._executor.state.install())
            for _ in range(CHUNKS_IN_FLIGHT):
                self._ask_for_chunk(self._transfer)

    def _is_witness(self, peer: str) -> bool:
        """A newcomer's list of members is out of date, so it also goes by the peer's own word."""
        member, report = self._paxos.membership.get(peer), self._paxos.detector.reports.get(peer)
        stateless = report and report.digests and report.digests.effects is None
        return bool(stateless or (member and member.type == "witness"))

    def _ask_for_chunk(self, transfer: _Transfer) -> None:
        if transfer is self._transfer and not transfer.ended:
            witness = self._paxos.me.type == "witness"
            self._heard_at = self._turn.now()
            self._turn.send((self._source,), FetchChunk(transfer.id, transfer.asked, witness))
            transfer.asked += 1

    def handle_chunk(self, source: str, chunk: Chunk) -> None:
        transfer = self._transfer
        if not transfer or transfer.ended or chunk.transfer != transfer.id:
            return
        if not chunk.slot:  # Refused. The link is not to blame, so there is no need to back off.
            self._patience_factor = 1
            return
        if chunk.index != transfer.received or chunk.slot <= self._paxos.acceptor.released:
            self._give_up_on_source()
            return
        transfer.received += 1
        self._heard_at, self._patience_factor = self._turn.now(), MAX_PATIENCE_FACTOR
        try:
            if chunk.data is not None:
                transfer.install.add(chunk.data, lambda: self._ask_for_chunk(transfer))
                return
            # Nothing may be applied from here on, or the snapshot would take the state back.
            transfer.ended = self._checkpoints.paused = True
            transfer.install.finish(
                partial(self._turn.run, self._installed, transfer, chunk.slot),
                partial(self._turn.run, self._drop, transfer, "the disk has no room for it"),
            )
        except (BadSnapshot, NoRoom) as error:
            self._drop(transfer, error)

    def _drop(self, transfer: _Transfer, error: object) -> None:
        self._logger.warn("Dropped a snapshot: {error}", error=error)
        transfer.ended = self._checkpoints.paused = False
        self._give_up_on_source()

    def _installed(self, transfer: _Transfer, slot: int) -> None:
        if transfer is not self._transfer:
            return
        self._transfer, self._source, self._patience_factor = None, "", 1
        self._checkpoints.paused = False
        self._turn.counters["snapshots_installed"] += 1
        self._logger.info("Installed a snapshot at slot {slot}", slot=slot)
        self._applier.installed(slot)
        self._router.resubmit()  # The results of our clients' writes may be inside it.
        self._carry_on()
