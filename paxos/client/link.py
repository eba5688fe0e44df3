"""A connection to a node, as each client provides it."""

from collections.abc import Callable
from typing import Protocol

from paxos.formats.address import Address

HUNG_UP = "it closed the connection"


class Link(Protocol):
    """It reports to its listener: later, and never after `close`."""

    def send(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Listener(Protocol):
    def connected(self) -> None: ...

    def received(self, data: bytes) -> None: ...

    def lost(self, reason: str, silent: bool = False) -> None: ...


Connect = Callable[[Address, Listener], Link]
