"""Runs `twistd paxos` as a child process: for `paxos dev`, the demos and the tests."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from paxos.client.blocking import Client
from paxos.errors import Unavailable

# What the `twistd` script does, in this interpreter, whether or not the script is on the path.
TWISTD = (sys.executable, "-P", "-c", "from twisted.scripts.twistd import run; run()")
STOP_PATIENCE_S = 10.0
_PR_SET_PDEATHSIG = 1

# Linux sends the death signal when the forking *thread* ends, so one lasting thread forks.
_forker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="launch")


def spawn(
    command: Sequence[str], before_exec: Callable[[], object] = lambda: None, **options: Any
) -> "subprocess.Popen[Any]":
    """Start a child that Linux kills if we die, even by SIGKILL. The options are `Popen`'s."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    parent = os.getpid()

    def prepare() -> None:
        if prctl is not None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)
        before_exec()

    return _forker.submit(lambda: subprocess.Popen(command, preexec_fn=prepare, **options)).result()


def without_settings() -> dict[str, str]:
    """A daemon would take options from these, such as a PAXOS_TLS_DIR that is a client's."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PAXOS_")}


def is_ready(member: dict[str, Any]) -> bool:
    """Whether a row of the status answers, votes and holds a lease, as far as its type does."""
    return bool(
        member["reachable"]
        and (member["voting"] or member["type"] == "read-only")
        and (member["local_reads"] or member["type"] != "full")
    )


class Daemon:
    """One node's command line, and the process that runs it, if any."""

    def __init__(
        self,
        name: str,
        address: str,
        folder: Path,
        options: Sequence[str],
        twistd: Sequence[str] = TWISTD,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.address = address
        self.data_dir = folder.absolute() / name
        self.log_path = folder.absolute() / f"{name}.log"
        self.options = list(options)
        self.twistd = twistd
        self.env = env
        self.process: subprocess.Popen[bytes] | None = None
        self._frozen = False

    def __repr__(self) -> str:
        return f"<Daemon {self.name} at {self.address}>"

    @property
    def command(self) -> list[str]:
        identity = ["--name", self.name, "--data-dir", str(self.data_dir)]
        return [*self.twistd, "--nodaemon", "--pidfile=", "paxos", *identity, *self.options]

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process is not None else None

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def log(self) -> str:
        """Everything that the node has printed, over all its runs."""
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    @property
    def listening(self) -> bool:
        """Whether this process has taken the address and the folder. Another might answer there."""
        return self.running and f"Process {self.pid} is listening" in self.log

    def sees_all_ready(self) -> bool:
        """Whether the node answers, and finds every member ready."""
        try:
            with Client(self.address, timeout=0.3) as client:
                return all(map(is_ready, client.status()["members"]))
        except Unavailable:
            return False

    def start(self) -> None:
        if self.running:
            raise RuntimeError(f"node {self.name} is already running")
        self._frozen = False
        with self.log_path.open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches only the parent.
            self.process = spawn(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=without_settings() if self.env is None else self.env,
                start_new_session=True,
            )

    def send(self, number: signal.Signals) -> None:
        if self.process is not None:
            self.process.send_signal(number)

    def wait(self, timeout_s: float = STOP_PATIENCE_S) -> int | None:
        """Wait for the process to end, and return its exit status."""
        return self.process.wait(timeout_s) if self.process is not None else None

    def stop(self) -> int | None:
        """SIGTERM: the node hands over, then exits."""
        self.send(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.wait()

    def freeze(self) -> None:
        """SIGSTOP. Returns once the process has stopped."""
        if self.process is not None and self.running and not self._frozen:
            self._frozen = True
            self.send(signal.SIGSTOP)
            with suppress(ChildProcessError):  # Another thread saw it exit.
                _, status = os.waitpid(self.process.pid, os.WUNTRACED)
                if not os.WIFSTOPPED(status):
                    self.process.returncode = os.waitstatus_to_exitcode(status)

    def thaw(self) -> None:
        self._frozen = False
        self.send(signal.SIGCONT)
