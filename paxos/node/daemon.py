"""`twistd paxos`: the options, and what it means for the node to be the whole process."""

import atexit
import contextlib
import encodings.idna  # noqa: F401  Sockets would load it after --uid has dropped our rights.
import gc
import os
import resource
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twisted.application.service import MultiService
from twisted.internet.error import ReactorNotRunning
from twisted.logger import Logger
from twisted.python import usage

from paxos.errors import StartError
from paxos.machine.loading import load_machine
from paxos.net.reactor import OPEN_FILES, install
from paxos.node.pidfile import PidFile, remove_if_stale
from paxos.node.service import NodeService
from paxos.storage.folder import Folder

log = Logger()


class Options(usage.Options):
    synopsis = "--name NAME --data-dir DIR (--cluster NAME=HOST:PORT,... | --join HOST:PORT,...)"
    longdesc = (
        "Run one node. The same line starts it the first time and every later time. An option "
        "that is left out is taken from the environment: --data-dir from PAXOS_DATA_DIR, and so on."
    )
    optParameters = (
        ("name", None, None, "This node's name."),
        ("data-dir", None, None, "Where it keeps its data; made if missing."),
        ("cluster", None, None, "The founders, this node among them: NAME=HOST:PORT,..."),
        ("join", None, None, "Join the running cluster at HOST:PORT,...."),
        ("listen", None, None, "HOST:PORT for peers and clients, if not its --cluster entry."),
        ("advertise", None, None, "HOST:PORT that peers dial, if not where it listens."),
        ("type", None, "full", "full, witness or read-only."),
        ("http", None, None, "HOST:PORT for the status page, health, metrics and documents."),
        ("probes", None, None, "HOST:PORT for only /health and /metrics, without TLS."),
        ("etcd", None, None, "HOST:PORT for etcd's v3 API, as gRPC and JSON."),
        ("tls-dir", None, None, "Its certificates. Without them it listens on loopback only."),
        ("time-scale", None, "1", "Stretch every time-out, for distant sites or slow disks."),
        ("machine", None, None, "module:Class of a state machine, in place of the documents."),
    )

    def parseOptions(self, options: Sequence[str] | None = None) -> None:
        self.update(dict.fromkeys(self))  # so that an option that is given can be told apart
        try:
            super().parseOptions(options)  # type: ignore[no-untyped-call]
        except usage.UsageError as error:
            # twistd would bury this under its whole help text.
            sys.exit(f"paxos: {error}; see `twistd paxos --help`")

    def postOptions(self) -> None:
        self._read_environment()
        for required in ("name", "data-dir"):
            if not self[required]:
                raise usage.UsageError(f"--{required} is required, or {_variable(required)}")
        # Here, since twistd looks at the pid file before it makes the service.
        twistd: Any = self.parent
        if twistd and twistd.get("pidfile"):
            try:
                remove_if_stale(Path(twistd["pidfile"]))
            except StartError as error:
                sys.exit(f"paxos: {error}")

    def _read_environment(self) -> None:
        unset = [name for name, value in self.items() if value is None]
        # These two exclude each other, so either on the command line overrides both.
        overridden = () if {"cluster", "join"} <= set(unset) else ("cluster", "join")
        self._variables = []
        for name in unset:
            if name not in overridden and (value := os.environ.get(_variable(name))):
                self[name] = value
                self._variables.append(_variable(name))
            else:
                self[name] = self.defaults[name]

    def complaint(self, error: Exception) -> str:
        """The cause may be a variable that the operator has forgotten."""
        source = f" (using {', '.join(self._variables)} from the environment)"
        return f"paxos: {error}{source if self._variables else ''}"


def _variable(option: str) -> str:
    return "PAXOS_" + option.upper().replace("-", "_")


class Daemon(MultiService):
    def __init__(self, options: Options) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a log to say so in
        self._options = options
        settings = {name.replace("-", "_"): value for name, value in options.items()}
        machine = settings.pop("machine")
        try:
            self._service = NodeService(
                None if machine is None else load_machine(machine), **settings
            )
        except (StartError, ValueError) as error:
            sys.exit(options.complaint(error))
        install()
        self._service.on_open = Folder.record_crashes
        self._service.on_failure = self._exit
        self._service.setServiceParent(self)  # type: ignore[no-untyped-call]
        self._twistd: Any = options.parent
        # twistd closes standard error when it forks, before we have tried the port or the folder.
        self._terminal = os.fdopen(os.dup(2), "w")

    def privilegedStartService(self) -> None:
        super().privilegedStartService()  # type: ignore[no-untyped-call]
        if path := self._twistd["pidfile"]:
            self._pidfile = PidFile(Path(path), losing_rights=self._twistd["uid"] is not None)

    def startService(self) -> None:
        signal.signal(signal.SIGHUP, _ignore_hangup)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        # A batch makes thousands of short-lived lists, and none of them is in a cycle.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        with self._terminal:
            try:
                super().startService()  # type: ignore[no-untyped-call]
            except StartError as error:
                print(self._options.complaint(error), file=self._terminal)
                if not self._twistd["nodaemon"]:
                    raise  # for twistd to log, and to fail the command that forked us
                if self._twistd["pidfile"]:
                    with contextlib.suppress(OSError):
                        os.unlink(self._twistd["pidfile"])
                sys.exit(1)

    def _exit(self, error: Exception) -> None:
        from twisted.internet import reactor

        # twistd has no way to set the exit status, and a supervisor must see a failure.
        atexit.register(os._exit, 1)
        with contextlib.suppress(ReactorNotRunning):
            reactor.stop()


def _ignore_hangup(number: int, frame: object) -> None:
    from twisted.internet import reactor

    loop: Any = reactor  # The handler may have cut into another line of the log.
    loop.callFromThread(log.info, "Ignored SIGHUP: renewed certificates need no signal")


makeService = Daemon  # the name that twistd looks for
