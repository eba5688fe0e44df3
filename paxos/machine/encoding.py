"""msgpack, with the same options on every replica."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack

unpack: Callable[[bytes], Any] = partial(msgpack.unpackb, strict_map_key=False)


def packer() -> Callable[[object], bytes]:
    """A reusable `pack`. It keeps a buffer, so it must stay on one thread."""
    pack: Callable[[object], bytes] = msgpack.Packer().pack
    return pack


def as_sent(result: object, pack: Callable[[object], bytes]) -> Any:
    """A copy of a result, and proof that it is not too deep for a reply or a client's record."""
    return unpack(pack([[[result]]]))[0][0][0]


def ordinal(number: int) -> bytes:
    """Eight bytes that sort as the numbers do."""
    return number.to_bytes(8)
