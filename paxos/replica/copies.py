"""Whether a membership has enough copies of the log for the losses that it should survive.

A majority chose each slot, but it was a majority of the voters of that time. New voters owe it
nothing until they have caught up.
"""

from collections.abc import Mapping

from paxos.consensus.membership import Membership, majority
from paxos.consensus.messages import Report


def lagging(
    membership: Membership,
    reports: Mapping[str, Report],
    slot: int,
    strict: bool,
    changed_at: int = 0,
) -> list[str]:
    """The names of the voters that do not durably hold the log through `slot`, unless enough do.

    A witness's log is of use only to a full replica that has reached its start. If `strict`, one
    that does not answer is taken not to have. The witness may later skip slots, which only an
    election can recover, so the full replica must also know of the change at `changed_at`.
    """
    voters = [member for member in membership.members if member.voting]
    durable = {peer: report.durable for peer, report in reports.items()}
    full = [voter.id for voter in voters if voter.may_lead and (strict or voter.id in reports)]
    reached = min((durable.get(peer, -1) for peer in full), default=0)
    behind = [
        voter.name
        for voter in voters
        if durable.get(voter.id, -1) < slot
        or (voter.type == "witness" and max(reports[voter.id].log_after, changed_at) > reached)
    ]
    # Every majority must include a copy.
    return behind if len(behind) >= majority(membership.voters) else []
