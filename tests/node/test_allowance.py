"""A node fits its limits to what its process is allowed, and frees the places of the vanished."""

import contextlib
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from paxos import OutcomeUnknown, Unavailable, limits
from paxos.errors import StartError
from paxos.launch import TWISTD
from paxos.node.allowance import Allowance, cgroup_limits, fit_files, fit_memory
from support.namespaces import isolated
from support.ports import free_address, split
from support.raw import framed
from support.scripts import ROOT
from support.waiting import wait_until
from support.web import fetch


def limited(kind, most):
    limit = f"import resource; resource.setrlimit({kind}, ({most}, {most})); "
    return (*TWISTD[:-1], limit + TWISTD[-1])


@pytest.mark.parametrize("allowed", [80, 128, 256, 1024, 4096, 5000, 16_384])
def test_connections_never_take_all_the_files(allowed):
    fit = fit_files(Allowance(), allowed, 10, http=True, probes=True)
    connections = fit.clients + fit.handshakes + fit.http + fit.probes + 3 * fit.accepts
    assert connections + 20 <= allowed - 10 and fit.accepts
    assert bool(fit.shortages) == (fit.clients < limits.MAX_CONNECTIONS) == (allowed <= 4096)


@pytest.mark.parametrize("allowed", [80, 1024, 5000, 16_384])
def test_the_etcd_port_shares_the_files(allowed):
    fit = fit_files(Allowance(), allowed, 10, http=True, probes=True, etcd=True)
    connections = fit.clients + fit.handshakes + fit.http + fit.probes + fit.etcd + 4 * fit.accepts
    assert connections + 20 <= allowed - 10
    assert (f"{fit.etcd:,} etcd connections" in "".join(fit.shortages)) == (allowed <= 5000)


def test_too_few_files_are_named():
    with pytest.raises(StartError, match="ulimit -n"):
        fit_files(Allowance(), 40, 10, http=False, probes=False)


def test_buffers_fit_the_memory_of_the_control_group(tmp_path):
    for name, text in {
        "listing": "5:cpu:/x\n4:memory:/old\n0::/pod/box\n",
        "pod/box/memory.max": "max\n",
        "pod/memory.max": f"{512 << 20}\n",
        "memory/memory.limit_in_bytes": f"{4 << 30}\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_limits(tmp_path / "listing", tmp_path) == [4 << 30, 512 << 20]
    assert fit_memory(Allowance(), 4 << 30) == Allowance()
    assert fit_memory(Allowance(), 512 << 20).buffer_bytes == 64 << 20
    assert fit_memory(Allowance(), 1).buffer_bytes == limits.MAX_REPLY_BYTES


def test_a_crowd_cannot_keep_a_node_from_its_files_or_its_peers(make_cluster):
    cluster = make_cluster(1, start=False, http=True, twistd=limited(resource.RLIMIT_NOFILE, 128))
    node, probes = cluster["a"], free_address()
    node.options += ["--probes", probes]
    db = cluster.start().client()
    db.save("key", 0)
    with contextlib.ExitStack() as crowd:
        node.freeze()  # so that they all arrive in one turn
        hello = framed(["hello", 1])
        for address, words in [(node.address, hello), (node.address, b""), (node.http, b"")] * 150:
            crowd.enter_context(socket.create_connection(split(address))).sendall(words)
        for _ in range(150):
            crowd.enter_context(socket.create_connection(split(probes)))
        node.thaw()
        for _ in range(5):  # enough for a new file of the log
            db.save("key", bytes(4 * limits.MIB))
        node.http = probes
        assert fetch(node, "/health").status == 200
        cluster.join("b", wait=False)
        wait_until(lambda: [m["voting"] for m in db.status()["members"]] == [True] * 2, "a peer")
    assert "may open only 128 files" in node.log and "EMFILE" not in node.log


@pytest.mark.parametrize("gib", [1, 256])
def test_a_node_fits_its_address_space(make_cluster, gib):
    cluster = make_cluster(1, twistd=limited(resource.RLIMIT_AS, gib << 30))
    assert "short of address space" in cluster["a"].log
    db = cluster.client()
    db.save("key", bytes(limits.MAX_VALUE_BYTES))
    assert len(db.read("key").value) == limits.MAX_VALUE_BYTES


VANISHING = """
import subprocess
from pathlib import Path
from support.cluster import TWISTD, Cluster
from support.raw import RawClient
from support.waiting import wait_until

def ip(words):
    subprocess.run(["ip", *words.split()], check=True)

def welcomed(source):
    client = RawClient(cluster.addresses, hello=False, source=(source, 0))
    client.send(["hello", 1])
    return client.receive()[0] == "welcome" and client

lower = "import paxos.limits; vars(paxos.limits).update(MAX_CONNECTIONS=2, VANISHED_S=2); "
with Cluster(Path(), 1, twistd=(*TWISTD[:-1], lower + TWISTD[-1])).start() as cluster:
    idle, owed = (wait_until(lambda: welcomed("127.0.0.9")) for _ in range(2))
    assert not welcomed("127.0.0.1")
    # All that the node sends them from now on is lost, and one of them is owed an answer.
    ip("rule add pref 5 lookup local"), ip("rule del pref 0")
    ip("rule add pref 1 to 127.0.0.9 blackhole")
    owed.send(["admin", 1, "status", None])
    places = [wait_until(lambda: welcomed("127.0.0.1"), "a place") for _ in range(2)]
"""


def test_clients_that_vanish_lose_their_places(tmp_path):
    isolated('python -c "$PROGRAM"', tmp_path, PROGRAM=VANISHING, PYTHONPATH=str(ROOT / "tests"))


def test_a_state_that_outgrows_its_map_stops_no_node(make_cluster):
    cluster, value = make_cluster(1, twistd=limited(resource.RLIMIT_AS, 1 << 30)), bytes(limits.MIB)

    def fill(writer):
        db = cluster.client(timeout=2.0)
        with pytest.raises((Unavailable, OutcomeUnknown)):
            for number in range(100):
                db.transact(save={f"{writer}/{number}/{part}": value for part in range(4)})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fill, range(8)))
    wait_until(lambda: "address space for the state" in cluster["a"].log, "the warning")
    cluster["a"].kill()
    assert next(iter(cluster.start().client().list())).value == value
