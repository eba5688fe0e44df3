"""Catching up: fetching released slots from any peer, or a snapshot if they have been trimmed."""

import math
from typing import TYPE_CHECKING

from attrs import define
from twisted.logger import Logger

from paxos.consensus.messages import Chunk, Fetch, FetchChunk, Fetched, Trimmed
from paxos.storage.state import BadSnapshot, Install

if TYPE_CHECKING:
    from paxos.replica import Replica

CHUNKS_IN_FLIGHT = 4
MAX_PATIENCE_FACTOR = 16

log = Logger()


@define
class _Transfer:
    id: int
    install: Install
    asked: int = 0
    received: int = 0
    ended: bool = False


class CatchUp:
    def __init__(self, replica: "Replica") -> None:
        self._replica, self._now = replica, replica.clock.now
        self._source = ""  # who owes us a reply
        self._heard_at = 0.0
        self._patience_factor = 1
        self._failed_at: dict[str, float] = {}
        self._transfer: _Transfer | None = None
        self._fetched = 0  # since it was last level with the others
        self._known_released = 0  # by some peer, as of the last tick

    def stop(self) -> None:
        if self._transfer and not self._transfer.ended:
            self._transfer.install.abandon()
        self._transfer, self._source = None, ""

    def tick(self) -> None:
        replica = self._replica
        if self._source and self._source_failed():
            self._give_up_on_source()
        forgiven = self._now() - MAX_PATIENCE_FACTOR * replica.timing.patience_s
        self._failed_at = {peer: at for peer, at in self._failed_at.items() if at > forgiven}
        missed = replica.acceptor.released < self._known_released or replica.learner.behind
        grants = replica.view.answering().values()
        self._known_released = max([grant.released for grant in grants], default=0)
        if missed or self._pulling():
            self.fetch()
        elif self._fetched and not self._source:
            log.info("Caught up: fetched {count} slots from the others", count=self._fetched)
            self._fetched = 0

    def _source_failed(self) -> bool:
        replica = self._replica
        if self._transfer and self._transfer.ended:
            return False
        waited_s, timing = self._now() - self._heard_at, replica.timing
        # Starting a snapshot again throws work away, so its source gets longer.
        grace_s = 4 * timing.patience_s if self._transfer else timing.election_s
        if replica.view.last(self._source) and replica.view.silence_s(self._source) > grace_s:
            return waited_s > grace_s
        if waited_s < max(grace_s, timing.patience_s * self._patience_factor):
            return False
        # The link may only be slow, in which case asking again just as soon would never end.
        self._patience_factor = min(2 * self._patience_factor, MAX_PATIENCE_FACTOR)
        return True

    def _give_up_on_source(self) -> None:
        self._failed_at[self._source] = self._now()
        self.stop()

    def _pulling(self) -> bool:
        """A replica that no leader speaks to keeps a Fetch open instead."""
        return not self._replica.campaign.leader()

    # Slots

    def fetch(self, source: str = "") -> None:
        """Ask for the next slots, unless a reply is already awaited from a source as good."""
        replica = self._replica
        awaited = self._source and source in ("", self._source)
        if awaited or self._transfer or not replica.may_apply:
            return
        self._source, self._heard_at = source or self._choose_source(), self._now()
        if self._source:
            lineage = replica.executor.lineage.at(replica.acceptor.released)
            replica.send(self._source, Fetch(self._wanted(), lineage))

    def _wanted(self) -> int:
        """A newcomer asks for slot 0, which no log has, and so gets a snapshot. If it applied the
        whole log, a command that is not deterministic would part it from the others for good."""
        replica = self._replica
        new = not replica.acceptor.released and not replica.founders.get(replica.id)
        return 0 if new and replica.me.type != "witness" else replica.acceptor.released + 1

    def _choose_source(self) -> str:
        replica = self._replica
        grants, parent = replica.view.answering(), self._parent()
        grants.pop(replica.id, None)
        if parent in grants and grants[parent].leader and parent not in self._failed_at:
            return parent
        ahead = [peer for peer in grants if grants[peer].released > replica.acceptor.released]
        if replica.learner.behind and (leader := replica.campaign.leader()) not in ("", replica.id):
            ahead.append(leader)

        def rank(peer: str) -> tuple[float, bool, bool]:
            leader = grants[peer].leader if peer in grants else peer
            # The leader is spared if possible: it is the busiest node.
            return -self._failed_at.get(peer, -math.inf), leader != "", leader != peer

        return max(ahead or grants, key=rank, default="")

    def _parent(self) -> str:
        """Read-only replicas feed one another in a binary tree, so the voters feed only one."""
        tree = [
            member.id for member in self._replica.membership.members if member.type == "read-only"
        ]
        index = tree.index(self._replica.id) if self._replica.id in tree else 0
        return tree[(index - 1) // 2] if index else ""

    def handle_fetched(self, source: str, fetched: Fetched) -> None:
        replica = self._replica
        if source == self._source and not self._transfer:
            self._source, self._patience_factor = "", 1
        wanted = replica.acceptor.released + 1
        useful = fetched.first <= wanted < fetched.first + len(fetched.values)
        if not replica.may_apply:
            return
        if useful:
            self._stop_leading()
            replica.apply(replica.checkpoints.while_room(replica.learner.from_peer(fetched)))
            count = replica.acceptor.released + 1 - wanted
            replica.counters["slots_fetched"] += count
            if count > 1:  # a single slot may just have outrun its announcement
                self._fetched += count
        self._carry_on()

    def _stop_leading(self) -> None:
        """Else it would announce, under its own ballot, a slot where its own value lost."""
        if self._replica.leader:
            self._replica.campaign.give_up()

    def _carry_on(self) -> None:
        replica = self._replica
        replica.apply(replica.learner.from_votes())
        if replica.learner.behind or self._pulling():
            self.fetch()

    # Snapshots

    def handle_trimmed(self, source: str, trimmed: Trimmed) -> None:
        replica = self._replica
        if source != self._source or self._transfer:
            return
        donor = replica.membership.get(source)
        if trimmed.first != self._wanted():
            self._source = ""
        elif replica.me.type != "witness" and self._is_witness(source):
            self._give_up_on_source()
        else:
            log.info("Catching up from a snapshot of {name}", name=donor.name if donor else source)
            self._transfer = _Transfer(replica.random.getrandbits(63), replica.state.install())
            for _ in range(CHUNKS_IN_FLIGHT):
                self._ask_for_chunk(self._transfer)

    def _is_witness(self, peer: str) -> bool:
        """A newcomer's list of members is out of date, so it also goes by the peer's own word."""
        member, grant = self._replica.membership.get(peer), self._replica.view.last(peer)
        stateless = grant and grant.digests and grant.digests.effects is None
        return bool(stateless or (member and member.type == "witness"))

    def _ask_for_chunk(self, transfer: _Transfer) -> None:
        if transfer is self._transfer and not transfer.ended:
            witness = self._replica.me.type == "witness"
            self._heard_at = self._now()
            self._replica.send(self._source, FetchChunk(transfer.id, transfer.asked, witness))
            transfer.asked += 1

    def handle_chunk(self, source: str, chunk: Chunk) -> None:
        replica, transfer = self._replica, self._transfer
        if not transfer or transfer.ended or chunk.transfer != transfer.id:
            return
        if chunk.index != transfer.received or chunk.slot <= replica.acceptor.released:
            self._give_up_on_source()
            return
        transfer.received += 1
        self._heard_at, self._patience_factor = self._now(), MAX_PATIENCE_FACTOR
        try:
            if chunk.data is not None:
                transfer.install.add(chunk.data, lambda: self._ask_for_chunk(transfer))
                return
            # Nothing may be applied from here on, or the snapshot would take the state back.
            transfer.ended = replica.checkpoints.paused = True
            transfer.install.finish(lambda: self._installed(transfer, chunk.slot))
        except BadSnapshot as error:
            log.warn("Dropped a snapshot: {error}", error=error)
            transfer.ended = replica.checkpoints.paused = False
            self._give_up_on_source()

    def _installed(self, transfer: _Transfer, slot: int) -> None:
        if transfer is not self._transfer:
            return
        replica = self._replica
        self._transfer, self._source, self._patience_factor = None, "", 1
        replica.checkpoints.paused = False
        replica.counters["snapshots_installed"] += 1
        log.info("Installed a snapshot at slot {slot}", slot=slot)
        self._stop_leading()
        replica.installed(slot)
        self._carry_on()
