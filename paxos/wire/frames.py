"""A frame is a 4-byte big-endian length, then that many bytes of msgpack."""

from typing import Any

import msgpack

LENGTH_BYTES = 4
HARMLESS_BYTES = 1024  # msgpack believes no length above the payload's own


class FrameError(ValueError):
    """The other end does not follow the protocol."""


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(LENGTH_BYTES) + payload


def pack(message: object) -> bytes:
    """For occasional messages. A busy path keeps a `msgpack.Packer` of its own."""
    payload: bytes = msgpack.packb(message)
    return payload


def unpack(payload: bytes, **options: Any) -> Any:
    try:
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
        self._buffer = bytearray()

    def __len__(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self, max_bytes: int) -> bytes | None:
        """The next whole frame's payload, if it has arrived."""
        buffer = self._buffer
        if len(buffer) < LENGTH_BYTES:
            return None
        length = int.from_bytes(buffer[:LENGTH_BYTES])
        if length > max_bytes:
            raise FrameError(
                f"a frame of {length:,} bytes is over the limit of {max_bytes:,}; "
                "is the other end speaking another protocol, such as HTTP or TLS?"
            )
        end = LENGTH_BYTES + length
        if len(buffer) < end:
            return None
        payload = bytes(memoryview(buffer)[LENGTH_BYTES:end])
        del buffer[:end]
        return payload
