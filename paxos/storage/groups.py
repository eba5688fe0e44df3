"""A group on disk: the records of one sync, under one header, padded to whole sectors."""

import struct
from collections.abc import Iterator
from zlib import crc32

from xxhash import xxh3_64_intdigest

SECTOR_BYTES = 512
# The segment's salt, the group's own offset, and the length, hash and CRC of its body.
HEADER = struct.Struct("<8sQIII")
_PLACE = struct.Struct("<8sQ")

# The CRC's table, by the top byte of each entry, with which it can be run backwards.
_UNSTEP = {
    entry >> 24: (entry, byte)
    for byte in range(256)
    for entry in [crc32(bytes([byte])) ^ crc32(b"\0")]
}


def padded(body_bytes: int) -> int:
    """The size of a group with such a body."""
    return -(-(HEADER.size + body_bytes) // SECTOR_BYTES) * SECTOR_BYTES


def place(salt: bytes, offset: int) -> bytes:
    """How a group at this offset begins."""
    return _PLACE.pack(salt, offset)


def seal(body: memoryview, salt: bytes, offset: int) -> bytes:
    header = HEADER.pack(salt, offset, len(body), _hash(body), crc32(body))
    return b"".join((header, body, bytes(padded(len(body)) - len(header) - len(body))))


def body_in(data: memoryview, salt: bytes, offset: int) -> memoryview | None:
    """Of the group that `data` starts with, if it is whole."""
    if len(data) < HEADER.size:
        return None
    its_salt, its_offset, length, _, crc = HEADER.unpack_from(data)
    if its_salt != salt or its_offset != offset or not 0 < length <= len(data) - HEADER.size:
        return None
    body = data[HEADER.size : HEADER.size + length]
    return body if crc32(body) == crc else None


def mended_body_in(data: memoryview, salt: bytes, offset: int) -> memoryview | None:
    """Of a group that is one bit from whole, which a tear is not. The hash confirms the bit."""
    strayed = int.from_bytes(data[: _PLACE.size]) ^ int.from_bytes(place(salt, offset))
    if len(data) < HEADER.size or strayed.bit_count() > 1:
        return None
    group = bytearray(data)
    for bit in _suspects(data):
        group[bit // 8] ^= 1 << bit % 8
        body = body_in(memoryview(group), salt, offset)
        if body and _hash(body) == HEADER.unpack_from(group)[3]:
            return body
        group[bit // 8] ^= 1 << bit % 8
    return None


def _suspects(data: memoryview) -> Iterator[int]:
    """Each bit of the header, and any of the body that would account for its CRC."""
    yield from range(8 * HEADER.size)
    _, _, length, _, crc = HEADER.unpack_from(data)
    body = data[HEADER.size : HEADER.size + length]
    difference = crc32(body) ^ crc
    for at in reversed(range(len(body))):
        entry, byte = _UNSTEP[difference >> 24]
        difference = (difference ^ entry) << 8 | byte
        if difference < 256 and difference.bit_count() == 1:
            yield 8 * (HEADER.size + at) + difference.bit_length() - 1


def _hash(body: memoryview) -> int:
    return xxh3_64_intdigest(body) & 0xFFFFFFFF
