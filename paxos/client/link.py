"""A connection to a node, as each client provides it."""

from collections.abc import Callable
from typing import Protocol

from paxos.formats.address import Address

HUNG_UP = "it closed the connection"


class NodeLink(Protocol):
    """A connection to a node. It never reports from inside a call to it, nor after `close`."""

    def send(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class LinkObserver(Protocol):
    """Hears what happens on a link."""

    def connected(self) -> None: ...

    def received(self, data: bytes) -> None: ...

    def lost(self, reason: str, silent: bool = False) -> None: ...


Connect = Callable[[Address, LinkObserver], NodeLink]
