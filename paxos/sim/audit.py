"""The invariants that are checked as they could break: at each message, slot and restart."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.consensus.membership import Membership, is_membership
from paxos.consensus.messages import Accept, Accepted, Grant, Message, Prepare, Promise
from paxos.replica import Replica
from paxos.sim.scheduler import Process, Violation


class Subject(NamedTuple):
    """One run of one node."""

    name: str
    life: Process
    replica: Replica


class Audit:
    def __init__(self) -> None:
        self.log: list[bytes] = []  # The released values: slot 1 is at index 0.
        self.cluster_id, self.founded_version = "", 1
        self.membership = Membership(())  # As of the last released slot.
        self.voters_changed_at = 0
        self.checkpoints: list[tuple[str, dict[bytes, bytes]]] = []  # By whom, and its rows.
        self.differences_expected = False  # Set by whoever makes a replica differ.
        self.suspended = False
        self._subjects: dict[str, Subject] = {}  # The latest of each name.
        self._last_rows: dict[str, dict[bytes, bytes]] = {}
        self._chosen_at: list[Ballot] = []
        self._proposers: dict[Ballot, Process] = {}
        self._proposed: defaultdict[int, dict[Ballot, bytes]] = defaultdict(dict)
        self._accepted_by: defaultdict[tuple[int, Ballot], set[str]] = defaultdict(set)
        # What each identity has told a proposer.
        self._promised: dict[str, Ballot] = {}
        self._voted: defaultdict[str, dict[int, Ballot]] = defaultdict(dict)

    def suspend(self) -> None:
        """For a story that breaks an assumption of Paxos, and so makes its own checks."""
        self.suspended = self.differences_expected = True

    def recovered(self, node: Subject) -> None:
        """There is one cluster, and promises and votes survive a restart."""
        self._subjects[node.name] = node
        if self.suspended:
            return
        name, acceptor = node.name, node.replica.paxos.acceptor
        if not self.cluster_id:
            self.cluster_id, self.membership = (
                node.replica.origin.cluster_id,
                node.replica.paxos.membership,
            )
            self.founded_version = node.replica.origin.founders.version
        if node.replica.origin.cluster_id != self.cluster_id:
            raise Violation(f"{name} formed a second cluster")
        if acceptor.promised < self._promised.get(node.replica.id, NO_BALLOT):
            raise Violation(f"{name} forgot its promise of {self._promised[node.replica.id]}")
        for slot, ballot in self._voted[node.replica.id].items():
            vote = acceptor.votes.get(slot)
            if slot > acceptor.released and (vote is None or vote.ballot < ballot):
                raise Violation(f"{name} forgot its vote in slot {slot}")

    def sending(self, node: Subject, to: list[str], message: Message) -> None:
        if self.suspended:
            return
        if isinstance(message, Promise | Accepted):
            ballot = message.ballot
            self._promised[node.replica.id] = max(
                ballot, self._promised.get(node.replica.id, NO_BALLOT)
            )
            if isinstance(message, Accepted):
                self._accepted_by[message.slot, ballot].add(node.replica.id)
                voted = self._voted[node.replica.id]
                voted[message.slot] = max(ballot, voted.get(message.slot, NO_BALLOT))
        elif isinstance(message, Accept):
            self._check_proposer(node, message.ballot)
            self._check_proposal(node, message)
        elif isinstance(message, Prepare) and any(each != node.replica.id for each in to):
            self._check_proposer(node, message.ballot)

    def receiving(self, node: Subject, message: Message, handle: Callable[[], object]) -> None:
        if self.suspended:
            handle()
        elif isinstance(message, Accept):
            barred = message.ballot < self._promised.get(node.replica.id, NO_BALLOT)
            before = node.replica.paxos.acceptor.votes.get(message.slot)
            handle()
            if barred and node.replica.paxos.acceptor.votes.get(message.slot, before) != before:
                raise Violation(f"{node.name} voted against its promise")
        else:
            handle()
            if isinstance(message, Grant):
                self._check_lease(node)
                if (trouble := node.replica.divergence.trouble) and not self.differences_expected:
                    raise Violation(trouble)

    def applying(
        self, node: Subject, released: Iterable[tuple[int, bytes]]
    ) -> Iterator[tuple[int, bytes]]:
        """Every replica applies the same values, in order."""
        name = node.name
        if self.suspended:
            yield from released
            return
        for slot, value in released:
            if slot != node.replica.executor.applied + 1 or slot > len(self.log) + 1:
                raise Violation(f"{name} applied slot {slot} out of order")
            if slot > len(self.log):
                self._release(name, slot, value)
            elif value != self.log[slot - 1]:
                raise Violation(f"{name} applied another value than its peers in slot {slot}")
            yield slot, value

    def saw_checkpoint(self, name: str, rows: dict[bytes, bytes], sound: bool) -> None:
        if rows is not self._last_rows.get(name):
            self._last_rows[name] = rows
            # A snapshot may be of a replica that was made to differ.
            stray = self.differences_expected and any(key[1:] == b"stray" for key in rows)
            if rows and sound and not stray:
                self.checkpoints.append((name, rows))

    def _check_proposer(self, node: Subject, ballot: Ballot) -> None:
        if self._proposers.setdefault(ballot, node.life) is not node.life:
            raise Violation(f"{node.name} used {ballot}, which had been used before")

    def _check_proposal(self, node: Subject, accept: Accept) -> None:
        name, ballot, slot = node.name, accept.ballot, accept.slot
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
            changed = set(earlier.members) ^ set(self.membership.members)
            if self.membership.voters != earlier.voters:
                self.voters_changed_at = slot
            if self.membership.version != earlier.version:
                self._check_version()
            names, votes = {m.name for m in changed}, {m.id for m in changed if m.voting}
            if len(names) > 1 or len(votes) > 1 or any(m.id in earlier.retired for m in changed):
                raise Violation(f"slot {slot} is not one step from the membership before it")
        for node in self._subjects.values():
            if node.life.alive and not node.life.stepping:
                self._check_lease(node)

    def _check_version(self) -> None:
        for member in self.membership.members:
            node = self._subjects[member.name]
            if (
                node.replica.id == member.id
                and node.replica.executor.newest < self.membership.version
            ):
                raise Violation(f"the cluster's version rose past what {member.name} supports")

    def _check_lease(self, node: Subject) -> None:
        """A replica with a lease knows of every released slot, whether or not anyone reads."""
        applied = node.replica.paxos.acceptor.released
        if applied >= len(self.log) or not node.replica.paxos.coordinator.leased(node.life.reading):
            return
        for slot in range(applied + 1, len(self.log) + 1):
            vote, value = node.replica.paxos.acceptor.votes.get(slot), self.log[slot - 1]
            known = slot <= node.replica.paxos.coordinator.invalidated or (
                vote and vote.value == value
            )
            if not known or node.replica.paxos.reads.blocker(None) < slot:
                raise Violation(f"{node.name} has a lease, but knows nothing of slot {slot}")
            if is_membership(value):
                break  # Its lease is from the old voters, and vouches for nothing later.
