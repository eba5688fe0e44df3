"""Changing the membership, one step at a time.

Any node takes a request, checks it, and asks the leader until it sees the result. The
leader checks again. A newcomer enters without a vote, and is promoted once it has caught up.

A change is *settled* once enough of the new voters durably hold the log through it. Until then the
cluster still depends on the old ones, so no operator is told that it is done.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from attrs import astuple, define, evolve

from paxos.consensus.leader import Leader
from paxos.consensus.membership import Member, Membership, could_split, is_majority
from paxos.consensus.messages import ChangeRequest
from paxos.consensus.participant import Participant
from paxos.consensus.timing import Trail
from paxos.errors import OutcomeUnknown, PaxosError
from paxos.host import Logger
from paxos.limits import MAX_MEMBERS, MAX_VOTERS
from paxos.replica.copies import lagging
from paxos.replica.routing import Router
from paxos.replica.turn import Turn

REQUEST_PATIENCES = 5
RECENT_TICKS = 5.5  # How old the news of a healthy peer's last sync can be, if all is quick.

Done = Callable[[PaxosError | None], object]


@define
class _Request:
    verb: str
    name: str
    gives_up_at: float
    done: Done
    member: Member | None = None
    current: bool = False  # this node has since caught up with a majority
    asked: bool = False


class Admission:
    def __init__(
        self,
        paxos: Participant,
        router: Router,
        differs: Callable[[str], bool],
        start_line: Collection[str],
        turn: Turn,
        logger: Logger,
    ) -> None:
        """`differs` says whether a peer's state is known to differ from ours."""
        self._paxos, self._router, self._differs = paxos, router, differs
        self._start_line, self._turn, self._logger = start_line, turn, logger
        self._requests: list[_Request] = []
        self._released = Trail()
        self._changed_at = paxos.applied  # no earlier than the last change
        self.settled = False
        self._just_removed = False
        self.must_rejoin = False  # its start line is in the way of a newcomer
        # By changes that are not yet settled.
        self._promoted: set[str] = set()
        self._removed: list[Member] = []

    @property
    def founders(self) -> int:
        """How many nodes would have to lose their disks for this one's line to found a cluster."""
        members = map(self._paxos.membership.named, self._start_line)
        return sum(not member or member.type != "read-only" for member in members)

    def shown(self) -> list[Member]:
        """The members as an operator may count on them: with no change that is not settled."""
        members = [*self._removed, *self._paxos.membership.members]
        return [evolve(m, voting=False) if m.id in self._promoted else m for m in members]

    def hazard(self) -> str | None:
        """Why this node must not be started as it was, if it must not."""
        membership, me = self._paxos.membership, self._paxos.me
        if self._paxos.member and could_split(self.founders, len(membership.acceptors)):
            return _outgrown([me], membership)
        return None

    # Asking

    def admit(self, member: Member, newest: int) -> str | None:
        """`newest` is the last cluster version that the newcomer supports."""
        if newest < (version := self._paxos.membership.version):
            return f"the cluster is at version {version}, and {member.name} supports only {newest}"
        objection = self._objection("admit", member)
        if not objection:
            self._ask_leader("admit", member)
        return objection

    def request(self, verb: str, name: str, done: Done) -> None:
        gives_up_at = self._turn.now() + REQUEST_PATIENCES * self._paxos.timing.patience_s
        self._pursue(_Request(verb, name, gives_up_at, done))

    def _pursue(self, request: _Request) -> None:
        verb = request.verb
        late = self._turn.now() > request.gives_up_at
        bearer = self._paxos.membership.named(request.name)
        if request.member and bearer and bearer.id != request.member.id:
            request.member = None  # it has been replaced, and the operator means the name
        if not request.member:
            request.member = bearer
            objection = self._objection(verb, request.member) if request.member else None
            if objection or (not request.member and self._surely_absent(request)):
                names = ", ".join(member.name for member in self._paxos.membership.members)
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
                request.asked = True
                self._ask_leader(verb, member)
        elif shortfall and not request.asked:
            request.done(PaxosError(shortfall))
        else:
            advice = (
                f"keep {request.name} running, and ask again" if verb == "remove" else "see status"
            )
            if verb == "remove" and (behind := self._lagging(self._paxos.membership, strict=True)):
                advice += f" once {', '.join(behind)} can catch up"
            request.done(OutcomeUnknown(f"the {verb} is not confirmed yet; {advice}"))

    def _surely_absent(self, request: _Request) -> bool:
        """An operator takes this to mean that the node may be stopped. But the name may be that of
        a member which this node has yet to hear of, or whose removal is not settled."""
        if not request.current:
            self._paxos.reads.confirm(partial(setattr, request, "current", True), False)
        return request.current and self.settled

    def _ask_leader(self, verb: str, member: Member) -> None:
        self._router.send(ChangeRequest(verb, astuple(member), relay=True))

    def tick(self) -> None:
        if not self.settled:
            reports, slot = self._paxos.detector.answering(), self._changed_at
            self.settled = not lagging(self._paxos.membership, reports, slot, True, changed_at=slot)
        if self.settled:
            self._promoted.clear()
            self._removed.clear()
        requests, self._requests = self._requests, []
        for request in requests:
            self._pursue(request)
        if self._paxos.member and self._paxos.member.address != self._paxos.me.address:
            self._ask_leader("admit", self._paxos.me)
        if self.hazard():
            self._ask_to_rejoin()
        if self._paxos.leader:
            self._promote(self._paxos.leader)
            self._raise_version(self._paxos.leader)
        self._released.add(self._paxos.acceptor.released, self._turn.now())
        if self._just_removed and self._granted("remove", self._paxos.me):
            self._just_removed = False
            self._logger.warn(
                "This node has been removed from the cluster, and may be stopped; "
                "to come back it needs an empty folder and --join"
            )

    def _granted(self, verb: str, member: Member) -> bool:
        leader, membership = self._router.leader(), self._paxos.membership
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
        if member.id not in self._paxos.detector.answering():
            return f"{member.name} cannot lead: it does not answer"
        return None

    def _against_admitting(self, member: Member) -> str | None:
        membership = self._paxos.membership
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
        if old and moved and old.id in self._paxos.detector.answering():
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
        membership, answering = self._paxos.membership, self._paxos.detector.answering()
        hazards = [
            member
            for member in membership.members
            if member.id in answering and could_split(answering[member.id].founders, voters)
        ]
        if self._paxos.member in hazards:
            self._ask_to_rejoin()
        return _outgrown(hazards, membership) if hazards else None

    def _ask_to_rejoin(self) -> None:
        if not self.must_rejoin:
            self.must_rejoin = True
            advice = _outgrown([self._paxos.me], self._paxos.membership)
            self._logger.warn("The cluster cannot grow yet: {advice}", advice=advice)

    def _against_removing(self, member: Member) -> str | None:
        rest = self._paxos.membership.without(member.id)
        answering = self._paxos.detector.answering()
        if not is_majority(answering, rest.voters):
            silent = [m.name for m in rest.members if m.voting and m.id not in answering]
            cause = f"{', '.join(silent)} not answering" if silent else "no other voter"
            return f"removing {member.name} would leave no majority, with {cause}"
        if not any(other.may_lead and other.id in answering for other in rest.members):
            return f"removing {member.name} would leave no running full replica"
        return None

    def _against_setting_loose(self, member: Member) -> str | None:
        report = self._paxos.detector.answering().get(member.id)
        if report and report.founders == 1 and member.type != "read-only":
            return (
                f"once removed and emptied, {member.name} would found a second cluster: "
                f"{_advice([member], self._paxos.membership)}"
            )
        return None

    def _shortfall(self, member: Member) -> str | None:
        """Why the others cannot yet do without this member's copy of the log."""
        rest = self._paxos.membership.without(member.id)
        # One that does not answer may be gone for good, and must not be kept for ever.
        behind = self._lagging(rest, strict=member.id in self._paxos.detector.answering())
        if not behind or not member.voting:
            return None
        return (
            f"removing {member.name} would leave too few copies of the data, "
            f"with {', '.join(behind)} down or catching up"
        )

    def _lagging(self, membership: Membership, strict: bool, to_settle: bool = True) -> list[str]:
        slot = max(self._changed_at, self._expected(RECENT_TICKS, syncs=5))
        reports = self._paxos.detector.answering()
        return lagging(membership, reports, slot, strict, slot if strict and to_settle else 0)

    def _expected(self, ticks: float, syncs: int = 0) -> int:
        """The slot that a peer which keeps up would have reported by now."""
        timing = self._paxos.timing
        lag_s = ticks * timing.heartbeat_s + 2 * timing.trip_s + syncs * timing.sync_s
        return self._released.at(self._turn.now() - lag_s)

    # Deciding, at the leader

    def handle_change_request(self, sender: str, request: ChangeRequest) -> None:
        leader = self._paxos.leader
        if not leader:
            if request.relay:
                self._router.send(evolve(request, relay=False))
            return
        fields: tuple[Any, ...] = request.member
        member, membership = Member(*fields), self._paxos.membership
        if not leader.ready or self._objection(request.verb, member):
            return
        if request.verb == "admit":
            if change := self._next_step_for(member):
                leader.change_membership(change)
        elif request.verb == "remove" and (known := membership.get(member.id)):
            if not self._shortfall(known):
                leader.change_membership(membership.without(member.id))
        elif request.verb == "transfer" and member.id != self._paxos.id:
            self._paxos.hand_over(member.id)

    def _next_step_for(self, newcomer: Member) -> Membership | None:
        membership = self._paxos.membership
        old = membership.named(newcomer.name)
        if not old:
            return membership.with_member(evolve(newcomer, voting=False))
        if old.id != newcomer.id:
            # It has lost its disk, and with it its promises. One change puts it in the place of
            # its old self, or the version could rise meanwhile past what it supports.
            gone = old.id not in self._paxos.detector.answering()
            removable = gone and not self._against_removing(old) and not self._shortfall(old)
            replaced = membership.without(old.id).with_member(evolve(newcomer, voting=False))
            return replaced if removable else None
        if old.address != newcomer.address:
            return membership.with_member(evolve(old, address=newcomer.address))
        return None

    def _promote(self, leader: Leader) -> None:
        membership = self._paxos.membership
        for member in membership.members:
            if member.voting or member.type == "read-only" or not leader.ready:
                continue
            answering = self._paxos.detector.answering()
            report = answering.get(member.id)
            larger = membership.with_member(evolve(member, voting=True))
            if not report or report.released < self._expected(0.5):
                continue
            if self._differs(member.id) or self._lagging(larger, True, to_settle=False):
                continue
            quorate = all(is_majority(answering, each.voters) for each in (membership, larger))
            if quorate and not self._against_growing(len(larger.voters)):
                leader.change_membership(larger)

    def lacking(self, version: int) -> list[str]:
        """The names of the members that are not known to support this cluster version."""
        reports = self._paxos.detector.answering()
        members = self._paxos.membership.members
        return [m.name for m in members if m.id not in reports or reports[m.id].version < version]

    def _raise_version(self, leader: Leader) -> None:
        version = self._paxos.membership.version + 1
        if leader.ready and not self.lacking(version):
            leader.change_membership(evolve(self._paxos.membership, version=version))

    def changed(self, earlier: Membership) -> None:
        if (version := self._paxos.membership.version) != earlier.version:
            self._logger.info("The cluster is now at version {version}", version=version)
        if self._paxos.membership.members == earlier.members:
            return
        self._changed_at = self._paxos.applied
        if self._paxos.membership.voters != earlier.voters:
            self.settled = False
            voters = set(self._paxos.membership.voters)
            self._promoted |= voters.difference(earlier.voters)
            self._removed += [m for m in earlier.members if m.voting and m.id not in voters]
        if self._paxos.id in self._paxos.membership.retired:
            self._just_removed |= self._paxos.id not in earlier.retired
            return
        names = [
            f"{member.name}={member.address}{'' if member.voting else ' (no vote)'}"
            for member in self._paxos.membership.members
        ]
        self._logger.info("The members are now {names}", names=", ".join(names))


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
