"""Stored values to and from the bytes of files, arguments, pipes and HTTP bodies."""

import base64
import json
import math
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NoReturn

from msgpack import ExtType, Timestamp

from paxos.client.stored import Document
from paxos.errors import InvalidRequest


def from_bytes(data: bytes) -> str | bytes:
    """Text is stored as text, which merges by line; anything else stays bytes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def to_bytes(value: Any) -> bytes:
    """Text and bytes exactly as they were saved, and a structure as JSON."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    return f"{json.dumps(tag(value, exact=False), ensure_ascii=False)}\n".encode()


def as_record(document: Document) -> dict[str, Any]:
    """A document as JSON: what --json prints, and what HTTP sends."""
    record: dict[str, Any] = {"key": document.key, "revision": document.revision}
    for name, date in ("saved_at", document.saved_at), ("expires_at", document.expires_at):
        if date:
            record[name] = date_text(date)
    if document.deleted:
        return record | {"deleted": True}
    return record | {
        "created": document.created,
        "version": document.version,
        "labels": document.labels,
        "value": tag(document.value),
    }


def date_text(date: datetime) -> str:
    """A date in UTC, as in 2030-01-31T23:59:59.250Z."""
    return date.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_json(data: bytes | str) -> Any:
    """Refuses what Python's parser would quietly change: a repeated name, a huge number."""
    try:
        return json.loads(
            data,
            object_pairs_hook=whole_map,
            parse_int=_whole_number,
            parse_float=_finite,
            parse_constant=_no_constant,
        )
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in error.doc.rstrip() else ""
        raise InvalidRequest(f"not JSON: {error.msg} ({line}column {error.colno})") from error
    except RecursionError as error:
        raise InvalidRequest("the JSON is nested too deeply") from error
    except ValueError as error:
        raise InvalidRequest(f"not JSON: {error}") from error


def whole_map(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Raises ValueError for keys, such as 1 and true, of which a dict would keep only one."""
    result = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"the name {name!r} appears twice in one object")
        result[name] = value
    return result


def _whole_number(text: str) -> int:
    """Converting a long one takes time that grows as its square."""
    if len(text) > 20:
        raise ValueError(f"{text:.24}... is out of range for a 64-bit integer")
    return int(text)


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text} is too large for a float")
    return number


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


# What JSON cannot hold is written as an object with one of these as its only name.
TAGS = ("$bytes", "$float", "$map", "$ext", "$timestamp")


def _looks_tagged(value: dict[Any, Any]) -> bool:
    return len(value) == 1 and next(iter(value)) in TAGS


def tag(value: Any, exact: bool = True) -> Any:
    """Any stored value as one that JSON can hold. If `exact`, `untag` gives it back."""
    match value:
        case bytes():
            return {"$bytes": base64.b64encode(value).decode()}
        case float() if not math.isfinite(value):
            return {"$float": repr(value)}
        case ExtType():
            return {"$ext": [value.code, base64.b64encode(value.data).decode()]}
        case Timestamp():
            return {"$timestamp": [value.seconds, value.nanoseconds]}
        case list() | tuple():
            return [tag(item, exact) for item in value]
        case dict():
            if all(isinstance(key, str) for key in value) and not (exact and _looks_tagged(value)):
                return {key: tag(item, exact) for key, item in value.items()}
            return {"$map": [tag(pair, exact) for pair in value.items()]}
    return value


def untag(value: Any) -> Any:
    if isinstance(value, list):
        return [untag(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not _looks_tagged(value):
        return {key: untag(item) for key, item in value.items()}
    ((name, body),) = value.items()
    try:
        match name, body:
            case "$bytes", str():
                return base64.b64decode(body, validate=True)
            case "$float", "nan" | "inf" | "-inf":
                return float(body)
            case "$ext", [int(code), str(data)]:
                return ExtType(code, base64.b64decode(data, validate=True))
            case "$timestamp", [int(seconds), int(nanoseconds)]:
                return Timestamp(seconds, nanoseconds)
            case "$map", list() if all(isinstance(pair, list) and len(pair) == 2 for pair in body):
                return whole_map([(untag(key), untag(item)) for key, item in body])
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"a malformed {name} value: {error}") from error
    raise InvalidRequest(f"a malformed {name} value")
