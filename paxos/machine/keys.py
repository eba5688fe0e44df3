"""Keys are text, and sort as their UTF-8 does."""

from paxos.errors import InvalidRequest
from paxos.limits import MAX_KEY_BYTES

VERSION_1_KEY_BYTES = 500  # The limit at cluster version 1.


def check_key(key: object, what: str = "a key", least: int = 1, most: int = MAX_KEY_BYTES) -> None:
    if type(key) is not str:
        raise InvalidRequest(f"{what} must be text, not {type(key).__name__}")
    size = len(key.encode())
    if not least <= size <= most:
        raise InvalidRequest(f"{what} must be {least} to {most} UTF-8 bytes, not {size}")


def end_of(prefix: bytes) -> bytes:
    """A bound above every key that starts with `prefix`: no UTF-8 text holds this byte."""
    return prefix + b"\xff"


def numbered(name: str, number: int) -> bytes:
    """A key that sorts by number among those of its name, with no other name's in between."""
    return end_of(name.encode()) + number.to_bytes(8)
