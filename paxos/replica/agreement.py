"""Replicas compare their logs, and the effects of their logs, in every grant.

Where the *states* differ, a majority that reached its own independently is right. A replica that is
not in such a majority answers no client, and one that is outvoted by it is mended from it.

Where the *logs* differ, some voter has forgotten a promise, and both logs may hold acknowledged
writes. Nobody is right. The two sides ignore each other, and keep what they have.
"""

from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from twisted.logger import Logger

from paxos.consensus.membership import Member, is_majority
from paxos.consensus.messages import Digests, Grant, Verdict
from paxos.storage.disk import Damage

if TYPE_CHECKING:
    from paxos.replica import Replica

DIGESTS_KEPT = 4096
AUDITS_KEPT = 8

log = Logger()


class _Comparison(NamedTuple):
    slot: int
    differs_since: int | None


class _Comparisons(dict[str, _Comparison]):
    """The latest with each peer, of one kind of digest."""

    def note(self, peer: str, slot: int, equal: bool) -> None:
        last = self.get(peer, _Comparison(0, None))
        if slot >= last.slot:
            self[peer] = _Comparison(slot, None if equal else last.differs_since or slot)

    def differing(self) -> dict[str, int]:
        return {peer: each.differs_since for peer, each in self.items() if each.differs_since}

    def equal_through(self, slot: int) -> list[str]:
        return [peer for peer, each in self.items() if not each.differs_since and each.slot >= slot]


