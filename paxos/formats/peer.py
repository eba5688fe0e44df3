"""Peer messages on the wire: a msgpack array of the message's name, then its fields in order."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, get_args

import msgpack
from attrs import fields

from paxos.consensus.membership import Member
from paxos.consensus.messages import ChangeRequest, Forward, Message
from paxos.formats.entries import is_entry
from paxos.formats.frames import pack, proved
from paxos.formats.greeting import check_member
from paxos.formats.shapes import reader

_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for channel in get_args(Message)
    for kind in channel.__subclasses__()
    if "__attrs_attrs__" in vars(kind)
}
_FLATTEN: dict[type, Callable[[Message], tuple[Any, ...]]] = {
    kind: attrgetter("__class__.__name__", *(field.name for field in fields(kind)))
    for kind in _TYPES.values()
}
_READERS = {name: reader(kind) for name, kind in _TYPES.items()}


def encode(message: Message) -> bytes:
    return pack(_FLATTEN[type(message)](message))


def decode(payload: bytes) -> Message:
    """Raises ValueError if this is no peer message."""
    try:
        values = msgpack.unpackb(proved(payload), use_list=False)
        message: Message = _READERS[values[0]](values[1:])
        if type(message) is Forward:
            if not all(is_entry(entry) for entry, _ in message.entries):
                raise ValueError("not an entry for the log")
        elif type(message) is ChangeRequest:
            check_member(Member(*message.member))  # type: ignore[arg-type]
    except (LookupError, TypeError, ValueError, msgpack.UnpackException) as error:
        raise ValueError(f"malformed peer message: {error!r}") from error
    return message
