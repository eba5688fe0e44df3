"""Listings, counts and histories, which the store gives in pages."""

from typing import Any
from urllib.parse import urlencode

from paxos.client.operation import Read
from paxos.errors import InvalidRequest
from paxos.fronts.http.asking import Ask
from paxos.fronts.http.conversion import REVISION, Converter, Row
from paxos.fronts.http.parameters import Given, consistency, parsed
from paxos.fronts.web.channel import Request, to_json

_CHOICE = ("start", "end", "selector", "at")
_LISTING = (*_CHOICE, "limit", "reverse", "keys_only", "more")


async def listing(request: Request, ask: Ask, converter: Converter) -> None:
    given = request.parameters(("prefix", *_LISTING, "max_size", "consistency", "count", "watch"))
    options = {"more": False, "dated": True} | parsed(given, *_LISTING)
    at, rows, rest = await ask(Read(("list", given.get("prefix", ""), options), consistency(given)))
    place = {"at": at, "more": "true", "end" if options.get("reverse") else "start": rest}
    facts = {"revision": at, "next": None if rest is None else _link(given | place)}
    await _page(request, converter, given, facts, rows)


async def count(request: Request, ask: Ask) -> None:
    given = request.parameters(("count", "prefix", *_CHOICE, "consistency"))
    prefix, options, total = given.get("prefix", ""), parsed(given, *_CHOICE), 0
    options["more"] = False
    while True:
        at, found, rest = await ask(Read(("count", prefix, options), consistency(given)))
        total += found
        if rest is None:
            await request.reply_json({"revision": at, "count": total})
            return
        options = options | {"at": at, "more": True, "start": rest}
        await request.connection.room()  # This ends the work once the client has gone.


async def history(request: Request, ask: Ask, key: str, converter: Converter) -> None:
    given = request.parameters(("history", "at", "limit", "max_size", "consistency"))
    key, options = key or given["history"], parsed(given, "at", "limit")
    if (limit := options.get("limit")) == 0:
        raise InvalidRequest("limit is at least 1")
    found, at = await ask(Read(("history", key, options.get("at"), True), consistency(given)))
    rows: list[Row] = [[key, *row] for row in found]
    found = None
    if limit and len(rows) > limit:
        at, rows = rows[limit][REVISION], rows[:limit]
    facts = {"next": None if at is None else _link(given | {"history": key, "at": at})}
    await _page(request, converter, given, facts, rows)


def _link(parameters: dict[str, Any]) -> str:
    return f"/docs/?{urlencode(parameters)}"


async def _page(
    request: Request, converter: Converter, given: Given, facts: dict[str, Any], rows: list[Row]
) -> None:
    records = await converter.records(request, rows, **parsed(given, "max_size"))
    rows.clear()  # A slow client should hold one copy only.
    body = b'%s, "documents": [\n%s\n]}\n' % (to_json(facts)[:-1], b",\n".join(records))
    records.clear()
    await request.reply(body)
