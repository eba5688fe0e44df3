"""Peer messages on the wire: a msgpack array of the message's tag, then its fields in order.

Releases can be mixed because a tag is never reused, and a field is only ever added last, with a
default. A node ignores the fields, and the whole messages, that it does not know.
"""

from operator import attrgetter
from typing import Any

import msgpack

from paxos.consensus import messages
from paxos.consensus.membership import Member
from paxos.formats.entries import Knows, is_entry
from paxos.formats.frames import pack, proved
from paxos.formats.greeting import check_member
from paxos.formats.shapes import reader

KINDS: dict[int, Any] = {
    1: messages.Prepare,
    2: messages.Promise,
    3: messages.Accept,
    4: messages.Accepted,
    5: messages.Nack,
    6: messages.Released,
    7: messages.Hurry,
    8: messages.Heartbeat,
    9: messages.PreVote,
    10: messages.PreVoted,
    11: messages.TakeOver,
    12: messages.LeaseRequest,
    13: messages.Grant,
    14: messages.Invalidate,
    15: messages.Invalidated,
    16: messages.Forward,
    17: messages.ChangeRequest,
    18: messages.Fetch,
    19: messages.Fetched,
    20: messages.Trimmed,
    21: messages.FetchChunk,
    22: messages.Chunk,
}
KEEPALIVE = pack([0])  # No message has this tag.

_READERS = {tag: reader(kind) for tag, kind in KINDS.items()}
# One name more, or a message of one field would not give a tuple. The tag takes its place.
_WRITERS = {
    kind: (tag, attrgetter("__class__", *kind.__match_args__)) for tag, kind in KINDS.items()
}


def encode(message: messages.Message) -> bytes:
    tag, fields = _WRITERS[type(message)]
    return pack((tag, *fields(message)[1:]))


def decode(payload: bytes, knows: Knows) -> messages.Message | None:
    """None if the tag is unknown. Raises ValueError if the message is malformed."""
    try:
        values = msgpack.unpackb(proved(payload), use_list=False)
        if type(values) is not tuple or type(values[0]) is not int:
            raise ValueError("no tag")
        message: messages.Message | None = None
        if read := _READERS.get(values[0]):
            message = read(values[1:])
        if type(message) is messages.Forward:
            if not all(is_entry(entry, knows) for entry, _ in message.entries):
                raise ValueError("not an entry for the log")
        elif type(message) is messages.ChangeRequest:
            check_member(Member(*message.member))  # type: ignore[arg-type]
    except (LookupError, TypeError, ValueError, msgpack.UnpackException) as error:
        raise ValueError(f"malformed peer message: {error!r}") from error
    return message
