"""Who belongs to the cluster. A change is a slot of its own, and moves at most one vote."""

from collections.abc import Collection
from functools import cached_property
from typing import Literal, Self

import msgpack
from attrs import astuple, field, frozen, validators

MemberType = Literal["full", "witness", "read-only"]
MEMBER_TYPES = ("full", "witness", "read-only")
RETIRED_KEPT = 256

_MARK = b"M"  # a batch is a msgpack array, and so never starts with this


@frozen
class Member:
    id: str = field(validator=validators.instance_of(str))
    name: str = field(validator=validators.instance_of(str))
    address: str = field(validator=validators.instance_of(str))
    type: MemberType = field(default="full", validator=validators.in_(MEMBER_TYPES))
    voting: bool = True

    @property
    def may_lead(self) -> bool:
        return self.voting and self.type == "full"


@frozen
class Membership:
    members: tuple[Member, ...]
    retired: tuple[str, ...] = ()  # identities that were removed, and may not come back

    @cached_property
    def voters(self) -> tuple[str, ...]:
        return tuple(member.id for member in self.members if member.voting)

    @cached_property
    def acceptors(self) -> tuple[str, ...]:
        """Those who are sent Accepts: the voters, and newcomers on their way to a vote."""
        return tuple(member.id for member in self.members if member.type != "read-only")

    @cached_property
    def ids(self) -> frozenset[str]:
        return frozenset(member.id for member in self.members)

    def get(self, identity: str) -> Member | None:
        return next((member for member in self.members if member.id == identity), None)

    def named(self, name: str) -> Member | None:
        return next((member for member in self.members if member.name == name), None)

    def with_member(self, member: Member) -> "Membership":
        members = {member.id: member for member in self.members} | {member.id: member}
        return Membership(tuple(members.values()), self.retired)

    def without(self, identity: str) -> "Membership":
        members = tuple(member for member in self.members if member.id != identity)
        return Membership(members, (*self.retired, identity)[-RETIRED_KEPT:])

    def encode(self) -> bytes:
        packed: bytes = msgpack.packb(([astuple(member) for member in self.members], self.retired))
        return _MARK + packed

    @classmethod
    def decode(cls, value: bytes) -> Self:
        members, retired = msgpack.unpackb(value[len(_MARK) :], use_list=False)
        return cls(tuple(Member(*fields) for fields in members), retired)


def is_membership(value: bytes) -> bool:
    return value.startswith(_MARK)


def majority(voters: Collection[str]) -> int:
    return len(voters) // 2 + 1


def could_split(founders: int, voters: int) -> bool:
    """Whether the nodes that a start line names are so few that the cluster should survive the
    loss of all their disks. Started empty, they would then found a second one."""
    return 0 < 2 * founders < voters


def is_majority(nodes: Collection[str], voters: Collection[str]) -> bool:
    return sum(map(nodes.__contains__, voters)) >= majority(voters)
