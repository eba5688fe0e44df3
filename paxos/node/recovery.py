"""A node that has found damage waits until the others can do without its folder.

They can once a majority of the voters runs without it, under a leader: only a full replica that has
every chosen slot can lead. Until then the folder may hold the last copy of something.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from twisted.logger import Logger

from paxos.consensus.membership import Member, is_majority
from paxos.errors import StartError
from paxos.formats.greeting import ASK, Greeting, NodeInfo
from paxos.host import Clock
from paxos.limits import MAX_SET_ASIDE
from paxos.net.network import Network
from paxos.node.config import Config
from paxos.node.survey import Survey
from paxos.storage.disk import Damage
from paxos.storage.folder import DataFolder

log = Logger()

ALONE_S = 3.0  # Any running member dials well within this.
CURE = "restore a backup into an empty folder"


class Casualty(NamedTuple):
    """What is left of a node that has stopped on damage."""

    damage: Damage
    id: str  # This and the cluster's are empty if they were lost too.
    cluster_id: str
    members: Iterable[Member]


class Recovery:
    def __init__(
        self,
        config: Config,
        casualty: Casualty,
        folder: DataFolder,
        dispensable: Callable[[list[str]], object],
        clock: Clock,
        network: Network,
        fail: Callable[[Exception], object],
    ) -> None:
        """`dispensable` is told who answered."""
        self._config, self._casualty, self._folder = config, casualty, folder
        self._dispensable = dispensable
        self._clock, self._fail = clock, fail
        self._alone = True
        self.me = Member("", config.name, config.address, config.type, False)
        self._survey = Survey(Greeting(ASK, self.me), self._heard, clock, network, fail)

    def start(self) -> None:
        log.warn("Waiting for the other nodes to recover from; if they are gone, {cure}", cure=CURE)
        self._ask([*self._config.seeds, *self._addresses(self._casualty.members)])
        self._clock.call_later(ALONE_S * self._config.time_scale, self._give_up_if_alone)

    def stop(self) -> None:
        self._survey.stop()

    def greeted(self, greeting: Greeting) -> None:
        """The list of members may be among what was damaged."""
        if greeting.target_name == self._config.name:
            self._ask(self._addresses([greeting.member]))

    def _ask(self, addresses: list[str]) -> None:
        self._alone &= not addresses
        self._survey.add(addresses)

    def _give_up_if_alone(self) -> None:
        if self._alone:
            damage = self._casualty.damage
            self._fail(StartError(f"{damage}; no other node is known to recover from: {CURE}"))

    def _addresses(self, members: Iterable[Member]) -> list[str]:
        return [
            self._config.cluster.get(member.name, member.address)
            for member in members
            if member.name != self._config.name
        ]

    def _heard(self, info: NodeInfo) -> None:
        if not info.membership or self._casualty.cluster_id not in ("", info.cluster_id):
            return
        self._ask(self._addresses(info.membership.members))
        running = {
            peer.member.id: address
            for address, peer in self._survey.answers.items()
            if peer.membership and peer.cluster_id == info.cluster_id
        }
        if not info.sound_leader or not is_majority(running, info.membership.voters):
            return
        if self._casualty.id in info.membership.retired:
            self._survey.report("an operator", "this node has been removed from the cluster")
        elif self._folder.count_set_aside() >= MAX_SET_ASIDE:  # Or a lasting fault fills the disk.
            self._survey.report(
                "room", f"it has been mended {MAX_SET_ASIDE} times; delete a damaged-N folder"
            )
        else:
            self._survey.stop()
            self._dispensable(list(running.values()))
