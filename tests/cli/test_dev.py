import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection

import pytest

from paxos import Client
from paxos.launch import spawn
from support.cluster import PAXOS, run_cli
from support.pages import blocks, run_shell
from support.scripts import ROOT
from support.waiting import wait_until


def is_free(port):
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", port))
        return True
    return False


@pytest.fixture
def port():
    """The first of a run of free ports, below the range that the system hands out."""
    starts = range(20000 + os.getpid() % 100 * 100, 32000, 10)
    return next(start for start in starts if all(map(is_free, range(start, start + 10))))


def read_until(process, words):
    text = ""
    while words not in text:
        line = process.stdout.readline()
        assert line, text
        text += line
    return text


@contextlib.contextmanager
def dev(folder, port, program=PAXOS, options=()):
    command = [*program, "dev", *options, "--data-dir", str(folder), "--port", str(port)]
    with spawn(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, read_until(process, "Ctrl-C")
        finally:
            process.kill()


def test_dev_outlives_a_daemon_keeps_its_data_and_leaves_none_behind(tmp_path, port):
    with dev(tmp_path, port) as (process, welcome):
        save, read = re.findall(r"paxos ((?:save|read) .*)", welcome)
        run_cli(*save.split())
        page = re.search(r"http://([\d.:]+)/", welcome)[1]
        with contextlib.closing(HTTPConnection(page)) as web:
            web.request("GET", "/docs/greeting")
            assert b"hello" in web.getresponse().read()
        pids = [int(pid) for pid in re.findall(r"pid (\d+)", welcome)]
        os.kill(pids[0], signal.SIGKILL)
        read_until(process, "Node a has exited; 2 of 3")
        assert run_cli(*read.split()).stdout == b"hello"
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)

    assert b"--size 3" in run_cli("dev", "--data-dir", tmp_path, "--size", 5, status=1).stderr
    with dev(tmp_path, port), Client(f"127.0.0.1:{port}") as db:
        assert db.read("greeting").value == "hello"


def test_a_node_restarted_with_the_printed_line_is_watched_and_stopped(tmp_path, port):
    with dev(tmp_path, port) as (process, welcome), contextlib.ExitStack() as stack:
        pids = [int(pid) for pid in re.findall(r"pid (\d+)", welcome)]
        os.kill(pids[0], signal.SIGKILL)
        for last in False, True:
            line = read_until(process, "twistd").splitlines()[-1]
            node = stack.enter_context(spawn(shlex.split(line), stdout=subprocess.DEVNULL))
            stack.callback(node.kill)
            read_until(process, "Node a is back; 3 of 3")
            if not last:
                node.kill()
                node.wait()
        for pid in pids[1:]:
            os.kill(pid, signal.SIGKILL)
        read_until(process, "1 of 3 still run")
        wait_until(lambda: not is_free(port), "node a to listen")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        node.wait(30)


def test_a_second_dev_fails_without_saying_that_it_is_ready(tmp_path, port):
    with dev(tmp_path / "first", port), Client(f"127.0.0.1:{port}") as db:
        for folder, cause in ("first", b"locked by another process"), ("other", b"already in use"):
            second = run_cli("dev", "--data-dir", tmp_path / folder, "--port", port, status=1)
            assert second.stdout == b"" and cause in second.stderr
        assert db.save("k", 1)


def test_daemons_die_with_a_killed_dev(tmp_path, port):
    with dev(tmp_path, port) as (process, _):
        assert not is_free(port)
        process.kill()
    wait_until(lambda: all(map(is_free, range(port, port + 3))), "the daemons to die")


def test_a_port_in_use_is_named(tmp_path, port):
    with socket.create_server(("127.0.0.1", port + 1)):
        error = run_cli("dev", "--data-dir", tmp_path, "--port", port, status=1).stderr.decode()
    assert error.count("\n") == 1
    assert "node b" in error
    assert str(port + 1) in error
    assert is_free(port)


def test_dev_serves_etcds_api_on_request(tmp_path, port):
    with dev(tmp_path, port, options=["--size=2", "--etcd", str(port + 5)]) as (_, welcome):
        assert f"etcdctl --endpoints 127.0.0.1:{port + 5},127.0.0.1:{port + 6} get" in welcome
        with contextlib.closing(HTTPConnection(f"127.0.0.1:{port + 6}")) as web:
            web.request("POST", "/v3/kv/put", '{"key": "YQ==", "value": "Yg=="}')
            assert web.getresponse().status == 200
        assert run_cli("read", "a", "--nodes", f"127.0.0.1:{port}").stdout == b"b"


@pytest.mark.timeout(300)
def test_the_readmes_quick_start_in_a_fresh_checkout(tmp_path, port, monkeypatch):
    for name in ("paxos", "twisted", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*cache*"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PYTHON", sys.executable)
    start, use = blocks("README.md", "sh")
    with dev(tmp_path / "data", port, [tmp_path / start.split()[0]]) as (process, welcome):
        assert "The cluster is ready" in welcome and (tmp_path / ".venv/bin/paxos").exists()
        use = use.replace("7403", str(port + 2))
        output = run_shell(use, tmp_path, PAXOS_NODES=f"127.0.0.1:{port}")
        assert "\nhello" in output and f"127.0.0.1:{port + 1}" in output
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    pids = re.findall(r"pid (\d+)", welcome)
    assert len(pids) == 3 and not any(os.path.exists(f"/proc/{pid}") for pid in pids)
