"""Waiting queries, indexed so that a slot costs nothing for those it does not touch."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Generic, TypeVar

from paxos import limits
from paxos.machine.base import Scope

T = TypeVar("T")
Part = str | tuple[str]


class Polls(Generic[T]):
    def __init__(self) -> None:
        self._polls: dict[T, tuple[list[Part], int]] = {}
        self._by_key: dict[str, dict[T, None]] = {}
        self._by_prefix: dict[str, dict[T, None]] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._polls)

    def __iter__(self) -> Iterator[T]:
        return iter(self._polls)

    def add(self, poll: T, scope: Scope, size: int) -> bool:
        """False if there is no room."""
        if len(self._polls) >= limits.MAX_POLLS or self._bytes + size > limits.MAX_POLL_BYTES:
            return False
        parts = scope if isinstance(scope, list) else [("",) if scope is None else scope]
        parts = list(dict.fromkeys(parts))
        self._polls[poll] = parts, size
        self._bytes += size
        for index, text in map(self._place, parts):
            index.setdefault(text, {})[poll] = None
        return True

    def remove(self, poll: T) -> None:
        parts, size = self._polls.pop(poll)
        self._bytes -= size
        for index, text in map(self._place, parts):
            del index[text][poll]
            if not index[text]:
                del index[text]

    def touched_by(self, keys: set[str] | None) -> list[T]:
        if keys is None:
            return list(self._polls)
        ordered = sorted(keys)
        found: dict[T, None] = {}
        for key in sorted(keys & self._by_key.keys()):
            found |= self._by_key[key]
        for prefix, polls in self._by_prefix.items():
            at = bisect_left(ordered, prefix)
            if at < len(ordered) and ordered[at].startswith(prefix):
                found |= polls
        return list(found)

    def _place(self, part: Part) -> tuple[dict[str, dict[T, None]], str]:
        return (self._by_key, part) if isinstance(part, str) else (self._by_prefix, part[0])
