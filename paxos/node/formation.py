"""How a folder comes to belong to a cluster: by founding one, or by finding one that runs.

Each founder syncs one list of the founders' identities, never a second, and votes only once all
of them have synced that list. So no identity is in two clusters, and a node that lost its disk
cannot found a new one with peers that remember the old.
"""

import hashlib
from collections.abc import Callable, Sequence

from attrs import evolve
from twisted.logger import Logger

from paxos.consensus.membership import Member, Membership
from paxos.errors import StartError
from paxos.formats.greeting import ASK, Greeting, NodeInfo
from paxos.formats.versions import require
from paxos.host import Clock
from paxos.net.network import Network
from paxos.node.config import Config
from paxos.node.survey import Survey
from paxos.storage.folder import Identity

log = Logger()

# Long enough for a cluster that has outgrown its founders to dial one that lost its disk.
LISTEN_S = 0.4


class Formation:
    def __init__(
        self,
        config: Config,
        me: Member,
        identity: Identity,
        save: Callable[[Identity], object],
        formed: Callable[[list[str]], object],
        clock: Clock,
        network: Network,
        fail: Callable[[Exception], object],
    ) -> None:
        """`formed` is given the addresses at which the cluster was found."""
        self._config = config
        self._me = me
        self._identity = identity
        self._save = save
        self._formed = formed
        self._clock = clock
        self._survey = Survey(Greeting(ASK, me), self._heard, clock, network, fail)
        self._listened = False
        self._cluster_exists = False

    def start(self, seeds: Sequence[str]) -> None:
        if self._config.join and (self._identity.origin or self._identity.founders):
            raise StartError("the data folder is a founder's: start it with --cluster, not --join")
        self._cluster_exists = bool(seeds)
        self._survey.add([*seeds, *self._config.seeds])
        self._clock.call_later(LISTEN_S * max(1, self._config.time_scale), self._stop_listening)

    def stop(self) -> None:
        self._survey.stop()

    def greeted(self, greeting: Greeting) -> None:
        """Only a node of a formed cluster dials by name."""
        identity, caller = self._identity, greeting.member
        if greeting.target_name == self._me.name and not (identity.founders or identity.origin):
            self._cluster_exists = True
            self._survey.add([self._config.cluster.get(caller.name, caller.address)])

    def _stop_listening(self) -> None:
        self._listened = True
        if self._survey.running and self._config.cluster:
            self._found()

    def _heard(self, info: NodeInfo) -> None:
        if info.founders and info.membership:
            self._meet_cluster(info, info.founders, info.membership)
        elif self._config.cluster:
            self._found()

    def _meet_cluster(self, peer: NodeInfo, founders: Membership, members: Membership) -> None:
        identity, name = self._identity, self._me.name
        where = f"node {peer.member.name} at {peer.member.address}"
        if identity.cluster_id == peer.cluster_id:
            self._founded()
        elif identity.founders:
            self._survey.report(where, "it belongs to another cluster")
        elif founders.get(identity.id):
            raise StartError("the data folder is an old copy: empty it, and the node will rejoin")
        elif identity.origin:
            raise StartError(
                f"the data folder holds a restored backup, but {where} runs a cluster already: "
                "stop that cluster, or empty this folder to join it"
            )
        elif self._config.cluster and not (founders.named(name) or members.named(name)):
            raise StartError(f"{where} runs a cluster that has no node {name}: add it with --join")
        elif obstacle := self._other_machine(peer):
            raise StartError(f"cannot join {where}: {obstacle}")
        else:
            require(members.version, self._config.newest)
            log.info("Found the cluster through {where}; asking to join it", where=where)
            self._record(founders, peer.restored_at)
            self._finish()

    def _found(self) -> None:
        peers = []
        for name, address in self._config.cluster.items():
            if name != self._me.name:
                peer = self._survey.answers.get(address)
                if peer is None:
                    return
                if obstacle := self._obstacle(name, peer):
                    self._survey.report(f"node {name} at {address}", obstacle)
                    return
                peers.append(peer)
        if not self._identity.founders:
            if self._cluster_exists or not self._listened:
                return
            self._choose(peers)
        if all(peer.cluster_id == self._identity.cluster_id for peer in peers):
            self._founded()

    def _obstacle(self, name: str, peer: NodeInfo) -> str | None:
        if peer.member.name != name:
            return f"the node there is named {peer.member.name}"
        if sorted(peer.names) != sorted(self._config.cluster):
            return f"its --cluster names other nodes: {', '.join(peer.names) or 'none'}"
        if peer.origin != self._identity.origin:
            return "the founders must all be restored from one backup, or all be empty"
        ours = self._identity.founders and Membership.decode(self._identity.founders)
        if (peer.founders and not peer.founders.get(self._me.id)) or (
            ours and not ours.get(peer.member.id)
        ):
            return (
                "a founder lost its folder while the cluster was forming; "
                "if no node has yet served, empty every founder's folder and start again"
            )
        return self._other_machine(peer)

    def _other_machine(self, peer: NodeInfo) -> str | None:
        if same_machine(peer.machine, self._identity.machine):
            return None
        return f"it runs --machine {peer.machine}, and this node {self._identity.machine}"

    def _choose(self, peers: list[NodeInfo]) -> None:
        members = sorted([self._me, *(peer.member for peer in peers)], key=lambda each: each.name)
        if not any(member.may_lead for member in members):
            raise StartError("a cluster needs at least one founder of --type full")
        synced = [peer.founders for peer in peers if peer.founders]
        restored_at = max([self._identity.restored_at, *(peer.restored_at for peer in peers)])
        version = min([self._config.newest, *(peer.newest for peer in peers)])
        self._record(synced[0] if synced else Membership(tuple(members), (), version), restored_at)
        self._save(self._identity)

    def _record(self, founders: Membership, restored_at: int) -> None:
        encoded = founders.encode()
        cluster_id = hashlib.sha256(encoded).hexdigest()[:16]
        self._identity = evolve(
            self._identity, founders=encoded, cluster_id=cluster_id, restored_at=restored_at
        )

    def _founded(self) -> None:
        log.info("Formed a cluster of {names}", names=", ".join(self._config.cluster))
        self._finish()

    def _finish(self) -> None:
        self.stop()
        self._save(evolve(self._identity, formed=True))
        self._formed(list(self._survey.answers))


def same_machine(one: str, other: str) -> bool:
    """By class name: one module is `__main__` to an embedding program and not to twistd."""
    return one.rpartition(":")[2] == other.rpartition(":")[2]
