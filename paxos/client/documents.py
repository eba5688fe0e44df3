"""Documents, transactions and logs: the operations that all three clients share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

from paxos import limits
from paxos.client.coordination import Session
from paxos.client.edits import Merge, merged_save, read_or_none, replace, retried
from paxos.client.operation import Emit, Read, Steps, StreamSteps, Write, operation
from paxos.client.options import Fence, given, key_list
from paxos.client.ranges import Ranges
from paxos.client.stored import Document, decode_value, encode_value
from paxos.client.stream import stream
from paxos.client.watches import Watches, pause
from paxos.errors import InvalidRequest, NotFound, OutcomeUnknown, PaxosError, Unavailable

__all__ = ["Document", "Documents", "Record", "decode_value", "encode_value"]

_NO_DEFAULT: Any = object()
_PLAIN = (None,) * 7


class Record(NamedTuple):
    """One entry of a named log."""

    position: int
    value: Any


class Documents(Ranges, Watches):
    """A client's methods for the document store."""

    @operation
    def save(
        self,
        key: str,
        value: object,
        *,
        if_revision: int | None = None,
        base: Document | int | None = None,
        merge: Merge | None = None,
        ttl: float | None = None,
        labels: Mapping[str, str] | None = None,
        session: Session | int | None = None,
        fence: Fence | None = None,
    ) -> Steps[int]:
        """Store a value, and return its revision.

        `if_revision` makes it conditional (0: only if absent). `base` is the Document or the
        revision that the value was edited from, and merges it with what others have saved since.
        The result always stands for the value given here, so it is the base for the next edit.
        `merge(base, ours, theirs)` takes the place of the usual merge.

        With `ttl`, the cluster deletes the document that many seconds from now. A plain save
        without it keeps the document for good, and a save with `base` keeps its deadline.
        """
        encoded = self._codec.encode(value)
        revision: int
        if (if_revision, base, merge, ttl, labels, session, fence) == _PLAIN:
            revision = yield Write(("save", key, encoded))
            return revision
        options = given(fence, session, labels=labels, if_revision=if_revision, ttl=ttl)
        if merge is not None and (base is None or not callable(merge)):
            raise InvalidRequest("merge takes a function of (base, ours, theirs), and needs a base")
        if base is None:
            revision = yield Write(("save", key, encoded, options))
            return revision
        if if_revision is not None:
            raise InvalidRequest("give base or if_revision, not both")
        attempt = partial(merged_save, self._codec, key, encoded, base, merge, options)
        return (yield from retried(self, attempt))

    @operation
    def increment(
        self, key: str, by: int = 1, *, ttl: float | None = None, fence: Fence | None = None
    ) -> Steps[int]:
        """Add to a whole number, and return the sum. An absent document counts as 0.

        `ttl` applies only if this creates the document, so the count covers a fixed window.
        """
        total: int
        if ttl is None and fence is None:
            total = yield Write(("increment", key, by))
        else:
            total = yield Write(("increment", key, by, given(fence, ttl=ttl)))
        return total

    @operation
    def read(
        self, key: str, *, consistency: str = "current", at: int | None = None
    ) -> Steps[Document]:
        """The document as it is, or as it was at a revision. Raises NotFound."""
        row = yield Read(("get", key) if at is None else ("get", key, at), consistency)
        return self._codec.document(key, *row)

    @operation
    def delete(
        self, key: str, *, if_revision: int | None = None, fence: Fence | None = None
    ) -> Steps[int]:
        """Delete a document, and return the deletion's revision. Raises NotFound."""
        return cast(int, (yield Write(("delete", key, given(fence, if_revision=if_revision)))))

    @operation
    def update(
        self,
        key: str,
        function: Callable[[Any], object],
        *,
        default: object = _NO_DEFAULT,
        fence: Fence | None = None,
    ) -> Steps[int]:
        """Save `function(value)`, calling it again if someone else saves first.

        The document keeps its labels, session and deadline.
        """
        codec = self._codec

        def attempt() -> Steps[int]:
            old = yield from read_or_none(key, codec)
            if old is None and default is _NO_DEFAULT:
                raise NotFound(f"no document {key!r}; give a default to create it", key=key)
            # A copy of the default, which the function may change on each attempt.
            value = old.value if old else codec.decode(codec.encode(default))
            return (yield from replace(key, old, codec.encode(function(value)), given(fence)))

        return (yield from retried(self, attempt))

    @operation
    def transact(
        self,
        *,
        expect: Mapping[str, int] | None = None,
        save: Mapping[str, object] | None = None,
        delete: Iterable[str] = (),
        labels: Mapping[str, Mapping[str, str]] | None = None,
        ttl: float | Mapping[str, float] | None = None,
        session: Session | int | None = None,
        fence: Fence | None = None,
    ) -> Steps[int]:
        """Make all the changes at one revision, if each key in `expect` is at the one given.

        `ttl` is for all the saved keys, or maps some of them to their own.
        """
        save, labels = save or {}, labels or {}
        ttls = ttl if isinstance(ttl, Mapping) else dict.fromkeys(save, ttl)
        for what, named in ("labels were", labels), ("a ttl was", ttls):
            if unsaved := named.keys() - save.keys():
                raise InvalidRequest(f"{what} given for {min(unsaved)!r}, which is not saved")
        encode = self._codec.encode
        changes: list[object] = [
            (
                "save",
                key,
                encode(value),
                given(None, session, labels=labels.get(key), ttl=ttls.get(key)),
            )
            for key, value in save.items()
        ]
        changes += [("delete", key) for key in key_list(delete)]
        return cast(int, (yield Write(("transact", dict(expect or {}), changes, given(fence)))))

    @operation
    def read_many(
        self, keys: Iterable[str], *, consistency: str = "current", at: int | None = None
    ) -> Steps[dict[str, Document]]:
        """Those of the documents that exist, all as of one revision."""
        keys = key_list(keys)
        found = {}
        done = 0
        while done < len(keys):
            asked = keys[done : done + limits.MAX_BULK_ITEMS]
            at, rows = yield Read(("read_many", asked, at, True), consistency)
            for key, row in zip(asked, rows, strict=False):
                if row:
                    found[key] = self._codec.document(key, *row)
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
            rows, at = yield Read(("history", key, at, True), consistency)
            yield Emit([self._codec.document(key, *row) for row in rows], at)
            if at is None:
                return

    @operation
    def retention(self) -> Steps[dict[str, Any]]:
        """The bounds on history, and how much is kept now."""
        return cast(dict[str, Any], (yield Read(("retention",))))

    @operation
    def set_retention(
        self,
        *,
        versions: int | None = None,
        size_bytes: int | None = None,
        age: float | None = None,
    ) -> Steps[None]:
        """Keep the last `versions` replaced versions, and all those younger than `age` seconds.

        Both are within `size_bytes`. `versions` without `age` sets the age to 0.
        """
        yield Write(("retain", versions, size_bytes, *([] if age is None else [age])))

    @operation
    def append(self, log: str, *values: object, fence: Fence | None = None) -> Steps[int]:
        """Add records to a log, all or none, and return the position of the first."""
        encoded = [self._codec.encode(value) for value in values]
        return cast(int, (yield Write(("append", log, encoded, given(fence)))))

    @stream
    def records(
        self, log: str, *, start: int | None = None, follow: bool = False, _place: Any = None
    ) -> StreamSteps[Record]:
        """A log's records from a position, or its oldest; with `follow`, future ones too."""
        seen, position, values, end = _place or (yield Read(("records", log, start)))
        while True:
            page = [Record(*each) for each in enumerate(map(self._codec.decode, values), position)]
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
            except Unavailable as outage:
                yield from pause(self, outage)
