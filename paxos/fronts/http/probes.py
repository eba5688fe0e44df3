"""The port of `--probes`: health and metrics for anyone, in plain HTTP, and nothing else."""

from functools import partial

from twisted.internet.defer import Deferred

from paxos import limits
from paxos.fronts.http.metrics import Metrics
from paxos.fronts.http.site import Site
from paxos.fronts.web.channel import Channel, Refusal, Request, Server
from paxos.host import Clock


class ProbeServer(Server):
    def __init__(self, clock: Clock, address: str, metrics: Metrics, max_connections: int) -> None:
        site = _ProbeSite(clock, address, metrics)
        super().__init__(clock, site.answer, max_connections, limits.MAX_PROBE_BUFFER_BYTES)

    def buildProtocol(self, addr: object) -> Channel:
        """The longest idle makes way, since a probe that is kept out gets the node restarted."""
        if len(self.channels) >= self.max_connections:
            oldest = min(self.channels, key=lambda channel: channel.deadline)
            self.channels.remove(oldest)
            oldest.transport.abortConnection()
        return super().buildProtocol(addr)


class _ProbeSite(Site):
    def __init__(self, clock: Clock, address: str, metrics: Metrics) -> None:
        super().__init__(address, False, metrics, None)
        self._clock = clock
        self._next_scrape_at = 0.0

    async def _route(self, request: Request) -> None:
        path = request.decoded_path()
        if path not in ("/health", "/metrics"):
            raise Refusal(404, "this port has only /health and /metrics")
        if path == "/metrics" and not request.refusal:
            await self._await_turn()
        await super()._route(request)

    async def _await_turn(self) -> None:
        """Metrics take milliseconds to gather, and strangers must not keep the node at it."""
        now = self._clock.now()
        wait_s = max(0, self._next_scrape_at - now)
        if wait_s > limits.MAX_SCRAPE_WAIT_S:
            raise Refusal(503, "too many are asking for metrics; try again")
        self._next_scrape_at = now + wait_s + 1 / limits.MAX_SCRAPES_PER_S
        if wait_s:
            turn: Deferred[None] = Deferred()
            self._clock.call_later(wait_s, partial(turn.callback, None))
            await turn

    def _refuse_other_sites(self, request: Request, path: str) -> None:
        """Monitors call a node by any of its names, and there is no document here to protect."""
