"""What a slot holds: nothing, a membership, or a batch of entries.

A batch is `[stamp, [entry, ...], previous stamp, signature]`; in format 2 it has no signature.
Each entry is packed on its own, so that a client's frame goes into the log as it came.
"""

from collections.abc import Callable, Sequence
from math import isfinite
from typing import Any, NamedTuple

from paxos.consensus.membership import Membership, is_membership
from paxos.formats.client import NONCE_BYTES
from paxos.formats.frames import pack, proved, unpack
from paxos.formats.greeting import check_member
from paxos.formats.shapes import reader
from paxos.formats.versions import VersionError, unknown

SIGNATURE_BYTES = 8

Knows = Callable[[Any], bool]  # Whether this release has the verb of a command.

_SIGNED = b"\x94"  # How an array of four begins.
_read_ids = reader(tuple[str, ...])


class Batch(NamedTuple):
    stamp: float
    entries: Sequence[bytes]
    after: float  # The stamp of the batch that it was made to follow.
    signature: bytes = bytes(SIGNATURE_BYTES)


class WriteFrame(NamedTuple):
    """A client's frame."""

    tag: str
    client_id: bytes
    lowest: int
    requests: list[Any]  # of [number, command]


class Registration(NamedTuple):
    tag: str
    nonce: bytes


class Mark(NamedTuple):
    """Lets every replica act at the end of one slot."""

    tag: str
    token: bytes


class Due(NamedTuple):
    """A command of the leader's own."""

    tag: str
    command: Any


class Date(NamedTuple):
    """The leader's date at the batch's stamp. It comes first, and only if the two have drifted."""

    tag: str
    date: float  # In seconds since 1970.


Entry = WriteFrame | Registration | Mark | Due | Date
WRITE, REGISTER, MARK, DUE, DATE = "write", "register", "mark", "due", "date"
LAST_DATE = 2.0**37  # In the year 6325.
_READERS: dict[str, Callable[[Any], Entry]] = {
    WRITE: WriteFrame._make,
    REGISTER: Registration._make,
    MARK: Mark._make,
    DUE: Due._make,
    DATE: Date._make,
}


def mark(token: bytes) -> bytes:
    return pack(Mark(MARK, token))


def signature_of(batch: bytes) -> bytes | None:
    return batch[-SIGNATURE_BYTES:] if batch.startswith(_SIGNED) else None


def read_batch(value: bytes) -> tuple[Batch, list[Entry]]:
    """Raises VersionError if any part is unknown, so that no other part is applied."""
    try:
        batch = Batch(*unpack(value))
    except (ValueError, TypeError):
        raise unknown("kind of slot", value[:8]) from None
    return batch, list(map(read_entry, batch.entries))


def read_entry(encoded: bytes) -> Entry:
    fields = unpack(encoded)
    try:
        return _READERS[fields[0]](fields)
    except (KeyError, TypeError):
        raise unknown("entry", fields[0]) from None


def commands_of(entry: Entry) -> list[Any]:
    if isinstance(entry, WriteFrame):
        return [command for _, command in entry.requests]
    return [entry.command] if isinstance(entry, Due) else []


# What a peer sends is checked before it is logged: a value that cannot be applied stops everyone.


def is_value(value: bytes, knows: Knows, newest: int) -> bool:
    try:
        if is_membership(value):
            proved(value[1:])
            membership = Membership.decode(value)
            members = list(map(check_member, membership.members))
            _read_ids(membership.retired)
            known = type(membership.version) is int and 0 < membership.version <= newest
            return known and any(member.may_lead for member in members)
        match Batch(*unpack(proved(value))) if value else (0.0, [], 0.0, b""):
            case [float(stamp), list(entries), float(), bytes()]:
                return isfinite(stamp) and all(is_entry(entry, knows) for entry in entries)
    except (ValueError, TypeError):
        pass
    return False


def is_entry(encoded: object, knows: Knows) -> bool:
    try:
        entry = read_entry(proved(encoded)) if type(encoded) is bytes else None
        if type(entry) is WriteFrame:  # Nearly all are, and a class pattern is slow.
            _, client_id, lowest, requests = entry
            shaped = (type(client_id), type(lowest), type(requests)) == (bytes, int, list)
            return shaped and all(type(number) is int and knows(each) for number, each in requests)
        match entry:
            case Registration(_, bytes(nonce)):
                return len(nonce) == NONCE_BYTES
            case Mark(_, token):
                return type(token) is bytes
            case Due(_, command):
                return knows(command)
            case Date(_, float(date)):
                return 0 <= date <= LAST_DATE
    except (ValueError, TypeError, LookupError, VersionError):
        pass
    return False
