"""Bytes with their CRC-32 appended."""

from zlib import crc32

from paxos.storage.disk import Damage

# The CRC of any bytes followed by their own CRC, which lets a check run without a copy.
INTACT = 0x2144DF1C


def seal(data: bytes, seed: int = 0) -> bytes:
    return data + crc32(data, seed).to_bytes(4, "little")


def unseal(sealed: bytes, what: str) -> memoryview:
    if len(sealed) <= 4 or crc32(sealed) != INTACT:
        raise Damage(f"{what} fails its checksum")
    return memoryview(sealed)[:-4]
