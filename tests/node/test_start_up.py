"""A node that cannot run says why, in one line."""

import os
import signal
import socket
import subprocess

import pytest

from paxos import Client
from paxos.errors import StartError
from paxos.launch import TWISTD, Daemon
from paxos.limits import MAX_VOTERS
from paxos.node.config import configure
from support.ports import free_address
from support.waiting import wait_until

A = "127.0.0.1:7001"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "give --cluster"),
        ({"cluster": f"a={A}", "join": A}, "not both"),
        ({"cluster": f"b={A}"}, "--name a is not in --cluster"),
        ({"cluster": A}, "NAME=HOST:PORT"),
        ({"cluster": "a=127.0.0.1"}, "not an address"),
        ({"cluster": f"a={A},a=127.0.0.1:7002"}, "has a twice"),
        ({"cluster": f"a={A},b={A}"}, f"has {A} twice"),
        ({"cluster": f"a={A},b\n=127.0.0.1:2"}, "not a node name"),
        ({"cluster": "a=0.0.0.0:7001"}, "peers cannot dial"),
        ({"cluster": f"a={A},b=192.0.2.1:7001"}, "needs TLS"),
        ({"join": A}, "--join needs --listen"),
        ({"cluster": f"a={A}", "type": "half"}, "--type is one of"),
        ({"cluster": f"a={A}", "time_scale": "nan"}, "--time-scale"),
        ({"cluster": f"a={A}", "time_scale": "fast"}, "--time-scale"),
        ({"cluster": f"a={A}", "http": "80"}, "--http"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(StartError, match=cause):
        configure(name="a", **options)


def test_founders_are_limited_like_other_voters():
    founders = [f"n{n}=127.0.0.1:{7001 + n}" for n in range(MAX_VOTERS + 1)]
    assert len(configure(name="n0", cluster=",".join(founders[:-1])).cluster) == MAX_VOTERS
    with pytest.raises(StartError, match=f"the limit is {MAX_VOTERS}"):
        configure(name="n0", cluster=",".join(founders))


def refusal(folder, *options, name="a"):
    command = [*TWISTD, "-n", "--pidfile=", "paxos", "--name", name, "--data-dir", folder, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "Traceback" not in result.stdout, result
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--frobnicate"], "--frobnicate not recognized"),
        (["--machine", "os:path"], "subclass of paxos.StateMachine"),
        (["--listen", "192.0.2.1:7001"], "needs TLS"),
        (["--http", "192.0.2.1:7001"], "needs TLS"),
        (["--tls-dir", "missing"], "cannot use the certificates"),
    ],
)
def test_the_daemon_refuses(tmp_path, options, cause):
    assert cause in refusal(tmp_path, "--cluster", f"a={free_address()}", *options)


def test_a_port_or_folder_that_is_not_ours(make_cluster, tmp_path):
    cluster = make_cluster(1)
    a, elsewhere = cluster["a"], free_address()
    cluster.client().save("key", "kept")
    assert "already in use" in refusal(tmp_path, "--cluster", f"a={a.address}")
    assert "locked" in refusal(a.data_dir, "--cluster", f"a={elsewhere}")
    a.stop()
    line = ["--cluster", f"a={a.address},b={elsewhere}"]
    assert "belongs to node a" in refusal(a.data_dir, *line, name="b")
    assert "another cluster" in refusal(a.data_dir, *line)
    assert "--type full" in refusal(a.data_dir, *a.options, "--type", "witness")
    assert "written by" in refusal(a.data_dir, *a.options, "--machine", "paxos:StateMachine")
    cluster.start()
    assert cluster.client().read("key").value == "kept"


def test_twistd_forks_and_keeps_a_pidfile(tmp_path):
    address, pidfile = free_address(), tmp_path / "twistd.pid"
    port = int(address.rpartition(":")[2])
    command = [*TWISTD, "paxos", "--name=a", "--data-dir=data", f"--cluster=a=localhost:{port}"]
    with socket.create_server(("127.0.0.1", port)):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "already in use" in result.stderr.splitlines()[0]
    wait_until(lambda: not pidfile.exists(), "the pidfile to go")
    subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    try:
        with Client(f"localhost:{port}", timeout=20) as db:
            assert db.save("key", 1) == db.read("key").revision
    finally:
        os.kill(int(pidfile.read_text()), signal.SIGTERM)
    wait_until(lambda: not pidfile.exists(), "the daemon to stop")
    assert (tmp_path / "data").stat().st_mode & 0o777 == 0o700


def test_a_reactor_that_the_operator_chose_serves_too(tmp_path):
    address = free_address()
    node = Daemon(
        "a", address, tmp_path, ["--cluster", f"a={address}"], [*TWISTD, "--reactor=poll"]
    )
    node.start()
    try:
        wait_until(node.sees_all_ready)
        with Client(address) as db:
            assert db.save("key", 1) == db.read("key").revision
        assert "PollReactor" in node.log
    finally:
        node.kill()
