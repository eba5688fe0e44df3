"""The requests under /docs/ that change something."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from paxos.client.operation import Read, Write
from paxos.client.stored import encode_value
from paxos.client.values import from_bytes
from paxos.errors import Conflict, InvalidRequest, NotFound, PaxosError
from paxos.fronts.http.asking import Ask
from paxos.fronts.http.conversion import BYTES, MSGPACK, Converter, from_json
from paxos.fronts.http.parameters import parsed
from paxos.fronts.web.channel import JSON, Refusal, Request
from paxos.fronts.web.conditions import require_for_write

RACES = 8  # how often a conditional write may lose to another, and have its condition tried again


async def put(request: Request, ask: Ask, key: str, converter: Converter) -> None:
    extras = parsed(request.parameters(("labels", "ttl")), "labels", "ttl")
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
        encoded = await converter.run(request, len(body), from_json, body)
    await _write(request, ask, key, lambda options: ("save", key, encoded, options | extras))


async def delete(request: Request, ask: Ask, key: str) -> None:
    request.parameters(())
    await _write(request, ask, key, lambda options: ("delete", key, options))


async def increment(request: Request, ask: Ask, key: str) -> None:
    given = request.parameters(("increment", "by", "ttl"))
    if given["increment"] or request.body:
        raise InvalidRequest("give the amount as in ?increment&by=5, and send no body")
    _refuse_conditions(request)
    by = parsed(given, "by").get("by", 1)
    await request.reply_json(
        {"value": await ask(Write(("increment", key, by, parsed(given, "ttl"))))}
    )


async def delete_prefix(request: Request, ask: Ask) -> None:
    given = request.parameters(("prefix", "start", "end", "all"))
    prefix, bounds = given["prefix"], parsed(given, "start", "end")
    # An unset shell variable must not widen a deletion.
    if given.get("all") != (None if prefix else "true"):
        raise InvalidRequest("the empty prefix, and only that, is confirmed with all=true")
    if "" in bounds.values():
        raise InvalidRequest("a deletion's start or end is left out, not left empty")
    _refuse_conditions(request)
    revision, count, sweep = await ask(Write(("delete_range", prefix, bounds)))
    with suppress(PaxosError):  # The keys are gone, whatever becomes of counting them.
        while count is None:
            await request.connection.room()
            count = await ask(Read(("swept", prefix, sweep), patient=True))
    await request.reply_json({"revision": revision, "count": count})


def _is_conditional(request: Request) -> bool:
    return any(request.header(name) is not None for name in ("If-Match", "If-None-Match"))


def _refuse_conditions(request: Request) -> None:
    if _is_conditional(request):
        raise InvalidRequest("only a PUT or DELETE of one key takes If-Match or If-None-Match")


async def _write(
    request: Request, ask: Ask, key: str, command: Callable[[dict[str, Any]], object]
) -> None:
    """Try the request's conditions on the current revision, and write only over that revision."""
    conditional = _is_conditional(request)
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
