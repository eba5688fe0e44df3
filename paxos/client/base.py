from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from random import SystemRandom
from typing import TYPE_CHECKING, Any, cast

from paxos.client.coordination import Coordination
from paxos.client.core import Core
from paxos.client.documents import Documents
from paxos.client.identity import Trust
from paxos.client.link import Connect
from paxos.client.log import ClientLog
from paxos.client.names import ConnectTo, Names
from paxos.client.operation import Admin, Read, Steps, Write, operation
from paxos.client.recipes import Recipes
from paxos.client.renewal import end_all
from paxos.client.stored import OwnCodec
from paxos.errors import InvalidRequest
from paxos.formats.address import DEFAULT_NODES, parse_addresses
from paxos.host import Clock

if TYPE_CHECKING:
    from paxos.tls import Credentials


class BaseClient(Documents, Coordination, Recipes):
    """What the three clients share: their arguments, and the operations that need no document."""

    def __init__(
        self,
        nodes: str | Iterable[str] | None = None,
        timeout: float = 5.0,
        tls_dir: str | os.PathLike[str] | None = None,
        *,
        encode: Callable[[Any], object] | None = None,
        decode: Callable[[Any], object] | None = None,
    ) -> None:
        """`nodes` is "HOST:PORT,...": any one is enough. `timeout` is in seconds, for each call.

        Without `nodes`, it takes PAXOS_NODES and PAXOS_TLS_DIR, or else the nodes of `paxos dev`.
        `encode` turns each value into one that msgpack can hold, and `decode` turns it back.
        """
        source = "nodes"
        if nodes is None and (nodes := os.environ.get("PAXOS_NODES") or None):
            source, tls_dir = "PAXOS_NODES", tls_dir or os.environ.get("PAXOS_TLS_DIR") or None
        try:
            self._addresses = parse_addresses(DEFAULT_NODES if nodes is None else nodes)
        except (ValueError, TypeError, AttributeError) as error:
            raise InvalidRequest(f"bad {source}: {error}") from None
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise InvalidRequest(f"timeout is a positive number of seconds, not {timeout!r}")
        if encode is not None or decode is not None:
            self._codec = OwnCodec(encode, decode)
        self.timeout = timeout
        self.random = SystemRandom()  # has no state for a forked child to share
        self._credentials = None if tls_dir is None else _load_credentials(tls_dir)
        self._leases = set()
        self._trust = Trust(self.timeout)
        self._log = ClientLog()
        self._prepare()

    def _prepare(self) -> None:
        """Set up whatever this kind of client adds."""

    def _new_core(self, clock: Clock, connect_to: ConnectTo) -> Core:
        dial = self._trust.guard(clock, self._connector(clock, connect_to))
        core = Core(self._addresses, self.timeout, clock, dial, self.random)
        core.route.log = self._log
        if self._closed:
            core.close()
        return core

    def _connector(self, clock: Clock, connect_to: ConnectTo) -> Connect:
        return Names(self._addresses, clock, connect_to).connect

    def _close(self) -> Steps[None]:
        self._closing = True
        try:
            yield from end_all(self._leases)
        finally:
            self._disconnect()

    def _disconnect(self) -> None:
        """Fail every call, now and later."""
        raise NotImplementedError

    @operation
    def execute(self, command: object) -> Steps[Any]:
        """Apply a command to the cluster's state machine, once, and return its result."""
        return (yield Write(command))

    @operation
    def query(self, query: object, *, consistency: str = "current") -> Steps[Any]:
        """Put a question to the cluster's state machine."""
        return (yield Read(query, consistency))

    @operation
    def admin(self, verb: str, argument: object = None) -> Steps[Any]:
        """Ask a node for something that concerns the cluster, such as a change of members."""
        if not isinstance(verb, str):
            raise InvalidRequest(f"an admin verb is text, not {verb!r}")
        return (yield Admin(verb, argument))

    @operation
    def status(self) -> Steps[dict[str, Any]]:
        """The leader and the members, as one node sees them."""
        return cast(dict[str, Any], (yield Admin("status")))


def _load_credentials(tls_dir: str | os.PathLike[str]) -> Credentials:
    from paxos.tls import Credentials, TLSError  # `ssl` is slow to import

    credentials = Credentials(tls_dir)
    try:
        credentials.client_context()
    except TLSError as error:
        raise InvalidRequest(str(error)) from None
    return credentials
