"""The document store once more, in plain dicts: no tables, sweeps, timers or trimming.

It is shown each command of the log with the real store's outcome, and objects if that is not its
own. It takes three things from the real store: the time, the numbering of revisions, and the choice
of when something that is due expires.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import eq, gt, lt, ne
from typing import Any, NamedTuple

import msgpack

from paxos.documents import selectors
from paxos.errors import Conflict, InvalidRequest, LockLost, NotFound, PaxosError
from paxos.sim.scheduler import Violation

Options = dict[str, Any]
NO_OPTIONS: Options = {}
LEADERS_OWN = ("expire", "upkeep", "tidy")
HISTORY_ONLY = ("retain", "compact", "trim")  # They change no document, session or lock.
_ANY: Any = object()  # A result that the model does not predict.


class Version(NamedTuple):
    """A document, or with no value a deletion. It begins as an entry of a listing does."""

    key: str
    value: bytes | None
    revision: int
    created: int = 0
    version: int = 0
    labels: dict[str, str] | None = None
    session: int = 0
    deadline: float = math.inf

    def selected(self, options: Options) -> bool:
        selector = selectors.parse(options.get("selector", ""))
        return self.value is not None and selector.matches(self.labels or {})


def in_range(key: str, prefix: str, options: Options) -> bool:
    start, end = (
        options.get(name, default) for name, default in (("start", b""), ("end", b"\xff"))
    )
    start, end = (each.encode() if isinstance(each, str) else each for each in (start, end))
    under = key == prefix if options.get("exact") else key.startswith(prefix)
    return bool(under and start <= key.encode() < end)


def range_of(target: Any) -> tuple[str, Options]:
    """A `txn` names a key, or a prefix with options."""
    return (target, {"exact": True}) if isinstance(target, str) else tuple(target)


def session_in(joined: Any) -> int:
    session: int = joined if isinstance(joined, int) else joined[0]
    return session


class Model:
    def __init__(self, ask: Callable[[list[Any]], Any]) -> None:
        """`ask` puts a query to the real store."""
        self.documents: dict[str, Version] = {}
        self.changes: list[tuple[Version, Version | None]] = []  # Each, and what it replaced.
        self.swept: dict[int, int] = {}  # How many keys each deletion in the background took.
        self._sessions: dict[int, tuple[float, float]] = {}  # The ttl and the deadline.
        self._queues: defaultdict[str, dict[int, int]] = defaultdict(dict)  # Token to session.
        self._permits: dict[str, int] = {}
        self._ask, self._now, self._next = ask, 0.0, 1
        self._result: Any = None

    def at(self, revision: int) -> dict[str, Version]:
        latest = {new.key: new for new, _ in self.changes if new.revision <= revision}
        return {key: each for key, each in latest.items() if each.value is not None}

    def apply(
        self, command: Any, error: PaxosError | None, result: Any, now: float, revision: int
    ) -> None:
        """`revision` was the latest before the command."""
        verb = "upkeep" if command[0] in LEADERS_OWN else command[0]
        if verb in HISTORY_ONLY or type(error) is InvalidRequest:  # The model has no limits.
            return
        self._now, self._next, self._result = now, revision + 1, result
        try:
            expected = getattr(self, f"_{verb}")(*command[1:])
        except PaxosError as refusal:
            expected, agreed = refusal, type(refusal) is type(error)
        else:
            agreed = error is None and (expected is _ANY or expected == result)
        if not agreed:
            outcome = error or result
            raise Violation(f"{command!r:.200} gave {outcome!r:.200}, and not {expected!r:.200}")

    # Documents

    def _put(self, key: str, value: bytes | None, options: Options = NO_OPTIONS) -> None:
        old = self.documents.get(key)
        base = old or Version(key, None, 0, self._next)
        kept = base if options.get("keep_session") else Version(key, None, 0)
        self.documents[key] = new = Version(
            *(key, value, self._next, base.created, base.version + 1),
            options.get("labels", base.labels) or {},
            session_in(options.get("session", kept.session)),
            self._now + options["ttl"] if "ttl" in options else kept.deadline,
        )
        self.changes.append((new, old))

    def _remove(self, keys: list[str], revision: int = 0) -> None:
        for key in sorted(keys):
            if old := self.documents.pop(key, None):
                self.changes.append((Version(key, None, revision or self._next), old))

    def _require(self, options: Options, key: str = "") -> None:
        if "fence" in options:
            name, token = options["fence"]
            if token not in list(self._queues[name])[: self._permits.get(name, 1)]:
                raise LockLost
        revision = self.documents[key].revision if key in self.documents else 0
        if options.get("if_revision", revision) != revision:
            raise Conflict
        if "session" in options and session_in(options["session"]) not in self._sessions:
            raise NotFound

    def _save(self, key: str, value: bytes, options: Options = NO_OPTIONS) -> int:
        self._require(options, key)
        self._put(key, value, options)
        return self._next

    def _delete(self, key: str, options: Options = NO_OPTIONS) -> int:
        self._require(options, key)
        if key not in self.documents:
            raise NotFound
        self._remove([key])
        return self._next

    def _transact(self, expect: Options, changes: list[Any], options: Options = NO_OPTIONS) -> int:
        self._require(options)
        for key, revision in expect.items():
            self._require({"if_revision": revision}, key)
        for change in changes:
            self._require(change[3] if len(change) > 3 else NO_OPTIONS)
        for verb, key, *rest in changes:
            self._put(key, *rest) if verb == "save" else self._remove([key])
        return self._next

    def _increment(self, key: str, by: int, options: Options = NO_OPTIONS) -> int:
        self._require(options)
        old = self.documents.get(key)
        total: int = by + (msgpack.unpackb(old.value) if old else 0)
        self._put(key, msgpack.packb(total), {"keep_session": True} if old else options)
        return total

    def _delete_range(self, prefix: str, options: Options = NO_OPTIONS) -> list[Any]:
        self._require(options)
        keys = [key for key in self.documents if in_range(key, prefix, options)]
        self._remove(keys)
        if sweep := self._result and self._result[2]:
            self.swept[sweep] = len(keys)
            return [self._next, None, sweep]
        return [self._next - (not keys), len(keys), 0]

    def _txn(self, *branches: Any) -> list[Any]:
        steps, before = list(self._plan(*branches)), len(self.changes)
        outcomes: list[Any] = []
        told = iter(self._result[2] if self._result else ())
        swept = False
        for step in steps:
            if isinstance(step, bool):
                outcomes.append(step)
                next(told, None)
            elif step[0] == "delete":
                self._remove(keys := self._keys_of(step[1]))
                if isinstance(outcome := next(told, None), list):
                    self.swept[outcome[0]], swept = len(keys), True
                outcomes.append(outcome if isinstance(outcome, list) else len(keys))
            else:
                self._put(step[1], step[2] or self.documents[step[1]].value, *step[3:])
        wrote = swept or len(self.changes) > before
        return [self._next - (not wrote), wrote, outcomes]

    def _plan(self, compares: list[Any], then: Any, otherwise: Any) -> Iterator[Any]:
        """Each decision, and each step that is to run."""
        yield (succeeded := all(self._holds(*compare) for compare in compares))
        for step in then if succeeded else otherwise:
            if step[0] == "txn":
                yield from self._plan(*step[1:])
            elif step[0] == "update" and step[1] not in self.documents:
                raise NotFound
            elif step[0] != "kept":
                self._require(step[3] if len(step) > 3 else NO_OPTIONS)
                yield step

    def _keys_of(self, target: Any) -> list[str]:
        return [key for key in self.documents if in_range(key, *range_of(target))]

    def _holds(self, target: Any, field: str, relation: str, operand: Any) -> bool:
        found = [getattr(self.documents[key], field) for key in self._keys_of(target)]
        if field == "value":
            found = [msgpack.unpackb(value, raw=True) for value in found]
        compare = {"=": eq, "!=": ne, "<": lt, ">": gt}[relation]
        return bool(found or field != "value") and all(compare(x, operand) for x in found or [0])

    def _append(self, log: str, values: object, options: Options = NO_OPTIONS) -> Any:
        self._require(options)
        return _ANY

    # Sessions and expiry

    def _open_session(self, ttl_s: float, prefix: str = "") -> int:
        return self._grant(max(self._next, self._result or 0), ttl_s)

    def _grant(self, session: int, ttl_s: float, prefix: str = "") -> int:
        if session in self._sessions:
            raise Conflict
        self._sessions[session] = ttl_s, self._now + ttl_s
        return session

    def _renew(self, session: int, prefix: str = "") -> None:
        self._require({"session": session})
        self._grant(session, self._sessions.pop(session)[0])

    def _close_session(self, session: int, prefix: str = "") -> None:
        self._end(session, self._next)

    def _owned(self, session: int) -> list[str]:
        return [key for key, each in self.documents.items() if each.session == session]

    def _end(self, session: int, revision: int) -> None:
        self._sessions.pop(session, None)
        self._remove(self._owned(session), revision)
        for queue in self._queues.values():
            for token in [token for token, owner in queue.items() if owner == session]:
                del queue[token]

    def _upkeep(self) -> None:
        """Only what is due may go. If anything else does, the two stores will differ."""
        now = self._now + 1e-6  # for rounding
        for session, (_, deadline) in list(self._sessions.items()):
            if deadline <= now and not self._has(["session", session]):
                owned = self._owned(session)
                self._end(session, self._deleted_at(owned[0]) if owned else 0)
        for key, document in list(self.documents.items()):
            if document.deadline <= now and not self._has(["read", key]):
                self._remove([key], self._deleted_at(key))

    def _has(self, query: list[Any]) -> bool:
        try:
            self._ask(query)
        except NotFound:
            return False
        return True

    def _deleted_at(self, key: str) -> int:
        [[value, revision, *_], *_], _ = self._ask(["history", key])
        if value is not None or revision < self._next:
            raise Violation(f"the history of {key!r} does not show that it has just expired")
        return int(revision)

    # Locks and queues

    def _acquire(self, name: str, joined: Any, value: object = None, permits: int = 1) -> int:
        self._require({"session": joined})
        queue, self._permits[name] = self._queues[name], permits
        token = next((each for each in queue if queue[each] == session_in(joined)), self._next)
        queue[token] = session_in(joined)
        return token

    def _release(self, name: str, token: int) -> None:
        self._queues[name].pop(token, None)

    def _enqueue(self, prefix: str, value: bytes, options: Options = NO_OPTIONS) -> int:
        return self._save(f"{prefix}{self._next:020}", value, options)

    def _claim(self, prefix: str, joined: Any) -> list[Any] | None:
        self._require({"session": joined})
        free = [key for key in self.documents if key.startswith(prefix) and not self._queues[key]]
        if not free:
            return None
        job, dates = self.documents[min(free)], self._result[1][7:] if self._result else []
        return [self._acquire(job.key, joined), [*job[:7], *dates]]

    def _finish(self, key: str, token: int) -> int:
        self._transact({}, [["delete", key]], {"fence": [key, token]})
        self._release(key, token)
        return self._next
