"""Real daemons find their cluster, and never make a second one by mistake."""

import shutil
import socket
from urllib.request import urlopen

import attrs
import msgpack
import pytest

from paxos import Unavailable
from paxos.consensus.membership import Member
from paxos.formats.address import parse_address
from paxos.formats.frames import frame
from paxos.formats.greeting import ASK, PROPOSE, VERSION, Greeting, NodeInfo
from support.ports import free_address
from support.waiting import wait_until

VISITOR = Member("0123", "visitor", "127.0.0.1:1")


def exchange(node, payload):
    """The one frame that a node sends before it hangs up."""
    with socket.create_connection(parse_address(node.address), timeout=20) as connection:
        connection.sendall(frame(payload))
        return connection.makefile("rb").read()[4:]


def info(node):
    def ask():
        try:
            return NodeInfo.decode(exchange(node, Greeting(ASK, VISITOR).encode()))
        except ConnectionError:
            return None

    return wait_until(ask, f"{node} to answer")


def wait_for_log(node, text):
    wait_until(lambda: text in node.log, f"{node} to log {text!r}")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_greeting_must_match_version_cluster_and_identity(shared_cluster):
    a = shared_cluster["a"]
    known = info(a)
    right = Greeting(PROPOSE, VISITOR, known.cluster_id, known.member.id, "a")
    for payload, cause in [
        (attrs.evolve(right, cluster_id="other").encode(), "another cluster"),
        (attrs.evolve(right, target_id="former").encode(), "another identity"),
        (attrs.evolve(right, member=known.member).encode(), "copied"),
        (msgpack.packb(["peer", 99]), "wire versions differ"),
        (msgpack.packb(["peer", VERSION, "x", {"member": 3}]), "not the greeting"),
        (
            msgpack.packb(["peer", VERSION, "x", {"member": attrs.asdict(VISITOR)}]),
            "not the greeting",
        ),
    ]:
        assert cause in NodeInfo.decode(exchange(a, payload)).refusal
    for payload in (b"\xc1", msgpack.packb(7), b""):
        assert msgpack.unpackb(exchange(a, payload))[0] == "error"
    assert shared_cluster.client(a).save("after", 1)


def test_founders_wait_for_all_and_say_who_disagrees(make_cluster):
    cluster = make_cluster(start=False)
    a, b, c = cluster
    usual, c.options = c.options, ["--cluster", f"a={a.address},c={c.address}"]
    for node in cluster:
        node.start()
    wait_for_log(a, "its --cluster names other nodes")
    assert info(a).founders is None and info(b).founders is None
    with pytest.raises(Unavailable):
        cluster.client(timeout=0.3).save("key", 1)
    c.kill()
    c.options = usual
    cluster.start()
    assert len({info(node).cluster_id for node in cluster}) == 1
    assert cluster.client().save("key", 1)


def test_a_sole_founder_must_give_up_its_line_before_its_loss_can_be_survived(make_cluster):
    cluster = make_cluster(1)
    a = cluster["a"]
    founding = list(a.options)
    cluster.client().save("key", "kept")
    b, c = cluster.join("b"), cluster.join("c", wait=False)
    for node in (a, c):
        wait_for_log(node, f"restart a with `--join {b.address} --listen {a.address}`")
    cluster.rejoin(a)

    a.stop()
    joining, a.options = a.options, founding
    a.start()
    assert a.wait(30) == 1 and "in place of --cluster" in a.log.splitlines()[-1]

    before, a.options = info(b), joining
    for node in cluster:
        node.kill()
    a.wipe()
    a.start()
    wait_for_log(a, f"Waiting for {b.address}")
    cluster.start()
    assert info(a).cluster_id == before.cluster_id
    assert cluster.client(a).read("key").value == "kept"


def test_a_folder_of_another_cluster_stops_the_node(shared_cluster, cluster):
    a = cluster["a"]
    a.wipe()
    shared_cluster["a"].stop()
    shutil.move(shared_cluster["a"].data_dir, a.data_dir)
    try:
        a.start()
        assert a.wait(30) == 1 and "belongs to another cluster" in a.log
        assert cluster.client().save("key", 1)
    finally:
        a.kill()
        shutil.move(a.data_dir, shared_cluster["a"].data_dir)
        shared_cluster.start()


def test_damage_is_set_aside_only_once_a_majority_runs(cluster):
    a, b, _ = cluster
    cluster.client().save("key", "kept")
    a.kill()
    b.kill()
    flip(a.data_dir / "identity")
    a.start()
    wait_for_log(a, f"Waiting for {b.address}")
    assert "is damaged" in a.log and not list(a.data_dir.glob("damaged-*"))
    cluster.start()
    assert (a.data_dir / "damaged-1" / "identity").exists()
    assert cluster.client(a).read("key").value == "kept"


def test_damage_met_while_serving_is_never_served(make_cluster):
    cluster = make_cluster(http=True)
    a, value = cluster["a"], b"a value that is easy to find" * 4
    db = cluster.client()
    db.save("key", value)

    def checkpointed():
        db.save("filler", bytes(2**20))
        return [path for path in a.data_dir.glob("state*") if value in path.read_bytes()]

    (path,) = wait_until(checkpointed, "a checkpoint")
    a.stop()
    with path.open("r+b") as file:
        data = file.read()
        file.seek(0)
        file.write(data.replace(value, value.upper()))
    a.start()
    assert cluster.client(a).read("key").value == value
    assert "is damaged" in a.log and (a.data_dir / "damaged-1").exists()
    with urlopen(f"http://{a.http}/docs/key", timeout=20) as response:
        assert response.read() == value


def test_the_last_copy_stays_where_it_is(make_cluster):
    (a,) = make_cluster(1)
    a.kill()
    flip(a.data_dir / "identity")
    a.start()
    assert a.wait(30) == 1 and "restore a backup" in a.log
    assert not list(a.data_dir.glob("damaged-*"))


def test_a_whole_cluster_moves_twice_and_once_to_ipv6(cluster):
    cluster.client().save("key", "kept")
    for host in ("[::1]" if has_ipv6_loopback() else "localhost", "127.0.0.1"):
        for node in cluster:
            node.kill()
            node.address = free_address().replace("127.0.0.1", host)
        line = ",".join(f"{node.name}={node.address}" for node in cluster)
        for node in cluster:
            node.options = ["--cluster", line]
        cluster.start()
        wait_until(
            lambda: all(cluster.members()[n.name]["address"] == n.address for n in cluster),
            "the new addresses to be recorded",
        )
        assert cluster.client().read("key").value == "kept"


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True
