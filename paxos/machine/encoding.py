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


def ordinal(number: int) -> bytes:
    """Eight bytes that sort as the numbers do."""
    return number.to_bytes(8)
