import socket
from unittest.mock import Mock

import pytest
from twisted.internet import tcp
from twisted.internet.testing import MemoryReactor, StringTransport

from paxos.formats.frames import frame
from paxos.net.framing import FramedProtocol


class Recorder(FramedProtocol):
    def __init__(self, then=lambda: None):
        super().__init__()
        self.frames, self.then, self.drains = [], then, 0

    def frame_received(self, payload):
        self.frames.append(payload)
        self.then()

    def drained(self):
        self.drains += 1


def test_a_successor_gets_the_rest_of_the_stream():
    second = Recorder()
    first = Recorder(lambda: first.hand_to(second, b"a"))
    first.makeConnection(StringTransport())
    first.dataReceived(frame(b"a") + frame(b"b") + frame(b"cc")[:-1])
    first.dataReceived(b"c")
    first.connectionLost()
    assert (first.frames, second.frames, second.closed) == ([b"a"], [b"a", b"b", b"cc"], True)


def test_a_pause_holds_back_frames_that_have_already_arrived():
    protocol = Recorder(lambda: protocol.pause_reading())
    protocol.makeConnection(StringTransport())
    protocol.dataReceived(frame(b"a") + frame(b"b"))
    assert protocol.frames == [b"a"]
    protocol.resume_reading()
    assert protocol.frames == [b"a", b"b"]


def test_a_transport_that_is_gone_is_left_alone():
    protocol, transport = Recorder(), Mock()
    protocol.makeConnection(transport)
    protocol.connectionLost()
    protocol.abort()
    transport.abortConnection.assert_not_called()


@pytest.mark.timeout(20)
def test_direct_and_buffered_writes_keep_their_order():
    """This also shows that Twisted still keeps its buffer where `backlog_bytes` looks."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        far = socket.create_connection(listener.getsockname())
        near, _ = listener.accept()
    with far, near:
        protocol = Recorder()
        transport = tcp.Connection(near, protocol, MemoryReactor())
        transport.connected = True
        protocol.makeConnection(transport)
        protocol.send_frame(b"at once")
        assert far.recv(100) == frame(b"at once") and not protocol.backlog_bytes
        protocol.send_frame(bytes(20_000_000))
        received = bytearray(far.recv(2**20))
        backlog = protocol.backlog_bytes
        protocol.send_frame(b"last")
        assert protocol.backlog_bytes == backlog + 8 > 8
        expected = frame(bytes(20_000_000)) + frame(b"last")
        while len(received) < len(expected):
            transport.doWrite()
            received += far.recv(2**20)
        assert (received == expected, protocol.backlog_bytes, protocol.drains) == (True, 0, 1)
