"""Addresses that answer for different clusters."""

import asyncio
import itertools
import random

import pytest

from paxos import AsyncClient, Client, InvalidRequest, Unavailable
from paxos.client.core import Core
from paxos.client.identity import GRACE_S, RECHECK_S, Trust
from paxos.client.operation import Read
from paxos.formats.address import parse_addresses
from paxos.formats.frames import FrameReader, frame, pack, unpack
from paxos.sim.scheduler import Process, Scheduler
from support.cluster import run_cli

OURS, STRAY, RESTORED = ("ours", 0), ("stray", 0), ("restored", 7)
ORDERS = ["".join(order) for order in itertools.permutations("abc")]


class World:
    """Scripted nodes. Each is in a cluster, "dead" or "frozen", and a read gives its cluster."""

    def __init__(self, order, **nodes):
        self.nodes, self.links, self.reads = nodes, [], []
        self.scheduler = Scheduler()
        self.clock = Process(self.scheduler, "client")
        addresses = parse_addresses([f"{name}:1" for name in order])
        dial = Trust(5.0).guard(self.clock, lambda *arguments: Link(self, *arguments))
        self.core = Core(addresses, 5.0, self.clock, dial, random.Random(0))

    def become(self, **nodes):
        self.nodes |= nodes
        for link in list(self.links):
            if link.name in nodes:
                link.later(link.listener.lost, "reset")
        self.wait(0.01)

    def wait(self, for_s):
        self.scheduler.run(for_s)

    def read(self):
        outcome, began = [], self.scheduler.now
        self.core.submit(Read("?"), lambda error, result: outcome.append(error or result))
        assert self.scheduler.run(10, until=lambda: outcome)
        self.took_s = self.scheduler.now - began
        return outcome[0]


class Link:
    def __init__(self, world, address, listener):
        self.world, self.name, self.listener = world, address.host, listener
        world.links.append(self)
        if world.nodes[self.name] == "dead":
            self.later(listener.lost, "refused")
        else:
            self.later(listener.connected)

    def later(self, event, *arguments):
        self.world.clock.call_later(0.001, lambda: self in self.world.links and event(*arguments))

    def send(self, data):
        node, reader = self.world.nodes[self.name], FrameReader()
        reader.unread += data
        while node != "frozen" and (payload := reader.next(2**20)):
            match unpack(payload):
                case ["hello", 1]:
                    reply = ["welcome", 1]
                case ["admin", number, "status", None]:
                    status = {"cluster_id": node[0], "restored_at": node[1]}
                    reply = ["results", [[number, 0, status]]]
                case ["read", _, [[number, _]]]:
                    self.world.reads.append(node)
                    reply = ["results", [[number, 0, node[0]]]]
            self.later(self.listener.received, frame(pack(reply)))

    def close(self):
        if self in self.world.links:
            self.world.links.remove(self)


@pytest.mark.parametrize("c", [OURS, "dead", "frozen"])
@pytest.mark.parametrize("order", ORDERS)
def test_a_stray_node_is_named_at_first_use_until_it_rejoins(order, c):
    world = World(order, a=STRAY, b=OURS, c=c)
    for _ in range(4):
        error = world.read()
        assert isinstance(error, InvalidRequest)
        assert "a:1 for stray" in str(error) and "1 for ours" in str(error)
    world.become(b="dead", c="dead")
    assert "different clusters" in str(world.read()) and not world.reads
    world.become(a=OURS, b=OURS)
    assert world.read() == "ours"


@pytest.mark.parametrize("order", ORDERS)
def test_no_failover_leads_to_a_stray_node(order):
    world = World(order, a=OURS, b=OURS, c=OURS)
    assert world.read() == "ours"
    world.become(a=STRAY, b="dead", c="frozen")
    error = world.read()
    assert isinstance(error, Unavailable) and "a:1: the addresses answer for diff" in str(error)
    world.become(b=OURS, c=OURS)
    world.read()
    assert set(world.reads) == {OURS}


def test_addresses_that_were_down_at_first_are_asked_again():
    world = World("abc", a=STRAY, b="dead", c="dead")
    assert world.read() == "stray"
    world.become(b=OURS)
    world.wait(2 * RECHECK_S)
    assert isinstance(world.read(), InvalidRequest)


@pytest.mark.parametrize(
    "new", [(RESTORED, "dead", "frozen"), (RESTORED,) * 3, (STRAY, STRAY, "dead")]
)
@pytest.mark.parametrize("order", ORDERS)
def test_a_cluster_that_replaces_the_old_one_is_followed(order, new):
    world = World(order, a=OURS, b=OURS, c=OURS)
    assert world.read() == "ours"
    world.become(**dict(zip("abc", new, strict=True)))
    assert world.read() == new[0][0]


@pytest.mark.parametrize(("c", "delay_s"), [(OURS, 0), ("dead", 0), ("frozen", GRACE_S + 0.02)])
def test_a_silent_address_delays_only_the_first_call_and_only_a_little(c, delay_s):
    world = World("abc", a=OURS, b=OURS, c=c)
    assert world.read() == "ours" and world.took_s < 0.01 + delay_s
    world.become(a="dead")
    assert world.read() == "ours" and world.took_s < 0.01
    world.wait(2 * RECHECK_S)
    assert len(world.links) == 1
    world.core.close()
    assert not world.links


def test_real_clusters_are_told_apart_and_a_restored_one_is_followed(make_cluster, tmp_path):
    old, stray = make_cluster(1), make_cluster(1)
    addresses = [old.addresses, stray.addresses]
    with Client(addresses) as db, pytest.raises(InvalidRequest, match=f"{stray.addresses} for"):
        db.save("k", 1)

    async def read():
        async with AsyncClient(addresses[::-1]) as db:
            await db.read("k")

    with pytest.raises(InvalidRequest, match=f"{old.addresses} for"):
        asyncio.run(read())

    stray["a"].wipe()
    with Client(addresses, timeout=20) as db:
        db.save("k", "backed up")
        old.cli("backup", tmp_path / "backup")
        old["a"].kill()
        run_cli("restore", tmp_path / "backup", "--data-dir", stray["a"].data_dir)
        stray.start()
        assert db.read("k").value == "backed up" and db.save("k", "anew")
