"""The first frame each way on a connection between two nodes."""

from typing import Any

import attrs
import msgpack
from attrs.validators import deep_iterable, ge, in_, instance_of, max_len, optional

from paxos.consensus.membership import Member, Membership
from paxos.formats.address import is_name, parse_address
from paxos.formats.frames import proved
from paxos.formats.shapes import reader

VERSION = 3  # Nodes that differ in this refuse each other, so add fields or tags instead.
MAX_ID_CHARS = 64
MAX_URL_CHARS = 1024

# The first three open a link that stays. The others are closed once they are answered.
PROPOSE, MONITOR, LEARN, ASK, JOIN = "propose", "monitor", "learn", "ask", "join"

_read_version = reader(int)


class BadGreeting(Exception):
    pass


@attrs.frozen
class Greeting:
    """Who has dialled, whom it wants, and what for."""

    purpose: str = attrs.field(validator=in_((PROPOSE, MONITOR, LEARN, ASK, JOIN)))
    # With its address, so that a node that has never heard of it can dial back.
    member: Member = attrs.field(validator=instance_of(Member))
    cluster_id: str = attrs.field(default="", validator=instance_of(str))
    target_id: str = attrs.field(default="", validator=instance_of(str))
    target_name: str = attrs.field(default="", validator=instance_of(str))
    newest: int = attrs.field(default=1, validator=instance_of(int))  # of the cluster versions
    etcd_url: str = attrs.field(default="", validator=[instance_of(str), max_len(MAX_URL_CHARS)])

    def encode(self) -> bytes:
        return _encode(self)

    @classmethod
    def decode(cls, frame: bytes) -> "Greeting":
        return _decode(cls, frame)  # type: ignore[no-any-return]


@attrs.frozen
class NodeInfo:
    """The answer to a greeting: who this node is, and how far it has come."""

    member: Member = attrs.field(validator=instance_of(Member))
    machine: str = attrs.field(validator=instance_of(str))
    # The names in its --cluster, and the backup that it was restored from.
    names: tuple[str, ...] = attrs.field(validator=deep_iterable(instance_of(str)))
    origin: str = attrs.field(validator=instance_of(str))
    restored_at: int = attrs.field(validator=instance_of(int))
    # Set once it has synced a list of founders.
    founders: Membership | None = attrs.field(validator=optional(instance_of(Membership)))
    cluster_id: str = attrs.field(validator=instance_of(str))
    # Set once it runs a replica.
    membership: Membership | None = attrs.field(validator=optional(instance_of(Membership)))
    refusal: str = attrs.field(default="", validator=instance_of(str))
    # It leads, under a lease and with nothing against its state, so it has every chosen slot.
    sound_leader: bool = attrs.field(default=False, validator=instance_of(bool))
    newest: int = attrs.field(default=1, validator=[instance_of(int), ge(1)])

    def encode(self) -> bytes:
        return _encode(self)

    @classmethod
    def decode(cls, frame: bytes) -> "NodeInfo":
        return _decode(cls, frame)  # type: ignore[no-any-return]


def check_member(member: Member) -> Member:
    """Raises ValueError unless it is fit to be dialled, logged and put in the membership."""
    parse_address(member.address)
    sound = is_name(member.name) and len(member.id) <= MAX_ID_CHARS and type(member.voting) is bool
    if not sound or member.address != member.address.strip():
        raise ValueError("not a member")
    return member


def _encode(message: Greeting | NodeInfo) -> bytes:
    fields = attrs.asdict(message, recurse=False)
    fields["member"] = attrs.asdict(message.member)
    for name, value in fields.items():
        if isinstance(value, Membership):
            fields[name] = value.encode()
    frame: bytes = msgpack.packb(["peer", VERSION, message.member.name, fields])
    return frame


def _known(kind: type, fields: dict[str, Any]) -> Any:
    """A later release may send more fields."""
    return kind(**{name: fields[name] for name in attrs.fields_dict(kind) if name in fields})


def _decode(kind: type, frame: bytes) -> Any:
    try:
        match msgpack.unpackb(proved(frame), use_list=False):
            case ("error", _, str(reason)):
                raise BadGreeting(f"it refuses us: {reason!r:.200}")
            case ("peer", version, *_) if version != VERSION:
                raise BadGreeting(
                    f"wire versions differ: {version!r:.20} and {VERSION}; "
                    "stop every node, and start them all on one release"
                )
            case ("peer", _, _, dict(fields)):
                fields["member"] = check_member(_known(Member, fields["member"]))
                for name in ("founders", "membership"):
                    if fields.get(name) is not None:
                        proved(fields[name][1:])  # past the byte that marks a membership
                        fields[name] = Membership.decode(fields[name])
                        _read_version(fields[name].version)
                        for member in fields[name].members:
                            check_member(member)
                return _known(kind, fields)
    except (ValueError, TypeError, LookupError, msgpack.UnpackException):
        pass
    raise BadGreeting("that is not the greeting of a paxos node")
