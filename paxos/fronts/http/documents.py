"""/docs/: documents, listings, histories and watches.

Values stay encoded until their size is known, since converting a large structure to JSON would
hold up the node's heartbeats.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgpack
from twisted.internet.defer import Deferred, DeferredLock
from twisted.internet.threads import deferToThread

from paxos import limits
from paxos.client.documents import Document, encode_value
from paxos.client.operation import Call, Read, Write
from paxos.client.values import as_record, from_bytes, parse_json, tag, untag, whole_map
from paxos.errors import Conflict, InvalidRequest, NotFound, PaxosError, Unavailable
from paxos.fronts.web.channel import JSON, Request, to_json
from paxos.fronts.web.conditions import require_for_write, wanted_range
from paxos.fronts.web.syntax import Refusal

T = TypeVar("T")
Ask = Callable[[Call], Deferred[Any]]  # makes one call through a client in this process
Row = Sequence[Any]  # a Document's fields, with its value still encoded

TEXT = "text/plain; charset=utf-8"
BYTES = "application/octet-stream"
MSGPACK = "application/msgpack"
INLINE_BYTES = 8 * limits.KIB  # more than this is converted on a thread
JSON_ITEMS = limits.MAX_HTTP_JSON_BYTES // 2  # as many as that much JSON can hold
RACES = 8  # how often a conditional write may lose to another, and have its condition tried again
_FLAT = b"\xc6\xdb"  # how msgpack begins bytes and text of over 64 KiB
# msgpack nests deeper than Python's JSON, and can hold keys that are equal in Python.
_NOT_FOR_JSON = RecursionError, ValueError


class Documents:
    """Answers requests under /docs/, by asking the document store."""

    def __init__(self) -> None:
        self._watchers = 0
        self._one_thread = DeferredLock()

    async def answer(self, request: Request, ask: Ask, key: str) -> None:
        method = request.require_method("GET", "HEAD", *(("PUT", "DELETE") if key else ()))
        if method == "PUT":
            await self._put(request, ask, key)
        elif method == "DELETE":
            request.parameters(())
            await _write(request, ask, key, lambda options: ("delete", key, options))
        elif "watch" in request.query():
            await self._watch(request, ask, key)
        elif "history" in request.query():
            await self._history(request, ask, key)
        elif not key:
            await self._list(request, ask)
        else:
            await self._get(request, ask, key)

    async def _get(self, request: Request, ask: Ask, key: str) -> None:
        given = request.parameters(("at", "consistency", "history", "watch"))
        query = ("read", key, _number(given.get("at"), "at"))
        encoded, revision, *_ = await ask(Read(query, given.get("consistency", "current")))
        request.require_changed(revision)
        body, kind = await self._convert(request, len(encoded), _body, encoded)
        request.set_headers({"Accept-Ranges": "bytes"})
        if request.method == b"GET" and (part := wanted_range(request.header, revision, len(body))):
            request.hold(len(part))  # A refusal must not carry the next header.
            request.set_headers({"Content-Range": f"bytes {part[0]}-{part[-1]}/{len(body)}"})
            encoded, body = b"", body[part.start : part.stop]
            await request.reply(body, kind, 206)
        else:
            await request.reply(body, kind)

    async def _put(self, request: Request, ask: Ask, key: str) -> None:
        given = request.parameters(("labels",))
        labels = {"labels": _labels(given["labels"])} if "labels" in given else {}
        kind = (request.header("Content-Type") or "").partition(";")[0].strip().lower()
        if request.header("Content-Range"):
            raise InvalidRequest("send the whole value, with no Content-Range")
        if (request.header("Content-Encoding") or "identity").lower() != "identity":
            raise Refusal(415, "send the value uncompressed", {"Accept-Encoding": "identity"})
        body = bytes(request.body)
        request.body.clear()
        if kind == MSGPACK:
            encoded = body  # The store checks it, as it does any client's value.
        elif kind != JSON:
            encoded = encode_value(body if kind == BYTES else from_bytes(body))
        else:
            encoded = await self._convert(request, len(body), _from_json, body)
        await _write(request, ask, key, lambda options: ("save", key, encoded, options | labels))

    async def _list(self, request: Request, ask: Ask) -> None:
        names = ("prefix", "selector", "limit", "start", "at", "consistency", "watch")
        given = request.parameters(names)
        options: dict[str, object] = {n: given[n] for n in ("selector", "start") if n in given}
        options |= {n: _number(given[n], n) for n in ("limit", "at") if n in given}
        query = ("list", given.get("prefix", ""), options)
        at, rows, start = await ask(Read(query, given.get("consistency", "current")))
        more = None if start is None else f"/docs/?{urlencode(given | {'at': at, 'start': start})}"
        await self._page(request, {"revision": at, "next": more}, rows)

    async def _history(self, request: Request, ask: Ask, key: str) -> None:
        given = request.parameters(("history", "at", "consistency"))
        key = key or given["history"]
        query = ("history", key, _number(given.get("at"), "at"))
        rows, at = await ask(Read(query, given.get("consistency", "current")))
        more = None if at is None else f"/docs/?{urlencode(given | {'history': key, 'at': at})}"
        await self._page(request, {"next": more}, [[key, *row] for row in rows])

    async def _page(self, request: Request, facts: dict[str, Any], rows: list[Row]) -> None:
        records = await self._convert(request, _size(rows), _records, rows)
        rows.clear()  # A slow client should hold one copy only.
        body = b'%s, "documents": [\n%s\n]}\n' % (to_json(facts)[:-1], b",\n".join(records))
        records.clear()
        await request.reply(body)

    async def _watch(self, request: Request, ask: Ask, key: str) -> None:
        given = request.parameters(("watch", "after", "selector", *(() if key else ("prefix",))))
        prefix = key or given.get("prefix", "")
        options = {"exact": bool(key)} | {n: given[n] for n in ("selector",) if given.get(n)}
        after, seen = _position(request.header("Last-Event-ID") or given.get("after"))
        # Where open files are short, watchers still leave room for other requests.
        share = request.connection.server.max_connections * 5 // 6
        if self._watchers >= (most := min(limits.MAX_HTTP_WATCHERS, share)):
            raise Unavailable(f"this node has its limit of {most:,} watchers")
        self._watchers += 1
        try:
            # Whatever can be refused is refused now, while a status can still say so.
            latest, _ = await ask(Read(("watch", prefix, None, options)))
            if after is None:
                after = latest
            else:
                await ask(Read(("list", prefix, {"at": after, "limit": 1})))
            request.require_changed()
            # Without the second, nginx holds events back until its buffer is full.
            request.set_headers({"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
            if request.method == b"GET":
                await self._follow(request, ask, prefix, options, after, seen)
        finally:
            self._watchers -= 1

    async def _follow(
        self, request: Request, ask: Ask, prefix: str, options: object, after: int, seen: int
    ) -> None:
        await request.send(b"id: %d.%d\n\n" % (after + 1, seen) if seen else b"id: %d\n\n" % after)
        try:
            while True:
                through, rows = await ask(Read(("watch", prefix, after, options), patient=True))
                if seen and through == after:  # This replica has yet to reach that revision.
                    await request.send(b":\n\n")
                    continue
                events = await self._convert(request, _size(rows), _events, rows)
                # The bare id moves the client on, and shows us whether it is still there.
                data = b"".join([*events[seen:], b"id: %d\n\n" % through])
                after, seen, rows, events = through, 0, [], []
                request.hold(len(data))
                await request.send(data)
                data = b""
                request.hold(0)
        except (PaxosError, Refusal) as error:
            await request.send(b"event: end\ndata: %s\n\n" % to_json({"error": str(error)}))

    async def _convert(self, request: Request, size: int, job: Callable[[Any], T], value: Any) -> T:
        if size <= INLINE_BYTES:
            return job(value)
        request.hold(size)
        result: T = await self._one_thread.run(deferToThread, job, value)
        return result


async def _write(
    request: Request, ask: Ask, key: str, command: Callable[[dict[str, Any]], object]
) -> None:
    """Try the request's conditions on the current revision, and write only over that revision."""
    conditional = any(request.header(name) is not None for name in ("If-Match", "If-None-Match"))
    for _ in range(RACES):
        current = await _require_conditions(request, ask, key) if conditional else None
        options = {} if current is None else {"if_revision": current}
        try:
            revision = await ask(Write(command(options)))
        except Conflict:
            continue
        created = current == 0
        if request.method == b"PUT":
            request.set_headers({"ETag": f'"{revision}"'})
            created = created if conditional else await _created(ask, key, revision)
        await request.reply_json({"revision": revision}, 201 if created else 200)
        return
    raise Conflict("others kept changing the document; try again")


