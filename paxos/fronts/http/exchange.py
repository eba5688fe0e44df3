"""Reading a request's parts, and writing its answer."""

import json
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qs, unquote_to_bytes

from paxos.errors import InvalidRequest
from paxos.fronts.http.channel import Refusal, Request

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"


def header(request: Request, name: str) -> str | None:
    values = request.requestHeaders.getRawHeaders(name.encode())
    return None if values is None else b",".join(values).decode("latin-1")


def path_of(request: Request) -> str:
    try:
        return unquote_to_bytes(request.path).decode()
    except UnicodeDecodeError:
        raise InvalidRequest("the path is not percent-encoded UTF-8") from None


def method_of(request: Request, *allowed: str) -> str:
    method: str = request.method.decode("latin-1")
    if method not in allowed:
        raise Refusal(405, f"use {' or '.join(allowed)} here", {"Allow": ", ".join(allowed)})
    return method


def query_of(request: Request) -> dict[str, list[str]]:
    """Twisted's `args` would drop a bare name, as in ?watch."""
    try:
        query = request.uri.partition(b"?")[2].decode()
        return parse_qs(query, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequest("the query is not percent-encoded UTF-8") from None


def parameters(request: Request, allowed: Iterable[str]) -> dict[str, str]:
    """A misspelt parameter is refused: ignoring it could turn a safe request into another."""
    found = query_of(request)
    for name, values in found.items():
        if name not in allowed:
            known = ", ".join(allowed) or "none"
            raise InvalidRequest(f"unknown parameter {name!r}; this takes {known}")
        if len(values) > 1:
            raise InvalidRequest(f"the parameter {name!r} is given twice")
    return {name: value for name, [value] in found.items()}


def number(text: str | None, name: str) -> int | None:
    if text is not None and not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise InvalidRequest(f"{name} is a whole number, not {text[:40]!r}")
    return None if text is None else int(text)


def to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def set_headers(request: Request, headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        request.responseHeaders.setRawHeaders(name, [value])


async def reply(
    request: Request,
    body: bytes,
    content_type: str = JSON,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> None:
    request.hold(len(body))
    request.setResponseCode(status)
    set_headers(request, {"Content-Type": content_type, "Content-Length": str(len(body))})
    set_headers(request, headers or {})
    await request.send(body)


async def reply_json(
    request: Request, value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> None:
    await reply(request, to_json(value) + b"\n", JSON, status, headers)
