"""A newcomer asks to be admitted, until it finds itself in its own replica's membership."""

from collections.abc import Callable

from paxos.consensus.membership import Member, Membership
from paxos.consensus.participant import Participant
from paxos.formats.greeting import Greeting, NodeInfo
from paxos.host import Clock
from paxos.net.network import Network
from paxos.net.peers import Peers
from paxos.node.survey import Survey


class Joining:
    def __init__(
        self,
        greeting: Greeting,
        paxos: Participant,
        peers: Peers,
        clock: Clock,
        network: Network,
        fail: Callable[[Exception], object],
    ) -> None:
        self._greeting = greeting
        self._paxos = paxos
        self._peers = peers
        self._survey = Survey(greeting, self._heard, clock, network, fail)

    def start(self, seeds: list[str]) -> None:
        if not self._decided():
            self._survey.add(
                [*seeds, *map(self._peers.address, self._others(self._paxos.membership))]
            )

    def stop(self) -> None:
        self._survey.stop()

    def greeted(self, greeting: Greeting) -> None:
        """If its seeds are all gone, a member that calls on its former self shows the way."""
        ours = self._greeting
        for_us = (greeting.cluster_id, greeting.target_name) == (ours.cluster_id, ours.member.name)
        if for_us and greeting.member.id != ours.member.id and not self._decided():
            self._survey.add([self._peers.address(greeting.member)])

    def _others(self, membership: Membership) -> list[Member]:
        return [each for each in membership.members if each.name != self._greeting.member.name]

    def _decided(self) -> bool:
        membership, me = self._paxos.membership, self._greeting.member.id
        return membership.get(me) is not None or me in membership.retired

    def _heard(self, info: NodeInfo) -> None:
        if self._decided():
            self.stop()
            self._peers.guide(())
        elif info.membership and info.cluster_id == self._greeting.cluster_id:
            if info.refusal:
                self._survey.report(f"node {info.member.name} to admit us", info.refusal)
            # The seeds may go away, and the founders may be long gone.
            others = self._others(info.membership)
            self._peers.guide(others)
            self._survey.add(map(self._peers.address, others))