class Agreement:
    def __init__(self, replica: "Replica") -> None:
        self._replica = replica
        self._history: deque[tuple[int, int]] = deque(maxlen=DIGESTS_KEPT)  # slot, effects
        self._latest: dict[str, Digests] = {}
        self._ahead: dict[str, Digests] = {}  # the first that this replica has yet to reach
        self._effects, self._audits = _Comparisons(), _Comparisons()
        self._outvoted: set[str] = set()
        self._found_forked: set[str] = set()
        self._told_forked: set[str] = set()
        self.forked: set[str] = set()
        self._loaded_at = 0.0
        self.objection = ""  # why this replica must not answer
        self.trouble = ""  # why it is not healthy

    def restart(self) -> None:
        """The state has been loaded, or replaced by a snapshot."""
        for earlier in (self._history, self._effects, self._audits):
            earlier.clear()
        self._loaded_at = self._replica.clock.now()
        self.applied(self._replica.executor.applied)
        for peer, digests in self._latest.items():
            self._ahead[peer] = digests
        self.advanced()
        self.judge()

    def applied(self, slot: int) -> None:
        if self._replica.executor.lineage.runs:
            self._history.append((slot, self._replica.executor.effects))

    def advanced(self) -> None:
        if self._ahead:
            applied = self._replica.executor.applied
            for peer in [peer for peer, each in self._ahead.items() if each.slot <= applied]:
                self._compare(peer, self._ahead.pop(peer))
                self._hear(peer, self._latest[peer])
                self.judge()

    def audited(self, slot: int, digest: int) -> None:
        """A verify has hashed the whole state. An earlier one stays while it may be the last that
        some other voter took part in."""
        replica = self._replica
        others = [peer for peer in _full_voters(replica.membership.members) if peer != replica.id]
        needed = min((self._audits.get(peer, (0,))[0] for peer in others), default=slot)
        kept = [each for each in replica.state.audits if needed <= each[0] != slot]
        replica.state.audits = (*kept[: AUDITS_KEPT - 1], (slot, digest))

    # What this replica says

    def digests(self) -> Digests | None:
        replica = self._replica
        executor = replica.executor
        lineage = executor.lineage.at(executor.applied)
        if lineage is None or not replica.state.checked:
            return None
        effects = None if executor.machine is None else executor.effects
        return Digests(
            executor.applied, lineage, effects, replica.state.copied, replica.state.audits
        )

    def verdict(self, peer: str) -> int:
        if peer in self._found_forked:
            return Verdict.FORKED
        return Verdict.OUTVOTED if peer in self._outvoted else Verdict.NONE

    def differs(self, peer: str) -> bool:
        return peer in self._effects.differing() or peer in self._audits.differing()

    # What it hears

    def handle_grant(self, peer: str, grant: Grant) -> None:
        if peer == self._replica.id or not self._replica.state.checked:
            return
        _mark(self._told_forked, peer, grant.verdict == Verdict.FORKED)
        if grant.digests:
            self._latest[peer] = grant.digests
            self._hear(peer, grant.digests)
        self.judge()
        member = peer in self._replica.membership.ids
        if grant.verdict == Verdict.OUTVOTED and member and self.differs(peer):
            raise Damage(f"{self._difference([peer])}, which a majority of the replicas shares")

    def compare_logs(self, peer: str, slot: int, lineage: int | None) -> None:
        executor = self._replica.executor
        if lineage is not None and self._replica.state.checked and slot <= executor.applied:
            ours = executor.lineage.at(slot)
            if ours is not None and (ours != lineage) != (peer in self._found_forked):
                _mark(self._found_forked, peer, ours != lineage)
                self.judge()

    def _hear(self, peer: str, digests: Digests) -> None:
        ours = dict(self._replica.state.audits)
        if shared := [each for each in digests.audits if each[0] in ours]:
            slot, theirs = max(shared)
            self._audits.note(peer, slot, ours[slot] == theirs)
        if digests.slot > self._replica.executor.applied:
            self._ahead.setdefault(peer, digests)
        else:
            self._compare(peer, digests)

    def _compare(self, peer: str, digests: Digests) -> None:
        slot, history = digests.slot, self._history
        self.compare_logs(peer, slot, digests.lineage)
        if peer in self._found_forked or None in (digests.effects, self._replica.executor.machine):
            return
        if history and slot >= history[0][0]:
            ours = history[slot - history[0][0]][1]
            self._effects.note(peer, slot, ours == digests.effects)

    # What follows from it

    def judge(self) -> None:
        replica = self._replica
        self.forked = self._found_forked | self._told_forked
        for peer in self.forked:
            replica.view.forget(peer)
        fork, difference = self._fork(), self._dispute()
        trouble = fork or difference
        if trouble and trouble != self.trouble:
            # A majority takes a moment to show itself, so a passing doubt deserves no alarm.
            replica.later(replica.timing.election_s, lambda: self._report(trouble))
        self.trouble = trouble
        answering = replica.view.answering(replica.timing.patience_s) if fork else ()
        outnumbered = fork and not is_majority(answering, replica.membership.voters)
        self.objection = fork if outnumbered else difference or self._probation()

    def _report(self, trouble: str) -> None:
        if trouble == self.trouble:
            log.error("Replicas disagree: {trouble}", trouble=trouble)

    def _fork(self) -> str:
        if not (names := self._names(self.forked)):
            return ""
        return (
            f"the log of {self._replica.me.name} differs from that of {names}, as when a data "
            "folder is put back from an old copy; each may hold acknowledged writes"
        )

    def _dispute(self) -> str:
        self._outvoted.clear()
        me, doubters = self._replica.member, []
        for comparisons in (self._effects, self._audits):
            for peer, since in comparisons.differing().items():
                if member := self._replica.membership.get(peer):
                    if self._prevails([self._replica.id, *comparisons.equal_through(since)]):
                        self._outvoted.add(peer)
                    elif member.voting or not (me and me.voting):  # a newcomer stops no voter
                        doubters.append(peer)
        if not doubters:
            return ""
        return f"{self._difference(doubters)}, and no majority shows which is right"

    def _prevails(self, group: list[str]) -> bool:
        """No two groups can both prevail. A copy counts for nothing: it only repeats its donor."""
        group = [peer for peer in group if not self._is_copy(peer)]
        members = self._replica.membership.members
        voters = _full_voters(members)
        tie = 2 * sum(voter in group for voter in voters) == len(voters)
        readers = [member.id for member in members if member.type == "read-only"]
        return len(group) > 1 and (
            is_majority(group, voters) or (tie and is_majority(group, readers))
        )

    def _is_copy(self, peer: str) -> bool:
        return self._replica.state.copied if peer == self._replica.id else self._latest[peer].copied

    def _probation(self) -> str:
        """A snapshot is served only once it has been compared with every voter that could."""
        replica = self._replica
        if not replica.state.copied or not self._history:
            return ""
        others = [peer for peer in _full_voters(replica.membership.members) if peer != replica.id]
        equal = self._effects.equal_through(0)
        originals = [peer for peer in equal if not self._is_copy(peer)]
        if replica.member and (len(originals) > 1 or set(equal) >= set(others)):
            replica.state.copied = False
            return ""
        answering = replica.view.answering()
        # One that seems to be behind may only have last spoken before the snapshot was taken.
        recent = replica.clock.now() - self._loaded_at < replica.timing.election_s
        unheard = [peer for peer in others if peer in answering and peer not in self._effects]
        if any(recent or peer in self._ahead for peer in unheard):
            return f"node {replica.me.name} is comparing a snapshot with the other replicas"
        return ""

    def _difference(self, peers: Iterable[str]) -> str:
        return f"the state of {self._replica.me.name} differs from that of {self._names(peers)}"

    def _names(self, peers: Iterable[str]) -> str:
        members = map(self._replica.membership.get, set(peers))
        return ", ".join(sorted(member.name for member in members if member))


def _full_voters(members: Iterable[Member]) -> list[str]:
    return [member.id for member in members if member.may_lead]


def _mark(peers: set[str], peer: str, present: bool) -> None:
    (peers.add if present else peers.discard)(peer)
