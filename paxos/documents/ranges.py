"""A range of keys: a prefix, which a request's options may narrow."""

from os.path import commonprefix
from typing import Any, NamedTuple

from paxos.machine.keys import end_of

Options = dict[str, Any]
NO_OPTIONS: Options = {}


class Range(NamedTuple):
    start: bytes
    end: bytes  # Exclusive. If it is not above `start`, the range is empty.

    def holds(self, key: bytes) -> bool:
        return self.start <= key < self.end

    def covers(self, start: bytes, end: bytes) -> bool:
        return self.start <= start and end <= self.end

    def within(self, start: bytes, end: bytes) -> "Range":
        return Range(max(self.start, start), min(self.end, end))


def bound(given: str | bytes) -> bytes:
    return given.encode() if isinstance(given, str) else given


def shared_start(one: bytes, other: bytes) -> bytes:
    return commonprefix([one, other]) or b""  # noqa: RUF071  # These are not paths.


def range_of(prefix: str, options: Options = NO_OPTIONS) -> Range:
    start = prefix.encode()
    end = start + b"\0" if options.get("exact") else end_of(start)
    if "start" in options:
        start = max(start, bound(options["start"]))
    return Range(start, min(end, bound(options["end"])) if "end" in options else end)
