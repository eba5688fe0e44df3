"""Watches: long polls of the store, sent on as one stream."""

from functools import partial
from math import inf
from typing import Any

from twisted.internet.defer import Deferred

from paxos import limits
from paxos.client.operation import Read
from paxos.errors import PaxosError, Unavailable, in_the_future
from paxos.fronts.http.asking import Ask
from paxos.fronts.http.conversion import REVISION, Converter
from paxos.fronts.http.events import Events, Place, complete, parse_id
from paxos.fronts.http.parameters import parsed
from paxos.fronts.web.channel import Refusal, Request, to_json
from paxos.host import Clock


class Watches:
    """Takes on as many watchers as the node has room for."""

    def __init__(self, converter: Converter) -> None:
        self._converter = converter
        self._watchers = 0

    async def answer(self, request: Request, ask: Ask, key: str) -> None:
        choice = () if key else ("prefix", "start", "end")
        given = request.parameters(("watch", "after", "selector", "timeout", *choice))
        options = parsed(given, "start", "end") | {"exact": bool(key), "dated": True}
        options |= parsed(given, "selector") if given.get("selector") else {}
        server = request.connection.server
        poller = _Poller(ask, server.clock, key or given.get("prefix", ""), options)
        timeout_s = parsed(given, "timeout").get("timeout", inf)
        event_id = request.header("Last-Event-ID") or given.get("after")
        events = None if event_id is None else Events(*parse_id(event_id))
        # Where open files are short, watchers still leave room for other requests.
        share = server.max_connections * 5 // 6
        if self._watchers >= (most := min(limits.MAX_HTTP_WATCHERS, share)):
            raise Unavailable(f"this node has its limit of {most:,} watchers")
        self._watchers += 1
        try:
            await self._follow(request, poller, events, timeout_s)
        finally:
            self._watchers -= 1

    async def _follow(
        self, request: Request, poller: "_Poller", events: Events | None, timeout_s: float
    ) -> None:
        # Whatever can be refused is refused now, while a status can still say so.
        latest, _ = await poller.poll(None, 0)
        events = events or Events(latest)
        if (after := complete(events.place)) > latest:
            raise in_the_future(after, latest)
        place, rows = await poller.poll(events.place, 0)
        request.require_changed()
        # Without the second, nginx holds events back until its buffer is full.
        request.set_headers({"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        if request.method != b"GET":
            return
        now = request.connection.server.clock.now
        deadline = now() + timeout_s
        try:
            await request.send(events.position())
            while True:
                revisions = [row[REVISION] for row in rows]
                data = events.page(place, revisions, await self._converter.records(request, rows))
                rows = []
                request.hold(len(data))
                await request.send(data)
                data = b""
                request.hold(0)
                if revisions:
                    deadline = now() + timeout_s
                elif now() >= deadline and isinstance(place, int) and place >= latest:
                    return
                place, rows = await poller.poll(place, deadline - now())
        except (PaxosError, Refusal) as error:
            await request.send(b"event: end\ndata: %s\n\n" % to_json({"error": str(error)}))


class _Poller:
    def __init__(self, ask: Ask, clock: Clock, prefix: str, options: dict[str, Any]) -> None:
        self._ask, self._clock, self._prefix, self._options = ask, clock, prefix, options

    async def poll(self, place: Place, wait_s: float) -> Any:
        """The next page, which is empty if nothing comes in time."""
        if wait_s > 0:
            page = self._ask(Read(("watch", self._prefix, place, self._options), patient=True))
            if wait_s > 2 * limits.LONG_POLL_S:
                return await page
            first: Deferred[Any] = Deferred()
            page.addBoth(partial(_offer, first))
            self._clock.call_later(wait_s, partial(_offer, first, None))
            if answer := await first:
                return answer
        options = self._options | {"wait": False}
        return await self._ask(Read(("watch", self._prefix, place, options)))


def _offer(first: Deferred[Any], outcome: object) -> None:
    if not first.called:
        first.callback(outcome)
