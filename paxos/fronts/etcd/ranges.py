"""Reads ranges a page at a time, and makes the replies to Range requests."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from heapq import merge
from itertools import islice
from operator import itemgetter
from typing import Any

from paxos import limits
from paxos.errors import Compacted
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import Call, CallError, Code
from paxos.fronts.etcd.encoding import (
    CREATED,
    KEY,
    MODIFIED,
    VALUE,
    VERSION,
    Entry,
    field,
    key_value,
)
from paxos.fronts.etcd.errors import INVALID_SORT
from paxos.fronts.etcd.spans import Span, span_of
from paxos.fronts.etcd.store import Store
from paxos.fronts.etcd.tasks import Steps, T

STEP_ITEMS = 250  # About 2 ms to read and encode.

_Request = pb.RangeRequest
_SORTED_BY = {
    _Request.KEY: KEY,
    _Request.VERSION: VERSION,
    _Request.CREATE: CREATED,
    _Request.MOD: MODIFIED,
    _Request.VALUE: VALUE,
}
_RESTARTS = 2
_KVS = 2  # The field of a RangeResponse.
_rank = itemgetter(0)


def checked_span(call: Call, request: pb.RangeRequest) -> Span:
    span = span_of(request.key, request.range_end, call.permit)
    if request.sort_target not in _SORTED_BY or not 0 <= request.sort_order <= _Request.DESCEND:
        raise CallError(*INVALID_SORT)
    return span


class View:
    """The store at one revision, with what a transaction has so far written at the next."""

    def __init__(self, store: Store, at: int) -> None:
        self._query, self.at = store.query, at
        self.saved: list[Span] = []
        self.deleted: list[Span] = []

    def is_written(self, span: Span) -> bool:
        return any(map(span.overlaps, self.saved)) or any(map(span.overlaps, self.deleted))

    def get(self, key: str, later: bool = False) -> list[Entry]:
        [document] = self._query(["read_many", [key], self.at + later])[1]
        return [[key, *document]] if document else []

    def paged(self, verb: str, span: Span, **options: Any) -> Iterator[tuple[Any, Span | None]]:
        """Pages from before the transaction, each with the part of the span that is left."""
        options |= {"at": self.at, "more": False}
        rest: Span | None = span
        while rest:
            _, page, following = self._query([verb, span.prefix, rest.options | options])
            if following is None:
                rest = None
            elif options.get("reverse"):
                rest = rest._replace(high=following.encode())
            else:
                rest = rest._replace(low=following.encode())
            options["more"] = True
            yield page, rest

    def pages(self, span: Span, keys_only: bool = False) -> Iterator[list[Entry]]:
        """All of a span's entries, in order."""
        saved = deque(sorted(filter(span.overlaps, self.saved)))
        gone = list(filter(span.overlaps, self.deleted))
        for page, rest in self.paged("list", span, limit=STEP_ITEMS, keys_only=keys_only):
            for each in gone:
                page = [entry for entry in page if not each.low <= entry[KEY].encode() < each.high]
            while saved and (rest is None or saved[0].low < rest.low):
                key = saved.popleft().prefix
                yield [entry for entry in page if entry[KEY] < key] + self.get(key, later=True)
                page = [entry for entry in page if entry[KEY] > key]
            yield page


