"""Who belongs to the cluster. A change is a slot of its own, and moves at most one vote."""

from collections.abc import Collection
from functools import cached_property
from typing import Literal, Self

import msgpack
from attrs import astuple, evolve, field, frozen, validators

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
    version: int = 1  # the cluster's: see formats/versions.py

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
        return evolve(self, members=tuple(members.values()))

    def without(self, identity: str) -> "Membership":
        members = tuple(member for member in self.members if member.id != identity)
        return evolve(self, members=members, retired=(*self.retired, identity)[-RETIRED_KEPT:])

    def encode(self) -> bytes:
        fields = ([astuple(member) for member in self.members], self.retired, self.version)
        # Version 1 is left out, since a cluster's id is the digest of its encoded founders.
        packed: bytes = msgpack.packb(fields if self.version > 1 else fields[:2])
        return _MARK + packed

    @classmethod
    def decode(cls, value: bytes) -> Self:
        members, *rest = msgpack.unpackb(value[len(_MARK) :], use_list=False)
        return cls(tuple(Member(*fields) for fields in members), *rest[:2])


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
