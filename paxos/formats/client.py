"""The frames between a client and a node. docs/protocol.md describes each."""

from collections.abc import Sized
from typing import Any

from paxos.formats.frames import FrameError, pack, proved, unpack
from paxos.limits import KIB, MAX_FRAME_ITEMS, MAX_FRAME_REQUESTS

VERSION = 1
READ_MODES = ("current", "quorum", "stale")
CHANGING_VERBS = ("remove", "transfer")  # the admin verbs that do more than look
REGISTRATION = 0  # the number under which a registration is answered
NONCE_BYTES = 16
MAX_CLIENT_ID_BYTES = 64
MAX_NUMBER = 2**53
ALIVE_S = 0.05

HELLO = pack(["hello", VERSION])
WELCOME = pack(["welcome", VERSION])
ALIVE = pack(["alive"])


def opening(*head: object) -> bytes:
    """How the message `[*head, [...]]` begins, up to its count of items."""
    return pack([*head, []])[:-1] + b"\xdd"  # an array with a 32-bit count


def with_items(start: bytes, items: list[bytes]) -> bytes:
    """The message with this `opening`, from items that are already packed."""
    return b"".join([start, len(items).to_bytes(4), *items])


def parse_request(payload: bytes) -> list[Any]:
    """A client's frame, if it has one of the right shapes. Commands are checked elsewhere."""
    message: list[Any] = unpack(payload) if len(payload) < KIB else _unpack_bounded(payload)
    match message:
        # Class patterns would be neater, but are slow.
        case ["read", mode, requests] if mode in READ_MODES:
            _check_requests(requests)
        case ["write", client_id, lowest, requests] if type(client_id) is bytes and _is_number(
            lowest
        ):
            if not NONCE_BYTES < len(client_id) <= MAX_CLIENT_ID_BYTES:
                raise FrameError("a client id is the result of a registration")
            _check_requests(requests)
        case ["register", bytes(nonce)] if len(nonce) == NONCE_BYTES:
            pass
        case ["admin", number, str(), _] if _is_number(number):
            pass
        case _:
            raise FrameError("expected a well-formed read, write, register or admin frame")
    return message


def is_readable(request: bytes) -> bool:
    """Whether a node can unpack a frame that holds this packed `[number, body]`."""
    try:
        _unpack_bounded(with_items(opening("write", b"", 0), [request]))
    except FrameError:
        return False
    return True


def _unpack_bounded(payload: bytes) -> Any:
    """One byte can stand for a whole Python list, so a frame's length is not limit enough."""
    items = 0

    def count(container: Sized) -> Sized:
        nonlocal items
        items += len(container)
        if items > MAX_FRAME_ITEMS:
            raise FrameError(f"a frame holds at most {MAX_FRAME_ITEMS:,} items")
        return container

    proved(payload)
    if len(payload) <= MAX_FRAME_ITEMS:
        return unpack(payload)
    return unpack(
        payload,
        list_hook=count,
        object_hook=count,
        max_array_len=MAX_FRAME_ITEMS,
        max_map_len=MAX_FRAME_ITEMS,
    )


def _is_number(number: object) -> bool:
    return type(number) is int and 0 < number < MAX_NUMBER


def _check_requests(requests: Any) -> None:
    if type(requests) is not list or not 0 < len(requests) <= MAX_FRAME_REQUESTS:
        raise FrameError(f"a frame holds 1 to {MAX_FRAME_REQUESTS:,} requests")
    last = 0
    for request in requests:
        if type(request) is not list or len(request) != 2 or type(request[0]) is not int:
            raise FrameError("a request is [number, body]")
        if not last < request[0] < MAX_NUMBER:
            raise FrameError("the numbers in a frame are positive, rising and below 2**53")
        last = request[0]
