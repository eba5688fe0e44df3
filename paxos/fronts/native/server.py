from functools import partial
from random import Random

from paxos.fronts.native.connection import ClientProtocol
from paxos.fronts.native.local import LocalClient
from paxos.fronts.scheduler import Scheduler
from paxos.group.group import Group
from paxos.host import Clock, Worker
from paxos.tls import UNRESTRICTED, Permit


class ClientServer:
    """Serves a group in the native protocol, to sockets and to callers in this process."""

    def __init__(
        self,
        group: Group,
        clock: Clock,
        worker: Worker,
        random: Random,
        max_connections: int,
        buffer_bytes: int,
    ) -> None:
        self._clock, self._random = clock, random
        self._local: dict[tuple[Permit, float], LocalClient] = {}
        self.scheduler = scheduler = Scheduler(clock, group.ticker, max_connections, buffer_bytes)
        self.connections = scheduler.connections
        self.protocol = partial(ClientProtocol, group, worker, scheduler)

    def client(self, permit: Permit = UNRESTRICTED, timeout: float = 5.0) -> LocalClient:
        """A `TwistedClient` for callers in this process, which needs no socket."""
        client = self._local.get((permit, timeout))
        if client is None or client.closed:
            client = LocalClient(partial(self.protocol, permit), timeout, self._clock, self._random)
            self._local[permit, timeout] = client
        return client

    def stop(self) -> None:
        for client in list(self._local.values()):
            client.abandon()
        for connection in list(self.connections):
            connection.abort()
