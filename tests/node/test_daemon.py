"""What a container or a supervisor expects of the daemon."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from paxos.launch import TWISTD, Daemon, spawn
from paxos.node.config import configure
from paxos.node.daemon import Options
from paxos.node.pidfile import remove_if_stale
from paxos.storage.folder import Folder, FolderError
from support.cluster import run_cli
from support.namespaces import isolated
from support.ports import free_address
from support.waiting import wait_until
from support.web import fetch

A, B, C = (f"127.0.0.1:{port}" for port in (7001, 7002, 7003))


def parsed(*line):
    options = Options()
    options.parseOptions(line)
    return {name: value for name, value in options.items() if value is not None}


def test_options_come_from_the_environment_unless_given(monkeypatch):
    found = {"name": "a", "data-dir": "d", "cluster": f"a={A}", "type": "witness"}
    for name, value in (found | {"http": ""}).items():
        monkeypatch.setenv("PAXOS_" + name.upper().replace("-", "_"), value)
    assert parsed() == found | {"time-scale": "1"}
    given = parsed("--type=full", "--join", B)
    assert (given["type"], given["join"], given.get("cluster")) == ("full", B, None)


@pytest.mark.parametrize(
    ("options", "dialled", "listening"),
    [
        ({"cluster": f"a={A}", "advertise": B}, B, A),
        ({"cluster": f"a={A}", "advertise": B, "listen": C}, B, C),
        ({"join": A, "advertise": B, "listen": "[::]:1"}, B, "[::]:1"),
        ({"join": A, "advertise": B}, B, B),
    ],
)
def test_advertise(options, dialled, listening):
    config = configure(name="a", **options)
    assert (config.address, config.listen or config.address) == (dialled, listening)


def test_a_variable_is_named_in_a_refusal_and_kept_from_child_daemons(tmp_path, monkeypatch):
    monkeypatch.setenv("PAXOS_TLS_DIR", "missing")
    address = free_address()
    node = Daemon("a", address, tmp_path, ["--cluster", f"a={address}"])
    result = subprocess.run(node.command, capture_output=True, text=True, timeout=60)
    assert "using PAXOS_TLS_DIR from the environment" in result.stderr
    node.start()
    try:
        wait_until(node.sees_all_ready)
        node.send(signal.SIGHUP)
        wait_until(lambda: "Ignored SIGHUP" in node.log)
        assert node.sees_all_ready()
    finally:
        node.kill()


def test_probes_need_no_certificate_and_serve_nothing_else(make_cluster, tmp_path):
    run_cli("certs", tmp_path)
    probes = SimpleNamespace(http=free_address())
    options = ["--tls-dir", tmp_path / "a", "--probes", probes.http]
    cluster = make_cluster(1, options=options, client_options={"tls_dir": tmp_path / "admin"})
    cluster.client().save("key", 1)
    assert fetch(probes, "/health", headers={"Host": "node.example"}).json == {"healthy": True}
    for path in ("/", "/status", "/docs/key", "/docs/", "/health/../docs/key", "/page.js"):
        assert fetch(probes, path).status == 404
    assert fetch(probes, "/health", "PUT").status == 405
    assert b"paxos_healthy 1" in fetch(probes, "/metrics").body
    with ThreadPoolExecutor(4) as pool:  # They wait their turn.
        assert set(pool.map(lambda _: fetch(probes, "/metrics").status, range(4))) == {200}


def test_a_folder_that_is_only_lent_will_do_if_it_is_writable(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fchmod", Mock(side_effect=OSError(errno.EPERM, "not yours")))
    with closing(Folder.open(tmp_path)):
        assert not os.listdir(tmp_path)
    refusal = OSError(errno.EACCES, "Permission denied")
    monkeypatch.setattr(tempfile, "TemporaryFile", Mock(side_effect=refusal))
    with pytest.raises(FolderError, match="Permission denied"):
        Folder.open(tmp_path)


@pytest.mark.parametrize(
    ("words", "stale"),
    [
        (["a-stranger"], True),
        (["/bin/twistd", "--pidfile", "b.pid"], True),
        (["/bin/twistd", "--pidfile", "a.pid"], False),
        (["/bin/twistd"], False),
    ],
)
def test_a_pid_file_that_names_a_live_process(tmp_path, words, stale):
    command = [sys.executable, "-Sc", "print(flush=True); input()", *words]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        (path := tmp_path / "a.pid").write_text(str(other.pid))
        remove_if_stale(path)
        other.communicate(b"\n")
    assert path.exists() != stale


def test_a_pid_file_that_is_empty_is_stale_and_any_other_file_is_kept(tmp_path):
    for text, stale in (("", True), ("\0\0\0", True), ("my notes", False)):
        (path := tmp_path / "a.pid").write_text(text)
        remove_if_stale(path)
        assert path.exists() != stale


AS_PROCESS_1 = """
node="unshare --pid --fork --kill-child twistd -n --pidfile a.pid paxos --name a --data-dir a"
paxos certs tls >/dev/null
export PAXOS_CLUSTER=a=127.0.0.1:7401 PAXOS_LISTEN=[::]:7401 PAXOS_TLS_DIR=tls/a
printf 1 >a.pid
$node >a.log &
paxos save key 1 --nodes 127.0.0.1:7401 --timeout 30 >/dev/null
paxos read key --nodes [::1]:7401
$node 2>&1 || cat a.pid
"""


def test_process_1_ignores_its_old_pid_file_and_listens_on_both_families(tmp_path):
    if not Path("/proc/net/if_inet6").exists():
        pytest.skip("needs IPv6")
    output = isolated(AS_PROCESS_1, tmp_path)
    # The second was refused, since the first holds the file.
    assert output.startswith("1") and "Another twistd" in output and output.endswith("1")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can use --uid")
def test_the_pid_file_goes_though_the_node_may_not_remove_it(tmp_path):
    address, pidfile = free_address(), tmp_path / "a.pid"
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 65534, 65534)
        line = ["-n", "--uid=65534", "--gid=65534", f"--pidfile={pidfile}", "paxos", "--name=a"]
        node = spawn([*TWISTD, *line, f"--data-dir={folder}", f"--cluster=a={address}"])
        try:
            wait_until(Daemon("a", address, tmp_path, []).sees_all_ready)
            assert int(pidfile.read_text()) == node.pid
            node.terminate()
            wait_until(lambda: not pidfile.exists(), "the pid file to go")
        finally:
            node.kill()
            node.wait()
