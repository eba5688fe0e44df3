"""One production participant, and the steps that it can take. It is driven as `Replica` does."""

from collections.abc import Iterable, Iterator
from functools import partial
from random import Random
from typing import cast

from paxos.consensus import messages
from paxos.consensus.acceptor import Acceptor
from paxos.consensus.grantor import Grantor
from paxos.consensus.membership import Member, Membership
from paxos.consensus.participant import Participant
from paxos.consensus.timing import Timing
from paxos.consensus.voter import Voter
from paxos.explore.facts import Applied, Fact, Overlooked, Proposed, Sent, Step, Voted
from paxos.explore.host import Bystander, Dice, Disk, Loop
from paxos.tuning import PRODUCTION

NAMES = "abc"
MEMBERSHIP = Membership(tuple(Member(name, name, name) for name in NAMES))
TIMING = Timing()
OWNER = Bystander()
# Any other message is lost. Those only say when to stand, or hasten a Released.
HANDLERS: dict[type, str] = {
    messages.Prepare: "handle_prepare",
    messages.Promise: "handle_promise",
    messages.Accept: "handle_accept",
    messages.Accepted: "handle_accepted",
    messages.Nack: "handle_nack",
    messages.Heartbeat: "handle_heartbeat",
    messages.Released: "handle_released",
    messages.LeaseRequest: "handle_lease_request",
    messages.Grant: "handle_grant",
    messages.Invalidate: "handle_invalidate",
    messages.Invalidated: "handle_invalidated",
}


class Node:
    """A participant with its disk, its applied log and what is left of its budget."""

    def __init__(self, name: str, budget: Iterable[str], leases: bool) -> None:
        self.name, self.budget, self._leases = name, sorted(budget), leases
        self.disk, self._dice, self._proposed = Disk(), Dice(), 0
        self._facts: list[Fact] = []
        self._sights: list[str] = []
        self._start(0.0, earlier_lease_s=0.0)

    def _start(self, now: float, earlier_lease_s: float) -> None:
        promised, votes, log = self.disk.images[0]
        self.loop, self.applied, self.reading = Loop(self.name, now), len(log), False
        acceptor = Acceptor(self.disk, promised, len(log), votes)
        voter = Voter(acceptor, Grantor(TIMING.lease_s, earlier_lease_s, now), self.loop)
        me, dice = MEMBERSHIP.members[NAMES.index(self.name)], cast(Random, self._dice)
        self.paxos = Participant(
            me, MEMBERSHIP, len(log), voter, TIMING, PRODUCTION, dice, self.loop, OWNER
        )
        self.paxos.serving = True
        self._facts += [Applied(*each) for each in enumerate(log, 1)]

    def own_steps(self) -> Iterator[Step]:
        """The steps that need nothing from outside."""
        paxos, images = self.paxos, self.disk.images
        yield from (Step(verb) for verb in ("stand", "ask") if verb in self.budget)
        if "propose" in self.budget and paxos.leader and paxos.leader.ready:
            yield Step("propose")
        if "crash" in self.budget:
            yield from (Step("crash", kept) for kept in range(len(images)))
        if paxos.voter.held:
            yield Step("sync")
        if paxos.learner.behind:
            yield Step("apply")
        for timer, (due, _) in self.loop.timers.items():
            if due <= self.loop.time:
                yield Step("fire", timer)

    def take(self, step: Step) -> tuple[list[Fact], list[str]]:
        """Returns the facts that the step makes known, and what was of interest in it."""
        paxos, leader = self.paxos, self.paxos.leader
        released = leader.proposer.released if leader else 0
        if step.verb in self.budget:
            self.budget.remove(step.verb)
        getattr(self, step.verb)(*([] if step.what is None else [step.what]))
        self._send()
        if leader and leader is self.paxos.leader and leader.proposer.released > released:
            leader.announcer.tell_now()  # The network can make this as late as any timer would.
            self._send()
            if step.verb == "fire":
                self._sights.append("holder waited out")
            elif isinstance(step.what, Sent) and type(step.what.message) is messages.Invalidated:
                self._sights.append("holder invalidated")
        paxos.reads.round_wanted = False  # Asking is a step of its own.
        facts, sights, self._facts, self._sights = self._facts, self._sights, [], []
        return facts, sights

    def _send(self) -> None:
        while self.loop.outbox:
            sent = self.loop.outbox.pop(0)
            if isinstance(message := sent.message, messages.Accept):
                self._facts.append(Proposed(message.ballot, message.slot, message.value))
            elif isinstance(message, messages.Accepted):
                self._facts.append(Voted(self.name, message.ballot, message.slot))
            if type(message) in HANDLERS:
                self.receive(sent) if sent.to == self.name else self._facts.append(sent)

    # The steps

    def receive(self, sent: Sent) -> None:
        getattr(self.paxos, HANDLERS[type(sent.message)])(sent.sender, sent.message)

    def stand(self) -> None:
        self.paxos.stand()

    def propose(self) -> None:
        if self.paxos.leader:
            self._proposed += 1
            self.paxos.leader.propose(f"{self.name}{self._proposed}".encode())

    def ask(self) -> None:
        self.paxos.ask_for_grants(MEMBERSHIP.voters)

    def sync(self) -> None:
        held = self.paxos.voter.begin_sync()
        self.disk.sync()
        self.paxos.voter.synced(held)

    def crash(self, kept: int = 0) -> None:
        if kept + 1 < len(self.disk.images):
            self._sights.append("record lost")
        self.disk.images = [self.disk.images[kept]]
        self._start(self.loop.time, TIMING.lease_s if self._leases else 0.0)

    def wait(self, until: float) -> None:
        self.loop.time = until

    def fire(self, timer: str) -> None:
        if timer.startswith("_send_accepted"):
            self._sights.append("grants waited out")
        self.loop.timers.pop(timer)[1]()

    def apply(self) -> None:
        self._apply(self.paxos.learner.from_votes())

    def fetch(self, applied: Applied) -> None:
        if applied.slot == self.applied + 1:
            self._sights.append("slot fetched")
            fetched = messages.Fetched(applied.slot, (applied.value,))
            self._apply(self.paxos.learn_from_peer(fetched))

    def _apply(self, slots: Iterable[tuple[int, bytes]]) -> None:
        before = self.applied
        for _, value in slots:
            self.applied += 1
            self._facts.append(Applied(self.applied, value))
        if self.applied > before:
            self.paxos.advance(self.applied, MEMBERSHIP)

    def read(self, applied: Applied) -> None:
        """Begin a read, which must see this slot. It goes the way of `ReadGate`."""
        if self.reading:
            return
        self.reading, reads = True, self.paxos.reads
        if reads.leased():
            self._clear(applied.slot, "local read")
        else:
            reads.confirm(partial(self._clear, applied.slot, "confirmed read"), lease_will_do=True)

    def _clear(self, slot: int, how: str) -> None:
        reads = self.paxos.reads
        if reads.unsettled() and (blocker := reads.blocker(None)):
            reads.when_applied(blocker, partial(self._answer, slot, "blocked read"))
        else:
            self._answer(slot, how)

    def _answer(self, slot: int, how: str) -> None:
        self.reading = False
        self._sights.append(how)
        if self.applied < slot:
            self._facts.append(Overlooked(self.name, slot))
