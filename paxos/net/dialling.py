"""Finds a working address for a host name. Nodes and all three clients dial through this."""

from collections.abc import Callable
from functools import partial

from paxos.formats.address import Address
from paxos.limits import MAX_HOST_ADDRESSES, MAX_HOST_NAMES
from paxos.net.lookup import look_up

POLL_S = 0.002
HEAD_START_S = 0.1  # how long one address is tried alone, as in RFC 8305

Cancel = Callable[[], object]


class Turns:
    """Puts the addresses that were tried longest ago first.

    A frozen node still accepts connections, so the last address to connect may be the worst.
    """

    def __init__(self) -> None:
        self._tried: dict[Address, int] = {}
        self._count = 0

    def order(self, addresses: list[Address]) -> list[Address]:
        return sorted(addresses, key=lambda each: self._tried.get(each, 0))

    def note(self, address: Address) -> None:
        if len(self._tried) >= MAX_HOST_NAMES * MAX_HOST_ADDRESSES:
            self._tried.clear()
        self._tried[address] = self._count = self._count + 1


class Dialling:
    """Looks up a name and tries its addresses, until one has `won` or all have `lost`."""

    def __init__(
        self,
        address: Address,
        turns: Turns,
        call_later: Callable[[float, Callable[[], object]], object],
        attempt: Callable[[Address], Cancel],
        failed: Callable[[str], object],
    ) -> None:
        """`attempt` starts to connect to a numeric address, and must report only later."""
        self._name, self._port = look_up(address.host), address.port
        self._turns, self._call_later = turns, call_later
        self._attempt, self._failed = attempt, failed
        self._untried: list[Address] = []
        self._trying: dict[Address, Cancel] = {}
        self._over = False
        call_later(0, self._await_name)

    @property
    def has_choice(self) -> bool:
        return bool(self._untried or self._trying)

    def won(self, address: Address) -> None:
        self._trying.pop(address, None)
        self.cancel()

    def lost(self, address: Address, reason: str) -> None:
        if self._over:
            return
        self._trying.pop(address)()
        if self._untried:
            self._try_next()
        elif not self._trying:
            self._fail(reason)

    def cancel(self) -> None:
        self._over = True
        while self._trying:
            self._trying.popitem()[1]()

    def _await_name(self) -> None:
        if self._over:
            return
        if self._name.worth_waiting:
            self._call_later(POLL_S, self._await_name)
        elif found := self._name.addresses:
            self._untried = self._turns.order([Address(each, self._port) for each in found])
            self._try_next()
        else:
            self._fail(self._name.trouble)

    def _try_next(self) -> None:
        if self._untried and not self._over:
            address = self._untried.pop(0)
            self._turns.note(address)
            self._trying[address] = self._attempt(address)
            if self._untried:
                self._call_later(HEAD_START_S, partial(self._overtake, len(self._untried)))

    def _overtake(self, untried: int) -> None:
        if len(self._untried) == untried:  # or else a failure has started the next already
            self._try_next()

    def _fail(self, reason: str) -> None:
        self._over = True
        self._failed(reason)
