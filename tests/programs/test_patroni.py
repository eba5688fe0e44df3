"""Real Patroni and PostgreSQL, configured as the manual says. Run it with scripts/test-patroni."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import yaml

from support.pages import blocks
from support.ports import free_address, split
from support.programs import needs, running, secure_cluster
from support.waiting import wait_until

pytestmark = [needs("patroni", "postgres", "psql"), pytest.mark.timeout(400)]

TTL_S = 20  # the least that Patroni takes
IS_ROOT = os.geteuid() == 0  # which PostgreSQL refuses to be


@pytest.fixture
def folder():
    """Not under pytest's own, which another user cannot enter."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


class Database:
    def __init__(self, cleanup, folder, name, endpoint):
        self.address, self._data, api = free_address(), folder / name, free_address()
        settings = yaml.safe_load(blocks("docs/etcd-programs.md", "yaml")[0])
        settings["etcd3"]["hosts"] = endpoint
        settings |= {"scope": "shop", "name": name, "watchdog": {"mode": "off"}}
        settings["restapi"] = {"listen": api, "connect_address": api}
        settings["bootstrap"] = {
            "dcs": {"ttl": TTL_S, "loop_wait": 1, "retry_timeout": 9},
            "initdb": ["no-sync", {"auth": "trust"}],
        }
        settings["postgresql"] = {
            "listen": self.address,
            "connect_address": self.address,
            "data_dir": str(self._data),
            "pgpass": f"{self._data}.pgpass",
            "basebackup": {"checkpoint": "fast"},
            "parameters": {"unix_socket_directories": ""},
            "authentication": {
                "superuser": {"username": "postgres"},
                "replication": {"username": "follower"},
            },
        }
        (folder / f"{name}.yml").write_text(json.dumps(settings))
        self._log = folder / f"{name}.log"
        log = cleanup.enter_context(self._log.open("w"))
        options = {"user": "nobody"} if IS_ROOT else {}
        options |= {"cwd": folder, "stderr": log, "env": os.environ | {"HOME": str(folder)}}
        self._patroni = cleanup.enter_context(running("patroni", f"{name}.yml", **options))
        cleanup.callback(lambda: print(self.log[-5000:]))
        cleanup.callback(self.crash)

    @property
    def log(self):
        return self._log.read_text()

    def sql(self, text):
        """What it printed, or nothing if it failed."""
        host, port = split(self.address)
        command = ["psql", "-XAt", "-h", host, "-p", str(port), "-U", "postgres", "-c", text]
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout.strip()

    def crash(self):
        if self._patroni.poll() is None:
            self._patroni.kill()
            with suppress(FileNotFoundError, ProcessLookupError):
                os.kill(int((self._data / "postmaster.pid").read_text().split()[0]), signal.SIGQUIT)
                wait_until(
                    lambda: not (self._data / "postmaster.pid").exists(), "PostgreSQL to end"
                )


def test_only_the_loss_of_the_primary_causes_a_failover(make_cluster, folder):
    cluster = secure_cluster(make_cluster, folder / "all", "patroni=writer:/service/")
    shutil.copytree(folder / "all/patroni", folder / "tls/patroni")
    for path in [folder, *(folder / "tls").glob("**/*"), folder / "tls"] if IS_ROOT else ():
        shutil.chown(path, "nobody")
    db = cluster.client()
    with ExitStack() as cleanup:
        first = Database(cleanup, folder, "first", cluster["a"].etcd)
        wait_until(lambda: first.sql("create table t as select 1 n"), "a primary", timeout_s=90)
        second = Database(cleanup, folder, "second", cluster["a"].etcd)
        wait_until(lambda: second.sql("select n from t") == "1", "a replica", timeout_s=90)
        leader = db.read("/service/shop/leader")

        # Each node in turn, since Patroni chooses among them by itself.
        for node in cluster:
            node.kill()
            rounds = first.log.count("the leader with the lock") + 4
            wait_until(lambda: first.log.count("the leader with the lock") > rounds)  # noqa: B023
            cluster.start()
        assert db.read("/service/shop/leader") == leader and "demot" not in first.log.lower()

        cluster["a"].kill()
        first.crash()
        wait_until(lambda: second.sql("insert into t values (2)"), "a failover", timeout_s=90)
        assert second.sql("select sum(n) from t") == "3"
        assert db.read("/service/shop/leader").value == "second"
