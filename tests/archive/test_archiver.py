"""`paxos archive` with real daemons, and a real S3 server."""

import contextlib
import json
import os
import shutil
import signal
import time

import pytest

from paxos import Client, Replay, limits
from paxos.archive.archiver import Archiver
from paxos.archive.file import ArchiveError
from paxos.archive.objects import open_store
from paxos.archive.store import FolderStore, StoreError, StoreRefusal
from support import s3
from support.archives import Archiving, complete_at
from support.cluster import run_cli
from support.load import Load
from support.waiting import wait_until


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    """Started first, since it takes no large object in its first 15 s."""
    if not s3.WEED:
        yield None
        return
    with s3.S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(server, monkeypatch):
    if server is None:
        pytest.skip("needs `weed`, from SeaweedFS")
    pytest.importorskip("obstore")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return f"s3://{s3.BUCKET}/{os.urandom(4).hex()}/paxos"


def test_it_survives_kills_failover_and_a_node_that_is_cut_off(make_cluster, root, url):
    cluster = make_cluster(proxied=True)
    db = cluster.client()
    with contextlib.ExitStack() as stack:

        def start(**options):
            return stack.enter_context(
                Archiving(cluster, url, "--checkpoint-every", "1s", **options)
            )

        first = start()
        first.level()
        with Load(db) as load:
            first.kill()
            load.progress()
            lonely = cluster.followers()[0]
            second = start(nodes=[lonely])
            second.level()
            cluster.links.isolate(lonely.name)
            db.save("unseen", 1)
            unseen_at = time.time()
            report = second.wait_for(lambda report: "majority" in str(report), "its trouble")
            assert complete_at(report) < unseen_at
            cluster.links.heal()
            third = start()
            second.level()
            cluster.settle()
            cluster.leader().kill()
            load.progress()
            third.level()
            second.kill()
        assert third.stop() == 0
    assert not list(root.glob("gaps/*")) and len(list(root.glob("checkpoints/*"))) > 1
    oldest = int(min(root.glob("checkpoints/*")).name[:16])
    for checkpoint in (None, oldest):
        with Replay(url, checkpoint=checkpoint) as past:
            load.check(past)


def test_undo_a_bad_delete_and_restore_a_lost_site_over_tls(make_cluster, tmp_path, url):
    tls = tmp_path / "tls"
    run_cli("certs", tls, "--node=a=127.0.0.1", "--client=admin=admin", "--client=app=writer")
    options = {"options": ["--tls-dir", tls / "a"], "client_options": {"tls_dir": tls / "admin"}}
    cluster, env = make_cluster(1, **options), {"PAXOS_TLS_DIR": str(tls / "admin")}
    refused = cluster.cli("archive", url, "--tls-dir", tls / "app", status=1)
    assert b"admin's certificate" in refused.stderr
    db = cluster.client()
    notes = {f"notes/{n}": {"n": n, "raw": b"\xff"} for n in range(3)}
    with Archiving(cluster, url, env=env) as archiver:
        archiver.level()
        db.transact(save=notes, labels={key: {"kind": "note"} for key in notes})
        db.delete_prefix("notes/")
        db.save("other", "since")
        archiver.level()

        log = run_cli("replay", url).stdout.decode()
        [line] = [line for line in log.splitlines() if "delete" in line]
        revision = line.partition("after revision ")[2].split()[0]
        exported = run_cli("replay", url, "--until", revision, "--list", "notes/", "--json").stdout
        cluster.cli("import", input=exported, env=env)
        assert {each.key: each.value for each in db.list(selector="kind=note")} == notes
        assert db.read("other").value == "since"
        archiver.level()

        cluster["a"].wipe()
        run_cli("restore", url, "--until", revision, "--data-dir", cluster["a"].data_dir)
        new = cluster.start().client()
        assert {each.key: each.value for each in new.list()} == notes
        new.save("new", 1)
        assert archiver.process.wait(60) == 1 and "URL of its own" in archiver.said
    assert b"URL of its own" in cluster.cli("archive", url, env=env, status=1).stderr
    with Replay(url) as past:
        assert [each.key for each in past.list()] == [*notes, "other"]


@contextlib.contextmanager
def in_process(cluster, url, said):
    archiver = Archiver(url, [cluster.addresses], Client, said.append, None, 3600)
    with contextlib.closing(archiver):
        archiver.start()
        yield archiver


def wait_until_level(archiver):
    began = time.monotonic()

    def level():
        assert not archiver.wait(0)
        now, lag_s = time.monotonic(), archiver.report().lag_s
        return lag_s is not None and now - lag_s > began

    wait_until(level, "the archive to be level", 60)


