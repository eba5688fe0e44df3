"""Who gets through the port, with real daemons and the commands of docs/security.md."""

import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import msgpack
import pytest
from click.testing import CliRunner

from paxos import Client, Forbidden, PaxosError, Unavailable
from paxos.cli.certs import certs
from paxos.consensus.membership import Member
from paxos.formats.address import parse_address
from paxos.formats.frames import frame
from paxos.formats.greeting import ASK, Greeting
from paxos.tls import Credentials, Permit, TLSError
from support.cluster import Cluster
from support.waiting import wait_until

GUIDE = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
MAKE, START, USE, *_, OPENSSL = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)


def make(folder, *options, status=0):
    result = CliRunner().invoke(certs, [str(folder), *options], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    make(folder)
    make(folder, "--client", "writer=writer", "--client", "reader=reader")
    return folder


@pytest.fixture(scope="module")
def secured(tmp_path_factory, tls):
    with Cluster(
        tmp_path_factory.mktemp("cluster"),
        node_options={name: ["--tls-dir", tls / name] for name in "abc"},
        client_options={"tls_dir": tls / "admin"},
    ) as cluster:
        yield cluster.start()


def connect(node, context):
    address = parse_address(node.address)
    connection = socket.create_connection(address, timeout=20)
    return context.wrap_socket(connection, server_hostname=address.host)


def greet(node, context):
    with connect(node, context) as connection:
        connection.sendall(frame(Greeting(ASK, Member("1", "x", "127.0.0.1:1")).encode()))
        reply = connection.makefile("rb")
        length = int.from_bytes(reply.read(4))
        if not length:
            raise ConnectionResetError
        return msgpack.unpackb(reply.read(length))


def test_large_values_cross_secured_links(secured):
    value = os.urandom(3 * 2**20)
    secured.client().save("large", value)
    assert all(secured.client(node).read("large").value == value for node in secured)


@pytest.mark.parametrize("holder", ["admin", "writer", "reader"])
def test_only_a_node_speaks_as_a_peer(secured, tls, holder):
    assert greet(secured["a"], Credentials(tls / "b").client_context())[0] == "peer"
    reply = greet(secured["a"], Credentials(tls / holder).client_context())
    assert reply[:2] == ["error", Forbidden.code]


def test_no_certificate_a_foreign_one_and_plain_text_are_shut_out(secured, tls, tmp_path):
    context = ssl.create_default_context(cafile=tls / "a" / "ca.pem")
    with pytest.raises(OSError):
        greet(secured["a"], context)
    make(tmp_path)
    context.load_cert_chain(tmp_path / "b" / "cert.pem", tmp_path / "b" / "key.pem")
    with pytest.raises(OSError):
        greet(secured["a"], context)
    with Client(secured.addresses, timeout=0.3) as db, pytest.raises(Unavailable):
        db.save("key", 1)
    assert secured.client().save("key", 1)


def test_a_node_does_not_dial_a_host_that_the_certificate_lacks(tls, make_cluster):
    make(tls, "--node", "elsewhere=other.example")
    folders = {"a": tls / "a", "b": tls / "elsewhere"}
    options = {name: ["--tls-dir", folder] for name, folder in folders.items()}
    a, b = make_cluster(2, start=False, node_options=options)
    a.start()
    b.start()
    wait_until(lambda: "Waiting for" in a.log, "a complaint")
    assert "certificate" in a.log and "Formed" not in a.log + b.log
    wait_until(lambda: "does not list this node's host" in b.log, "a warning at the start")


def test_a_renewal_needs_no_restart_and_a_broken_one_does_no_harm(secured, tls):
    def serial():
        with connect(secured["a"], Credentials(tls / "admin").client_context()) as connection:
            return connection.getpeercert()["serialNumber"]

    old = serial()
    shutil.copy(tls / "b" / "cert.pem", tls / "a" / "cert.pem")
    assert serial() == old
    (tls / "a" / "cert.pem").write_text("-----BEGIN")
    assert serial() == old
    make(tls, "--node", "a=127.0.0.1")
    assert serial() != old


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
def test_certificates_made_with_openssl(secured, tls, tmp_path):
    shutil.copy(tls / "authority" / "ca.pem", tmp_path)
    shutil.copy(tls / "authority" / "key.pem", tmp_path / "ca-key.pem")
    secured.client().save("shop/a", 1)
    subprocess.run(OPENSSL, shell=True, cwd=tmp_path, check=True, capture_output=True)
    db = secured.client(tls_dir=tmp_path)
    assert db.read("shop/a").value == 1
    with pytest.raises(Forbidden):
        db.read("other")

    roleless = OPENSSL.replace("paxos:reader", "other:reader")
    subprocess.run(roleless, shell=True, cwd=tmp_path, check=True, capture_output=True)
    with pytest.raises(PaxosError, match="exactly one role"):
        secured.client(tls_dir=tmp_path, timeout=1.0).read("shop/a")


def test_a_client_certificate_does_not_start_a_node(tls):
    Credentials(tls / "b").check_node()
    with pytest.raises(TLSError, match="role admin"):
        Credentials(tls / "admin").check_node()


@pytest.mark.parametrize("prefix", ["", "shop/", "a:b c%2F", "ключ/"])
def test_a_prefix_comes_back_exactly(prefix):
    permit = Permit("reader", prefix)
    assert permit.uri.isascii() and Permit.from_uris(["https://x", permit.uri]) == permit


@pytest.mark.parametrize(
    "options",
    [
        ["--client", "x=root"],
        ["--client", "x=node"],
        ["--client", "x=admin:shop/"],
        ["--client", "x=writer:"],
        ["--client", "../x=admin"],
        ["--client", "authority=admin"],
        ["--node", "a"],
        ["--node", "a=host:7401"],
        ["--node", "a=host", "--client", "a=admin"],
    ],
)
def test_a_wrong_request_makes_nothing(tmp_path, options):
    make(tmp_path / "tls", *options, status=2)
    assert not list(tmp_path.iterdir())


def test_keys_are_private(tls):
    assert {path.stat().st_mode & 0o777 for path in tls.glob("*/key.pem")} == {0o600}


# In namespaces of its own, so that nothing reaches the machine's network or outlives the test.
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child"]
THREE_MACHINES = """
mount -t tmpfs none /run
ip link add switch type bridge; ip addr add 10.0.0.9/24 dev switch; ip link set switch up
eval "$MAKE"
for host in a:1 b:2 c:3; do
    export NAME=${host%:*}
    ip netns add $NAME
    ip link add to-$NAME type veth peer name eth0 netns $NAME
    ip link set to-$NAME master switch up
    ip -n $NAME addr add 10.0.0.${host#*:}/24 dev eth0; ip -n $NAME link set eth0 up
    nsenter --net=/run/netns/$NAME sh -ec "$START"
done
eval "$USE"
ip link set to-a down
paxos save shop/greeting ' again' --timeout 20 >/dev/null
ip link set to-a up
paxos read shop/greeting --nodes 10.0.0.1:7401 --timeout 20
"""


def test_three_machines_as_the_guide_says(tmp_path):
    probe = "mount -t tmpfs none /run && ip netns add x && ip link add type bridge"
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "sh", "-c", probe]).returncode:
        pytest.skip("needs network namespaces")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        [*ISOLATED, "sh", "-ec", THREE_MACHINES],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "MAKE": MAKE, "START": START, "USE": USE},
        capture_output=True,
        text=True,
        timeout=100,
    )
    logs = [log.read_text() for log in tmp_path.glob("*.log")]
    assert result.stdout.endswith("hello again"), (result, logs)
