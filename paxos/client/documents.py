"""Documents, transactions, watches and logs: the operations that all three clients share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, cast

from paxos import limits
from paxos.client.coordination import Session
from paxos.client.edits import LONGEST_PAUSE_S, merged_save, read_or_none, replace, retried
from paxos.client.operation import Emit, Read, Runner, Sleep, Steps, StreamSteps, Write, operation
from paxos.client.stored import Document, decode_document, decode_value, encode_value
from paxos.client.stream import stream
from paxos.errors import InvalidRequest, NotFound, OutcomeUnknown, PaxosError, Unavailable

__all__ = ["Document", "Documents", "Record", "decode_value", "encode_value"]

_NO_DEFAULT: Any = object()
_PLAIN = (None,) * 5


class Record(NamedTuple):
    """One entry of a named log."""

    position: int
    value: Any


class Fence(Protocol):
    """A lock that a write depends on."""

    @property
    def name(self) -> str: ...
    @property
    def token(self) -> int: ...


def _options(
    fence: Fence | None = None, session: Session | int | None = None, **others: object
) -> dict[str, object]:
    options = {name: value for name, value in others.items() if value is not None}
    if fence is not None:
        if not hasattr(fence, "token"):
            raise InvalidRequest("fence takes a lock that has been acquired, not a bare token")
        options["fence"] = (fence.name, fence.token)
    if session is not None:
        session_id, prefix = getattr(session, "id", session), getattr(session, "prefix", "")
        options["session"] = [session_id, prefix] if prefix else session_id
    return options


def _keys(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise InvalidRequest("expected a list of keys, not one key")
    return list(keys)


class Documents(Runner):
    """A client's methods for the document store."""

    @operation
    def save(
        self,
        key: str,
        value: object,
        *,
        if_revision: int | None = None,
        base: Document | int | None = None,
        labels: Mapping[str, str] | None = None,
        session: Session | int | None = None,
        fence: Fence | None = None,
    ) -> Steps[int]:
        """Store a value, and return its revision.

        `if_revision` makes it conditional (0: only if absent). `base` is the Document or the
        revision that the value was edited from, and merges it with what others have saved since.
        The result always stands for the value given here, so it is the base for the next edit.
        """
        encoded = encode_value(value)
        revision: int
        if (if_revision, base, labels, session, fence) == _PLAIN:
            revision = yield Write(("save", key, encoded))
            return revision
        options = _options(fence, session, labels=labels, if_revision=if_revision)
        if base is None:
            revision = yield Write(("save", key, encoded, options))
            return revision
        if if_revision is not None:
            raise InvalidRequest("give base or if_revision, not both")
        return (yield from retried(self, lambda: merged_save(key, encoded, base, options)))

    @operation
    def read(
        self, key: str, *, consistency: str = "current", at: int | None = None
    ) -> Steps[Document]:
        """The document as it is, or as it was at a revision. Raises NotFound."""
        row = yield Read(("read", key) if at is None else ("read", key, at), consistency)
        return decode_document(key, *row)

    @operation
    def delete(
        self, key: str, *, if_revision: int | None = None, fence: Fence | None = None
    ) -> Steps[int]:
        """Delete a document, and return the deletion's revision. Raises NotFound."""
        return cast(int, (yield Write(("delete", key, _options(fence, if_revision=if_revision)))))

    @operation
    def update(
        self,
        key: str,
        function: Callable[[Any], object],
        *,
        default: object = _NO_DEFAULT,
        fence: Fence | None = None,
    ) -> Steps[int]:
        """Save `function(value)`, calling it again if someone else saves first."""

        def attempt() -> Steps[int]:
            old = yield from read_or_none(key)
            if old is None and default is _NO_DEFAULT:
                raise NotFound(f"no document {key!r}; give a default to create it", key=key)
            # A copy of the default, which the function may change on each attempt.
            value = old.value if old else decode_value(encode_value(default))
            return (yield from replace(key, old, encode_value(function(value)), _options(fence)))

        return (yield from retried(self, attempt))

    @operation
    def transact(
        self,
        *,
        expect: Mapping[str, int] | None = None,
        save: Mapping[str, object] | None = None,
        delete: Iterable[str] = (),
        labels: Mapping[str, Mapping[str, str]] | None = None,
        session: Session | int | None = None,
        fence: Fence | None = None,
    ) -> Steps[int]:
        """Make all the changes at one revision, if each key in `expect` is at the one given."""
        save, labels = save or {}, labels or {}
        if unsaved := labels.keys() - save.keys():
            raise InvalidRequest(f"labels were given for {min(unsaved)!r}, which is not saved")
        changes: list[object] = [
            ("save", key, encode_value(value), _options(None, session, labels=labels.get(key)))
            for key, value in save.items()
        ]
        changes += [("delete", key) for key in _keys(delete)]
        return cast(int, (yield Write(("transact", dict(expect or {}), changes, _options(fence)))))

    @operation
    def read_many(
        self, keys: Iterable[str], *, consistency: str = "current", at: int | None = None
    ) -> Steps[dict[str, Document]]:
        """Those of the documents that exist, all as of one revision."""
        keys = _keys(keys)
        found = {}
        done = 0
        while done < len(keys):
            asked = keys[done : done + limits.MAX_BULK_ITEMS]
            at, rows = yield Read(("read_many", asked, at), consistency)
            for key, row in zip(asked, rows, strict=False):
                if row:
                    found[key] = decode_document(key, *row)
            done += len(rows)
        return found

    @operation
    def revision(self, *, consistency: str = "current") -> Steps[int]:
        """The latest revision: list at it, then watch after it, and nothing is missed."""
        return cast(int, (yield Read(("retention",), consistency))["revision"])

    @stream
    def history(
        self, key: str, *, consistency: str = "current", _place: int | None = None
    ) -> StreamSteps[Document]:
        """The kept versions of a document, deletions too, newest first."""
        at = _place
        while True:
            rows, at = yield Read(("history", key, at), consistency)
            yield Emit([decode_document(key, *row) for row in rows], at)
            if at is None:
                return

    @stream
    def watch(
        self,
        prefix: str = "",
        *,
        after: int | None = None,
        selector: str | None = None,
        exact: bool = False,
        _place: Any = None,
    ) -> StreamSteps[Document]:
        """Every change after a revision, in order, without end. `exact` watches just one key."""
        options = _options(selector=selector, exact=exact)
        # Only this first request may fail for want of a cluster, so a wrong address shows.
        latest, rows = _place or (yield Read(("watch", prefix, None, options)))
        if after is None or _place:
            after = latest
        while True:
            yield Emit([decode_document(*row) for row in rows], (after, ()))
            after, rows = yield from self._poll(("watch", prefix, after, options))

    @operation
    def retention(self) -> Steps[dict[str, int]]:
        """The bounds on history, and how much is kept now."""
        return cast(dict[str, int], (yield Read(("retention",))))

    @operation
    def set_retention(
        self, *, versions: int | None = None, size_bytes: int | None = None
    ) -> Steps[None]:
        """Bound the replaced versions that the cluster keeps, by count and by size."""
        yield Write(("retain", versions, size_bytes))

    @operation
    def append(self, log: str, *values: object, fence: Fence | None = None) -> Steps[int]:
        """Add records to a log, all or none, and return the position of the first."""
        encoded = [encode_value(value) for value in values]
        return cast(int, (yield Write(("append", log, encoded, _options(fence)))))

    @stream
    def records(
        self, log: str, *, start: int | None = None, follow: bool = False, _place: Any = None
    ) -> StreamSteps[Record]:
        """A log's records from a position, or its oldest; with `follow`, future ones too."""
        seen, position, values, end = _place or (yield Read(("records", log, start)))
        while True:
            page = [Record(*each) for each in enumerate(map(decode_value, values), position)]
            position += len(values)
            yield Emit(page, (seen, position, (), end))
            if position >= end and not follow:
                return
            query = ("records", log, position, {"wait": follow, "seen": seen})
            seen, _, values, _ = (yield from self._poll(query)) if follow else (yield Read(query))

    @operation
    def trim(self, log: str, before: int) -> Steps[int]:
        """Drop a log's records before a position, and return the first position kept."""
        first = 0
        while True:
            try:
                kept: int = yield Write(("trim", log, before))
            except PaxosError as error:
                if not first:
                    raise
                # The error speaks only for this step, and would deny the earlier ones.
                message = f"{log!r} is trimmed up to position {first}, and perhaps no further"
                raise OutcomeUnknown(f"{message}: {error}") from error
            if kept >= before or kept == first:
                return kept
            first = kept

    def _poll(self, query: object) -> Steps[Any]:
        """A long poll that outlasts any outage, since its position says where to resume."""
        while True:
            try:
                return (yield Read(query, patient=True))
            except Unavailable:
                if self._closed:
                    raise
                yield Sleep(self.random.uniform(0, 2 * LONGEST_PAUSE_S))

    # Last, because from here on it hides the built-in of the same name.
    @stream
    def list(
        self,
        prefix: str = "",
        *,
        selector: str | None = None,
        at: int | None = None,
        consistency: str = "current",
        _place: Any = None,
    ) -> StreamSteps[Document]:
        """The documents under a prefix, in key order, all as of one revision."""
        at, start = _place or (at, None)
        while True:
            options = _options(selector=selector, at=at, start=start)
            at, rows, start = yield Read(("list", prefix, options), consistency)
            if rows:
                yield Emit([decode_document(*row) for row in rows], start and (at, start))
            if start is None:
                return
