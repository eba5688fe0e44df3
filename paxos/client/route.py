from random import Random
from time import monotonic

from paxos.client.log import ClientLog
from paxos.formats.address import Address
from paxos.net.lookup import is_shared

# A node that owes an answer speaks every 50 ms, so this much silence means that it is frozen.
SILENCE_S = 0.2
LONE_SILENCE_S = 1.0  # with nowhere else to go there is no hurry
MAX_SILENCE_S = 3.2
BACKOFF_S = 0.01
MAX_BACKOFF_S = 0.2
MAX_ADDRESSES = 64


class Route:
    """Which node to try next, how soon, and how long to let it stay silent."""

    def __init__(self, addresses: list[Address], random: Random) -> None:
        self.addresses = list(addresses)  # the one being tried is first
        self.log: ClientLog | None = None
        self._random = random
        self._failing_since = 0.0  # only for the log
        self._failures = 0
        self._silences = 0
        self._handshake_s = 0.0
        self._troubles: dict[Address, str] = {}

    @property
    def address(self) -> Address:
        return self.addresses[0]

    @property
    def silence_s(self) -> float:
        """Grows with distance, and with each false alarm, so that a slow node is still usable."""
        has_choice = len(self.addresses) > 1 or is_shared(self.address.host)
        least_s = SILENCE_S if has_choice else LONE_SILENCE_S
        return min(max(least_s * 2.0**self._silences, 2 * self._handshake_s), MAX_SILENCE_S)

    @property
    def troubles(self) -> str:
        troubles = self._troubles or {self.address: "no answer"}
        return "; ".join(f"{address}: {reason}" for address, reason in troubles.items())

    def add(self, address: Address) -> None:
        if address not in self.addresses and len(self.addresses) < MAX_ADDRESSES:
            self.addresses.append(address)

    def greeted(self, handshake_s: float) -> None:
        self._handshake_s = handshake_s
        if self.log:
            self.log.connected(self.address, self._failures > 0)

    def answered(self) -> None:
        if self._failures:
            self._failures = self._silences = 0
            self._troubles.clear()
            if self.log:
                self.log.recovered(self.address)

    def failed(self, reason: str, silent: bool) -> float:
        """Move to the next node. Returns the pause before dialling it: none in the first round."""
        self._troubles[self.address] = reason
        if self.log:
            self._tell(self.log, reason)
        self.addresses.append(self.addresses.pop(0))
        if silent and self.silence_s < MAX_SILENCE_S:
            self._silences += 1
        self._failures += 1
        rounds, position = divmod(self._failures, len(self.addresses))
        if position:
            return 0.0
        longest_s = min(BACKOFF_S * 2.0 ** min(rounds - 1, 8), MAX_BACKOFF_S)
        return longest_s * self._random.uniform(0.5, 1)

    def _tell(self, log: ClientLog, reason: str) -> None:
        if not self._failures:
            self._failing_since = monotonic()
        log.lost(self.address, reason)
        if self._failures >= len(self.addresses):
            log.stranded(self._failing_since, self.troubles)
