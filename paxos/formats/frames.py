"""A frame is a 4-byte big-endian length, then that many bytes of msgpack."""

from struct import Struct
from typing import Any

import msgpack

LENGTH_BYTES = 4
HARMLESS_BYTES = 1024  # msgpack believes no length above the payload's own

_length = Struct(">I").unpack_from


class FrameError(ValueError):
    """The other end does not follow the protocol."""


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(LENGTH_BYTES) + payload


def pack(message: object) -> bytes:
    # The default buffer is far larger than most messages, and costs more than packing them.
    payload: bytes = msgpack.Packer(buf_size=1024).pack(message)
    return payload


def unpack(payload: bytes, **options: Any) -> Any:
    try:
        if not options:  # merging none into the call doubles its cost
            return msgpack.unpackb(payload, strict_map_key=False)
        return msgpack.unpackb(payload, strict_map_key=False, **options)
    except FrameError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise FrameError(f"not valid msgpack: {str(error) or type(error).__name__}") from None


def proved(payload: bytes) -> bytes:
    """The payload, once it is safe to unpack.

    Room for an array is made as soon as its length is read: see first that it is all there.
    """
    if len(payload) >= HARMLESS_BYTES:
        walker = msgpack.Unpacker(max_buffer_size=len(payload))
        walker.feed(payload)
        try:
            walker.skip()
        except (ValueError, msgpack.OutOfData):
            raise FrameError("not valid msgpack: cut short, garbled or nested too deeply") from None
    return payload


class FrameReader:
    """Cuts a stream into frames, in time linear in its length."""

    def __init__(self) -> None:
        self.unread = bytearray()

    def next(self, max_bytes: int, data: bytes = b"") -> bytes | None:
        """Take in `data`, and return the next whole frame's payload, if it has arrived."""
        unread = self.unread
        if not unread:
            length = len(data) - LENGTH_BYTES
            if 0 <= length <= max_bytes and length == _length(data)[0]:  # as most reads are
                return data[LENGTH_BYTES:]
        unread += data
        if len(unread) < LENGTH_BYTES:
            return None
        length = _length(unread)[0]
        if length > max_bytes:
            raise FrameError(
                f"a frame of {length:,} bytes is over the limit of {max_bytes:,}; "
                "is the other end speaking another protocol, such as HTTP or TLS?"
            )
        end = LENGTH_BYTES + length
        if len(unread) < end:
            return None
        payload = bytes(memoryview(unread)[LENGTH_BYTES:end])
        del unread[:end]
        return payload
