"""A node that has found damage waits until the others can do without its folder.

Until a majority of the voters is running, the folder may hold the last copy of something, so it
stays where it is.
"""

from collections.abc import Callable, Iterable

from paxos.consensus.membership import Member, is_majority
from paxos.host import Clock
from paxos.node.config import Config
from paxos.node.network import Network
from paxos.node.survey import Survey
from paxos.wire.greeting import ASK, Greeting, Standing


class Recovery:
    def __init__(
        self,
        config: Config,
        cluster_id: str | None,
        dispensable: Callable[[list[str]], object],
        clock: Clock,
        network: Network,
        fail: Callable[[Exception], object],
    ) -> None:
        """`cluster_id` is None if it was lost too. `dispensable` is told who answered."""
        self._config = config
        self._cluster_id = cluster_id
        self._dispensable = dispensable
        greeting = Greeting(ASK, Member("", config.name, config.address, config.type, False))
        self._survey = Survey(greeting, self._heard, clock, network, fail)

    def start(self, known: Iterable[Member]) -> bool:
        """False if there is nobody to ask."""
        seeds = [*self._config.seeds, *self._addresses(known)]
        self._survey.add(seeds)
        return bool(seeds)

    def stop(self) -> None:
        self._survey.stop()

    def _addresses(self, members: Iterable[Member]) -> list[str]:
        return [
            self._config.cluster.get(member.name, member.address)
            for member in members
            if member.name != self._config.name
        ]

    def _heard(self, standing: Standing) -> None:
        if not standing.membership or self._cluster_id not in (None, standing.cluster_id):
            return
        self._survey.add(self._addresses(standing.membership.members))
        running = {
            peer.member.id: address
            for address, peer in self._survey.standings.items()
            if peer.membership and peer.cluster_id == standing.cluster_id
        }
        if is_majority(running, standing.membership.voters):
            self._survey.stop()
            self._dispensable(list(running.values()))
