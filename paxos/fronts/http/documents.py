"""/docs/: which request is which, and the reading of one document."""

from paxos.client.operation import Read
from paxos.fronts.http import listings, writes
from paxos.fronts.http.asking import Ask
from paxos.fronts.http.conversion import Converter, as_body
from paxos.fronts.http.parameters import consistency, parsed
from paxos.fronts.http.watches import Watches
from paxos.fronts.web.channel import Request
from paxos.fronts.web.conditions import wanted_range


class Documents:
    """Answers requests under /docs/, by asking the document store."""

    def __init__(self) -> None:
        self._converter = Converter()
        self._watches = Watches(self._converter)

    async def answer(self, request: Request, ask: Ask, key: str) -> None:
        query = request.query()
        if key and "increment" in query:
            request.require_method("POST")
            await writes.increment(request, ask, key)
            return
        changing = ("PUT", "DELETE") if key else ("DELETE",) if "prefix" in query else ()
        method = request.require_method("GET", "HEAD", *changing)
        if method == "PUT":
            await writes.put(request, ask, key, self._converter)
        elif method == "DELETE":
            await (writes.delete(request, ask, key) if key else writes.delete_prefix(request, ask))
        elif "watch" in query:
            await self._watches.answer(request, ask, key)
        else:
            await self.read(request, ask, key)

    async def read(self, request: Request, ask: Ask, key: str = "") -> None:
        query = request.query()
        if "history" in query:
            await listings.history(request, ask, key, self._converter)
        elif key or "key" in query:
            await self._get(request, ask, key)
        elif "count" in query:
            await listings.count(request, ask)
        else:
            await listings.listing(request, ask, self._converter)

    async def _get(self, request: Request, ask: Ask, key: str) -> None:
        """A browser would resolve a key such as ".." in a path, so it may be a parameter."""
        given = request.parameters(
            ("at", "consistency", *(("history", "watch") if key else ("key",)))
        )
        query = ("read", key or given["key"], parsed(given, "at").get("at"))
        encoded, revision, *_ = await ask(Read(query, consistency(given)))
        request.require_changed(revision)
        body, kind = await self._converter.run(request, len(encoded), as_body, encoded)
        request.set_headers({"Accept-Ranges": "bytes"})
        if request.method == b"GET" and (part := wanted_range(request.header, revision, len(body))):
            request.hold(len(part))  # A refusal must not carry the next header.
            request.set_headers({"Content-Range": f"bytes {part[0]}-{part[-1]}/{len(body)}"})
            encoded, body = b"", body[part.start : part.stop]
            await request.reply(body, kind, 206)
        else:
            await request.reply(body, kind)
