"""Archives for tests: one written by hand from a replica in this process, and `paxos archive`."""

import json
import os
import signal
import subprocess
import time
from datetime import datetime
from types import SimpleNamespace

from paxos.archive.backlog import Instant, Page
from paxos.archive.checkpoints import take_checkpoint
from paxos.archive.objects import Archive
from paxos.archive.writer import Writer, claim
from paxos.formats.frames import unpack
from paxos.group.maintenance import Maintenance
from paxos.launch import spawn
from paxos.storage.folder import Identity
from support.cluster import PAXOS
from support.machines import wire
from support.waiting import wait_until


class Scribe:
    """The archiver's own steps, taken one at a time on a `Copy`. It is also their client."""

    timeout = 5.0

    def __init__(self, copy, url, keep_s=None, cluster_id="cluster"):
        self.copy, self.said = copy, []
        replica = SimpleNamespace(
            executor=copy.executor,
            state=copy.state,
            refusal=None,
            turn=SimpleNamespace(now=lambda: 0.0, later=lambda *_: None),
            router=SimpleNamespace(submit=lambda entry: copy.apply(unpack(entry))),
        )
        machine = f"{copy.kind.__module__}:{copy.kind.__qualname__}"
        self._maintenance = Maintenance(
            replica, Identity("1f", "a", "full", machine, cluster_id=cluster_id)
        )
        self.archive = Archive(url)
        self.archive.cluster_id = cluster_id
        self.label, head = claim(self.archive, copy.executor.applied, keep_s, self.said.append)
        self.writer, self._slot = Writer(self.archive, head, self.said.append), head.slot

    def admin(self, verb, argument):
        answers = []
        self.copy.executor.on_mark = self._maintenance._take
        self._maintenance.verbs[verb](argument, lambda _, result: answers.append(wire(result)))
        return answers[0]

    def page(self, lost=False):
        """All that has been applied since the last page."""
        executor, before = self.copy.executor, self._slot
        last = self._slot = executor.applied
        values = None if lost else self.copy.log[before:last]
        complete = Instant(time.monotonic(), time.time())
        return Page(before + 1, last, values, executor.lineage.at(last), complete)

    def store(self, lost=False):
        self.writer.add(self.page(lost))

    def checkpoint(self):
        name, checkpoint = take_checkpoint(self, self.archive)
        self.writer.add_checkpoint(name)
        return name, checkpoint


class Archiving:
    """`paxos archive` as a child process."""

    def __init__(self, cluster, url, *options, env=None, nodes=None):
        self._output = cluster.folder / f"archiver-{os.urandom(4).hex()}"
        addresses = ",".join(node.address for node in nodes or cluster)
        command = [*PAXOS, "archive", url, "--nodes", addresses, "--json", "--report-every", "0.1"]
        with open(f"{self._output}.out", "wb") as out, open(f"{self._output}.err", "wb") as err:
            self.process = spawn(
                [*command, *map(str, options)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=os.environ | (env or {}),
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        print(f"--- archiver ---\n{self.said}{self.reports()[-3:]}")
        assert "Traceback" not in self.said

    @property
    def said(self):
        return self._output.with_suffix(".err").read_text()

    def reports(self):
        lines = self._output.with_suffix(".out").read_text().split("\n")[:-1]
        return list(map(json.loads, lines))

    def wait_for(self, condition, what):
        """Returns the first report from now on that meets the condition."""
        seen = len(self.reports())

        def found():
            assert self.process.poll() is None, self.said
            return next(filter(condition, self.reports()[seen:]), None)

        return wait_until(found, what, 60)

    def level(self):
        """Wait until it claims to have all that has been acknowledged by now."""
        now = time.time()
        return self.wait_for(lambda report: complete_at(report) > now, "the archive to be level")

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()


def complete_at(report):
    if report["lag_s"] is None:
        return 0.0
    return datetime.fromisoformat(report["date"]).timestamp() - report["lag_s"]
