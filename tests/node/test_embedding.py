"""docs/embedding.md, run as written, and a program that holds a whole cluster."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from paxos import CommandFailed
from paxos.launch import Daemon
from support.ports import free_address

GUIDE = (Path(__file__).parents[2] / "docs" / "embedding.md").read_text()

THREE_IN_ONE = """
import sys
from counter import Counter
from twisted.internet import defer, task
from paxos import NodeService, Unavailable

LINE = sys.argv[1]

def no_room(*arguments):
    raise OSError("the disk is full")

async def refused(call):
    try:
        await call
    except Unavailable as error:
        print(error)

async def main(reactor):
    def make(name, timeout=20):
        return NodeService(Counter(), name=name, data_dir=name, cluster=LINE, timeout=timeout)

    early = make("a", timeout=0.1)
    await refused(early.query())
    early.startService()
    await refused(early.execute(1))
    await early.stopService()

    a, b, c = nodes = [make(name) for name in "abc"]
    for node in nodes:
        node.startService()
    print(sorted(await defer.gatherResults([node.execute(1) for node in nodes])))
    await a.stopService()
    await b.execute(10)
    a.startService()
    print([await node.query() for node in nodes])

    failed = defer.Deferred()
    c.on_failure = lambda error: failed.callback(str(error))
    c.folder.disk.sync = no_room
    await a.execute(100)
    print(await failed)
    await refused(c.query())
    print(await a.execute(-100))
    for node in nodes:
        await node.stopService()

task.react(main)
"""


@pytest.fixture
def folder(tmp_path):
    address = free_address()
    for name, source in re.findall(r"```python\n# (\S+)\n(.*?)```", GUIDE, re.DOTALL):
        (tmp_path / name).write_text(source.replace("127.0.0.1:7401", address))
    return tmp_path


def run(folder, *arguments):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=90
    )
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    return result.stdout.splitlines()


def test_the_embedded_counter_keeps_its_total_between_runs(folder):
    assert run(folder, "main.py") == ["5"]
    assert run(folder, "main.py") == ["10"]


IN_ASYNCIO = """
import asyncio, sys
from twisted.internet import asyncioreactor
from paxos import NodeService, StartError

case, address, http = sys.argv[1:]
node = NodeService(name="a", data_dir="new", cluster=f"a={address}", http=http or None)
if case == "started before the loop":
    node.startService()
elif case == "on another loop":
    asyncioreactor.install(asyncio.new_event_loop())

async def main():
    if case == "http":
        asyncioreactor.install(asyncio.get_running_loop())
    try:
        node.execute(["revision"]) if node.running else node.startService()
    except StartError as error:
        print(error)

asyncio.run(main())
"""


def test_the_counter_inside_asyncio(folder):
    assert run(folder, "main_asyncio.py") == ["5"]


@pytest.mark.parametrize("case", ["plain", "started before the loop", "on another loop", "http"])
def test_a_node_that_asyncio_would_leave_hanging_fails_with_the_cure(folder, case):
    [error] = run(folder, "-c", IN_ASYNCIO, case, free_address(), free_address() * (case == "http"))
    assert ("reactor.run()" if case == "http" else "asyncioreactor.install(") in error


def test_services_start_stop_and_fail_without_taking_the_program_along(folder):
    cluster = ",".join(f"{name}={free_address()}" for name in "abc")
    assert run(folder, "-c", THREE_IN_ONE, cluster) == [
        "node a is not running",
        "node a is still waiting for its peers",
        "[1, 2, 3]",
        "[13, 13, 13]",
        "the disk is full",
        "node c is not running",
        "13",
    ]


def test_the_counter_as_daemons(folder, make_cluster, monkeypatch):
    monkeypatch.chdir(folder)
    cluster = make_cluster(options=["--machine", "counter:Counter"])
    db = cluster.client()
    assert db.execute(5) == 5
    with pytest.raises(CommandFailed):
        db.execute("five")
    cluster.leader().wipe()
    assert db.execute(1) == 6
    cluster.start()
    assert [cluster.client(node).query(None) for node in cluster] == [6, 6, 6]

    address = free_address()
    stranger = Daemon("d", address, folder, ["--join", cluster.addresses, "--listen", address])
    stranger.start()
    assert stranger.wait(30) == 1 and "it runs --machine counter:Counter" in stranger.log
