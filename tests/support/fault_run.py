"""Real daemons under kill -9, SIGSTOP and cut links, judged by the linearizability checker.

A round deals every fault once, in a shuffled order, under concurrent clients. Each round is
judged as it ends, so a run of any length needs little memory. If the nodes serve etcd's API, its
clients work on the same keys, and its watches are judged too.
"""

import itertools
import math
import shutil
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import click

from paxos import Conflict, NotFound, OutcomeUnknown, Unavailable
from paxos.sim.linearizability import Operation, Register, find_violation
from support.cluster import Cluster
from support.etcd_faults import EtcdClients
from support.waiting import wait_until

KEYS = 3  # At a time. They change with each fault, which keeps the checker's search small.
PAUSE_S = 0.01
PROGRESS_WRITES = 10


class Faults:
    """Each method of `KINDS` breaks something. All but `OUTAGES` leave a working majority."""

    OUTAGES = ("kill_all", "freeze_majority", "cut_all")
    KINDS = (
        *("kill_leader", "kill_follower", "freeze_leader", "freeze_follower"),
        *("isolate_leader", "isolate_follower", "cut_one_link", "deafen", "mute"),
        *OUTAGES,
    )

    def __init__(self, cluster, random):
        self._cluster, self._links, self._random = cluster, cluster.links, random

    def kill_leader(self):
        self._cluster.leader().kill()

    def kill_follower(self):
        self._follower().kill()

    def kill_all(self):
        for node in self._cluster:
            node.process.kill()
        for node in self._cluster:
            node.wait()

    def freeze_leader(self):
        self._cluster.leader().freeze()

    def freeze_follower(self):
        self._follower().freeze()

    def freeze_majority(self):
        for node in self._random.sample(self._cluster.nodes, len(self._cluster.nodes) // 2 + 1):
            node.freeze()

    def isolate_leader(self):
        self._links.isolate(self._cluster.leader().name)

    def isolate_follower(self):
        self._links.isolate(self._follower().name)

    def cut_one_link(self):
        self._links.cut(self._cluster.leader().name, self._follower().name)

    def cut_all(self):
        for node in self._cluster:
            self._links.isolate(node.name)

    def deafen(self):
        victim = self._random.choice(self._cluster.nodes)
        for node in self._cluster:
            self._links.cut(node.name, victim.name, both_ways=False)

    def mute(self):
        victim = self._random.choice(self._cluster.nodes)
        for node in self._cluster:
            self._links.cut(victim.name, node.name, both_ways=False)

    def heal(self):
        self._links.heal()
        for node in self._cluster:
            if node.running:
                node.thaw()
            else:
                assert node.wait() == -9, f"node {node.name} stopped by itself:\n{node.log}"
                node.start()

    def _follower(self):
        return self._random.choice(self._cluster.followers())


class History:
    """Each document is a register. No value is saved twice, so a revision stands for a value."""

    def __init__(self, modes):
        self.operations = []
        self.acknowledged = 0
        self._modes = modes
        self._values = itertools.count()
        self._lock = threading.Lock()

    def read(self, db, key, random):
        """Returns the value and its revision."""
        called = time.monotonic()
        try:
            _, value, revision, *_ = db.read(key, consistency=random.choice(self._modes))
        except NotFound:
            value, revision = None, 0
        self.operations.append(Operation(key, ("read",), called, time.monotonic(), value))
        return value, revision

    def write(self, db, key, random):
        value = str(next(self._values))  # Text is the same to every kind of client.
        command, revision, result = ("write", value), None, None
        if random.random() < 0.4:
            old, revision = self.read(db, key, random)
            command, result = ("cas", old, value), True
        called = time.monotonic()
        try:
            db.save(key, value, if_revision=revision)
        except OutcomeUnknown:
            self.operations.append(Operation(key, command, called))
            return
        except Conflict:
            result = False
        self.operations.append(Operation(key, command, called, time.monotonic(), result))
        with self._lock:
            self.acknowledged += result is not False

    def judge(self, documents):
        """`documents` is a listing from after the last call."""
        culprit = find_violation(self.operations, Register())
        assert not culprit, f"not linearizable at {culprit}, among:\n{self._around(culprit)}"
        saves = [o for o in self.operations if o.command[0] != "read" and o.result is not False]
        most = Counter(save.key for save in saves)
        least = Counter(save.key for save in saves if save.returned < math.inf)
        versions = Counter({document.key: document.version for document in documents})
        assert least <= versions, f"acknowledged saves are missing: {least - versions}"
        assert versions <= most, f"saves were applied twice, or after a refusal: {versions - most}"

    def _around(self, culprit):
        earlier = [
            o for o in self.operations if o.key == culprit.key and o.called <= culprit.returned
        ]
        return "\n".join(map(str, sorted(earlier, key=lambda o: o.called)[-30:]))


class FaultRun:
    def __init__(self, cluster, seed, modes=("current",) * 4 + ("quorum",), report=print):
        self.totals = Counter()
        self._cluster, self._modes, self._report = cluster, modes, report
        self._random = Random(seed)
        self._faults = Faults(cluster, self._random)
        self._keys = []
        self._judge = cluster.client()
        self._pinned = [cluster.client(node) for node in cluster]
        # A client of one node stays with it while it is cut off or frozen; the others fail over.
        self._readers = [*self._pinned, cluster.client(timeout=1.0)]
        self._writers = [cluster.client(node, timeout=0.5) for node in cluster]
        self._writers += [cluster.client(timeout=timeout_s) for timeout_s in (0.3, 1.0, 5.0)]
        self._etcd = EtcdClients([node.etcd for node in cluster if node.etcd])
        self._readers += self._etcd.clients
        self._writers += self._etcd.clients

    def round(self, kinds=Faults.KINDS, longest_s=1.5):
        """Each fault lasts up to `longest_s`, beyond the time that the cluster takes to go on."""
        history, prefix = History(self._modes), f"round{self.totals['rounds']}/"
        work = [(history.read, db) for db in self._readers]
        work += [(history.write, db) for db in self._writers]
        stopping = threading.Event()
        self._keys = [f"{prefix}start"]
        with self._etcd.watching(prefix, self._judge), ThreadPoolExecutor(len(work)) as pool:
            clients = [
                pool.submit(self._repeat, act, db, Random(self._random.random()), stopping)
                for act, db in work
            ]
            try:
                for kind in self._random.sample(kinds, len(kinds)):
                    self._keys = [f"{prefix}{kind}/{number}" for number in range(KEYS)]
                    self._suffer(kind, history, self._random.uniform(0, longest_s))
            finally:
                stopping.set()
            for client in clients:
                client.result()
        self._conclude(history, prefix)

    def _repeat(self, act, db, random, stopping):
        while not stopping.wait(random.expovariate(1 / PAUSE_S)):
            try:
                act(db, random.choice(self._keys), random)
            except Unavailable:  # Certainly not applied, so it has no place in the history.
                continue

    def _suffer(self, kind, history, duration_s):
        def progress(when):
            goal = history.acknowledged + PROGRESS_WRITES
            wait_until(lambda: history.acknowledged >= goal, f"writes {when} {kind}")

        progress("before")
        began = time.monotonic()
        getattr(self._faults, kind)()
        try:
            if kind not in Faults.OUTAGES:
                progress("during")
                self._report(f"{kind}: writes went on within {time.monotonic() - began:.2f} s")
            time.sleep(duration_s)  # The fault's length; nothing is being waited for.
        finally:
            self._faults.heal()
        progress("after")
        self._cluster.settle()
        self.totals["faults"] += 1

    def _conclude(self, history, prefix):
        for key in {operation.key for operation in history.operations}:
            for db in self._pinned:
                history.read(db, key, self._random)
        history.judge(list(self._judge.list(prefix)))
        self._cluster.cli("verify")
        for node in self._cluster:
            assert "Traceback" not in node.log, node.log
        unknown = sum(operation.returned == math.inf for operation in history.operations)
        self.totals.update(
            rounds=1, calls=len(history.operations), saves=history.acknowledged, unknown=unknown
        )
        self.totals |= self._etcd.totals
        self._report(f"linearizable so far: {dict(self.totals)}")


@click.command(help=__doc__)
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    help="Start no new round after this long.",
)
@click.option("--size", type=click.Choice(["3", "5", "7"]), default="3", show_default=True)
@click.option("--seed", type=int, help="Picks the faults. The timing is real, and never repeats.")
def main(seconds, size, seed):
    seed = Random().getrandbits(32) if seed is None else seed
    folder = Path(tempfile.mkdtemp(prefix="paxos-fault-run-"))
    click.echo(f"Seed {seed}. After a failure, the nodes' data and logs stay in {folder}")
    with Cluster(folder, int(size), proxied=True, etcd=True) as cluster:
        run = FaultRun(cluster.start(), seed, report=click.echo)
        deadline = time.monotonic() + seconds
        run.round()
        while time.monotonic() < deadline:
            run.round()
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(prog_name="scripts/fault-run")
