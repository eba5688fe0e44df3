"""The Watch service. Each watcher is a `watch` query, which waits in the group between events.

A client resumes after the last revision that it was told of, by an event or by progress. So a
revision's events are never split between replies, except as fragments. And progress is reported
only at a moment when the watchers concerned have been sent everything up to the latest revision.
"""

from collections import deque
from typing import Any

from attrs import Factory, define

from paxos import limits
from paxos.errors import Compacted, Forbidden, InvalidRequest, Unavailable
from paxos.fronts.etcd import errors
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import Call, CallError, Code
from paxos.fronts.etcd.encoding import KEY, VERSION, Entry, field, key_value
from paxos.fronts.etcd.ranges import STEP_ITEMS
from paxos.fronts.etcd.spans import span_of
from paxos.fronts.etcd.store import Reader, Store
from paxos.fronts.etcd.streams import Stream
from paxos.fronts.etcd.tasks import Seats, Steps, drained
from paxos.group.caller import ReadBatch
from paxos.machine.base import NotYet

_ALL = -1  # As a watch id: all watchers, or one that was never made.
_PLACE = 2  # In a query.
_DELETED = pb.Event(type=pb.Event.DELETE).SerializeToString()
_DENIED = f"rpc error: code = PermissionDenied desc = {errors.DENIED[1]}"


@define
class Watching:
    """What all of a node's streams share."""

    watchers: int = 0
    pages: Seats = Factory(lambda: Seats(limits.MAX_ETCD_SCANS))
    deletions: Seats = Factory(lambda: Seats(limits.MAX_ETCD_SCANS))  # Of more than a page.


@define(eq=False)
class _Watcher:
    id: int
    request: pb.WatchCreateRequest
    query: list[Any]
    poll: ReadBatch | None = None  # The last that it waited as.
    quiet: bool = True  # It has had no event since the last check.


