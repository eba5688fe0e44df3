"""TCP as a program sees it: ordered streams that may be slow, stall, split, reset or go silent.

A lost packet shows as a late one, with everything behind it late too. Separate connections
overtake each other freely.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from random import Random
from typing import Any
from zlib import crc32

from twisted.internet.error import ConnectionDone, ConnectionLost
from twisted.python.failure import Failure

from paxos.sim.scheduler import Event, Process, Scheduler

RETRANSMIT_S = 0.2
SEND_BUFFER_BYTES = 65536
PACKET_BYTES = 16384
CLOSED = b""  # In a stream, after the last data.


class Network:
    def __init__(self, scheduler: Scheduler, random: Random) -> None:
        self.scheduler = scheduler
        self.random = random
        self.latency_s = 0.0005
        self.loss = 0.0  # The chance that a write needs a retransmission.
        self.splits = 0.0  # The chance that a write arrives in two parts.
        self.slow: dict[tuple[str, str], float] = {}  # Seconds added, by (source, target).
        self.distance: dict[tuple[str, str], float] = {}  # The same, but it is no fault.
        self.jitter = 0.0  # The share of that which is random.
        self.rates: dict[str, float] = {}  # Bytes a second that can leave a machine.
        self.shares: dict[str, int] = {}  # How many times its share of that a target gets.
        self._sending: dict[str, deque[Socket]] = {}  # Who has packets to send, by machine.
        self.cuts: set[tuple[str, str]] = set()
        self.sockets: dict[Socket, None] = {}  # A set with a repeatable order.
        self.digest = 0  # Of every byte written, and when.
        self._listeners: dict[str, tuple[Process, Callable[[], Any]]] = {}

    def listen(self, process: Process, address: str, accept: Callable[[], Any]) -> Event:
        self._listeners[address] = process, accept
        return lambda: self._listeners.pop(address, None)

    def connect(
        self, process: Process, address: str, protocol: Any, failed: Callable[[str], object]
    ) -> None:
        def arrive() -> None:
            target, factory = self._listeners.get(address, (None, None))
            if target and not self.reaches(process.name, target.name, both_ways=True):
                self.scheduler.after(RETRANSMIT_S, lambda: failed("timed out"), process)
            elif target is None or factory is None or not target.alive:
                self.scheduler.after(self.latency_s, lambda: failed("refused"), process)
            elif process.alive:
                near, far = Socket(self, process), Socket(self, target)
                near.other, far.other = far, near
                self.scheduler.after(0.0, lambda: far.attach(factory()), target)
                self.scheduler.after(self.latency_s, lambda: near.attach(protocol), process)

        self.scheduler.after(self.latency_s, arrive)

    def reaches(self, source: str, target: str, both_ways: bool = False) -> bool:
        return (source, target) not in self.cuts and not (
            both_ways and (target, source) in self.cuts
        )

    def set_cuts(self, cuts: set[tuple[str, str]]) -> None:
        self.cuts = cuts
        for socket in list(self.sockets):
            socket.retransmit()

    def delay_s(self, source: str, target: str) -> float:
        chance = self.random.random
        delay_s = self.latency_s * (0.5 + chance())
        delay_s += self.slow.get((source, target), 0.0)
        if distance_s := self.distance.get((source, target)):
            delay_s += distance_s * (1 - self.jitter * chance())
        if self.loss and chance() < self.loss:
            delay_s += RETRANSMIT_S * chance()
        return delay_s

    def take_turns(self, socket: "Socket") -> None:
        """A machine's connections share its rate, a packet at a time."""
        name = socket.process.name
        turns = self._sending.setdefault(name, deque())
        turns.append(socket)
        if len(turns) == 1:
            self._send_packet(turns)

    def _send_packet(self, turns: deque["Socket"]) -> None:
        def sent() -> None:
            socket = turns.popleft()
            socket.send_packet()
            if socket.packets:
                turns.append(socket)
            if turns:
                self._send_packet(turns)

        rate = self.rates.get(turns[0].process.name, inf)
        self.scheduler.after(len(turns[0].packets[0]) / rate, sent)

    def drop_sockets(self, process: Process, silently: bool) -> None:
        """A killed process's kernel closes its connections. A power cut tells nobody."""
        for socket in [each for each in self.sockets if each.process is process]:
            if silently:
                socket.vanish()
            else:
                socket.loseConnection()

    def is_up(self, name: str) -> bool:
        return any(each.alive and each.name == name for each, _ in self._listeners.values())


class Interface:
    """The network as one process uses it."""

    def __init__(self, network: Network, process: Process) -> None:
        self.listen = partial(network.listen, process)
        self.connect = partial(network.connect, process)