async def _require_conditions(request: Request, ask: Ask, key: str) -> int:
    revision = 0
    with suppress(NotFound):
        revision = (await ask(Read(("read", key))))[1]
    require_for_write(request.header, revision)
    return revision


async def _created(ask: Ask, key: str, revision: int) -> bool:
    """Whether a save made the document. This node has applied it, so it need ask no other."""
    with suppress(PaxosError):  # The save succeeded, whatever becomes of this read.
        return bool((await ask(Read(("read", key, revision), "stale")))[2] == revision)
    return False


def _number(text: str | None, name: str) -> int | None:
    if text is not None and not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise InvalidRequest(f"{name} is a whole number, not {text[:40]!r}")
    return None if text is None else int(text)


def _labels(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",") if text]
    if not all(sign for _, sign, _ in pairs):
        raise InvalidRequest("labels are written as NAME=VALUE,NAME=VALUE")
    return {name: value for name, _, value in pairs}


def _position(event_id: str | None) -> tuple[int | None, int]:
    """The last revision seen in full, and how many changes were seen of the next."""
    if event_id is None:
        return None, 0
    whole, dot, part = event_id.partition(".")
    revision = _number(whole, "a revision") or 0
    seen = (_number(part, "an event's place") or 0) if dot else 0
    return revision - bool(seen), seen


