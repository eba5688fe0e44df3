"""Getting writes and petitions to the leader, through a peer if there is no direct way."""

from typing import TYPE_CHECKING

from paxos.consensus.messages import ChangeRequest, Forward

if TYPE_CHECKING:
    from paxos.replica import Replica

FORWARD_BYTES = 2**20  # a single entry may be larger


class Router:
    def __init__(self, replica: "Replica") -> None:
        self._replica = replica
        self._entries: list[tuple[bytes, int]] = []
        self._bytes = 0
        self._last_route = ("", "")

    def leader(self) -> str:
        """The leader, by this node's own hearing or by a peer's."""
        return self._route()[0]

    def _route(self) -> tuple[str, str]:
        """The leader and the next hop towards it. Either is "" if unknown."""
        replica = self._replica
        leader = replica.campaign.leader()
        if leader == replica.id or replica.view.silence_s(leader) < replica.timing.election_s:
            return leader, leader
        answering = replica.view.answering()
        for peer, grant in answering.items():
            if grant.leader == peer != replica.id:
                return peer, peer
        for peer, grant in answering.items():
            if peer != replica.id and grant.leader not in ("", replica.id):
                return grant.leader, peer
        return leader, leader

    def submit(self, entry: bytes, weight: int = 0) -> bool:
        if self._replica.leader:
            self._replica.leader.enqueue(entry, weight)
            return True
        if not self._route()[1]:
            return False
        self._replica.listener.hurry()
        if self._bytes + len(entry) > FORWARD_BYTES:
            self.flush()
        self._entries.append((entry, weight))
        self._bytes += len(entry)
        self._replica.flush_soon()
        return True

    def flush(self) -> None:
        if self._entries:
            entries, self._entries, self._bytes = tuple(self._entries), [], 0
            self.send(Forward(entries, relay=True))

    def send(self, message: Forward | ChangeRequest) -> None:
        if hop := self._route()[1]:
            self._replica.send(hop, message)

    def handle_forward(self, sender: str, forward: Forward) -> None:
        if self._replica.leader:
            for entry, weight in forward.entries:
                self._replica.leader.enqueue(entry, weight)
        elif forward.relay:
            self.send(Forward(forward.entries, relay=False))

    def handle_change_request(self, sender: str, petition: ChangeRequest) -> None:
        if self._replica.leader:
            self._replica.admission.handle_change_request(self._replica.leader, petition)
        elif petition.relay:
            self.send(ChangeRequest(petition.verb, petition.member, relay=False))

    def tick(self) -> None:
        route = self._route()
        if route != self._last_route and route[1]:
            self.resubmit()
        self._last_route = route

    def resubmit(self) -> None:
        """What was sent the old way may be lost. Sending it again is safe: it applies once."""
        self._replica.later(0, self._announce_route)

    def _announce_route(self) -> None:
        self._last_route = self._route()
        for callback in self._replica.on_new_leader:
            callback()
