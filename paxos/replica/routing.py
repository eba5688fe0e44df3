"""Getting writes and requests for changes to the leader, through a peer if need be."""

from collections.abc import Callable

from attrs import Factory, define

from paxos.consensus.messages import ChangeRequest, Forward
from paxos.consensus.participant import Participant
from paxos.replica.batching import Batcher
from paxos.replica.turn import Turn

FORWARD_BYTES = 2**20  # a single entry may be larger


@define(eq=False)
class Router:
    _paxos: Participant
    _batcher: Batcher
    _turn: Turn
    on_new_route: list[Callable[[], object]] = Factory(list)
    _entries: list[tuple[bytes, int]] = Factory(list)
    _bytes: int = 0
    _last_route: tuple[str, str] = ("", "")

    def leader(self) -> str:
        """The leader, by this node's own hearing or by a peer's."""
        return self._route()[0]

    def _route(self) -> tuple[str, str]:
        """The leader and the next hop towards it. Either is "" if unknown."""
        me, leader, detector = self._paxos.id, self._paxos.heard_leader(), self._paxos.detector
        if leader == me or detector.silence_s(leader) < self._paxos.timing.election_s:
            return leader, leader
        answering = detector.answering()
        for peer, report in answering.items():
            if report.leader == peer != me:
                return peer, peer
        for peer, report in answering.items():
            if peer != me and report.leader not in ("", me):
                return report.leader, peer
        return leader, leader

    def submit(self, entry: bytes, weight: int = 0) -> bool:
        """Returns whether the entry is on its way."""
        if self._paxos.leader:
            self._batcher.enqueue(entry, weight)
            return True
        if not self._route()[1]:
            return False
        self._paxos.hurry()
        if self._bytes + len(entry) > FORWARD_BYTES:
            self.flush()
        self._entries.append((entry, weight))
        self._bytes += len(entry)
        self._turn.flush_soon()
        return True

    def flush(self) -> None:
        if self._entries:
            entries, self._entries, self._bytes = tuple(self._entries), [], 0
            self.send(Forward(entries, relay=True))

    def send(self, message: Forward | ChangeRequest) -> None:
        if hop := self._route()[1]:
            self._turn.send((hop,), message)

    def handle_forward(self, sender: str, forward: Forward) -> None:
        if self._paxos.leader:
            for entry, weight in forward.entries:
                self._batcher.enqueue(entry, weight)
        elif forward.relay:
            self.send(Forward(forward.entries, relay=False))

    def tick(self) -> None:
        route = self._route()
        if route != self._last_route and route[1]:
            self.resubmit()
        self._last_route = route

    def resubmit(self) -> None:
        """What was sent the old way may be lost. Sending it again is safe: it applies once."""
        self._turn.later(0, self._announce_route)

    def _announce_route(self) -> None:
        self._last_route = self._route()
        for callback in self.on_new_route:
            callback()
