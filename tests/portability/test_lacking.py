"""The clients and `paxos dev`, on Linux with what Windows or macOS lacks taken away."""

import os
import re
import signal
import subprocess
import sys

from paxos import Client
from paxos.launch import spawn
from support.cluster import PAXOS, run_cli
from support.ports import free_address

TAKE_AWAY = """
import importlib, re, sys

def take_away(**patterns):
    for name, pattern in patterns.items():
        module = importlib.import_module(name)
        for each in dir(module):
            if re.fullmatch(pattern, each):
                delattr(module, each)

take_away(
    os="fdatasync|posix_f.*|POSIX_FADV.*|waitid|sched_.*affinity|pipe2|eventfd.*|memfd_create"
    "|pidfd_open|splice|copy_file_range|.*xattr|getrandom|O_(DIRECT|TMPFILE|PATH|NOATIME)",
    select="epoll|EPOLL.*",
    socket="TCP_(KEEPIDLE|USER_TIMEOUT|QUICKACK|CORK|INFO)|SOCK_(CLOEXEC|NONBLOCK)|MSG_MORE",
    time="CLOCK_BOOTTIME",
    resource="prlimit",
)
"""

MACOS = """
import builtins, fcntl, io, os, pathlib
from twisted.python.runtime import platform

platform.isLinux, platform.isMacOSX = lambda: False, lambda: True
fcntl.F_FULLFSYNC, control, sync = 51, fcntl.fcntl, os.fsync

def full_sync(descriptor, command, *rest):
    if command != fcntl.F_FULLFSYNC:
        return control(descriptor, command, *rest)
    print("full sync", os.path.basename(readlink(f"/proc/self/fd/{descriptor}")), flush=True)
    sync(descriptor)

def without_proc(call):
    def refusing(path=".", *rest, **options):
        if str(path).startswith(("/proc", "/sys")):
            raise FileNotFoundError(2, "No such file or directory", path)
        return call(path, *rest, **options)
    return refusing

readlink, fcntl.fcntl = os.readlink, full_sync
del os.fsync  # It is there, but does not do what we need.
io.open, builtins.open, os.listdir, os.readlink, os.stat = map(
    without_proc, (io.open, open, os.listdir, os.readlink, os.stat)
)
"""

# asyncio and Twisted have their own code for Windows, so they load first.
WINDOWS = """
import asyncio, os, threading
from twisted.internet import selectreactor, task, endpoints
selectreactor.install()
loop = asyncio.SelectorEventLoop(__import__("selectors").SelectSelector())
loop.add_reader = loop.add_writer = loop.add_signal_handler = None
take_away(
    os="fork|register_at_fork|get(e?[ug]id|pgid)|killpg|uname|p(read|write)|sysconf|statvfs"
    "|O_(DIRECTORY|NONBLOCK|CLOEXEC)|fchmod|f?chown",
    select="poll|POLL.*",
    socket="AF_UNIX|MSG_(DONTWAIT|NOSIGNAL)|SO_REUSEPORT|EAI_(SYSTEM|ADDRFAMILY)",
    time="clock_.*|CLOCK_.*|tzset",
    signal="SIG(HUP|KILL|ALRM|PIPE|QUIT|USR.|STOP|CONT|TSTP)|pthread_.*|setitimer|alarm",
)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))

import paxos.pytest_plugin
from paxos import AsyncClient, Client, TwistedClient

nodes, large = sys.argv[1], bytes(1_000_000)
with Client(nodes, timeout=20) as db:
    watch = db.watch("k", after=db.save("k", 0))
    with db.lock("lock") as lock:
        db.transact(save={f"large/{n}": large for n in range(3)}, fence=lock)
    threading.Thread(target=db.save, args=("k", "blocking")).start()
    print(next(watch).value, db.read("large/2").value == large)

async def use(db, name):
    async with db.lock("lock"):
        await db.save("k", name)
    print((await db.read("k")).value)
    await db.close()

async def in_asyncio():
    await use(AsyncClient(nodes, timeout=20), "asyncio")

loop.run_until_complete(in_asyncio())
task.react(lambda reactor: use(TwistedClient(nodes, timeout=20), "twisted"))
"""


def test_the_clients_need_nothing_that_windows_or_macos_lacks(make_cluster):
    nodes = f"{free_address()},{make_cluster(1).addresses}"  # The first refuses.
    run = subprocess.run(
        [sys.executable, "-c", TAKE_AWAY + WINDOWS, nodes], capture_output=True, timeout=90
    )
    assert run.stdout.split() == b"blocking True asyncio twisted".split(), run.stderr.decode()


def test_dev_needs_nothing_that_macos_lacks_and_syncs_in_full(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TAKE_AWAY + MACOS)
    env = {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    address, data = free_address(), tmp_path / "data"
    command = [*PAXOS, "dev", "--size", "1", "--data-dir", data, "--port", address.split(":")[1]]
    for run in range(2):
        with spawn(command, env=os.environ | env, stdout=subprocess.PIPE) as dev:
            try:
                assert b"ready" in dev.stdout.readline()
                run_cli("save", f"k{run}", "v", "--nodes", address, env=env)
                with Client(address) as db:
                    assert len(list(db.list("k"))) == run + 1
            finally:
                dev.send_signal(signal.SIGINT)
            assert dev.wait(30) == 0
    log = (data / "a.log").read_text()
    assert "SelectReactor" in log and "Traceback" not in log
    assert {"log-", "identity.new", "a"} <= set(re.findall(r"full sync (\D+?)\d*\n", log))
    assert (data / "a" / "reserve").stat().st_blocks > 0
