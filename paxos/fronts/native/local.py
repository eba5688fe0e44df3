"""A client inside the node's own process: the same core and protocol, with no socket between."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from twisted.internet.defer import Deferred

from paxos.client.deferred import TwistedClient
from paxos.client.link import HUNG_UP, Connect, LinkObserver
from paxos.client.operation import Call
from paxos.formats.address import DEFAULT_NODES, Address
from paxos.host import Clock
from paxos.net.framing import FramedProtocol


class LocalClient(TwistedClient):
    """A `TwistedClient` whose only node is the one in this process."""

    def __init__(
        self, accept: Callable[[], FramedProtocol], timeout: float, clock: Clock, random: Random
    ) -> None:
        super().__init__(DEFAULT_NODES, timeout)  # Not PAXOS_NODES, which may be anything.
        self._addresses = [Address("this node", 0)]
        self._accept = accept
        self._clock = clock
        self.random = random

    @property
    def closed(self) -> bool:
        return self._closing

    def abandon(self) -> None:
        """The node is stopping, so there is no way to end the sessions."""
        self._closing = True
        for lease in self._leases:
            lease.lose()
        self._disconnect()

    def ask(self, call: Call) -> Deferred[Any]:
        """Make one call, and leave its result undecoded. A call that cannot be sent raises."""
        answer: Deferred[Any] = Deferred()
        self._core.submit(
            call, lambda error, result: answer.errback(error) if error else answer.callback(result)
        )
        return answer

    def _now(self) -> float:
        return self._clock.now()

    def _connector(self, clock: Clock, connect_to: object) -> Connect:
        return self._pipe

    def _pipe(self, address: Address, listener: LinkObserver) -> "_Pipe":
        return _Pipe(listener, self._accept(), self._clock)


class _Pipe:
    """Stands in for a socket: it is the client's link, and the node's transport."""

    def __init__(self, listener: LinkObserver, protocol: FramedProtocol, clock: Clock) -> None:
        self._listener = listener
        self._protocol = protocol
        self._clock = clock
        self._open = True
        transport: Any = self
        protocol.makeConnection(transport)
        self._soon(listener.connected)

    def _soon(self, event: Callable[[], object]) -> None:
        """Neither end may be entered from the middle of the other's work."""
        self._clock.call_later(0, lambda: self._open and event())

    def send(self, data: bytes) -> None:
        self._soon(partial(self._protocol.dataReceived, data))

    def close(self) -> None:
        self._open = False
        self._clock.call_later(0, self._protocol.connectionLost)

    def write(self, data: bytes) -> None:
        self._soon(partial(self._listener.received, data))

    def loseConnection(self) -> None:
        self._soon(partial(self._listener.lost, HUNG_UP))

    abortConnection = loseConnection

    def _no_flow_control(self, *arguments: object) -> None:
        """The caller's requests are in this process's memory already."""

    registerProducer = unregisterProducer = pauseProducing = resumeProducing = _no_flow_control
