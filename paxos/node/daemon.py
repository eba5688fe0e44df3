"""`twistd paxos`: the options, and what it means for the node to be the whole process."""

import atexit
import contextlib
import gc
import os
import resource
import sys
from collections.abc import Sequence
from typing import Any

from twisted.application.service import MultiService
from twisted.internet.error import ReactorNotRunning
from twisted.python import usage

from paxos.errors import StartError
from paxos.machine.loading import load_machine
from paxos.net.reactor import install
from paxos.node.service import NodeService
from paxos.storage.folder import Folder

OPEN_FILES = 16_384


class Options(usage.Options):
    synopsis = "--name NAME --data-dir DIR (--cluster NAME=HOST:PORT,... | --join HOST:PORT,...)"
    longdesc = "Run one node. The same line starts it the first time and every later time."
    optParameters = (
        ("name", None, None, "This node's name."),
        ("data-dir", None, None, "Where it keeps its data; made if missing."),
        ("cluster", None, None, "The founders, this node among them: NAME=HOST:PORT,..."),
        ("join", None, None, "Join the running cluster at HOST:PORT,...; needs --listen."),
        ("listen", None, None, "HOST:PORT for peers and clients, if not its --cluster entry."),
        ("type", None, "full", "full, witness or read-only."),
        ("http", None, None, "HOST:PORT for the status page, health, metrics and documents."),
        ("tls-dir", None, None, "Its certificates. Without them it listens on loopback only."),
        ("time-scale", None, "1", "Stretch every time-out, for distant sites or slow disks."),
        ("machine", None, None, "module:Class of a state machine, in place of the documents."),
    )

    def parseOptions(self, options: Sequence[str] | None = None) -> None:
        try:
            super().parseOptions(options)  # type: ignore[no-untyped-call]
        except usage.UsageError as error:
            # twistd would bury this under its whole help text.
            sys.exit(f"paxos: {error}; see `twistd paxos --help`")

    def postOptions(self) -> None:
        for required in ("name", "data-dir"):
            if not self[required]:
                raise usage.UsageError(f"--{required} is required")


class Daemon(MultiService):
    def __init__(self, options: Options) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        settings = {name.replace("-", "_"): value for name, value in options.items()}
        machine = settings.pop("machine")
        try:
            self._service = NodeService(
                None if machine is None else load_machine(machine), **settings
            )
        except (StartError, ValueError) as error:
            sys.exit(f"paxos: {error}")
        install()
        self._service.on_open = Folder.record_crashes
        self._service.on_failure = self._exit
        self._service.setServiceParent(self)  # type: ignore[no-untyped-call]
        self._twistd: Any = options.parent
        # twistd closes standard error when it forks, before we have tried the port or the folder.
        self._terminal = os.fdopen(os.dup(2), "w")

    def startService(self) -> None:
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
                print(f"paxos: {error}", file=self._terminal)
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


makeService = Daemon  # the name that twistd looks for
