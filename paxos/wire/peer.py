"""Peer messages on the wire: a msgpack array of the message's name, then its fields in order."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, get_args

import msgpack
from attrs import fields

from paxos.consensus.ballot import Ballot
from paxos.consensus.messages import Message, Promise
from paxos.wire.frames import pack, proved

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
_BALLOTS = {
    name: [index for index, field in enumerate(fields(kind)) if field.type is Ballot]
    for name, kind in _TYPES.items()
}


def encode(message: Message) -> bytes:
    return pack(_FLATTEN[type(message)](message))


def decode(payload: bytes) -> Message:
    """Raises ValueError if this is no peer message."""
    try:
        name, *values = msgpack.unpackb(proved(payload), use_list=False)
        for index in _BALLOTS[name]:
            values[index] = Ballot(*values[index])
        if name == Promise.__name__:
            values[2] = tuple((slot, Ballot(*ballot), value) for slot, ballot, value in values[2])
        message: Message = _TYPES[name](*values)
    except (LookupError, TypeError, ValueError, msgpack.UnpackException) as error:
        raise ValueError(f"malformed peer message: {error!r}") from error
    return message
