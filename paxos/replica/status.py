"""The cluster as one node sees it, for `paxos status`. A figure that it does not know is None."""

from collections.abc import Callable
from math import inf
from typing import Any

from paxos.consensus.ballot import Ballot
from paxos.consensus.membership import Member
from paxos.consensus.messages import Room, Usage
from paxos.consensus.participant import Participant

_ROOM = {Room.LOW: "low", Room.FULL: "full"}
KEPT_ELECTIONS = 20


def member_row(paxos: Participant, member: Member, own: Usage) -> dict[str, Any]:
    silence_s = paxos.detector.silence_s(member.id)
    reachable = silence_s < paxos.timing.patience_s
    report = paxos.detector.reports.get(member.id)
    applied, leased, usage = None, False, None
    if member.id == paxos.id:
        applied, leased, usage = paxos.applied, paxos.reads.leased(), own
    elif report:
        applied, leased, usage = report.released, report.leased and reachable, report.usage
    return {
        "name": member.name,
        "id": member.id,
        "address": member.address,
        "type": member.type,
        "reachable": reachable,
        "silent_s": round(silence_s, 1) if report else None,
        "voting": member.voting,
        "applied": applied,
        "local_reads": leased,
        "supports": report.version if report else None,
        "disk": _disk(usage) if usage and usage != Usage() else None,  # That is not yet measured.
    }


def _disk(usage: Usage) -> dict[str, Any]:
    return usage._asdict() | {"room": _ROOM.get(usage.room, "ample")}


class Elections:
    """The latest leaders that this node has heard, and when each won.

    Only the winner knows when. Another node may hear of it much later, as after a restart.
    """

    def __init__(self, me: str, now: Callable[[], float]) -> None:
        self._me, self._now = me, now
        self._winners: dict[Ballot, tuple[str, float]] = {}  # a name, and the time or infinity
        self._own: tuple[int, float] | None = None

    def add(self, ballot: Ballot, name: str) -> None:
        self._winners[ballot] = name, inf
        if len(self._winners) > KEPT_ELECTIONS:
            del self._winners[min(self._winners)]
        if ballot.node == self._me:
            self._own = ballot.round, self._now()
            self.hear(self._me, ballot.round, 0.0)

    def won(self) -> tuple[int, float] | None:
        """This node's latest win, for its report."""
        return self._own and (self._own[0], self._now() - self._own[1])

    def hear(self, winner: str, round: int, ago_s: float) -> None:
        """A delayed report makes the win seem later, so the earliest time is the best."""
        if known := self._winners.get(ballot := Ballot(round, winner)):
            self._winners[ballot] = known[0], min(known[1], self._now() - ago_s)

    def rows(self) -> list[dict[str, Any]]:
        now = self._now()
        return [
            {"leader": name, "ballot": ballot.round, "ago_s": None if at == inf else now - at}
            for ballot, (name, at) in self._winners.items()
        ]