class Socket:
    """One end of a connection, with as much of Twisted's transport interface as we use."""

    other: "Socket"

    def __init__(self, network: Network, process: Process) -> None:
        self.network = network
        self.process = process
        self.protocol: Any = None
        self.disconnecting = False
        self.vanished = self._broken = False
        self._stalled: list[bytes] = []  # Written into a cut link.
        self.packets: deque[bytes] = deque()  # Waiting for their turn, where the rate is limited.
        self._incoming: deque[tuple[float, bytes]] = deque()
        self._unread_bytes = 0  # Written here, and not yet read at the other end.
        self._reading = True
        self._lost = False
        self._producer: Any = None
        self._producer_paused = False
        network.sockets[self] = None

    def attach(self, protocol: Any) -> None:
        self.protocol = protocol
        protocol.makeConnection(self)
        self._read()

    def write(self, data: bytes) -> None:
        if self.disconnecting or not data:
            return
        network = self.network
        network.digest = crc32(data, hash((network.digest, network.scheduler.now)))
        self._transmit(data)
        if self._unread_bytes > SEND_BUFFER_BYTES and self._producer and not self._producer_paused:
            self._producer_paused = True
            self._producer.pauseProducing()

    def loseConnection(self) -> None:
        if not self.disconnecting:
            self.disconnecting = True
            self._transmit(CLOSED)
            self._lose(0.0, ConnectionDone())

    def abortConnection(self) -> None:
        self._stalled.clear()
        if not self.disconnecting and self.packets:
            self.packets = deque([self.packets[0]])  # That one is already on its way.
        self.loseConnection()

    def registerProducer(self, producer: Any, streaming: bool) -> None:
        self._producer = producer

    def unregisterProducer(self) -> None:
        self._producer, self._producer_paused = None, False

    def pauseProducing(self) -> None:
        self._reading = False

    def resumeProducing(self) -> None:
        self._reading = True
        self.network.scheduler.after(0.0, self._read, self.process)

    def _transmit(self, data: bytes) -> None:
        self._unread_bytes += len(data)
        if self.packets or self.process.name in self.network.rates:
            idle = not self.packets
            size = PACKET_BYTES * self.network.shares.get(self.other.process.name, 1)
            if data and len(self.packets) > 1:  # Writes that wait share a packet.
                data = self.packets.pop() + data
            self.packets += [data[at : at + size] for at in range(0, len(data) or 1, size)]
            if idle:
                self.network.take_turns(self)
        else:
            self._put_on_link(data)

    def send_packet(self) -> None:
        packet = self.packets.popleft()
        if self._broken:
            self.packets.clear()
        else:
            self._put_on_link(packet)

    def _put_on_link(self, data: bytes) -> None:
        if self._stalled or not self.network.reaches(self.process.name, self.other.process.name):
            self._stalled.append(data)
        else:
            self._send(data)

    def retransmit(self) -> None:
        if self._stalled and self.network.reaches(self.process.name, self.other.process.name):
            stalled, self._stalled = self._stalled, []
            for data in stalled:
                self._send(data)

    def reset(self) -> None:
        """Lose whatever is in flight. The two ends find out at different times."""
        for end in (self, self.other):
            end.disconnecting = end._broken = True
            end._stalled.clear()
            end._incoming.clear()
            end._lose(self.network.random.random() * 20 * self.network.latency_s, ConnectionLost())

    def vanish(self) -> None:
        self.vanished = self.disconnecting = self._broken = True
        self._stalled.clear()
        self.network.sockets.pop(self, None)

    def _send(self, data: bytes) -> None:
        network, other = self.network, self.other
        if other.vanished:
            if network.is_up(other.process.name):  # The rebooted kernel answers with a reset.
                self._lose(network.latency_s, ConnectionLost())
            return
        parts = [data]
        if network.splits and len(data) > 1 and network.random.random() < network.splits:
            middle = network.random.randrange(1, len(data))
            parts = [data[:middle], data[middle:]]
        for part in parts:
            due = network.scheduler.now + network.delay_s(self.process.name, other.process.name)
            if other._incoming and other._incoming[-1][0] > due:
                due = other._incoming[-1][0]
            other._incoming.append((due, part))
            network.scheduler.at(due, other._read, other.process)
        if data == CLOSED:
            network.sockets.pop(self, None)

    def _read(self) -> None:
        if self.protocol is None or self.disconnecting or not self._reading:
            return
        incoming, now, parts = self._incoming, self.network.scheduler.now, []
        while incoming and incoming[0][0] <= now:
            parts.append(incoming.popleft()[1])
        if data := b"".join(parts):
            self.other._acknowledge(len(data))
            self.protocol.dataReceived(data)
        if parts and parts[-1] == CLOSED:
            self._lose(0.0, ConnectionDone())

    def _acknowledge(self, size: int) -> None:
        self._unread_bytes -= size
        if self._producer_paused and not self._unread_bytes:
            self.network.scheduler.after(0.0, self._resume_producer, self.process)

    def _resume_producer(self) -> None:
        if self._producer_paused and not self.disconnecting:
            self._producer_paused = False
            self._producer.resumeProducing()

    def _lose(self, delay_s: float, reason: Exception) -> None:
        def tell() -> None:
            if self.protocol is None:  # Closed before it was accepted: it still opens first.
                self._lose(self.network.latency_s, reason)
            elif not self._lost:
                self._lost = self.disconnecting = True
                if CLOSED not in self._stalled:
                    self.network.sockets.pop(self, None)
                self.protocol.connectionLost(Failure(reason))

        self.network.scheduler.after(delay_s, tell, self.process)
