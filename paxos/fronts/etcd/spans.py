"""etcd's keys and ranges, as the store takes them."""

from typing import Any, NamedTuple

from paxos import limits
from paxos.documents.ranges import shared_start
from paxos.errors import Forbidden, InvalidRequest
from paxos.fronts.etcd.calls import CallError
from paxos.fronts.etcd.errors import NO_KEY
from paxos.machine.keys import check_key, end_of
from paxos.tls import Permit

_OPEN = b"\0"  # As a range's end, it means that there is none.


class Span(NamedTuple):
    """The keys from `low` up to `high`, all of which begin with `prefix`."""

    prefix: str
    low: bytes
    high: bytes
    exact: bool = False  # The prefix is the only key.

    @property
    def options(self) -> dict[str, Any]:
        if self.exact:
            return {"exact": True}
        prefix = self.prefix.encode()
        if self.low == prefix and self.high >= end_of(prefix):
            return {}
        return {"start": self.low, "end": self.high}

    @property
    def target(self) -> str | list[Any]:
        """As the command `txn` names it."""
        return self.prefix if self.exact else [self.prefix, self.options]

    def overlaps(self, other: "Span") -> bool:
        return max(self.low, other.low) < min(self.high, other.high)


def key_of(key: bytes, permit: Permit) -> str:
    try:
        text = key.decode()
    except UnicodeDecodeError:
        raise InvalidRequest(f"a key must be UTF-8, and {key[:100]!r} is not") from None
    if not key:
        raise CallError(*NO_KEY)
    if len(key) > limits.MAX_KEY_BYTES:
        check_key(text)
    if not text.startswith(permit.prefix):
        raise Forbidden
    return text


def span_of(key: bytes, end: bytes, permit: Permit) -> Span:
    """A range's bounds may be any bytes. Raises Forbidden if it leaves the permit's prefix."""
    if not key or not end:
        return Span(key_of(key, permit), key, key + b"\0", exact=True)
    most = limits.MAX_KEY_BYTES  # One byte more settles how a bound compares with any key.
    low = key[: most + 1]
    high = max(low, end_of(b"") if end == _OPEN else end[: most + 1])
    shared = shared_start(low, high)
    at = len(shared)
    if at < len(low) and len(high) == at + 1 and high[at] == low[at] + 1:
        shared = low[: at + 1]  # This is how a client asks for a prefix.
    prefix = _text_in(shared[:most])
    if not prefix.startswith(permit.prefix):
        raise Forbidden
    return Span(prefix, low, high)


def _text_in(start: bytes) -> str:
    try:
        return start.decode()
    except UnicodeDecodeError as error:
        return start[: error.start].decode()
