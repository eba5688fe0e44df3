"""The time and the network, which are handed in."""

from collections.abc import Callable, Collection
from typing import Protocol

from paxos.consensus.messages import Message


class Runtime(Protocol):
    """Nothing here calls back before it returns, so no handler is ever re-entered."""

    def now(self) -> float: ...

    def later(self, delay_s: float, step: Callable[[], object]) -> None: ...

    def send(self, to: Collection[str], message: Message) -> None:
        """The recipients may include this node. A message may be lost, late or repeated."""

    def backlogged(self, peer: str) -> bool:
        """Whether much that was sent to the peer has yet to leave."""

    def flush_soon(self) -> None:
        """Ask for the journal to be synced, and for gathered work to be sent."""
