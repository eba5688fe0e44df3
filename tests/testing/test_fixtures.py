"""docs/your-tests.md, run as written, and the store that `paxos_client` gives."""

import configparser
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from paxos import Conflict, StartError, Unavailable
from paxos.testing import Cluster, Store
from support.pages import blocks
from support.scripts import ROOT
from support.waiting import wait_until

MORE = """
import os, pytest, subprocess, sys

@pytest.mark.parametrize("turn", range(3))
def test_each_store_is_new(paxos_client, turn):
    assert list(paxos_client.list()) == [] and "PAXOS_TLS_DIR" not in os.environ
    paxos_client.save("k", turn)

def test_the_plugin_is_light():
    check = "import paxos.pytest_plugin, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not {"twisted", "lmdb", "msgpack", "paxos.client"} & set(loaded)
"""


def test_the_page_passes_in_a_project_that_has_only_installed_the_package(tmp_path):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    (record := tmp_path / "twisted_paxos-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: twisted-paxos\nVersion: 0\n")
    (record / "entry_points.txt").write_text(
        "[pytest11]" + setup["options.entry_points"]["pytest11"]
    )
    (tmp_path / "test_page.py").write_text("".join(blocks("docs/your-tests.md", "python")) + MORE)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-W", "error", "--basetemp=temporary"],
        cwd=tmp_path,
        env=os.environ | {"PAXOS_NODES": "nonsense", "PAXOS_TLS_DIR": "missing"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert "9 passed" in run.stdout and not run.stderr, run.stdout + run.stderr


def test_a_store_has_watches_threads_and_locks_that_expire():
    with Store() as store, store.client() as db, ThreadPoolExecutor(4) as threads:
        watch = db.watch("n", after=db.save("n", 0))
        list(threads.map(lambda _: db.update("n", lambda n: n + 1), range(20)))
        assert [next(watch).value for _ in range(20)] == list(range(1, 21))
        dying = f"import os, paxos; paxos.Client('{store.address}').lock('l', ttl=1).acquire()"
        subprocess.run([sys.executable, "-c", dying + "; os._exit(0)"], check=True)
        with db.lock("l", wait=30), store.client() as other, pytest.raises(Conflict):
            other.lock("l", wait=0).acquire()


def test_stores_are_apart_and_a_closed_one_leaves_nothing_open():
    with Store() as first, Store() as second, first.client(timeout=0.5) as db:
        db.save("k", 1)
        with second.client() as other:
            assert list(other.list()) == []
        first.close()
        with pytest.raises(Unavailable):
            db.read("k")
    folders = [f"/proc/{first._server._process.pid}/{name}" for name in ("fd", "task")]
    before = sum(len(os.listdir(each)) for each in folders)
    for _ in range(20):
        with Store() as store, store.client() as db:
            db.save("k", 1)
    wait_until(lambda: sum(len(os.listdir(each)) for each in folders) <= before, "them to go")


def test_a_store_is_had_again_after_its_process_has_died():
    with pytest.raises(StartError, match="has ended"), Store() as store:
        store._server._process.kill()
        store._server._process.wait()
    with Store() as store, store.client() as db:
        assert db.save("k", 1)


def test_a_cluster_that_cannot_start_says_why_and_leaves_no_node(tmp_path):
    cluster = Cluster(tmp_path, 1, ["--machine", "no_such_module:Machine"])
    with pytest.raises(StartError, match="no_such_module"), cluster:
        pass
    assert not any(node.running for node in cluster.nodes)
