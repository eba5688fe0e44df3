"""What all of a node's client connections share: its time, its memory and its admin verbs."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from paxos import limits
from paxos.client.core import Done
from paxos.client.operation import Call
from paxos.errors import InvalidRequest
from paxos.formats.client import ALIVE_S, CHANGING_VERBS
from paxos.fronts.native.connection import ClientProtocol
from paxos.fronts.native.local import LocalClient
from paxos.fronts.native.reads import Reads
from paxos.fronts.native.writes import Writes
from paxos.group.group import Group
from paxos.host import Clock, Worker
from paxos.tls import UNRESTRICTED, Permit

# After this much work for clients the event loop gets a turn, so heartbeats are never starved.
SLICE_S = 0.005
# A request that has got nowhere after this many times `patience_s` is better off elsewhere.
PATIENCES = 8

AdminVerb = Callable[[Any, Done], object]


class ClientServer:
    def __init__(
        self,
        group: Group,
        clock: Clock,
        worker: Worker,
        random: Random,
    ) -> None:
        self.replica = group.replica
        self.executor = group.replica.executor
        self.clock = clock
        self.worker = worker
        self.random = random
        # For metrics: ("write" or "read", how many, how long they took), once for each frame.
        self.on_answered: Callable[[str, int, float], object] = lambda kind, count, took_s: None
        self.reads = Reads(self)
        self.writes = Writes(self)
        # handler(argument, done), where done(error or None, result) may be called at any time
        self.admin_verbs: dict[str, AdminVerb] = {
            "status": lambda argument, done: done(None, self._status()),
            **{verb: partial(self._change_membership, verb) for verb in CHANGING_VERBS},
            **group.maintenance.verbs,
        }
        # Dicts serve as ordered sets: a simulated run must repeat exactly.
        self.connections: dict[ClientProtocol, None] = {}
        self._active: dict[ClientProtocol, None] = {}
        self._runnable: dict[ClientProtocol, None] = {}
        self._local: dict[tuple[Permit, float], LocalClient] = {}
        self.slice_left_s = SLICE_S
        self._slice_due = self._ticking = False

    def protocol(self) -> ClientProtocol:
        return ClientProtocol(self)

    def client(self, permit: Permit = UNRESTRICTED, timeout: float = 5.0) -> LocalClient:
        """A `TwistedClient` for callers in this process, which needs no socket."""
        client = self._local.get((permit, timeout))
        if client is None or client.closed:
            accept = partial(ClientProtocol, self, permit)
            client = LocalClient(accept, timeout, self.clock, self.random)
            self._local[permit, timeout] = client
        return client

    def call(self, call: Call, done: Done, permit: Permit = UNRESTRICTED) -> None:
        """One `Write`, `Read` or `Admin` from this process."""
        self.client(permit).call(call, done)

    def stop(self) -> None:
        for client in list(self._local.values()):
            client.abandon()
        for connection in list(self.connections):
            connection.abort()

    def _status(self) -> dict[str, Any]:
        """The date of a restore tells a client that this cluster replaces the one it knew."""
        return self.replica.status() | {"restored_at": self.replica.restored_at}

    def _change_membership(self, verb: str, name: object, done: Done) -> None:
        if not isinstance(name, str):
            done(InvalidRequest(f"{verb} takes a member's name"), None)
        else:
            self.replica.admin(verb, name, lambda error: done(error, None))

    def trouble(self, waited_s: float = 0.0) -> str | None:
        """Why a request that needs a majority should go to another node, if it should."""
        if refusal := self.replica.refusal:
            return refusal
        if not self.replica.view.in_touch():
            return "it is not in touch with a majority of the cluster"
        if waited_s > PATIENCES * self.replica.timing.patience_s:
            return "the cluster is making no progress"
        return None

    def other_addresses(self) -> list[str]:
        """Only a witness sends its clients to addresses that they were not given."""
        if self.executor.machine is not None:
            return []
        return [each.address for each in self.replica.membership.members if each.type == "full"]

    # Sharing the event loop

    def schedule(self, connection: ClientProtocol) -> None:
        """Give a connection time to work, in its turn."""
        self._runnable[connection] = None
        self._slice_soon()

    def spend(self, work_s: float) -> None:
        self.slice_left_s -= work_s
        if self.slice_left_s <= 0:
            self._slice_soon()

    def _slice_soon(self) -> None:
        if not self._slice_due:
            self._slice_due = True
            self.clock.call_later(0, self._next_slice)

    def _next_slice(self) -> None:
        self._slice_due = False
        self.slice_left_s = SLICE_S
        for connection in list(self._runnable):
            if self.slice_left_s <= 0:
                break
            del self._runnable[connection]
            connection.work()

    # Looking after connections that are owed something. An idle node sets no timer.

    def attend(self, connection: ClientProtocol) -> None:
        self._active[connection] = None
        if not self._ticking:
            self._ticking = True
            self.clock.call_later(ALIVE_S, self._tick)

    def _tick(self) -> None:
        now = self.clock.now()
        self.writes.tick(now)
        self.reads.tick(now)
        for connection in list(self._active):
            if not connection.tick(now):
                del self._active[connection]
        self._shed_buffers()
        self._ticking = bool(self._active) or self.writes.busy or self.reads.busy
        if self._ticking:
            self.clock.call_later(ALIVE_S, self._tick)

    def _shed_buffers(self) -> None:
        """Hang up on those who hold much, the longest stuck first. They will resend."""
        sizes = {connection: connection.buffered_bytes for connection in self._active}
        excess = sum(sizes.values()) - limits.MAX_NODE_BUFFER_BYTES
        if excess > 0:
            share = limits.MAX_NODE_BUFFER_BYTES / len(sizes)
            for connection in sorted(sizes, key=lambda each: each.moved_at):
                if excess > 0 and sizes[connection] > share:
                    excess -= sizes[connection]
                    connection.drop("the node's buffers for clients are full")
