"""Real etcdctl, which is etcd's own Go client, against real daemons."""

import json
import ssl
from types import SimpleNamespace

import pytest

from paxos import limits
from support.cluster import Cluster, run_cli
from support.programs import Etcdctl, move_in, needs, real_etcd, secure_cluster
from support.waiting import wait_until
from support.web import fetch

pytestmark = needs("etcdctl")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), etcd=True) as cluster:
        yield cluster.start()


@pytest.fixture
def etcdctl(nodes):
    return Etcdctl(*(node.etcd for node in nodes))


def lines(process, count):
    return [process.stdout.readline().strip() for _ in range(count)]


def test_each_node_names_them_all(nodes, etcdctl):
    for node in nodes:
        members = json.loads(Etcdctl(node.etcd)("member", "list", "-w", "json"))["members"]
        urls = {member["name"]: member["clientURLs"] for member in members}
        assert urls == {each.name: [f"http://{each.etcd}"] for each in nodes}
    statuses = json.loads(etcdctl("endpoint", "status", "--cluster", "-w", "json"))
    assert len(statuses) == 3 and len({each["Status"]["leader"] for each in statuses}) == 1
    etcdctl("endpoint", "health")


def test_keys_are_the_documents(nodes, etcdctl):
    db, large = nodes.client(), "x" * limits.MIB
    etcdctl("put", "keys/large", input=large)
    assert db.read("keys/large").value == large
    first = db.save("keys/small", "one")
    script = 'value("keys/small") = "one"\n\nput keys/small two\nget keys/small\n\n\n'
    assert etcdctl("txn", input=script).split() == ["SUCCESS", "OK", "keys/small", "two"]
    assert etcdctl("get", "keys/small", "--rev", first).split() == ["keys/small", "one"]
    assert etcdctl("get", "--prefix", "keys/", "--print-value-only").split() == [large, "two"]
    assert "request is too large" in etcdctl.fails(
        "put", "keys/large", input=large + large[:600_000]
    )
    with etcdctl.start("watch", "keys/small", "--rev", first) as watch:
        assert etcdctl("del", "--prefix", "keys/") == "2"
        assert (
            " ".join(lines(watch, 8)) == "PUT keys/small one PUT keys/small two DELETE keys/small"
        )


def test_an_election_passes_on_when_its_leader_stops(etcdctl):
    with etcdctl.start("elect", "office", "one") as first:
        assert lines(first, 2)[1] == "one"
        with etcdctl.start("elect", "office", "two") as second:
            wait_until(lambda: "two" in etcdctl("get", "--prefix", "office").split())
            first.terminate()
            assert lines(second, 2)[1] == "two"


def test_a_watch_outlives_the_node_that_served_it(make_cluster):
    cluster = make_cluster(etcd=True)
    etcdctl, db = Etcdctl(*(node.etcd for node in cluster)), cluster.client()
    with etcdctl.start("watch", "key", "--rev", db.save("key", "first")) as watch:
        assert lines(watch, 3)[2] == "first"
        for node in cluster:
            node.stop()
            etcdctl("put", "key", node.name)
            assert lines(watch, 3)[2] == node.name
            cluster.start()
    assert not any("Traceback" in node.log for node in cluster)


def test_certificates_decide(make_cluster, tmp_path):
    cluster = secure_cluster(make_cluster, tmp_path, "shop=writer:shop/", "audit=reader")
    node = cluster["a"]
    shop, audit = (Etcdctl(node.etcd, tls_dir=tmp_path / name) for name in ("shop", "audit"))
    revision = json.loads(shop("put", "shop/key", "one", "-w", "json"))["header"]["revision"]
    assert f"https://{node.etcd}" in audit("member", "list")
    assert "PermissionDenied" in shop.fails("get", "--from-key", "shop/")
    assert "PermissionDenied" in audit.fails("put", "shop/key", "two")

    def over_json(path, body):
        return fetch(SimpleNamespace(http=node.etcd), path, "POST", body, context=context)

    context = ssl.create_default_context(cafile=tmp_path / "shop/ca.pem")
    context.set_alpn_protocols(["h2", "http/1.1"])  # as curl does
    with pytest.raises(OSError):
        over_json("/v3/kv/range", b'{"key": "c2hvcC9rZXk="}')
    context.load_cert_chain(tmp_path / "shop/cert.pem", tmp_path / "shop/key.pem")
    assert over_json("/v3/kv/range", b'{"key": "c2hvcC9rZXk="}').json["count"] == "1"
    assert over_json("/v3/kv/range", b'{"key": "a2V5"}').status == 403

    with shop.start("watch", "shop/key", "--rev", revision) as watch:
        assert lines(watch, 3)[2] == "one"
        run_cli("certs", tmp_path, "--revoke", "shop")
        wait_until(lambda: "Ended open connections" in node.log)
    assert "revoked" in shop.fails("put", "shop/key", "two", "--command-timeout=2s")
    assert "revoked" in over_json("/v3/kv/range", b'{"key": "c2hvcC9rZXk="}').json["error"]
    assert audit("get", "shop/key", "--print-value-only") == "one"


@needs("etcd")
def test_moving_in(make_cluster, tmp_path):
    with real_etcd(tmp_path / "etcd") as old:
        for value in ("one", "two", "three"):
            old("put", "kept", value)
        old("put", "leased", "x", "--lease", old("lease", "grant", 600).split()[1])
        new = Etcdctl(move_in(make_cluster, old, tmp_path)["b"].etcd)
        last = json.loads(old("get", "kept", "-w", "json"))["header"]["revision"]
    assert new("get", "--prefix", "").split() == ["kept", "three"]
    assert json.loads(new("get", "kept", "-w", "json"))["kvs"][0]["mod_revision"] > last
    assert "compacted" in new.fails("watch", "kept", "--rev", last + 1)
