import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from paxos.tls import Credentials
from support.cluster import TWISTD
from support.ports import split
from support.waiting import wait_until
from support.web import events, fetch, opened


def metrics(node):
    families = text_string_to_metric_families(fetch(node, "/metrics").body.decode())
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def health(node):
    with suppress(ConnectionError):
        return fetch(node, "/health").status


def test_metrics_count_what_happened(site):
    node = site["a"]
    db = site.client(node)
    db.save("k", 0)
    before = metrics(node)
    for n in range(5):
        db.save("k", n)
    for mode in ["current"] * 4 + ["quorum"] * 2 + ["stale"]:
        db.read("k", consistency=mode)
    rise = {name: value - before[name] for name, value in metrics(node).items()}
    assert rise["paxos_write_duration_seconds_count"] == 5
    assert rise["paxos_read_duration_seconds_count"] == 7
    assert rise["paxos_sync_duration_seconds_sum"] > 0
    assert rise["paxos_reads_total stale"] == 1
    assert rise["paxos_reads_total local"] + rise["paxos_reads_total quorum"] == 6
    assert 2 <= rise["paxos_reads_total quorum"] < 6
    assert sum(metrics(node)["paxos_leader"] for node in site) == 1


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_promtool_finds_no_fault(site):
    text = fetch(site["a"], "/metrics").body
    assert b"paxos_member_lag_slots" in text
    result = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_health_follows_the_majority(make_cluster):
    cluster = make_cluster(http=True, start=False, node_options={"c": ["--type", "witness"]})
    a, b, witness = cluster
    a.start()
    wait_until(lambda: health(a) == 503, "a node that is waiting for its peers")
    assert (fetch(a, "/docs/k").status, metrics(a)["paxos_healthy"]) == (503, 0)
    b.start()
    witness.start()
    wait_until(lambda: all(health(node) == 200 for node in cluster), "health")
    fetch(a, "/docs/k", "PUT", b"kept")
    assert "witness" in fetch(witness, "/docs/k").json["error"]
    b.kill()
    wait_until(lambda: fetch(a, "/docs/other", "PUT", b"").status in (200, 201), "a write")
    wait_until(lambda: metrics(a)["paxos_member_lag_slots b"] > 0, "lag")
    witness.kill()
    wait_until(lambda: "majority" in fetch(a, "/health").json.get("error", ""), "ill health")
    assert fetch(a, "/docs/k?consistency=stale").body == b"kept"
    assert fetch(a, "/docs/k").status == 503
    b.start()
    witness.start()
    wait_until(lambda: health(a) == 200, "health again")


def test_a_watch_from_before_the_kept_history_is_gone(make_cluster):
    cluster = make_cluster(1, http=True)
    db = cluster.client()
    db.set_retention(versions=1)
    revisions = [db.save("k", n) for n in range(5)]
    wait_until(lambda: db.retention()["compacted"] > revisions[0], "compaction")
    assert fetch(cluster["a"], f"/docs/k?watch&after={revisions[0]}").status == 410


def test_roles_and_prefixes_hold_under_tls(secure, certificates):
    node, db = secure["a"], secure.client()
    db.save("secret", b"x" * 4_000_000)
    writer, reader = (
        Credentials(certificates / who).client_context() for who in ("writer", "reader")
    )

    def status(context, path, method="GET", **headers):
        return fetch(node, path, method, headers=headers, context=context).status

    assert status(writer, "/docs/shop/1", "PUT") == 201
    for path in "/docs/secret", "/docs/secret?history", "/docs/secret?watch", "/docs/?prefix=sho":
        assert status(writer, path) == 403
    for query in "count", "key=secret", "history=secret", "keys_only&start=shop/&end=shop0":
        assert [status(writer, f"{path}?{query}") for path in ("/docs/", "/view")] == [403] * 2
    assert status(writer, "/docs/?watch") == 403
    for method, path in ("POST", "/docs/{}n?increment"), ("DELETE", "/docs/?prefix={}n"):
        tries = (writer, "shop/"), (writer, ""), (reader, "shop/")
        assert [status(who, path.format(at), method) for who, at in tries] == [200, 403, 403]
    assert status(writer, "/docs/?prefix=&all=true&start=shop/&end=shop0", "DELETE") == 403
    widest = fetch(node, "/view?prefix=shop/&start=a&end=z&reverse", context=writer).json
    assert [each["key"] for each in widest["documents"]] == ["shop/1"]
    for context in writer, reader:
        assert [status(context, "/docs/secret", method) for method in ("PUT", "DELETE")] == [
            403
        ] * 2
        for path in "/", "/health", "/metrics", "/status", "/docs/?prefix=shop/":
            assert status(context, path) == 200
    assert status(writer, "/docs/shop/1", "DELETE", Origin="https://other.test") == 403
    assert fetch(node, "/docs/secret", context=reader).body == b"x" * 4_000_000
    with opened(node, "/docs/?watch&prefix=shop/&after=0", context=writer) as response:
        assert next(events(response))[1]["key"] == "shop/1"
    for stranger in None, ssl.create_default_context(cafile=certificates / "a" / "ca.pem"):
        with pytest.raises(OSError):
            status(stranger, "/health")


@pytest.fixture
def limited(make_cluster):
    """One node, with some of its limits lowered, and a way to open raw connections to it."""
    with ExitStack() as stack:

        def start(**lowered):
            lower = f"import paxos.limits; vars(paxos.limits).update({lowered!r}); "
            cluster = make_cluster(1, http=True, twistd=(*TWISTD[:-1], lower + TWISTD[-1]))

            def connect(data):
                raw = stack.enter_context(socket.create_connection(split(cluster["a"].http), 20))
                raw.sendall(data)
                return raw

            return cluster, cluster["a"], connect

        yield start


def is_closed(raw):
    with suppress(ConnectionError):
        return raw.recv(1) == b""
    return True


def test_connections_and_watchers_are_limited_and_idlers_are_dropped(limited):
    _, node, connect = limited(MAX_HTTP_CONNECTIONS=5, MAX_HTTP_WATCHERS=1, HTTP_HEADERS_S=1.5)
    with opened(node, "/docs/k?watch") as watch:
        assert "limit of 1 watchers" in fetch(node, "/docs/k?watch").json["error"]
        idlers = []
        with pytest.raises(ConnectionError):
            for _ in range(4):
                idlers.append(connect(b"GET / HT"))
                fetch(node, "/health")
        assert all(map(is_closed, idlers))
        wait_until(lambda: health(node) == 200, "room for a connection")
        assert fetch(node, "/docs/k", "PUT", b"still watched").status == 201
        assert next(events(watch))[1]["value"] == "still watched"


def test_clients_that_never_read_or_never_finish_hold_bounded_memory(limited):
    cluster, node, connect = limited(
        MAX_HTTP_BUFFER_BYTES=12_000_000, STALLED_CLIENT_S=1.5, HTTP_BODY_S=1.5
    )
    cluster.client().save("big", b"x" * 8_000_000)
    upload = (
        b"PUT /docs/cut HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000000\r\n\r\n"
        + b"x" * 7_000_000
    )
    for stuck in b"GET /docs/big HTTP/1.1\r\nHost: localhost\r\n\r\n" * 100, upload:
        wait_until(lambda s=stuck: connect(s) and fetch(node, "/docs/big").status == 503, "503")
        assert health(node) == 200
        wait_until(lambda: fetch(node, "/docs/big").status == 200, "the client to be dropped")
    assert fetch(node, "/docs/cut").status == 404
    assert "Traceback" not in node.log
