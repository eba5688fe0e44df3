"""Changing the membership, one step at a time.

Any node takes a request, checks it, and petitions the leader until it sees the result. The
leader checks again. A newcomer enters without a vote, and is promoted once it has caught up.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from attrs import astuple, evolve, frozen
from twisted.logger import Logger

from paxos.consensus.membership import Member, Membership, is_majority
from paxos.consensus.messages import Petition
from paxos.errors import OutcomeUnknown, PaxosError
from paxos.limits import MAX_MEMBERS, MAX_VOTERS

if TYPE_CHECKING:
    from paxos.node.replica import Replica
    from paxos.node.replica.leader import Leader

REQUEST_S = 3.0

Done = Callable[[PaxosError | None], object]

log = Logger()


@frozen
class _Request:
    verb: str
    member: Member
    gives_up_at: float
    done: Done


class Admission:
    def __init__(self, replica: "Replica") -> None:
        self._replica = replica
        self._requests: list[_Request] = []
        self._released_a_tick_ago = 0
        self._just_removed = False

    # Asking

    def admit(self, member: Member) -> str | None:
        objection = self._objection("admit", member)
        if not objection:
            self._petition("admit", member)
        return objection

    def request(self, verb: str, name: str, done: Done) -> None:
        replica = self._replica
        member = replica.membership.named(name)
        if not member:
            names = ", ".join(member.name for member in replica.membership.members)
            done(PaxosError(f"no member is named {name!r}; the members are {names}"))
        elif objection := self._objection(verb, member):
            done(PaxosError(objection))
        else:
            gives_up_at = replica.clock.now() + REQUEST_S * replica.timing.scale
            self._requests.append(_Request(verb, member, gives_up_at, done))
            self._petition(verb, member)

    def _petition(self, verb: str, member: Member) -> None:
        self._replica.router.send(Petition(verb, astuple(member), relay=True))

    def tick(self) -> None:
        replica = self._replica
        requests, self._requests = self._requests, []
        for request in requests:
            if self._granted(request):
                request.done(None)
            elif replica.clock.now() > request.gives_up_at:
                request.done(OutcomeUnknown(f"the {request.verb} is not confirmed yet; see status"))
            else:
                self._requests.append(request)
                self._petition(request.verb, request.member)
        if replica.member and replica.member.address != replica.me.address:
            self._petition("admit", replica.me)
        if replica.leader:
            self._promote(replica.leader)
        self._released_a_tick_ago = replica.acceptor.released
        # Until the others have a leader, they may need this node to learn of its own removal.
        if self._just_removed and replica.router.leader() in replica.membership.voters:
            self._just_removed = False
            log.warn("This node has been removed from the cluster, and may be stopped")

    def _granted(self, request: _Request) -> bool:
        leader = self._replica.router.leader()
        if request.verb == "transfer":
            return leader == request.member.id
        membership = self._replica.membership
        return request.member.id in membership.retired and leader in membership.voters

    # Checking

    def _objection(self, verb: str, member: Member) -> str | None:
        if verb == "admit":
            return self._against_admitting(member)
        if verb == "remove":
            return self._against_removing(member)
        if not member.may_lead:
            return f"{member.name} cannot lead: only a full replica with a vote can"
        if member.id not in self._replica.view.answering():
            return f"{member.name} cannot lead: it does not answer"
        return None

    def _against_admitting(self, member: Member) -> str | None:
        membership = self._replica.membership
        if member.id in membership.retired:
            return f"{member.name} was removed from the cluster; to join again, empty its folder"
        others = [other for other in membership.members if other.name != member.name]
        for other in others:
            if other.address == member.address:
                return f"{member.address} is the address of member {other.name}; remove that first"
        old = membership.named(member.name)
        moved = old and old.id != member.id and old.address != member.address
        if old and moved and old.id in self._replica.view.answering():
            return f"a member named {member.name} is running at {old.address}; pick another name"
        if len(others) >= MAX_MEMBERS:
            return f"the cluster has {MAX_MEMBERS} members, which is the limit"
        voters = sum(other.type != "read-only" for other in others)
        if member.type != "read-only" and voters >= MAX_VOTERS:
            return f"the cluster has {MAX_VOTERS} voters, which is the limit; join as read-only"
        return None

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

    # Deciding, at the leader

    def handle_petition(self, leader: "Leader", petition: Petition) -> None:
        fields: tuple[Any, ...] = petition.member
        member, membership = Member(*fields), self._replica.membership
        if not leader.ready or self._objection(petition.verb, member):
            return
        if petition.verb == "admit":
            if change := self._next_step_for(member):
                leader.change_membership(change)
        elif petition.verb == "remove" and membership.get(member.id):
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
            return membership.without(old.id) if gone and not self._against_removing(old) else None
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
            if not grant or grant.released < self._released_a_tick_ago:
                continue
            # A witness's log may start at its snapshot, and is no use to a replica behind that.
            leaves_behind = member.type == "witness" and any(
                other.may_lead and other.released < grant.checkpointed
                for other in answering.values()
            )
            if not leaves_behind and is_majority(answering, larger.voters):
                leader.change_membership(larger)

    def changed(self, earlier: Membership) -> None:
        replica = self._replica
        if replica.id in replica.membership.retired:
            self._just_removed |= replica.id not in earlier.retired
            return
        names = [
            f"{member.name}={member.address}{'' if member.voting else ' (no vote)'}"
            for member in replica.membership.members
        ]
        log.info("The members are now {names}", names=", ".join(names))