def test_a_node_keeps_its_log_through_an_outage_and_a_real_gap_is_mended(
    make_cluster, root, url, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_ARCHIVER_BACKLOG_BYTES", limits.MIB)
    cluster, said = make_cluster(1), []
    db, node = cluster.client(), cluster["a"]
    db.set_retention(versions=0)

    def write_much():
        """More than a node keeps unless it is asked to."""
        return [db.save("large", bytes([n]) * 4_000_000) for n in range(18)]

    def refuse(*arguments):
        raise StoreError("it is down")

    with in_process(cluster, url, said) as archiver:
        wait_until_level(archiver)
        with monkeypatch.context() as outage:
            outage.setattr(FolderStore, "put", refuse)
            revisions = write_much()
            wait_until(lambda: "store: it is down" in archiver.report().troubles)
            assert archiver._backlog._bytes < 10 * limits.MIB
        wait_until_level(archiver)
        archiver.stop()
        assert archiver.wait(60)
    assert not list(root.glob("gaps/*"))
    with Replay(url, until=revisions[9]) as past:
        assert past.read("large").value[0] == 9

    node.stop()  # It forgets the archive.
    cluster.start()
    logs, lost = sorted(node.data_dir.glob("log-*")), write_much()
    wait_until(lambda: not logs[-1].exists(), "the log to be trimmed")
    with in_process(cluster, url, said) as archiver:
        wait_until_level(archiver)
        last = db.save("small", 1)
        wait_until_level(archiver)
    assert any(line.startswith("gap: no node has slots") for line in said)
    with pytest.raises(ArchiveError, match=f"gap.*from revision {lost[-1]}.* is revision"):
        Replay(url, until=lost[3])
    with Replay(url) as past:
        assert past.read("small").revision == last and past.read("large").value[0] == 17


def test_a_stop_leaves_an_archive_that_restores_and_a_lost_checkpoint_is_replaced(
    make_cluster, root, url
):
    cluster = make_cluster(1)
    cluster.client().save("k", 1)
    with in_process(cluster, url, []) as archiver:
        archiver.stop()
        assert archiver.wait(60) and archiver.report().lag_s is not None
    with Replay(url) as past:
        assert past.read("k").value == 1
    [checkpoint], said = root.glob("checkpoints/*"), []
    checkpoint.unlink()
    with in_process(cluster, url, said):
        wait_until(lambda: any("stored a checkpoint" in line for line in said))
    assert f"{checkpoint.name} is missing or damaged" in str(said)
    with Replay(url) as past:
        assert past.read("k").value == 1


def test_a_full_store_is_cleared_of_what_is_past_the_retention(
    make_cluster, root, url, monkeypatch
):
    put, said = FolderStore.put, []

    def room_for_two(self, name, *arguments):
        if name.startswith("parts/") and len(list(root.glob("parts/*"))) >= 2:
            raise StoreError("full")
        put(self, name, *arguments)

    def three_are_stored():
        db.save("k", 1)
        return sum("stored a checkpoint" in line for line in said) >= 3

    monkeypatch.setattr(FolderStore, "put", room_for_two)
    cluster = make_cluster(1)
    db, nodes = cluster.client(), [cluster["a"].address]
    with contextlib.closing(Archiver(url, nodes, Client, said.append, 0.01, 0.01)) as archiver:
        archiver.start()
        wait_until(three_are_stored, "a third checkpoint")
        archiver.stop()
        assert archiver.wait(60)
    assert "checkpoint: full" in str(said)
    with Replay(url) as past:
        assert past.revision() == db.revision()


def test_a_cluster_that_was_put_back_from_a_copy_is_refused(make_cluster, tmp_path, root, url):
    cluster = make_cluster(1)
    node, db = cluster["a"], cluster.client()
    db.save("k", "shared")
    node.stop()
    shutil.copytree(node.data_dir, tmp_path / "copy")
    cluster.start()
    with in_process(cluster, url, []) as archiver:
        wait_until_level(archiver)
        for _ in range(15):
            db.save("k", "first history")
        wait_until_level(archiver)
        node.wipe()
        shutil.copytree(tmp_path / "copy", node.data_dir)
        cluster.start()
        wait_until(lambda: "behind the archive" in str(archiver.report().troubles))
        db.save("k", "second history")
        before, said = set(root.rglob("*-*")), []
        late = Archiver(url, [node.address], Client, said.append, None, checkpoint_s=0.001)
        with contextlib.closing(late):
            late.start()
            wait_until(lambda: any("checkpoint" in line for line in said))
        assert set(root.rglob("*-*")) == before
        for _ in range(20):
            db.save("k", "second history")
        with pytest.raises(ArchiveError, match="log differs"):
            archiver.wait(60)
    with Replay(url) as past:
        assert past.read("k").value == "first history"


def test_the_server_honours_what_an_archive_relies_on(bucket, monkeypatch):
    store = open_store(bucket)
    for data in (b"first", b"second"):
        store.put("label", data, replace=False)
    assert (store.get("label"), store.get("head")) == (b"first", None)
    for name in ("log/3", "log/1", "log/20", "logs/5"):
        store.put(name, b"x")
    assert list(store.names("log", "log/2")) == ["log/20", "log/3"]
    store.delete(["log/20", "log/absent"])
    assert list(store.names("log")) == ["log/1", "log/3"]
    with pytest.raises(StoreRefusal, match="NoSuchBucket"):
        list(open_store("s3://absent").names("log"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreRefusal, match="403"):
        open_store(bucket).get("label")


def test_an_archive_in_a_bucket_outlasts_its_outage(make_cluster, server, bucket, tmp_path):
    cluster = make_cluster(1)
    db = cluster.client()
    db.save("large", large := os.urandom(6_000_000))
    with Archiving(cluster, bucket) as archiver:
        archiver.level()
        with Load(db) as load:
            server.process.send_signal(signal.SIGSTOP)
            try:
                db.save("during", 1)
                during_at = time.time()
                report = archiver.wait_for(lambda report: "store: no" in str(report), "its trouble")
            finally:
                server.process.send_signal(signal.SIGCONT)
            assert complete_at(report) < during_at
            archiver.level()
        assert archiver.stop() == 0
    assert json.loads(run_cli("archive", bucket, "--list", "--json").stdout)["fault"] is None
    run_cli("restore", bucket, "--data-dir", tmp_path / "new")
    with Replay(tmp_path / "new") as past:
        load.check(past)
        assert past.read("large").value == large
    store = open_store(bucket)
    store.delete([last := list(store.names("log"))[-1]])
    refused = run_cli("restore", bucket, "--data-dir", tmp_path / "newer", status=1)
    assert f"{bucket}/{last} is missing" in refused.stderr.decode()
