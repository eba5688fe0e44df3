"""Which of the waiting queries a batch concerns. It is local to a node, and not replicated."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, AnyStr, Generic, Protocol, TypeAlias, TypeVar

from paxos.machine.failures import failure

T = TypeVar("T")
Part: TypeAlias = T | tuple[T]  # A key, or a (prefix,).


class Waiters(Protocol):
    def add(self, waiter: Hashable, query: Any) -> None: ...

    def remove(self, waiter: Hashable) -> None: ...

    def touched_by(self, keys: set[str]) -> Iterable[Any]:
        """Asked after each batch, with the keys that `wakes` and `end_batch` named."""

    def resume(self, query: Any, touched: bool) -> Any:
        """Update a waiting query. No batch has concerned it, but the latest if `touched`."""


class KeyIndex(Generic[AnyStr]):
    """Waiters by key and by prefix. A search costs nothing for those that it does not find."""

    def __init__(self) -> None:
        self._keys: dict[AnyStr, dict[Hashable, None]] = {}
        self._prefixes: dict[AnyStr, dict[Hashable, None]] = {}
        self._lengths: Counter[int] = Counter()  # of the prefixes

    def __bool__(self) -> bool:
        return bool(self._keys or self._prefixes)

    def add(self, waiter: Hashable, part: Part[AnyStr]) -> None:
        if isinstance(part, tuple):
            self._prefixes.setdefault(part[0], {})[waiter] = None
            self._lengths[len(part[0])] += 1
        else:
            self._keys.setdefault(part, {})[waiter] = None

    def remove(self, waiter: Hashable, part: Part[AnyStr]) -> None:
        index, name = (self._prefixes, part[0]) if isinstance(part, tuple) else (self._keys, part)
        del index[name][waiter]
        if not index[name]:
            del index[name]
        if index is self._prefixes:
            self._lengths[len(name)] -= 1
            if not self._lengths[len(name)]:
                del self._lengths[len(name)]

    def touched_by(self, keys: set[AnyStr]) -> dict[Hashable, None]:
        found: dict[Hashable, None] = {}
        for key in sorted(self._keys.keys() & keys):  # In order, so that a simulation repeats.
            found |= self._keys[key]
        longest = max(map(len, keys), default=-1) if self._lengths else -1
        for length in sorted(self._lengths, reverse=True):
            if length <= longest:
                keys = {key[:length] for key in keys}
                for prefix in sorted(self._prefixes.keys() & keys):
                    found |= self._prefixes[prefix]
        return found

    def overlapping(self, start: AnyStr, end: AnyStr) -> dict[Hashable, None]:
        found: dict[Hashable, None] = {}
        for index in self._keys, self._prefixes:
            for name, waiters in index.items():
                if start <= name < end or (index is self._prefixes and start.startswith(name)):
                    found |= waiters
        return found


class ScopeWaiters:
    """Each waits for a change to its query's scope."""

    def __init__(self, scope: Callable[[Any], Any], resume: Callable[[Any], Any]) -> None:
        self._scope, self._resume = scope, resume
        self._index: KeyIndex[str] = KeyIndex()
        self._parts: dict[Hashable, list[Part[str]]] = {}
        self.touched_by = self._index.touched_by

    def add(self, waiter: Hashable, query: Any) -> None:
        scope = attempt(self._scope, query, None)
        parts = scope if isinstance(scope, list) else [("",) if scope is None else scope]
        self._parts[waiter] = list(dict.fromkeys(parts))
        for part in self._parts[waiter]:
            self._index.add(waiter, part)

    def remove(self, waiter: Hashable) -> None:
        for part in self._parts.pop(waiter):
            self._index.remove(waiter, part)

    def resume(self, query: Any, touched: bool) -> Any:
        return attempt(self._resume, query, query)


def attempt(method: Callable[[Any], Any], query: Any, fallback: Any) -> Any:
    """Call a method of a user's machine, where a safe answer exists if it fails."""
    try:
        return method(query)
    except Exception as error:
        failure(error)  # Raises if the node must stop.
        return fallback
