"""What a node needs from the network. `tcp.py` has the real one; the simulator has its own."""

import typing
from collections.abc import Callable

from twisted.internet.protocol import Protocol


class Network(typing.Protocol):
    def listen(self, address: str, accept: Callable[[], Protocol]) -> Callable[[], object]:
        """Give each incoming connection to a new protocol. Returns a way to stop listening."""

    def connect(self, address: str, protocol: Protocol, failed: Callable[[str], object]) -> None:
        """Connect `protocol`, or call `failed` with the reason, within a bounded time."""
