"""The peer table: keeps a link of each kind open to every other node."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from twisted.logger import Logger

from paxos.consensus.membership import Member, Membership, is_majority
from paxos.consensus.messages import Message
from paxos.formats.frames import frame
from paxos.formats.greeting import LEARN, PROPOSE, Greeting, NodeInfo
from paxos.formats.peer import encode
from paxos.host import Clock
from paxos.limits import MAX_STRANGERS, PEER_BUSY_BYTES
from paxos.net.framing import FramedProtocol
from paxos.net.links import (
    AcceptorProtocol,
    LearnerProtocol,
    Link,
    OutgoingHandshake,
    ProposerProtocol,
    TeacherProtocol,
)
from paxos.net.network import Network
from paxos.node.config import Config, StartError

if TYPE_CHECKING:
    from paxos.replica import Replica

log = Logger()

REDIAL_S = 0.08
TICK_S = 0.3
ANSWER_S = 2.0
QUIET_FAILURES = 25  # a restart or a slow start deserves no line in the log

_DIALLED: dict[str, type[Link]] = {PROPOSE: ProposerProtocol, LEARN: LearnerProtocol}
_ANSWERED: dict[str, type[Link]] = {PROPOSE: AcceptorProtocol, LEARN: TeacherProtocol}


class Peer:
    def __init__(self, member: Member) -> None:
        self.member = member
        self.links: dict[str, Link] = {}  # by the channel that each sends
        self.calls: dict[str, OutgoingHandshake] = {}  # under way, by purpose
        self.redialling = False
        self.failures = 0
        self.complaint = ""
        self.foreign = False  # another cluster answers at its address


class Peers:
    replica: "Replica"

    def __init__(
        self,
        config: Config,
        me: Member,
        founders: Membership,
        cluster_id: str,
        clock: Clock,
        network: Network,
        fail: Callable[[Exception], object],
    ) -> None:
        self._config = config
        self._me = me
        self._founders = self._membership = founders
        self._cluster_id = cluster_id
        self._clock = clock
        self._network = network
        self._fail = fail
        self._peers: dict[str, Peer] = {}
        self._guides: dict[str, Member] = {}
        self._running = False
        self._welcomed = False

    def start(self) -> None:
        self._running = True
        self._tick()

    def stop(self) -> None:
        self._running = False
        for peer in list(self._peers.values()):
            self._forget(peer)

    def send(self, ids: Iterable[str], message: Message) -> None:
        """Whoever has no link is passed over, as this node is."""
        framed = None
        for peer_id in ids:
            peer = self._peers.get(peer_id)
            if peer and (link := peer.links.get(message.channel)):
                framed = framed or frame(encode(message))
                link.send(framed)

    def backlogged(self, peer_id: str) -> bool:
        peer = self._peers.get(peer_id)
        link = peer.links.get(ProposerProtocol.sends) if peer else None
        return link is not None and link.backlog_bytes > PEER_BUSY_BYTES

    def update(self, membership: Membership) -> None:
        self._membership = membership
        for member in membership.members:
            self._meet(member)

    def guide(self, members: Iterable[Member]) -> None:
        """Also keep in touch with these: a newcomer's own membership is out of date."""
        self._guides = {member.id: member for member in members}
        for member in self._guides.values():
            self._meet(member)

    def address(self, member: Member, attempt: int = 0) -> str:
        """Our own --cluster entry, which may be a proxy, unless the node may have moved."""
        configured = self._config.cluster.get(member.name, member.address)
        founder = self._founders.named(member.name)
        if founder and founder.address == member.address:
            return configured
        return (member.address, configured)[attempt % 2]

    def has_room(self, peer_id: str) -> bool:
        return peer_id in self._peers or (
            len(self._peers) < len(self._membership.members) + MAX_STRANGERS
        )

    def adopt(self, connection: FramedProtocol, greeting: Greeting) -> None:
        """Take over a connection whose greeting has been checked and answered."""
        peer = self._peers.setdefault(greeting.member.id, Peer(greeting.member))
        peer.member = greeting.member
        self._attach(peer, _ANSWERED[greeting.purpose], connection)
        self._dial(peer)

    def link_lost(self, link: Link) -> None:
        peer = self._peers.get(link.peer_id)
        if peer and peer.links.get(link.sends) is link:
            del peer.links[link.sends]
            self._dial_later(peer)

    def complain(self, peer_id: str, reason: str) -> None:
        peer = self._peers.get(peer_id)
        if peer and not peer.complaint:
            peer.complaint = reason
            log.warn("No link to node {name}: {reason}", name=peer.member.name, reason=reason)

    def _meet(self, member: Member) -> None:
        if member.id != self._me.id:
            peer = self._peers.setdefault(member.id, Peer(member))
            if not peer.links:  # otherwise its own greeting is the fresher word on its address
                peer.member = member
            self._dial(peer)

    def _forget(self, peer: Peer) -> None:
        del self._peers[peer.member.id]
        for call in peer.calls.values():
            call.cancel()
        for link in list(peer.links.values()):
            link.abort()

    def _tick(self) -> None:
        if not self._running:
            return
        self._clock.call_later(TICK_S * self._config.time_scale, self._tick)
        for peer_id, peer in list(self._peers.items()):
            # A stranger is dialled back for as long as it dials us.
            calling = any(kind.sends in peer.links for kind in _ANSWERED.values())
            if calling or self._membership.get(peer_id) or peer_id in self._guides:
                for link in list(peer.links.values()):
                    link.tick()
                self._dial(peer)
            else:
                self._forget(peer)

    def _dial(self, peer: Peer) -> None:
        if not self._running or self._peers.get(peer.member.id) is not peer:
            return
        # One connection is enough to find out whether the node is back.
        purpose = LEARN if ProposerProtocol.sends in peer.links else PROPOSE
        if purpose in peer.calls or _DIALLED[purpose].sends in peer.links:
            return
        greeting = Greeting(purpose, self._me, self._cluster_id, peer.member.id, peer.member.name)
        call = peer.calls[purpose] = OutgoingHandshake(
            greeting,
            partial(self._answered, peer, purpose),
            partial(self._failed, peer, purpose),
            self._fail,
        )
        self._clock.call_later(ANSWER_S * max(1, self._config.time_scale), call.give_up)
        call.dial(self._network, self.address(peer.member, peer.failures))

    def _dial_later(self, peer: Peer) -> None:
        def redial() -> None:
            peer.redialling = False
            self._dial(peer)

        if not peer.redialling:
            peer.redialling = True
            self._clock.call_later(REDIAL_S, redial)

    def _answered(self, peer: Peer, purpose: str, call: OutgoingHandshake, info: NodeInfo) -> None:
        peer.foreign = info.membership is not None and info.cluster_id != self._cluster_id
        if info.refusal:
            call.close()
            self._failed(peer, purpose, info.refusal)
            self._check_cluster()
            return
        del peer.calls[purpose]
        self._welcomed = True
        if peer.complaint:
            log.info("Linked to node {name} again", name=peer.member.name)
            peer.complaint = ""
        peer.failures %= 2  # stay with the address that worked
        self._attach(peer, _DIALLED[purpose], call)
        self._dial(peer)
        if purpose == PROPOSE:
            self.replica.connected(peer.member.id)

    def _failed(self, peer: Peer, purpose: str, reason: str) -> None:
        del peer.calls[purpose]
        if peer.failures >= QUIET_FAILURES:
            self.complain(peer.member.id, f"{self.address(peer.member, peer.failures)}: {reason}")
        peer.failures += 1
        self._dial_later(peer)

    def _attach(self, peer: Peer, kind: type[Link], connection: FramedProtocol) -> None:
        old, link = peer.links.get(kind.sends), kind(self, peer.member.id)
        peer.links[kind.sends] = link
        if old:
            old.abort()
        connection.hand_to(link)

    def _check_cluster(self) -> None:
        foreign = [peer_id for peer_id, peer in self._peers.items() if peer.foreign]
        if not self._welcomed and is_majority(foreign, self._membership.voters):
            self._fail(
                StartError(
                    "the data folder belongs to another cluster than the one that runs at its "
                    "peers' addresses: use the right folder, or an empty one to join them"
                )
            )
