"""The shape of what goes into the log. A value that cannot be applied would stop every replica."""

from math import isfinite

from paxos.consensus.membership import Membership, is_membership
from paxos.formats.client import NONCE_BYTES
from paxos.formats.frames import proved, unpack
from paxos.formats.greeting import check_member
from paxos.formats.shapes import reader

_read_ids = reader(tuple[str, ...])


def is_value(value: bytes) -> bool:
    """Whether it is a no-op, a membership or a batch."""
    try:
        if is_membership(value):
            proved(value[1:])
            membership = Membership.decode(value)
            members = list(map(check_member, membership.members))
            _read_ids(membership.retired)
            return any(member.may_lead for member in members)
        match unpack(proved(value)) if value else [0.0, [], 0.0]:
            case [float(stamp), list(entries), float(), *_]:
                return isfinite(stamp) and all(map(is_entry, entries))
    except (ValueError, TypeError):
        pass
    return False


def is_entry(entry: object) -> bool:
    try:
        match unpack(proved(entry)) if type(entry) is bytes else None:
            case ["write", bytes(), int(), list(writes)]:
                return {type(number) for number, _ in writes} <= {int}
            case ["register", bytes(nonce)]:
                return len(nonce) == NONCE_BYTES
            case ["mark", bytes()] | ["due", _]:
                return True
    except (ValueError, TypeError):
        pass
    return False