class Reading:
    """Builds one call's reply, and bounds its size. Use it in a `with` statement."""

    def __init__(self, store: Store, call: Call) -> None:
        self._store, self._call = store, call
        self._size = 0

    def __enter__(self) -> "Reading":
        return self

    def __exit__(self, *_: object) -> None:
        self._store.scans.leave(self._call)
        self._store.lookups.leave(self._call)

    def range(self, request: pb.RangeRequest, span: Span, view: View) -> Steps[list[bytes]]:
        """The parts of a RangeResponse, but for its header."""
        yield from self.make_room(span)
        if request.revision > 0:
            view = View(self._store, request.revision)
        wanted = _filter(request)
        kvs: list[bytes] = []
        more = False
        if wanted or request.sort_target != _Request.KEY or view.is_written(span):
            kvs, count, more = yield from self._sifted(request, span, view, wanted)
        elif request.count_only:
            count = yield from self._count(span, view)
        else:
            kvs, count = yield from self._in_key_order(request, span, view)
            more = 0 < request.limit < count
        kvs.append(pb.RangeResponse(more=more, count=count).SerializeToString())
        return kvs

    def previous(self, number: int, span: Span, view: View) -> Steps[list[bytes]]:
        """What a write is about to replace, as fields of this number."""
        yield from self.make_room(span)
        kvs = []
        for page in view.pages(span):
            kvs += self.kept(_fields(number, page, (yield from self._store.values(page))))
            yield None
        return kvs

    def make_room(self, span: Span) -> Steps[None]:
        store, call = self._store, self._call
        if span.exact and call not in store.scans:
            yield from store.lookups.take(call)
        else:
            store.lookups.leave(call)
            yield from store.scans.take(call)

    def _count(self, span: Span, view: View) -> Steps[int]:
        count = 0
        for more, _ in view.paged("count", span):
            count += more
            yield None
        return count

    def _in_key_order(
        self, request: pb.RangeRequest, span: Span, view: View
    ) -> Steps[tuple[list[bytes], int]]:
        limit = request.limit if request.limit > 0 else 1 << 63
        reverse = request.sort_order == _Request.DESCEND
        kvs: list[bytes] = []
        count = 0
        for page, rest in view.paged(
            "list", span, limit=min(limit, STEP_ITEMS), reverse=reverse, keys_only=request.keys_only
        ):
            page, count = page[: limit - count], count + len(page)
            kvs += self.kept(_fields(_KVS, page, (yield from self._store.values(page))))
            if rest:
                yield None
                if count >= limit:  # The count is of the whole range.
                    return kvs, count + (yield from self._count(rest, view))
        return kvs, count

    def _sifted(
        self,
        request: pb.RangeRequest,
        span: Span,
        view: View,
        wanted: Callable[[Entry], bool] | None,
    ) -> Steps[tuple[list[bytes], int, bool]]:
        """Sorts each page as it comes, and then merges them. Ties stay in the keys' order."""
        by, reverse = _SORTED_BY[request.sort_target], request.sort_order == _Request.DESCEND
        limit = request.limit if request.limit > 0 else None
        runs: list[list[tuple[Any, bytes]]] = []
        count = matches = 0
        size = self._size
        for page in view.pages(span, request.count_only or (request.keys_only and by != VALUE)):
            count += len(page)
            page = [] if request.count_only else list(filter(wanted, page))
            matches += len(page)
            values = yield from self._store.values(page)
            ranks = values if by == VALUE else [entry[by] for entry in page]
            kvs = _fields(_KVS, page, [b""] * len(page) if request.keys_only else values)
            run = list(zip(ranks, kvs, strict=True))
            if runs and limit and limit <= limits.PAGE_ITEMS:  # Only the best so far need be kept.
                run, self._size = runs.pop() + run, size
            runs.append(sorted(run, key=_rank, reverse=reverse)[:limit])
            self.kept([kv for _, kv in runs[-1]])
            if by == VALUE and request.keys_only:
                self.kept([value for value, _ in runs[-1]])
            yield None
        merged, kvs = islice(merge(*runs, key=_rank, reverse=reverse), limit), []
        while some := [kv for _, kv in islice(merged, STEP_ITEMS)]:
            kvs.append(b"".join(some))
            yield None
        return kvs, count, 0 < request.limit < matches

    def kept(self, parts: list[bytes]) -> list[bytes]:
        """Counts them towards the reply, and returns them as one part."""
        self._size += sum(map(len, parts))
        if self._size > (most := limits.MAX_ETCD_REPLY_BYTES):
            text = f"paxos: the reply would be over {most:,} bytes; ask for less, with a limit"
            raise CallError(Code.RESOURCE_EXHAUSTED, text)
        return [b"".join(parts)]


def afresh(read: Callable[[], Steps[T]]) -> Steps[T]:
    """Begins a long read again if its revision is compacted meanwhile, which etcd's never is."""
    for _ in range(_RESTARTS):
        with suppress(Compacted):
            return (yield from read())
    return (yield from read())


def _fields(number: int, entries: list[Entry], values: list[bytes]) -> list[bytes]:
    return [field(number, kv) for kv in map(key_value, entries, values)]


def _filter(request: pb.RangeRequest) -> Callable[[Entry], bool] | None:
    bounds = [
        (which, least, most or 1 << 63)
        for which, least, most in (
            (MODIFIED, request.min_mod_revision, request.max_mod_revision),
            (CREATED, request.min_create_revision, request.max_create_revision),
        )
        if least or most
    ]
    if not bounds:
        return None
    return lambda entry: all(least <= entry[which] <= most for which, least, most in bounds)
