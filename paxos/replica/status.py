"""The cluster as one node sees it, for `paxos status`."""

from typing import Any

from paxos.consensus.membership import Member
from paxos.consensus.messages import Report, Room, Usage
from paxos.consensus.participant import Participant

_ROOM = {Room.LOW: "low", Room.FULL: "full"}


def member_row(paxos: Participant, member: Member, own: Usage) -> dict[str, Any]:
    reachable = paxos.detector.silence_s(member.id) < paxos.timing.patience_s
    report = paxos.detector.reports.get(member.id)
    last = report or Report()
    if member.id == paxos.id:
        last = Report(paxos.applied, leased=paxos.reads.leased(), usage=own)
    return {
        "name": member.name,
        "id": member.id,
        "address": member.address,
        "type": member.type,
        "reachable": reachable,
        "voting": member.voting,
        "applied": last.released,
        "local_reads": last.leased and (reachable or member.id == paxos.id),
        "supports": report.version if report else None,
        "disk": last.usage and _disk(last.usage),
    }


def _disk(usage: Usage) -> dict[str, Any]:
    return usage._asdict() | {"room": _ROOM.get(usage.room, "ample")}
