"""The peer table: keeps a link of each kind open to every other node."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from attrs import evolve
from twisted.logger import Logger

from paxos.consensus.membership import Member, Membership, is_majority
from paxos.consensus.messages import Message
from paxos.errors import StartError
from paxos.formats.frames import frame
from paxos.formats.greeting import LEARN, MONITOR, PROPOSE, Greeting, NodeInfo
from paxos.formats.peer import encode
from paxos.host import Clock
from paxos.limits import MAX_STRANGERS, PEER_BUSY_BYTES
from paxos.net.framing import FramedProtocol
from paxos.net.handshake import OutgoingHandshake
from paxos.net.links import Handlers, Link
from paxos.net.network import Network
from paxos.net.roles import (
    AcceptorProtocol,
    CatchUpProtocol,
    GrantorProtocol,
    LearnerProtocol,
    MonitorProtocol,
    ProposerProtocol,
)
from paxos.replica import Replica

log = Logger()

REDIAL_S = 0.08
TICK_S = 0.3
ANSWER_S = 4.0  # TCP, TLS and the greeting take four round trips.
QUIET_FAILURES = 25  # a restart or a slow start deserves no line in the log

_DIALLED: dict[str, type[Link]] = {
    PROPOSE: ProposerProtocol,
    MONITOR: MonitorProtocol,
    LEARN: LearnerProtocol,
}
_ANSWERED: dict[str, type[Link]] = {
    PROPOSE: AcceptorProtocol,
    MONITOR: GrantorProtocol,
    LEARN: CatchUpProtocol,
}


class Peer:
    """Another node, and our connections with it."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self.links: dict[type[Link], Link] = {}
        self.calls: dict[str, OutgoingHandshake] = {}  # under way, by purpose
        self.redialling = False
        self.failures = 0
        self.complaint = ""
        self.foreign = False  # another cluster answers at its address
        self.etcd_url = ""  # as it last said


class Peers:
    def __init__(
        self,
        greeting: Greeting,
        founders: Membership,
        addresses: Mapping[str, str],
        time_scale: float,
        clock: Clock,
        network: Network,
        fail: Callable[[Exception], object],
    ) -> None:
        """`addresses` are those in our --cluster, by name."""
        self._greeting, self._me = greeting, greeting.member.id
        self._founders = self._membership = founders
        self._addresses, self._time_scale = addresses, time_scale
        self._clock, self._network, self._fail = clock, network, fail
        self._handlers: Handlers = {}  # of all the roles
        self._senders: dict[type, type[Link]] = {}  # the role that sends each kind of message
        self._peers: dict[str, Peer] = {}
        self._guides: dict[str, Member] = {}
        self._running = False
        self._welcomed = False

    def attach(self, replica: Replica) -> None:
        self._replica = replica
        for ends in zip(_DIALLED.values(), _ANSWERED.values(), strict=True):
            for sender, receiver in (ends, ends[::-1]):
                self._handlers |= receiver.handlers(replica)
                self._senders |= dict.fromkeys(receiver.handlers(replica), sender)

    def start(self) -> None:
        self._running = True
        self._tick()

    def stop(self) -> None:
        self._running = False
        for peer in list(self._peers.values()):
            self._forget(peer)

    def send(self, to: Iterable[str], message: Message) -> None:
        """A peer with no link is passed over."""
        framed, sender = None, self._senders[type(message)]
        for peer_id in to:
            if peer_id == self._me:
                self.deliver(peer_id, message)
            elif (peer := self._peers.get(peer_id)) and (link := peer.links.get(sender)):
                framed = framed or frame(encode(message))
                link.send(framed)

    def deliver(self, sender: str, message: Message) -> None:
        """The loopback: a message that needs no connection waits in the replica's queue."""
        replica = self._replica
        replica.turn.post(replica.receive, self._handlers[type(message)], sender, message)

    def backlogged(self, peer: str) -> bool:
        link = self._peers[peer].links.get(ProposerProtocol) if peer in self._peers else None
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
        configured = self._addresses.get(member.name, member.address)
        founder = self._founders.named(member.name)
        if founder and founder.address == member.address:
            return configured
        return (member.address, configured)[attempt % 2]

    def etcd_url(self, member_id: str) -> str:
        """Empty if it has none, or has not greeted us since we started."""
        if member_id == self._me:
            return self._greeting.etcd_url
        return self._peers[member_id].etcd_url if member_id in self._peers else ""

    def has_room(self, peer_id: str) -> bool:
        return peer_id in self._peers or (
            len(self._peers) < len(self._membership.members) + MAX_STRANGERS
        )

    def adopt(self, connection: FramedProtocol, greeting: Greeting) -> None:
        """Take over a connection whose greeting has been checked and answered."""
        peer = self._peers.setdefault(greeting.member.id, Peer(greeting.member))
        peer.member, peer.etcd_url = greeting.member, greeting.etcd_url
        self._attach(peer, _ANSWERED[greeting.purpose], connection)
        self._dial(peer)

    def _lost(self, link: Link, complaint: str) -> None:
        if complaint:
            self._complain(link.peer_id, complaint)
        peer = self._peers.get(link.peer_id)
        if peer and peer.links.get(type(link)) is link:
            del peer.links[type(link)]
            self._dial_later(peer)

    def _complain(self, peer_id: str, reason: str) -> None:
        peer = self._peers.get(peer_id)
        if peer and not peer.complaint:
            peer.complaint = reason
            log.warn("No link to node {name}: {reason}", name=peer.member.name, reason=reason)

    def _meet(self, member: Member) -> None:
        if member.id != self._me:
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
        self._clock.call_later(TICK_S * self._time_scale, self._tick)
        for peer_id, peer in list(self._peers.items()):
            # A stranger is dialled back for as long as it dials us.
            calling = any(kind in peer.links for kind in _ANSWERED.values())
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
        for purpose in _DIALLED if ProposerProtocol in peer.links else [PROPOSE]:
            if purpose not in peer.calls and _DIALLED[purpose] not in peer.links:
                self._call(peer, purpose)

    def _call(self, peer: Peer, purpose: str) -> None:
        greeting = evolve(
            self._greeting, purpose=purpose, target_id=peer.member.id, target_name=peer.member.name
        )
        call = peer.calls[purpose] = OutgoingHandshake(
            greeting,
            partial(self._answered, peer, purpose),
            partial(self._failed, peer, purpose),
            self._fail,
        )
        self._clock.call_later(ANSWER_S * max(1, self._time_scale), call.give_up)
        call.dial(self._network, self.address(peer.member, peer.failures))

    def _dial_later(self, peer: Peer) -> None:
        def redial() -> None:
            peer.redialling = False
            self._dial(peer)

        if not peer.redialling:
            peer.redialling = True
            self._clock.call_later(REDIAL_S, redial)

    def _answered(self, peer: Peer, purpose: str, call: OutgoingHandshake, info: NodeInfo) -> None:
        peer.foreign = info.membership is not None and info.cluster_id != self._greeting.cluster_id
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
        if purpose != LEARN:
            self._replica.turn.run(self._replica.connected, peer.member.id, purpose == PROPOSE)

    def _failed(self, peer: Peer, purpose: str, reason: str) -> None:
        del peer.calls[purpose]
        if peer.failures >= QUIET_FAILURES:
            self._complain(peer.member.id, f"{self.address(peer.member, peer.failures)}: {reason}")
        peer.failures += 1
        self._dial_later(peer)

    def _attach(self, peer: Peer, kind: type[Link], connection: FramedProtocol) -> None:
        old, link = peer.links.get(kind), kind(self._replica, peer.member.id, self._lost)
        peer.links[kind] = link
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
