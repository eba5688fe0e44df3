"""Stored values to and from the bodies of requests and answers.

Values stay encoded until their size is known, since converting a large structure to JSON would
hold up the node's heartbeats.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgpack
from twisted.internet.defer import DeferredLock
from twisted.internet.threads import deferToThread

from paxos import limits
from paxos.client.stored import decode_document, encode_value
from paxos.client.values import as_record, parse_json, tag, untag, whole_map
from paxos.errors import InvalidRequest
from paxos.fronts.web.channel import JSON, Refusal, Request, to_json

T = TypeVar("T")
Row = Sequence[Any]  # a Document's fields, with its value still encoded
KEY, VALUE, REVISION = range(3)

TEXT = "text/plain; charset=utf-8"
BYTES = "application/octet-stream"
MSGPACK = "application/msgpack"
INLINE_BYTES = 8 * limits.KIB  # more than this is converted on a thread
JSON_ITEMS = limits.MAX_HTTP_JSON_BYTES // 2  # as many as that much JSON can hold
_FLAT = b"\xc6\xdb"  # how msgpack begins bytes and text of over 64 KiB
# msgpack nests deeper than Python's JSON, and can hold keys that are equal in Python.
_NOT_FOR_JSON = RecursionError, ValueError


class Converter:
    """Does small conversions at once, and large ones on a thread, one at a time."""

    def __init__(self) -> None:
        self._one_thread = DeferredLock()

    async def run(self, request: Request, size: int, job: Callable[[Any], T], value: Any) -> T:
        if size <= INLINE_BYTES:
            return job(value)
        request.hold(size)
        result: T = await self._one_thread.run(deferToThread, job, value)
        return result

    async def records(
        self, request: Request, rows: list[Row], max_size: int = limits.MAX_HTTP_JSON_BYTES
    ) -> list[bytes]:
        """Each row as JSON. A value over `max_size` is left out."""
        size = sum(len(row[KEY]) + len(row[VALUE] or b"") + 64 for row in rows)
        record = partial(_record, min(max_size, limits.MAX_HTTP_JSON_BYTES))
        return await self.run(request, size, list, map(record, rows))


def from_json(body: bytes) -> bytes:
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


def as_body(encoded: bytes) -> tuple[bytes, str]:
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


def _record(max_size: int, row: Row) -> bytes:
    key, encoded, *facts = row
    record = as_record(decode_document(key, None, *facts))
    record.pop("value", None)
    if encoded is None:  # a deletion, or a listing of keys only
        return to_json(record)
    if len(encoded) <= max_size:
        with suppress(*_NOT_FOR_JSON):
            return to_json(record | {"value": tag(_decode(encoded))})
    return to_json(record | {"size": len(encoded)})