class WatchStream(Stream, Reader):
    def __init__(self, store: Store, watching: Watching, call: Call) -> None:
        Stream.__init__(self, store, call)
        Reader.__init__(self)
        self._watching = watching
        self._watchers: dict[int, _Watcher] = {}
        self._behind: deque[_Watcher] = deque()
        self._next_id = 0
        self._progress_requests = 0
        self._check_at = store.clock.now() + limits.ETCD_PROGRESS_S
        self._check_due = False
        self._refusal = ""

    def serve(self) -> Steps[None]:
        try:
            while not self._refusal:
                if self.requests or self._check_due:
                    yield from self._take_requests()
                yield from self._catch_up()
                if not self._behind and not self.ready:
                    self._report_progress()
                    if not (self.requests or self._check_due or self._refusal):
                        yield self.sleep
            raise Unavailable(self._refusal)  # Or a node that is cut off would look quiet.
        finally:
            for watcher in list(self._watchers.values()):
                self._remove(watcher)

    def tick(self, now: float) -> None:
        if now >= self._check_at and self._watchers:
            self._check_at, self._check_due = now + limits.ETCD_PROGRESS_S, True
            self.wake()

    def refuse_reads(self, batch: ReadBatch, reason: str) -> None:
        self._refusal = reason
        self.wake()

    # Requests

    def _take_requests(self) -> Steps[None]:
        yield from drained(self.call)
        requests = self.take()
        yield from self.store.cleared(count=len(requests))
        for request in requests:
            match request.WhichOneof("request_union"):
                case "create_request":
                    self._create(request.create_request)
                case "cancel_request":
                    if watcher := self._watchers.get(request.cancel_request.watch_id):
                        self._cancel(watcher)
                case "progress_request":
                    self._progress_requests = min(self._progress_requests + 1, STEP_ITEMS)
        if self._check_due:
            self._check_due = False
            yield from self._notify()

    def _create(self, request: pb.WatchCreateRequest) -> None:
        try:
            watcher = self._new_watcher(request)
        except (Forbidden, InvalidRequest) as error:
            reason = _DENIED if isinstance(error, Forbidden) else str(error)
            self._tell(_ALL, created=True, canceled=True, cancel_reason=reason)
            return
        self._watchers[watcher.id] = watcher
        self._watching.watchers += 1
        self._tell(watcher.id, created=True)
        if request.start_revision and request.start_revision < self.store.cut:
            self._cancel(watcher, compact_revision=self.store.first_watchable)
        else:
            self._behind.append(watcher)

    def _new_watcher(self, request: pb.WatchCreateRequest) -> _Watcher:
        key, end = request.key or b"\0", request.range_end
        span = span_of(key, end, self.call.permit)
        if end not in (b"", b"\0") and key >= end:
            raise InvalidRequest("mvcc: watcher range is empty")
        if request.start_revision < 0:
            raise InvalidRequest(errors.COMPACTED[1])
        if self._watching.watchers >= (most := limits.MAX_ETCD_WATCHERS):
            raise InvalidRequest(f"paxos: the node has its limit of {most:,} etcd watchers")
        watch_id = request.watch_id
        if not watch_id:
            while self._next_id in self._watchers:
                self._next_id += 1
            watch_id = self._next_id
            self._next_id += 1
        elif watch_id in self._watchers:
            raise InvalidRequest("mvcc: duplicate watch ID provided on the WatchStream")
        after = request.start_revision - 1 if request.start_revision else self.store.revision
        options = span.options | {"previous": request.prev_kv}
        # A copy of what is needed, since the request may be far larger.
        kept = pb.WatchCreateRequest(
            progress_notify=request.progress_notify,
            filters={each for each in request.filters if each in (request.NOPUT, request.NODELETE)},
            prev_kv=request.prev_kv,
            fragment=request.fragment,
        )
        return _Watcher(watch_id, kept, ["watch", span.prefix, after, options])

    def _cancel(self, watcher: _Watcher, **why: Any) -> None:
        self._remove(watcher)
        self._tell(watcher.id, canceled=True, **why)

    def _remove(self, watcher: _Watcher) -> None:
        del self._watchers[watcher.id]
        self._watching.watchers -= 1
        if watcher.poll in self.polls:
            self.store.group.stop_waiting(watcher.poll)

    def _tell(self, watch_id: int, **fields: Any) -> None:
        rest = pb.WatchResponse(watch_id=watch_id, **fields).SerializeToString()
        self.call.send(self.store.header(self.store.revision) + rest)

    # Progress

    def _is_current(self, watcher: _Watcher, revision: int) -> bool:
        """One that is to start later is not: its client would resume from too early."""
        place = watcher.query[_PLACE]
        return watcher.poll in self.polls and type(place) is int and place <= revision

    def _report_progress(self) -> None:
        count, self._progress_requests = self._progress_requests, 0
        if count:
            revision = self.store.revision
            if all(self._is_current(each, revision) for each in self._watchers.values()):
                for _ in range(count):
                    self._tell(_ALL)

    def _notify(self) -> Steps[None]:
        for watcher in list(self._watchers.values()):
            if watcher.request.progress_notify:
                yield None
                if watcher.quiet and self._is_current(watcher, self.store.revision):
                    self._tell(watcher.id)
                watcher.quiet = True

    # Events

    def _catch_up(self) -> Steps[None]:
        """Gives each watcher that has news one reply."""
        while self.ready:
            watcher, query = self.ready.popleft().requests[0]
            watcher.query = query  # The group has moved it past what did not concern it.
            self._behind.append(watcher)
        for _ in range(len(self._behind)):
            watcher = self._behind.popleft()
            if self._watchers.get(watcher.id) is not watcher:
                continue
            try:
                yield from self._watching.pages.take(self.call)
                yield from self._advance(watcher)
            except Compacted:
                self._cancel(watcher, compact_revision=self.store.first_watchable)
            except CallError as error:
                self._cancel(watcher, cancel_reason=error.text)
            finally:
                self._watching.pages.leave(self.call)
                self._watching.deletions.leave(self.call)
            if self._behind or self.ready:
                yield None

    def _advance(self, watcher: _Watcher) -> Steps[None]:
        store, query = self.store, watcher.query
        try:
            query[_PLACE], entries = store.query(query)
        except NotYet as not_yet:
            nothing: Any = not_yet.fallback
            query[_PLACE] = nothing[0]
            self._wait(watcher)
            return
        events = yield from self._events(watcher, entries)
        size = sum(map(len, events))
        while events and type(query[_PLACE]) is not int:  # In the middle of a large deletion.
            self._watching.pages.leave(self.call)
            yield from self._watching.deletions.take(self.call)
            query[_PLACE], entries = store.query(query)
            events += (more := (yield from self._events(watcher, entries)))
            if (size := size + sum(map(len, more))) > (most := limits.MAX_ETCD_REPLY_BYTES):
                text = f"paxos: the events of one revision are over {most:,} bytes"
                raise CallError(Code.RESOURCE_EXHAUSTED, text)
            yield None
        if events:
            yield from self._send(watcher, events)
        if query[_PLACE] == store.revision:
            self._wait(watcher)
        else:
            self._behind.append(watcher)

    def _wait(self, watcher: _Watcher) -> None:
        batch = ReadBatch(self, "current", deque(), self.store.clock.now())
        if self.store.group.wait(batch, [watcher, watcher.query], None):
            text = "paxos: the node has its limit of watchers and other waiters"
            raise CallError(Code.RESOURCE_EXHAUSTED, text)
        watcher.poll = next(reversed(self.polls))

    def _events(self, watcher: _Watcher, entries: list[Entry]) -> Steps[list[bytes]]:
        request, events = watcher.request, []
        if filters := request.filters:
            kinds = request.NODELETE, request.NOPUT
            entries = [each for each in entries if kinds[each[VERSION] > 0] not in filters]
        for start in range(0, len(entries), STEP_ITEMS):
            if start:
                yield None
            some = entries[start : start + STEP_ITEMS]
            before = [[e[KEY], *e[-1]] for e in some if e[-1]] if request.prev_kv else []
            values = yield from self.store.values(some + before)
            replaced = map(key_value, before, values[len(some) :])
            for entry, kv in zip(some, map(key_value, some, values), strict=True):
                kind = b"" if entry[VERSION] else _DELETED
                previous = field(3, next(replaced)) if before and entry[-1] else b""
                events.append(field(11, kind + field(2, kv) + previous))
        return events

    def _send(self, watcher: _Watcher, events: list[bytes]) -> Steps[None]:
        watcher.quiet = False
        head = self.store.header(watcher.query[_PLACE])
        head += pb.WatchResponse(watch_id=watcher.id).SerializeToString()
        first = size = 0
        if watcher.request.fragment:  # The stream is one task, so nothing comes between them.
            fragment = head + pb.WatchResponse(fragment=True).SerializeToString()
            for index, event in enumerate(events):
                if size and size + len(event) > limits.MAX_ETCD_WRITE_BYTES:
                    self.call.send(b"".join((fragment, *events[first:index])))
                    first, size = index, 0
                    yield None
                size += len(event)
        parts = [head]
        for start in range(first, len(events), STEP_ITEMS):
            if start > first:
                yield None
            parts.append(b"".join(events[start : start + STEP_ITEMS]))
        self.call.send(parts)
