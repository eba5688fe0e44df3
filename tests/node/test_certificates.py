"""Certificates over time: expiry, renewals that do not fit, revocation and a new authority."""

import asyncio
import http.client
import ipaddress
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from cryptography import x509

from paxos import AsyncClient, Forbidden, PaxosError, Unavailable, authority
from paxos.authority import Authority
from paxos.cli.certs import certs
from paxos.tls import Credentials, Permit, TLSError
from support.cluster import run_cli
from support.ports import split
from support.waiting import wait_until
from support.web import fetch, opened

GUIDE = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
*_, REVOKE, TRUST_BOTH, TRUST_NEW, _ = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
NODES = [f"--node={name}=127.0.0.1" for name in "abc"]
CLIENTS = ["--client=ops=admin", "--client=shop=writer"]
LOOPBACK = [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]


def make(folder, *options, status=0):
    result = CliRunner().invoke(certs, [str(folder), *options], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def follow(script, tls):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=tls.parent, env={"PATH": path}, check=True)


@pytest.fixture
def tls(tmp_path):
    make(tmp_path / "tls", *NODES, *CLIENTS)
    return tmp_path / "tls"


@pytest.fixture
def start(tls, make_cluster):
    return lambda size: make_cluster(
        size,
        http=True,
        node_options={name: ["--tls-dir", tls / name] for name in "abc"},
        client_options={"tls_dir": tls / "ops"},
    )


def test_expiry_and_a_renewal_that_does_not_fit_show_in_the_log_health_and_metrics(tls, start):
    node, issuer = start(1)["a"], Authority(tls / "authority")
    trusting = ssl.create_default_context()
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    trusting.load_cert_chain(tls / "ops" / "cert.pem", tls / "ops" / "key.pem")

    def metric(name):
        text = fetch(node, "/metrics", context=trusting).body.decode()
        return float(re.search(rf"^paxos_certificate_{name} (.*)", text, re.MULTILINE)[1])

    assert "expire" not in node.log
    make(tls, "--node=a=elsewhere.test")
    wait_until(lambda: "does not list this node's host" in node.log, "a complaint")
    assert metric("files_refused") == 1

    expiry = issuer.issue(tls / "a", Permit("node"), LOOPBACK, 3 / 86400).not_valid_after_utc
    assert metric('expiry_timestamp_seconds{certificate="node"}') == expiry.timestamp()
    assert metric("files_refused") == 0
    wait_until(lambda: "node certificate expired on" in node.log, "expiry")
    assert node.log.count("The node certificate expires on") == 1
    assert "expired" in fetch(node, "/health", context=trusting).json["error"]

    make(tls, "--node=a=127.0.0.1")
    make(tls, "--client=shop=writer", "--days=5")
    shop = Credentials(tls / "shop").client_context()
    assert [fetch(node, "/health", context=shop).status for _ in range(2)] == [200, 200]
    wait_until(lambda: node.log.count("'CN=shop', who has connected, expires") == 1, "a warning")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda tls: shutil.copy(tls / "b" / "cert.pem", tls / "a"), "KEY_VALUES_MISMATCH"),
        (lambda tls: (tls / "a" / "ca.pem").write_text("-----BEGIN"), "ca.pem"),
        (lambda tls: (tls / "a" / "key.pem").unlink(), "key.pem"),
        (lambda tls: (tls / "a" / "revoked.pem").write_text("shop"), "revoked.pem"),
        (lambda tls: (tls / "a" / "revoked.pem").write_text(" " * 2**21), "1,048,576"),
        (lambda tls: make(tls, "--client=a=admin"), "role"),
        (
            lambda tls: Authority(tls / "authority").issue(
                tls / "a", Permit("node"), LOOPBACK, -0.5
            ),
            "expired",
        ),
        (
            lambda tls: Authority(tls / "x") and shutil.copy(tls / "x" / "ca.pem", tls / "a"),
            "no authority",
        ),
    ],
)
def test_files_that_do_not_fit_are_reported_once_and_not_used(tls, caplog, spoil, cause):
    credentials = Credentials(tls / "a")
    credentials.check_node("127.0.0.1")
    before = credentials.client_context()
    spoil(tls)
    credentials.client_options("a-new-peer.test")
    assert credentials.client_context() is before
    [complaint] = caplog.messages
    assert cause in complaint


def test_a_revoked_client_loses_its_connections_and_every_renewal(tls, start, tmp_path):
    cluster = start(1)
    node, earlier = cluster["a"], shutil.copytree(tls / "shop", tmp_path / "earlier")
    make(tls, "--client=shop=writer")
    ops, shop = cluster.client(), cluster.client(tls_dir=earlier, timeout=1.0)
    shop.save("k", 1)
    context = Credentials(earlier).client_context()
    with opened(node, "/docs/k?watch", context=context) as watch:
        follow(REVOKE, tls)
        with pytest.raises((OSError, http.client.IncompleteRead)):
            watch.read()
    with pytest.raises(PaxosError):
        shop.read("k")
    with pytest.raises(Forbidden, match="revoked"):
        cluster.client(tls_dir=earlier).read("k")
    assert "revoked" in fetch(node, "/docs/k", context=context).json["error"]
    assert "Ended open connections" in node.log

    assert "a new key" in make(tls, "--client=shop=writer")
    assert cluster.client(tls_dir=tls / "shop").save("k", 2) == ops.read("k").revision
    (tls / "a" / "revoked.pem").write_text("")
    assert fetch(node, "/docs/k", context=context).status == 403
    (tls / "a" / "revoked.pem").unlink()
    assert fetch(node, "/docs/k", context=context).status == 200


