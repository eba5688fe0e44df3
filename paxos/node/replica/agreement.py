"""Noticing a state machine that is not deterministic, by comparing digests at equal slots."""

from bisect import bisect_right
from collections import deque
from typing import TYPE_CHECKING

from twisted.logger import Logger

from paxos.consensus.messages import Grant

if TYPE_CHECKING:
    from paxos.node.replica import Replica

DIGESTS_KEPT = 4096

log = Logger()


class Agreement:
    def __init__(self, replica: "Replica") -> None:
        self._replica = replica
        self._digests: deque[tuple[int, int | None]] = deque(maxlen=DIGESTS_KEPT)  # as they changed
        self._agrees: dict[str, bool] = {}
        self._samples: dict[str, Grant] = {}  # from the last tick: we have had time to get there
        self.difference = ""  # set while no other replica agrees with this one
        self.restart()

    def restart(self) -> None:
        self._digests.clear()
        self._digests.append((self._replica.executor.applied, self._replica.executor.digest))

    def applied(self, slot: int) -> None:
        if (digest := self._replica.executor.digest) != self._digests[-1][1]:
            self._digests.append((slot, digest))

    def tick(self) -> None:
        replica = self._replica
        for peer, grant in self._samples.items():
            known = self._digests[0][0] <= grant.released <= replica.executor.applied
            if known and peer != replica.id and None not in (grant.digest, self._digests[0][1]):
                index = bisect_right(self._digests, grant.released, key=lambda entry: entry[0])
                self._agrees[peer] = self._digests[index - 1][1] == grant.digest
        self._samples = replica.view.answering()
        compared = [member for member in replica.membership.members if member.id in self._agrees]
        difference = ""
        if compared and not any(self._agrees[member.id] for member in compared):
            difference = (
                f"the state of {replica.me.name} differs from that of "
                f"{', '.join(member.name for member in compared)}: "
                "the state machine is not deterministic"
            )
            if not self.difference:
                log.error("Replicas disagree: {difference}", difference=difference)
        self.difference = difference
