"""Gives a client's links their host names. The links themselves dial only numbers."""

from collections.abc import Callable

from paxos.client.link import LinkObserver, NodeLink
from paxos.formats.address import Address
from paxos.host import Clock
from paxos.net.dialling import Dialling, Turns
from paxos.net.lookup import is_number, look_up

# Reaches an address at the given number. The flag says that others are tried at the same time.
ConnectTo = Callable[[Address, LinkObserver, Address, bool], NodeLink]


class Names:
    """One core's way to connect."""

    def __init__(self, addresses: list[Address], clock: Clock, connect_to: ConnectTo) -> None:
        self._unseen = [each.host for each in addresses]
        self._clock, self._connect_to = clock, connect_to
        self._turns = Turns()

    def connect(self, address: Address, listener: LinkObserver) -> NodeLink:
        if is_number(address.host):
            return self._connect_to(address, listener, address, False)
        while self._unseen:  # All at once, so that the waits for slow names overlap.
            look_up(self._unseen.pop())
        return _NamedLink(address, listener, self._clock, self._turns, self._connect_to)


class _NamedLink:
    """A link to whichever of a name's addresses connects first."""

    def __init__(
        self,
        address: Address,
        listener: LinkObserver,
        clock: Clock,
        turns: Turns,
        connect_to: ConnectTo,
    ) -> None:
        self.listener = listener
        self.winner: NodeLink | None = None
        self._address, self._connect_to = address, connect_to
        self.silent = False  # an address did not answer in time
        self.dialling = Dialling(address, turns, clock.call_later, self._attempt, self._failed)

    def _failed(self, reason: str) -> None:
        self.listener.lost(reason, self.silent)

    def _attempt(self, number: Address) -> Callable[[], object]:
        attempt = _Attempt(self, number)
        attempt.link = self._connect_to(self._address, attempt, number, self.dialling.has_choice)
        return attempt.link.close

    def send(self, data: bytes) -> None:
        if self.winner is not None:
            self.winner.send(data)

    def close(self) -> None:
        self.dialling.cancel()
        if self.winner is not None:
            self.winner.close()


class _Attempt:
    """Hears from the link to one address."""

    link: NodeLink

    def __init__(self, named: _NamedLink, number: Address) -> None:
        self._named, self._number = named, number

    def connected(self) -> None:
        self._named.winner = self.link
        self._named.dialling.won(self._number)
        self._named.listener.connected()

    def received(self, data: bytes) -> None:
        self._named.listener.received(data)

    def lost(self, reason: str, silent: bool = False) -> None:
        named = self._named
        if named.winner is self.link:
            named.listener.lost(reason, silent)
        else:
            named.silent |= silent
            named.dialling.lost(self._number, reason)
