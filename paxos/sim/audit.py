"""The invariants that are checked as they could break: at each message, slot and restart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.consensus.membership import Membership, is_membership
from paxos.consensus.messages import Accept, Accepted, Grant, Message, Prepare, Promise
from paxos.sim.scheduler import Violation

if TYPE_CHECKING:
    from paxos.sim.cluster import Cluster
    from paxos.sim.host import Host, Life, ObservedReplica


class Audit:
    def __init__(self, cluster: Cluster) -> None:
        self.log: list[bytes] = []  # The released values: slot 1 is at index 0.
        self.cluster_id = ""
        self.membership = Membership(())  # As of the last released slot.
        self.checkpoints: list[tuple[str, dict[bytes, bytes]]] = []  # By whom, and its rows.
        self.differences_expected = False  # Set by whoever makes a replica differ.
        self.suspended = False
        self._cluster = cluster
        self._last_rows: dict[str, dict[bytes, bytes]] = {}
        self._chosen_at: list[Ballot] = []
        self._proposers: dict[Ballot, Life] = {}
        self._proposed: defaultdict[int, dict[Ballot, bytes]] = defaultdict(dict)
        self._accepted_by: defaultdict[tuple[int, Ballot], set[str]] = defaultdict(set)
        # What each identity has told a proposer.
        self._promised: dict[str, Ballot] = {}
        self._voted: defaultdict[str, dict[int, Ballot]] = defaultdict(dict)

    def suspend(self) -> None:
        """For a story that breaks an assumption of Paxos, and so makes its own checks."""
        self.suspended = self.differences_expected = True

    def recovered(self, replica: ObservedReplica) -> None:
        """There is one cluster, and promises and votes survive a restart."""
        if self.suspended:
            return
        name, acceptor = replica.host.name, replica.acceptor
        if not self.cluster_id:
            self.cluster_id, self.membership = replica.cluster_id, replica.membership
        if replica.cluster_id != self.cluster_id:
            raise Violation(f"{name} formed a second cluster")
        if acceptor.promised < self._promised.get(replica.id, NO_BALLOT):
            raise Violation(f"{name} forgot its promise of {self._promised[replica.id]}")
        for slot, ballot in self._voted[replica.id].items():
            vote = acceptor.votes.get(slot)
            if slot > acceptor.released and (vote is None or vote.ballot < ballot):
                raise Violation(f"{name} forgot its vote in slot {slot}")

    def sending(self, replica: ObservedReplica, to: list[str], message: Message) -> None:
        if self.suspended:
            return
        if isinstance(message, Promise | Accepted):
            ballot = message.ballot
            self._promised[replica.id] = max(ballot, self._promised.get(replica.id, NO_BALLOT))
            if isinstance(message, Accepted):
                self._accepted_by[message.slot, ballot].add(replica.id)
                voted = self._voted[replica.id]
                voted[message.slot] = max(ballot, voted.get(message.slot, NO_BALLOT))
        elif isinstance(message, Accept):
            self._check_proposer(replica, message.ballot)
            self._check_proposal(replica, message)
        elif isinstance(message, Prepare) and any(each != replica.id for each in to):
            self._check_proposer(replica, message.ballot)

    def receiving(
        self, replica: ObservedReplica, message: Message, handle: Callable[[], None]
    ) -> None:
        if self.suspended:
            handle()
        elif isinstance(message, Accept):
            barred = message.ballot < self._promised.get(replica.id, NO_BALLOT)
            before = replica.acceptor.votes.get(message.slot)
            handle()
            if barred and replica.acceptor.votes.get(message.slot, before) != before:
                raise Violation(f"{replica.host.name} voted against its promise")
        else:
            handle()
            if isinstance(message, Grant):
                self._check_lease(replica)
                if (trouble := replica.agreement.trouble) and not self.differences_expected:
                    raise Violation(trouble)

    def applying(
        self, replica: ObservedReplica, released: Iterable[tuple[int, bytes]]
    ) -> Iterator[tuple[int, bytes]]:
        """Every replica applies the same values, in order."""
        name = replica.host.name
        if self.suspended:
            yield from released
            return
        for slot, value in released:
            if slot != replica.executor.applied + 1 or slot > len(self.log) + 1:
                raise Violation(f"{name} applied slot {slot} out of order")
            if slot > len(self.log):
                self._release(name, slot, value)
            elif value != self.log[slot - 1]:
                raise Violation(f"{name} applied another value than its peers in slot {slot}")
            yield slot, value
        self.saw_checkpoint(replica.host)

    def saw_checkpoint(self, host: Host) -> None:
        rows = host.folder.backend.rows
        if rows is not self._last_rows.get(host.name):
            self._last_rows[host.name] = rows
            if (
                rows
                and host.config.type != "witness"
                and not host.damaged
                and not self._is_stray(rows)
            ):
                self.checkpoints.append((host.name, rows))

    def _is_stray(self, rows: dict[bytes, bytes]) -> bool:
        """A snapshot may be of a replica that was made to differ."""
        return self.differences_expected and any(key[1:] == b"stray" for key in rows)

    def _check_proposer(self, replica: ObservedReplica, ballot: Ballot) -> None:
        if self._proposers.setdefault(ballot, replica.life) is not replica.life:
            raise Violation(f"{replica.host.name} used {ballot}, which had been used before")

    def _check_proposal(self, replica: ObservedReplica, accept: Accept) -> None:
        name, ballot, slot = replica.host.name, accept.ballot, accept.slot
        if self._proposed[slot].setdefault(ballot, accept.value) != accept.value:
            raise Violation(f"{name} proposed two values in slot {slot} at {ballot}")
        if slot <= len(self.log):
            self._check_later_ballots(slot)

    def _check_later_ballots(self, slot: int) -> None:
        for ballot, value in self._proposed[slot].items():
            if ballot > self._chosen_at[slot - 1] and value != self.log[slot - 1]:
                raise Violation(f"slot {slot} was chosen, yet {ballot} proposed another value")

    def _release(self, name: str, slot: int, value: bytes) -> None:
        """A slot is applied only once it is chosen, and no lease holder can overlook it."""
        voters = set(self.membership.voters)
        ballots = [
            ballot
            for ballot, proposed in self._proposed[slot].items()
            if proposed == value and 2 * len(self._accepted_by[slot, ballot] & voters) > len(voters)
        ]
        if not ballots:
            raise Violation(f"{name} applied a value in slot {slot} that no majority had accepted")
        self.log.append(value)
        self._chosen_at.append(min(ballots))
        self._check_later_ballots(slot)
        if is_membership(value):
            earlier, self.membership = self.membership, Membership.decode(value)
            changed = {member.id for member in set(earlier.members) ^ set(self.membership.members)}
            if len(changed) > 1 or not changed.isdisjoint(earlier.retired):
                raise Violation(f"slot {slot} is not one step from the membership before it")
        for host in self._cluster.hosts.values():
            if host.serving and not host.life.stepping:
                self._check_lease(host.replica)

    def _check_lease(self, replica: ObservedReplica) -> None:
        """A replica with a lease knows of every released slot, whether or not anyone reads."""
        applied = replica.acceptor.released
        if applied >= len(self.log) or not replica.coordinator.leased(replica.life.reading):
            return
        for slot in range(applied + 1, len(self.log) + 1):
            vote, value = replica.acceptor.votes.get(slot), self.log[slot - 1]
            known = slot <= replica.coordinator.invalidated or (vote and vote.value == value)
            if not known or replica.reads.blocker(None) < slot:
                raise Violation(
                    f"{replica.host.name} has a lease, but knows nothing of slot {slot}"
                )
            if is_membership(value):
                break  # Its lease is from the old voters, and vouches for nothing later.
