"""Past a limit comes a refusal or back-pressure, and other clients carry on."""

import contextlib
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgpack import packb

from paxos import Unavailable, limits
from support.raw import RawClient, framed
from support.waiting import wait_until

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def private_bytes(node):
    status = Path(f"/proc/{node.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) * 1024


@pytest.fixture
def lowered(make_cluster):
    """A cluster of one whose limits are small enough to reach."""

    def start(**changes):
        code = (
            f"from paxos import limits; vars(limits).update({changes}); "
            "from twisted.scripts.twistd import run; run()"
        )
        return make_cluster(1, twistd=(sys.executable, "-c", code))

    return start


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda node: stack.enter_context(RawClient(node.address))


def test_connections_and_long_polls(lowered, connect):
    cluster = lowered(MAX_CONNECTIONS=2, MAX_POLLS=3)
    first, second = connect(cluster["a"]), connect(cluster["a"])
    with pytest.raises(Unavailable, match="limit of 2 clients"):
        cluster.client(timeout=0.5).status()
    polls = ["read", "current", [[n, ["watch", "w/", 0]] for n in range(1, 5)]]
    first.send(polls)
    assert first.results(1) == {4: (2, "the node has its limit of 3 watchers and other waiters")}
    first.close()
    assert cluster.client().save("other", 1)
    second.send(polls)
    assert second.results(1).keys() == {4}


def test_clients_that_stall_are_dropped(lowered, connect):
    cluster = lowered(STALLED_CLIENT_S=0.3)
    node, db = cluster["a"], cluster.client()
    db.save("large", bytes(1_000_000))
    idle, deaf, halting = connect(node), connect(node), connect(node)
    deaf.send(["read", "stale", [[n, ["read", "large"]] for n in range(1, 100)]])
    halting.socket.sendall(framed(["admin", 1, "status", None])[:-1])
    wait_until(lambda: node.log.count("Dropped a client: it stopped") == 2, "both to be dropped")
    assert idle.admin("status")[0] == 0


def test_writers_take_turns_for_room(lowered, connect):
    cluster = lowered(MAX_NODE_REQUESTS=1, MAX_CONNECTION_REQUESTS=1)
    writers = [connect(cluster["a"]) for _ in range(6)]
    for writer in writers:
        writer.register()
    for writer in writers:
        frames = [["write", writer.id, 1, [[n, ["save", "k", b"\1"]]]] for n in range(1, 31)]
        writer.socket.sendall(b"".join(map(framed, frames)))
    writers.pop(2).close()
    revisions = [revision for each in writers for _, revision in each.results(30).values()]
    assert len(set(revisions)) == 150


@needs_proc
def test_clients_that_never_read_cost_bounded_memory(lowered, connect):
    cluster = lowered(MAX_NODE_BUFFER_BYTES=32 * limits.MIB)
    node, db = cluster["a"], cluster.client()
    db.save("large", bytes(7_000_000))
    before = private_bytes(node)
    deaf = [connect(node) for _ in range(40)]
    for client in deaf:  # 7 GB each
        client.send(["read", "current", [[n, ["read", "large"]] for n in range(1, 1001)]])
    wait_until(lambda: node.log.count("buffers for clients are full") >= 20, "most to be dropped")
    assert db.save("small", 1) and len(db.read("large").value) == 7_000_000
    assert private_bytes(node) - before < 200 * limits.MIB


def test_a_slow_reader_gets_every_answer(shared_cluster, connect):
    db, slow = shared_cluster.client(), connect(shared_cluster["a"])
    db.save("page", bytes(100_000))
    for first in range(1, 600, 100):
        slow.send(["read", "current", [[n, ["read", "page"]] for n in range(first, first + 100)]])
    assert db.save("meanwhile", 1)
    assert {code for code, _ in slow.results(600).values()} == {0}


@needs_proc
def test_a_flood_is_slowed_down_and_unseats_nobody(make_cluster, connect):
    # Slower timers than the default, because tests share their processors.
    cluster = make_cluster(options=["--time-scale", "3"])
    ballot = cluster.status()["ballot"]
    clients = [connect(node) for node in cluster for _ in range(8)]
    before = max(map(private_bytes, cluster))
    count, value = 4000, packb(bytes(100))

    def flood(client):
        client.register()
        frames = []
        for first in range(1, 2 * count, 2000):
            saves = [[first + n, ["save", f"k{n}", value]] for n in range(1000)]
            reads = [[first + 1000 + n, ["read", f"k{n}"]] for n in range(1000)]
            frames += [["write", client.id, 1, saves], ["read", "current", reads]]
        sending = pool.submit(client.socket.sendall, b"".join(map(framed, frames)))
        results = client.results(2 * count)
        sending.result()
        return sum(code == 0 and type(result) is int for code, result in results.values())

    with ThreadPoolExecutor(2 * len(clients)) as pool:
        assert list(pool.map(flood, clients)) == [count] * len(clients)
    assert cluster.status()["ballot"] == ballot
    assert max(map(private_bytes, cluster)) - before < 200 * limits.MIB


def test_the_page_states_the_limits_truly():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    rows = re.findall(r"\| ([\d,.]+) ?(KiB|MiB|)[^|]*\| `(\w+)` \|", page)
    units = {"": 1, "KiB": limits.KIB, "MiB": limits.MIB}
    stated = {name: float(number.replace(",", "")) * units[unit] for number, unit, name in rows}
    assert stated == {name: getattr(limits, name) for name in stated}
    assert len(stated) == len(re.findall(r"`[A-Z_]+`", page)) > 30
