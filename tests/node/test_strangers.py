"""Nothing that a peer or a joiner says stops a node."""

import contextlib
import socket
from random import Random
from unittest.mock import Mock

import msgpack
import pytest
from attrs import astuple, evolve, fields
from twisted.internet.protocol import Protocol
from twisted.internet.testing import MemoryReactorClock

from paxos.consensus.ballot import Ballot
from paxos.consensus.membership import Member
from paxos.consensus.messages import Accept, ChangeRequest, Fetched, Forward, Prepare
from paxos.formats import peer
from paxos.formats.address import parse_address
from paxos.formats.frames import frame, pack
from paxos.formats.greeting import JOIN, LEARN, PROPOSE, Greeting
from paxos.formats.versions import NEWEST
from paxos.net.tcp import TcpNetwork
from paxos.tls import Credentials
from support.cluster import run_cli
from support.ports import free_address
from support.waiting import wait_until

ODD = (None, -1, 2**64 - 1, float("nan"), "", "text", b"\xc1", [], [[]], [1], {}, {"a": 1})


def say(node, greeting, *payloads):
    connection = socket.create_connection(parse_address(node.address), 5)
    with connection, contextlib.suppress(OSError):  # The node may hang up first.
        connection.sendall(b"".join(map(frame, (greeting.encode(), *payloads))))
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(65536):
            pass


def test_malformed_messages_and_members_cost_only_their_connection(cluster):
    leader, random, address = cluster.leader(), Random(1), free_address()
    cluster_id, target = cluster.status()["cluster_id"], cluster.members()[leader.name]["id"]
    stranger = Member("1234", "x", address, "full", False)
    voter = evolve(stranger, voting=True)
    payloads = [
        msgpack.packb([tag, *(random.choice(ODD) for _ in fields(kind))])
        for tag, kind in peer.KINDS.items()
        for _ in range(10)
    ]
    entries = (b"", b"\xc1", pack(["write"]), pack(["mark", 5]), pack(["register", b"short"]))
    entries += (pack(["due", ["a later verb"]]), pack(["a later entry"]))
    payloads += [peer.encode(Forward(((entry, 0),), True)) for entry in entries]
    unfit = [("1", "x", "nowhere"), ("1", "x\ny", address), ("1" * 5000, "x", address)]
    payloads += [
        peer.encode(ChangeRequest("admit", (*each, "full", False), True)) for each in unfit
    ]
    payloads += [peer.encode(ChangeRequest("admit", ("1", "x", address, "half", False), True))]

    slot = cluster.members()[leader.name]["applied"] + 1
    later = [pack([0.0, [entry], 0.0]) for entry in entries[-2:]]
    later.append(b"M" + pack([[astuple(voter)], [], NEWEST + 1]))
    lies = [Prepare(Ballot(2**63 - 1, "1234"), 1), Fetched(slot, (b"\xc1",))]
    for value in (b"\xc1", b"M", b"M" + pack([[], []]), pack([0.0, [b"\xc1"], 0.0]), *later):
        lies.append(Accept(Ballot(50, "1234"), slot, value, slot))
    lies.append(Accept(Ballot(50, "1234"), 2**40, b"", slot))
    lies.append(Accept(Ballot(50, "1234"), slot, b"M" + pack([[astuple(voter)], 7]), slot))
    payloads += map(peer.encode, lies)

    for payload in payloads:
        for purpose in (PROPOSE, LEARN):
            say(leader, Greeting(purpose, stranger, cluster_id, target), payload)
    for each in [*unfit, (target, "x", address)]:
        for purpose in (JOIN, PROPOSE):
            say(leader, Greeting(purpose, Member(*each), cluster_id, target))

    cluster.client().save("key", 1)
    assert all(node.running for node in cluster) and sorted(cluster.members()) == ["a", "b", "c"]


@pytest.mark.parametrize("address", ["under_score.invalid:1", "-.invalid:1", "no port"])
def test_an_address_that_cannot_be_dialled_fails_only_the_attempt(tmp_path, monkeypatch, address):
    monkeypatch.setattr(socket, "getaddrinfo", Mock(side_effect=socket.gaierror(socket.EAI_NONAME)))
    run_cli("certs", tmp_path / "tls", "--node=a=127.0.0.1")
    reasons, reactor = [], MemoryReactorClock()
    network = TcpNetwork(reactor, Credentials(str(tmp_path / "tls" / "a")), 1)
    network.connect(address, Protocol(), reasons.append)
    wait_until(lambda: reactor.advance(1) or reasons, "the attempt to fail")
    assert len(reasons) == 1