def _from_json(body: bytes) -> bytes:
    """The limit is on the JSON or on the value, so that whatever a GET gives can be sent back."""
    most = limits.MAX_HTTP_JSON_BYTES
    if _is_light(body):
        try:
            encoded = encode_value(untag(parse_json(body)))
        except RecursionError:
            raise InvalidRequest("the JSON is nested too deeply") from None
        if min(len(body), len(encoded)) <= most:
            return encoded
    limit = f"{most:,} bytes of value and {JSON_ITEMS:,} items"
    raise Refusal(413, f"JSON holds at most {limit} over HTTP; send it as {MSGPACK}")


def _is_light(json: bytes) -> bool:
    """No other thread runs while JSON is parsed, and that time goes by its items, not its bytes."""
    return len(json) <= limits.MAX_HTTP_JSON_BYTES or (
        len(json) <= limits.MAX_VALUE_BYTES and max(map(json.count, b",[")) <= JSON_ITEMS
    )


def _body(encoded: bytes) -> tuple[bytes, str]:
    if encoded[0] in _FLAT or len(encoded) <= limits.MAX_HTTP_JSON_BYTES:
        with suppress(*_NOT_FOR_JSON):
            value = _decode(encoded)
            if isinstance(value, bytes):
                return value, BYTES
            if isinstance(value, str):
                return value.encode(), TEXT
            if _is_light(json := to_json(tag(value)) + b"\n"):
                return json, JSON
    return encoded, MSGPACK


def _decode(encoded: bytes) -> Any:
    return msgpack.unpackb(encoded, strict_map_key=False, object_pairs_hook=whole_map)


def _size(rows: list[Row]) -> int:
    return sum(len(key) + len(encoded or b"") + 64 for key, encoded, *_ in rows)


def _records(rows: list[Row]) -> list[bytes]:
    return [_record(row) for row in rows]


def _record(row: Row) -> bytes:
    key, encoded, revision, created, version, labels, session = row
    facts = revision, created, version, labels or {}, session
    if len(encoded or b"") <= limits.MAX_HTTP_JSON_BYTES:
        with suppress(*_NOT_FOR_JSON):
            return to_json(as_record(Document(key, encoded and _decode(encoded), *facts)))
    record = as_record(Document(key, None, *facts)) | {"size": len(encoded)}
    del record["value"]
    return to_json(record)


def _events(rows: list[Row]) -> list[bytes]:
    """A transaction's changes share a revision, so all but its last have ids like 42.1."""
    ids = []
    for revision, changes in groupby(rows, key=lambda row: row[2]):
        ids += [b"%d.%d" % (revision, n) for n in range(1, len(list(changes)))] + [b"%d" % revision]
    return [b"id: %s\ndata: %s\n\n" % event for event in zip(ids, _records(rows), strict=True)]