def test_a_resumed_session_is_checked_like_any_other(tls, start):
    node, context, session = start(1)["a"], Credentials(tls / "shop").client_context(), None
    for status in b"200", b"200", b"403":
        if status == b"403":
            make(tls, "--revoke=shop")
        raw = socket.create_connection(split(node.http), 20)
        with context.wrap_socket(raw, server_hostname="127.0.0.1", session=session) as secure:
            secure.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            assert secure.recv(12).endswith(status)
            session = secure.session


def test_a_revoked_node_is_cut_off_by_peers_and_clients_until_it_has_a_new_key(tls, start):
    cluster = start(3)
    a, _, c = cluster
    make(tls, "--revoke", str(tls / "c" / "cert.pem"))
    with pytest.raises(TLSError, match="revoked"):
        Credentials(tls / "c").check_node()
    (tls / "c" / "revoked.pem").unlink()  # Whoever stole its key would not obey the list.
    wait_until(lambda: not cluster.members(a)["c"]["reachable"], "c to be cut off")
    wait_until(lambda: cluster.client(a).save("k", "secret"), "a write")
    unaware = cluster.client(c, tls_dir=tls / "c")
    with pytest.raises(PaxosError, match="no document"):
        unaware.read("k", consistency="stale")

    async def read():
        async with AsyncClient(c.address, tls_dir=tls / "ops", timeout=0.5) as db:
            await db.status()

    for call in cluster.client(c, timeout=0.5).status, lambda: asyncio.run(read()):
        with pytest.raises(Unavailable, match="revoked"):
            call()
    make(tls, "--node=c=127.0.0.1")
    assert wait_until(lambda: cluster.client(c).read("k")).value == "secret"
    assert not any("Traceback" in node.log for node in cluster)


def test_a_twisted_client_sends_nothing_to_a_revoked_node(tls):
    from twisted.internet.protocol import Factory
    from twisted.internet.task import Clock
    from twisted.internet.testing import AccumulatingProtocol
    from twisted.protocols.tls import TLSMemoryBIOFactory
    from twisted.test.iosim import connect, makeFakeClient, makeFakeServer

    def heard():
        clock, inner = Clock(), Factory.forProtocol(AccumulatingProtocol)
        inner.protocolConnectionMade = None
        server, client = (
            TLSMemoryBIOFactory(options, is_client, inner, clock).buildProtocol(None)
            for options, is_client in [
                (Credentials(tls / "a").server_options(), False),
                (Credentials(tls / "ops").client_options("127.0.0.1"), True),
            ]
        )
        listener, caller = server.wrappedProtocol, client.wrappedProtocol
        pump = connect(server, makeFakeServer(server), client, makeFakeClient(client), greet=False)
        client.write(b"secret")
        clock.advance(1)
        pump.flush()
        return listener.data, str(caller.closedReason)

    assert heard()[0] == b"secret"
    make(tls, "--revoke=a")
    data, reason = heard()
    assert data == b"" and "revoked" in reason


def test_the_authority_changes_as_the_guide_says_while_the_cluster_serves(tls, start, tmp_path):
    cluster = start(3)
    follow(TRUST_BOTH, tls)
    old = shutil.copytree(tls / "shop", tmp_path / "old")
    left_behind = [cluster.client(node, tls_dir=old, timeout=1.0) for node in cluster]
    for holders in NODES, [*CLIENTS, "--client=late=reader"]:
        assert "another authority" in make(tls, *holders)
        assert wait_until(lambda: all(db.save("k", 1) for db in [cluster.client(), *left_behind]))
    assert (tls / "late" / "ca.pem").read_text().count("BEGIN") == 2
    follow(TRUST_NEW, tls)
    wait_until(lambda: all("no longer in ca.pem" in node.log for node in cluster), "hanging up")
    with pytest.raises(Unavailable):
        left_behind[0].read("k")
    for node in cluster:
        assert cluster.client(node).save("k", 3)
    assert "another authority" not in make(tls, *NODES)


def test_an_authority_that_nobody_added_replaces_the_old_one(tls):
    shutil.rmtree(tls / "authority")
    make(tls, *NODES)
    assert (tls / "a" / "ca.pem").read_text() == (tls / "authority" / "ca.pem").read_text()


def test_no_certificate_is_said_to_outlast_its_authority(tmp_path, monkeypatch):
    monkeypatch.setattr(authority, "AUTHORITY_DAYS", 10)
    assert "when the authority expires" in make(tmp_path / "soon", *CLIENTS)
    monkeypatch.setattr(authority, "AUTHORITY_DAYS", -0.5)
    assert "authority expired" in make(tmp_path / "past", *CLIENTS, status=1)


@pytest.mark.parametrize("name", ["nobody", "authority", "{}/a/ca.pem", "{}/a/key.pem"])
def test_only_a_holder_is_revoked(tls, name):
    make(tls, "--revoke=shop", "--revoke", name.format(tls), status=2)
    assert not list(tls.glob("*/revoked.pem"))


def test_revocations_add_up_and_reach_new_holders(tls):
    for options in ["--revoke=shop"], ["--revoke=ops", "--revoke=shop"], ["--client=new=reader"]:
        make(tls, *options)
    assert (tls / "new" / "revoked.pem").read_text().count("BEGIN") == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_root_writes_files_that_the_folders_owner_can_read(tmp_path):
    run_cli("certs", tmp_path / "tls", "--node=a=127.0.0.1")
    os.chown(tmp_path / "tls" / "a", 1000, 1000)
    run_cli("certs", tmp_path / "tls", "--node=a=127.0.0.1")
    assert (tmp_path / "tls" / "a" / "cert.pem").stat().st_uid == 1000
