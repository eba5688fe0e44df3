"""What a client tells the logger "paxos.client": connections, failovers and outages."""

import math
import sys
from time import monotonic

from paxos.formats.address import Address

OUTAGE_S = 2.0  # Longer than an election.
REPEAT_S = 10.0  # A line about one address is not repeated sooner.
DEBUG, INFO, WARNING = 10, 20, 30


class ClientLog:
    """Shared by all of a client's connections, so that many threads report one outage once."""

    def __init__(self) -> None:
        self._said: dict[tuple[str, Address], float] = {}
        self._outages: dict[None, float] = {}  # When it began. Threads race safely on a dict.
        self._recovered_at = -math.inf

    def connected(self, address: Address, failing_over: bool) -> None:
        if not failing_over:
            self._seldom(DEBUG, "Connected to %s", address)
        elif not self._outages:
            self._seldom(INFO, "Moved to %s", address)

    def lost(self, address: Address, reason: str) -> None:
        if not self._outages:
            self._seldom(INFO, "Leaving %s: %r", address, reason)

    def stranded(self, since: float, troubles: str) -> None:
        """Every address has failed, and none has answered since that time."""
        since = max(since, self._recovered_at)  # That connection may have been idle since.
        if self._outages or monotonic() - since < OUTAGE_S:
            return
        if self._outages.setdefault(None, since) is since:
            say(WARNING, "No node can serve: %r", troubles)

    def recovered(self, address: Address) -> None:
        self._recovered_at = monotonic()
        if (since := self._outages.pop(None, None)) is not None:
            say(WARNING, "%s serves again, after %.1f s", address, monotonic() - since)

    def _seldom(self, level: int, line: str, address: Address, *facts: object) -> None:
        now = monotonic()
        if now >= self._said.get((line, address), now):
            self._said[line, address] = now + REPEAT_S
            say(level, line, address, *facts)


def say(level: int, line: str, *facts: object) -> None:
    # `logging` is slow to import, and a program that has not done so has no handler.
    if "logging" in sys.modules:
        import logging

        logger = logging.getLogger("paxos.client")
        if logger.hasHandlers():  # Otherwise Python would print warnings by itself.
            logger.log(level, line, *facts)
