"""Connections that go silent, back up or misbehave, on a transport in memory."""

from unittest.mock import Mock

import pytest
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from paxos.consensus.ballot import Ballot
from paxos.consensus.messages import Released
from paxos.formats.frames import frame, pack
from paxos.formats.peer import KEEPALIVE, encode
from paxos.limits import HANDSHAKE_S, MAX_HANDSHAKES, MAX_PEER_BACKLOG_BYTES
from paxos.net.links import SILENT_TICKS
from paxos.net.roles import AcceptorProtocol, ProposerProtocol
from paxos.node.port import Port

REQUEST = Released(Ballot(1, "a"), 7)


def connected(protocol):
    protocol.makeConnection(StringTransport())
    return protocol


def test_a_link_lives_on_any_bytes_and_ends_on_silence():
    replica = Mock()
    link = connected(AcceptorProtocol(replica, "a", Mock()))
    for byte in frame(encode(REQUEST)):
        link.dataReceived(bytes([byte]))
        link.tick()
    replica.hearing.assert_called_with("a", replica.turn.now(), replica.turn.now(), True)
    handler = replica.paxos.handle_released
    replica.turn.run.assert_called_once_with(replica.receive, handler, "a", REQUEST)
    assert not link.closed and link.transport.value().startswith(frame(KEEPALIVE))
    for _ in range(SILENT_TICKS):
        link.tick()
    assert link.closed


@pytest.mark.parametrize("payload", [encode(REQUEST), b"\xc1", pack([4]), pack(3)])
def test_a_malformed_or_misplaced_message_ends_only_the_link(payload):
    replica = Mock()
    link = connected(ProposerProtocol(replica, "a", Mock()))
    link.dataReceived(frame(payload))
    assert link.closed and not replica.turn.run.called


def test_a_peer_that_does_not_read_is_dropped():
    class Clogged(ProposerProtocol):
        backlog_bytes = MAX_PEER_BACKLOG_BYTES + 1

    link = connected(Clogged(Mock(), "a", Mock()))
    link.send(frame(encode(REQUEST)))
    assert link.closed and not link.transport.value()


@pytest.fixture
def port():
    time = Clock()
    clock = Mock(now=time.seconds, call_later=time.callLater, advance=time.advance)
    return Port(Mock(), clock, Mock())


def test_idle_connections_make_room_and_then_time_out(port):
    first, *rest = (connected(port.accept()) for _ in range(MAX_HANDSHAKES + 1))
    assert first.closed and not any(each.closed for each in rest)
    port.node.client_protocol.return_value = AcceptorProtocol(Mock(), "a", Mock())
    port.node.client_protocol.return_value.frame_received = Mock()
    client = rest.pop()
    client.dataReceived(frame(pack(["hello", 1])))
    port.clock.advance(HANDSHAKE_S)
    assert all(each.closed for each in rest) and not client.closed


def test_an_exception_behind_a_connection_stops_the_node(port):
    port.node.client_protocol.side_effect = error = RuntimeError("a broken invariant")
    connected(port.accept()).dataReceived(frame(pack(["hello", 1])))
    port.fail.assert_called_once_with(error)
