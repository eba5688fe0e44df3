"""Asks other nodes how they stand, again and again: to form a cluster, or to join one."""

from collections.abc import Callable, Iterable
from functools import partial

from twisted.logger import Logger

from paxos.formats.greeting import Greeting, NodeInfo
from paxos.host import Clock
from paxos.limits import MAX_STRANGERS
from paxos.net.handshake import OutgoingHandshake
from paxos.net.network import Network

log = Logger()

ROUND_S = 0.1
ANSWER_S = 5.0
QUIET_ROUNDS = 30


class Survey:
    def __init__(
        self,
        greeting: Greeting,
        heard: Callable[[NodeInfo], object],
        clock: Clock,
        network: Network,
        fail: Callable[[Exception], object],
    ) -> None:
        self.answers: dict[str, NodeInfo] = {}  # of those that answered last time, by address
        self.running = True
        self._greeting = greeting
        self._heard = heard
        self._clock = clock
        self._network = network
        self._fail = fail
        self._calls: dict[str, OutgoingHandshake] = {}
        self._failures: dict[str, int] = {}
        self._said: dict[str, str] = {}

    def add(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            if address not in self._calls and len(self._calls) < MAX_STRANGERS:
                self._ask(address)

    def stop(self) -> None:
        self.running = False
        for call in self._calls.values():
            call.cancel()

    def report(self, about: str, obstacle: str) -> None:
        """Log what we are waiting for, once."""
        if self._said.get(about) != obstacle:
            self._said[about] = obstacle
            log.warn("Waiting for {about}: {obstacle}", about=about, obstacle=obstacle)

    def _ask(self, address: str) -> None:
        if self.running:
            call = self._calls[address] = OutgoingHandshake(
                self._greeting,
                partial(self._answered, address),
                partial(self._failed, address),
                self._fail,
            )
            self._clock.call_later(ANSWER_S, call.give_up)
            call.dial(self._network, address)

    def _answered(self, address: str, call: OutgoingHandshake, info: NodeInfo) -> None:
        call.close()
        self._clock.call_later(ROUND_S, partial(self._ask, address))
        self._failures[address] = 0
        self.answers[address] = info
        self._heard(info)

    def _failed(self, address: str, reason: str) -> None:
        self._clock.call_later(ROUND_S, partial(self._ask, address))
        self.answers.pop(address, None)
        self._failures[address] = self._failures.get(address, 0) + 1
        if self._failures[address] == QUIET_ROUNDS:
            self.report(address, reason)
