"""Replicas compare their logs, and the effects of their logs, in every report.

Where the *states* differ, a majority that reached its own independently is right. A replica that is
not in such a majority answers no client, and one that is outvoted by it is mended from it.

Where the *logs* differ, some voter has forgotten a promise, and both logs may hold acknowledged
writes. Nobody is right. The two sides ignore each other, and keep what they have.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from paxos.consensus.membership import is_majority
from paxos.consensus.messages import Digests, Report, Verdict
from paxos.consensus.participant import Participant
from paxos.host import Logger
from paxos.machine.executor import Executor
from paxos.replica.turn import Turn
from paxos.storage.disk import Damage

DIGESTS_KEPT = 4096
AUDITS_KEPT = 8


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


class DivergenceCheck:
    def __init__(self, paxos: Participant, executor: Executor, turn: Turn, logger: Logger) -> None:
        self._paxos, self._executor, self._state = paxos, executor, executor.state
        self._turn, self._logger = turn, logger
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
        for peer, since, audited in self._state.disputes:
            (self._audits if audited else self._effects)[peer] = _Comparison(since, since)
        self._loaded_at = self._turn.now()
        self.applied(self._executor.applied)
        for peer, digests in self._latest.items():
            self._ahead[peer] = digests
        self.advanced()
        self.judge()

    def applied(self, slot: int) -> None:
        if self._executor.lineage.runs:
            self._history.append((slot, self._executor.effects))

    def advanced(self) -> None:
        if self._ahead:
            applied = self._executor.applied
            for peer in [peer for peer, each in self._ahead.items() if each.slot <= applied]:
                self._compare(peer, self._ahead.pop(peer))
                self._hear(peer, self._latest[peer])
                self.judge()

    def audited(self, slot: int, digest: int) -> None:
        """A verify has hashed the whole state. An earlier one stays while it may be the last that
        some other voter took part in."""
        others = self._other_voters()
        needed = min((self._audits.get(peer, (0,))[0] for peer in others), default=slot)
        kept = [each for each in self._state.audits if needed <= each[0] != slot]
        self._state.audits = (*kept[: AUDITS_KEPT - 1], (slot, digest))

    # What this replica says

    def digests(self) -> Digests | None:
        executor = self._executor
        lineage = executor.lineage.at(executor.applied)
        if lineage is None or not self._state.checked:
            return None
        effects = None if executor.machine is None else executor.effects
        return Digests(executor.applied, lineage, effects, self._state.copied, self._state.audits)

    def verdict(self, peer: str) -> int:
        if peer in self._found_forked:
            return Verdict.FORKED
        return Verdict.OUTVOTED if peer in self._outvoted else Verdict.NONE

    def differs(self, peer: str) -> bool:
        return peer in self._effects.differing() or peer in self._audits.differing()

    # What it hears

    def handle_report(self, peer: str, report: Report) -> None:
        if peer == self._paxos.id or not self._state.checked:
            return
        _mark(self._told_forked, peer, report.verdict == Verdict.FORKED)
        if report.digests:
            self._latest[peer] = report.digests
            self._hear(peer, report.digests)
        self.judge()
        member = peer in self._paxos.membership.ids
        if report.verdict == Verdict.OUTVOTED and member and self.differs(peer):
            raise Damage(f"{self._difference([peer])}, which a majority of the replicas shares")

    def forget(self, peer: str) -> None:
        """Its folder has been emptied, which is how an operator ends a dispute.

        Its removal may need more copies first, and a replica in dispute gives no snapshot.
        """
        self._effects.pop(peer, None)
        self._audits.pop(peer, None)

    def compare_logs(self, peer: str, slot: int, lineage: int | None) -> None:
        executor = self._executor
        if lineage is not None and self._state.checked and slot <= executor.applied:
            ours = executor.lineage.at(slot)
            if ours is not None and (ours != lineage) != (peer in self._found_forked):
                _mark(self._found_forked, peer, ours != lineage)
                self.judge()

    def _hear(self, peer: str, digests: Digests) -> None:
        ours = dict(self._state.audits)
        if shared := [each for each in digests.audits if each[0] in ours]:
            slot, theirs = max(shared)
            self._audits.note(peer, slot, ours[slot] == theirs)
        if digests.slot > self._executor.applied:
            self._ahead.setdefault(peer, digests)
        else:
            self._compare(peer, digests)

    def _compare(self, peer: str, digests: Digests) -> None:
        slot, history = digests.slot, self._history
        self.compare_logs(peer, slot, digests.lineage)
        if peer in self._found_forked or None in (digests.effects, self._executor.machine):
            return
        if history and slot >= history[0][0]:
            ours = history[slot - history[0][0]][1]
            self._effects.note(peer, slot, ours == digests.effects)

    # What follows from it

    def judge(self) -> None:
        self.forked = self._found_forked | self._told_forked
        for peer in self.forked:
            self._paxos.detector.forget(peer)
        fork, difference = self._fork(), self._dispute()
        trouble = fork or difference
        if trouble and trouble != self.trouble:
            # A majority takes a moment to show itself, so a passing doubt deserves no alarm.
            self._turn.later(self._paxos.timing.election_s, lambda: self._report(trouble))
        self.trouble = trouble
        answering = self._paxos.detector.answering(self._paxos.timing.patience_s) if fork else ()
        outnumbered = fork and not is_majority(answering, self._paxos.membership.voters)
        self.objection = fork if outnumbered else difference or self._probation()

    def _report(self, trouble: str) -> None:
        if trouble == self.trouble:
            self._logger.error("Replicas disagree: {trouble}", trouble=trouble)

    def _fork(self) -> str:
        if not (names := self._names(self.forked)):
            return ""
        return (
            f"the log of {self._paxos.me.name} differs from that of {names}, as when a data "
            "folder is put back from an old copy; each may hold acknowledged writes"
        )

    def _dispute(self) -> str:
        # A verdict stands, even if a replica that shared it has since had to take a snapshot.
        judged, self._outvoted = self._outvoted, set()
        me, doubters = self._paxos.member, []
        for comparisons in (self._effects, self._audits):
            for peer, since in comparisons.differing().items():
                if member := self._paxos.membership.get(peer):
                    group = [self._paxos.id, *comparisons.equal_through(since)]
                    if peer in judged or self._prevails(group):
                        self._outvoted.add(peer)
                    elif member.voting or not (me and me.voting):  # a newcomer stops no voter
                        doubters.append((peer, since, comparisons is self._audits))
        if self._state.checked:  # Stored, or a restart would end the dispute.
            self._state.disputes = tuple(doubters)
        if not doubters:
            return ""
        difference = self._difference(peer for peer, _, _ in doubters)
        return f"{difference}, and no majority shows which is right"

    def _prevails(self, group: list[str]) -> bool:
        """No two groups can both prevail. A copy counts for nothing: it only repeats its source."""
        group = [peer for peer in group if not self._is_copy(peer)]
        members = self._paxos.membership.members
        voters = self._full_voters()
        tie = 2 * sum(voter in group for voter in voters) == len(voters)
        readers = [member.id for member in members if member.type == "read-only"]
        return len(group) > 1 and (
            is_majority(group, voters) or (tie and is_majority(group, readers))
        )

    def _is_copy(self, peer: str) -> bool:
        return self._state.copied if peer == self._paxos.id else self._latest[peer].copied

    def _probation(self) -> str:
        """A snapshot is served only once it has been compared with every voter that could."""
        if not self._state.copied or not self._history:
            return ""
        others = self._other_voters()
        equal = self._effects.equal_through(0)
        originals = [peer for peer in equal if not self._is_copy(peer)]
        if self._paxos.member and (len(originals) > 1 or set(equal) >= set(others)):
            self._state.copied = False
            return ""
        answering = self._paxos.detector.answering()
        # One that seems to be behind may only have last spoken before the snapshot was taken.
        recent = self._turn.now() - self._loaded_at < self._paxos.timing.election_s
        unheard = [peer for peer in others if peer in answering and peer not in self._effects]
        if any(recent or peer in self._ahead for peer in unheard):
            return f"node {self._paxos.me.name} is comparing a snapshot with the other replicas"
        return ""

    def _other_voters(self) -> list[str]:
        return [peer for peer in self._full_voters() if peer != self._paxos.id]

    def _full_voters(self) -> list[str]:
        return [member.id for member in self._paxos.membership.members if member.may_lead]

    def _difference(self, peers: Iterable[str]) -> str:
        return f"the state of {self._paxos.me.name} differs from that of {self._names(peers)}"

    def _names(self, peers: Iterable[str]) -> str:
        members = map(self._paxos.membership.get, set(peers))
        return ", ".join(sorted(member.name for member in members if member))


def _mark(peers: set[str], peer: str, present: bool) -> None:
    (peers.add if present else peers.discard)(peer)
