"""Changing the membership, one step at a time.

Any node takes a request, checks it, and petitions the leader until it sees the result. The
leader checks again. A newcomer enters without a vote, and is promoted once it has caught up.

A change is *settled* once enough of the new voters durably hold the log through it. Until then the
cluster still depends on the old ones, so no operator is told that it is done.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from attrs import astuple, define, evolve
from twisted.logger import Logger

from paxos.consensus.membership import Member, Membership, could_split, is_majority
from paxos.consensus.messages import ChangeRequest
from paxos.errors import OutcomeUnknown, PaxosError
from paxos.limits import MAX_MEMBERS, MAX_VOTERS
from paxos.replica.copies import lagging

if TYPE_CHECKING:
    from paxos.replica import Replica
    from paxos.replica.leader import Leader

REQUEST_S = 3.0
RECENT_TICKS = 6  # How old the news of a healthy peer's last sync can be.

Done = Callable[[PaxosError | None], object]

log = Logger()


@define
class _Request:
    verb: str
    name: str
    gives_up_at: float
    done: Done
    member: Member | None = None
    current: bool = False  # this node has since caught up with a majority
    petitioned: bool = False


class Admission:
    def __init__(self, replica: "Replica") -> None:
        self._replica = replica
        self._requests: list[_Request] = []
        self._released: deque[int] = deque([0], maxlen=RECENT_TICKS)  # at each tick
        self._changed_at = replica.executor.applied  # no earlier than the last change
        self.settled = False
        self._just_removed = False
        self.must_rejoin = False  # its start line is in the way of a newcomer
        # By changes that are not yet settled.
        self._promoted: set[str] = set()
        self._removed: list[Member] = []

    @property
    def founders(self) -> int:
        """How many nodes would have to lose their disks for this one's line to found a cluster."""
        members = map(self._replica.membership.named, self._replica.start_line)
        return sum(not member or member.type != "read-only" for member in members)

    def shown(self) -> list[Member]:
        """The members as an operator may count on them: with no change that is not settled."""
        members = [*self._removed, *self._replica.membership.members]
        return [evolve(m, voting=False) if m.id in self._promoted else m for m in members]

    def hazard(self) -> str | None:
        """Why this node must not be started as it was, if it must not."""
        membership, me = self._replica.membership, self._replica.me
        if self._replica.member and could_split(self.founders, len(membership.acceptors)):
            return _outgrown([me], membership)
        return None

    # Asking

    def admit(self, member: Member) -> str | None:
        if not self._replica.state.checked:
            return self._replica.absence
        objection = self._objection("admit", member)
        if not objection:
            self._petition("admit", member)
        return objection

    def request(self, verb: str, name: str, done: Done) -> None:
        replica = self._replica
        gives_up_at = replica.clock.now() + REQUEST_S * replica.timing.scale
        self._pursue(_Request(verb, name, gives_up_at, done))

    def _pursue(self, request: _Request) -> None:
        replica, verb = self._replica, request.verb
        late = replica.clock.now() > request.gives_up_at
        bearer = replica.membership.named(request.name)
        if request.member and bearer and bearer.id != request.member.id:
            request.member = None  # it has been replaced, and the operator means the name
        if not request.member:
            request.member = bearer
            objection = self._objection(verb, request.member) if request.member else None
            if objection or (not request.member and self._surely_absent(request)):
                names = ", ".join(member.name for member in replica.membership.members)
                absent = f"no member is named {request.name!r}; the members are {names}"
                request.done(PaxosError(objection or absent))
                return
        member = request.member
        if member and self._granted(verb, member):
            request.done(None)
            return
        shortfall = self._shortfall(member) if member and verb == "remove" else None
        if not late:
            self._requests.append(request)
            if member and not shortfall:
                request.petitioned = True
                self._petition(verb, member)
        elif shortfall and not request.petitioned:
            request.done(PaxosError(shortfall))
        else:
            advice = (
                f"keep {request.name} running, and ask again" if verb == "remove" else "see status"
            )
            request.done(OutcomeUnknown(f"the {verb} is not confirmed yet; {advice}"))

    def _surely_absent(self, request: _Request) -> bool:
        """An operator takes this to mean that the node may be stopped. But the name may be that of
        a member which this node has yet to hear of, or whose removal is not settled."""
        if not request.current:
            self._replica.reads.confirm(partial(setattr, request, "current", True), False)
        return request.current and self.settled

    def _petition(self, verb: str, member: Member) -> None:
        self._replica.router.send(ChangeRequest(verb, astuple(member), relay=True))

    def tick(self) -> None:
        replica = self._replica
        if not replica.state.checked:
            return
        if not self.settled:
            self.settled = not lagging(
                replica.membership, replica.view.answering(), self._changed_at
            )
        if self.settled:
            self._promoted.clear()
            self._removed.clear()
        requests, self._requests = self._requests, []
        for request in requests:
            self._pursue(request)
        if replica.member and replica.member.address != replica.me.address:
            self._petition("admit", replica.me)
        if self.hazard():
            self._ask_to_rejoin()
        if replica.leader:
            self._promote(replica.leader)
        self._released.append(replica.acceptor.released)
        if self._just_removed and self._granted("remove", replica.me):
            self._just_removed = False
            log.warn(
                "This node has been removed from the cluster, and may be stopped; "
                "to come back it needs an empty folder and --join"
            )

    def _granted(self, verb: str, member: Member) -> bool:
        leader, membership = self._replica.router.leader(), self._replica.membership
        if verb == "transfer":
            return leader == member.id
        return member.id in membership.retired and self.settled and leader in membership.voters

    # Checking

    def _objection(self, verb: str, member: Member) -> str | None:
        if verb == "admit":
            return self._against_admitting(member)
        if verb == "remove":
            return self._against_removing(member) or self._against_setting_loose(member)
        if not member.may_lead:
            return f"{member.name} cannot lead: only a full replica with a vote can"
        if member.id not in self._replica.view.answering():
            return f"{member.name} cannot lead: it does not answer"
        return None

    def _against_admitting(self, member: Member) -> str | None:
        membership = self._replica.membership
        if member.id in membership.retired:
            return f"{member.name} was removed; to return, empty its folder and use --join"
        others = [other for other in membership.members if other.name != member.name]
        for other in others:
            if other.address == member.address:
                return f"{member.address} is the address of member {other.name}; remove that first"
            if other.id == member.id:
                return f"{member.name} has the identity of member {other.name}; empty its folder"
        old = membership.named(member.name)
        moved = old and old.id != member.id and old.address != member.address
        if old and moved and old.id in self._replica.view.answering():
            return f"a member named {member.name} is running at {old.address}; pick another name"
        if len(others) >= MAX_MEMBERS:
            return f"the cluster has {MAX_MEMBERS} members, which is the limit"
        voters = sum(other.type != "read-only" for other in others)
        if member.type != "read-only" and voters >= MAX_VOTERS:
            return f"the cluster has {MAX_VOTERS} voters, which is the limit; join as read-only"
        new = member.type != "read-only" and not membership.get(member.id)
        return self._against_growing(voters + 1) if new else None

    def _against_growing(self, voters: int) -> str | None:
        """The founders are half of the voters by now, so any majority has one of them."""
        membership, answering = self._replica.membership, self._replica.view.answering()
        hazards = [
            member
            for member in membership.members
            if member.id in answering and could_split(answering[member.id].founders, voters)
        ]
        if self._replica.member in hazards:
            self._ask_to_rejoin()
        return _outgrown(hazards, membership) if hazards else None

    def _ask_to_rejoin(self) -> None:
        if not self.must_rejoin:
            self.must_rejoin = True
            advice = _outgrown([self._replica.me], self._replica.membership)
            log.warn("The cluster cannot grow yet: {advice}", advice=advice)

    def _against_removing(self, member: Member) -> str | None:
        rest = self._replica.membership.without(member.id)
        answering = self._replica.view.answering()
        if not is_majority(answering, rest.voters):
            silent = [m.name for m in rest.members if m.voting and m.id not in answering]
            cause = f"{', '.join(silent)} not answering" if silent else "no other voter"
            return f"removing {member.name} would leave no majority, with {cause}"
        if not any(other.may_lead and other.id in answering for other in rest.members):
            return f"removing {member.name} would leave no running full replica"
        return None

    def _against_setting_loose(self, member: Member) -> str | None:
        grant = self._replica.view.answering().get(member.id)
        if grant and grant.founders == 1 and member.type != "read-only":
            return (
                f"once removed and emptied, {member.name} would found a second cluster: "
                f"{_advice([member], self._replica.membership)}"
            )
        return None

    def _shortfall(self, member: Member) -> str | None:
        """Why the others cannot yet do without this member's copy of the log."""
        rest = self._replica.membership.without(member.id)
        # One that does not answer may be gone for good, and must not be kept for ever.
        behind = self._lagging(rest, strict=member.id in self._replica.view.answering())
        if not behind or not member.voting:
            return None
        return (
            f"removing {member.name} would leave too few copies of the data, "
            f"with {', '.join(behind)} down or catching up"
        )

    def _lagging(self, membership: Membership, strict: bool) -> list[str]:
        slot = max(self._changed_at, self._released[0])
        return lagging(membership, self._replica.view.answering(), slot, strict)

    # Deciding, at the leader

    def handle_change_request(self, leader: "Leader", petition: ChangeRequest) -> None:
        fields: tuple[Any, ...] = petition.member
        member, membership = Member(*fields), self._replica.membership
        if not leader.ready or self._objection(petition.verb, member):
            return
        if petition.verb == "admit":
            if change := self._next_step_for(member):
                leader.change_membership(change)
        elif petition.verb == "remove" and (known := membership.get(member.id)):
            if not self._shortfall(known):
                leader.change_membership(membership.without(member.id))
        elif petition.verb == "transfer" and member.id != self._replica.id:
            leader.hand_over(member.id)

    def _next_step_for(self, newcomer: Member) -> Membership | None:
        membership = self._replica.membership
        old = membership.named(newcomer.name)
        if not old:
            return membership.with_member(evolve(newcomer, voting=False))
        if old.id != newcomer.id:
            # It has lost its disk, and with it its promises. Its old self goes first.
            gone = old.id not in self._replica.view.answering()
            removable = gone and not self._against_removing(old) and not self._shortfall(old)
            return membership.without(old.id) if removable else None
        if old.address != newcomer.address:
            return membership.with_member(evolve(old, address=newcomer.address))
        return None

    def _promote(self, leader: "Leader") -> None:
        membership = self._replica.membership
        for member in membership.members:
            if member.voting or member.type == "read-only" or not leader.ready:
                continue
            answering = self._replica.view.answering()
            grant = answering.get(member.id)
            larger = membership.with_member(evolve(member, voting=True))
            if not grant or grant.released < self._released[-1]:
                continue
            if self._replica.agreement.differs(member.id) or self._lagging(larger, strict=True):
                continue
            quorate = all(is_majority(answering, each.voters) for each in (membership, larger))
            if quorate and not self._against_growing(len(larger.voters)):
                leader.change_membership(larger)

    def changed(self, earlier: Membership) -> None:
        replica = self._replica
        self._changed_at = replica.executor.applied
        if replica.membership.voters != earlier.voters:
            self.settled = False
            voters = set(replica.membership.voters)
            self._promoted |= voters.difference(earlier.voters)
            self._removed += [m for m in earlier.members if m.voting and m.id not in voters]
        if replica.id in replica.membership.retired:
            self._just_removed |= replica.id not in earlier.retired
            return
        names = [
            f"{member.name}={member.address}{'' if member.voting else ' (no vote)'}"
            for member in replica.membership.members
        ]
        log.info("The members are now {names}", names=", ".join(names))


def _outgrown(founders: list[Member], membership: Membership) -> str:
    return (
        "with this many voters, a --cluster line that names so few could found a second cluster "
        f"after a lost disk: {_advice(founders, membership)}"
    )


def _advice(founders: list[Member], membership: Membership) -> str:
    lines = []
    for founder in founders:
        others = [member.address for member in membership.members if member.name != founder.name]
        seeds = ",".join(others) or "HOST:PORT"
        lines.append(f"{founder.name} with `--join {seeds} --listen {founder.address}`")
    return f"restart {' and '.join(lines)} in place of --cluster"
