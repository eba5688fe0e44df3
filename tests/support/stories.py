"""The vocabulary of the simulator's stories. Each starts with the document "k" holding "old"."""

from contextlib import contextmanager
from itertools import groupby

from paxos.client.documents import Documents
from paxos.client.operation import Sleep
from paxos.consensus.messages import Accept, Fetched, Heartbeat, Invalidate, Released
from paxos.consensus.timing import Timing
from paxos.sim.cluster import Cluster

LEASE_S = Timing().lease_s
MOMENT_S = 0.02  # Many round trips and syncs, yet a small part of a lease.
ANNOUNCEMENTS = (Released, Heartbeat)
NEWS_OF_A_SLOT = (Accept, Invalidate, Fetched)


@contextmanager
def story(size=3, clients=None, **options):
    """A settled cluster that a leads. `cluster.via[name]` is a registered client of one node."""
    with Cluster(size, **options) as cluster:
        cluster.form(leader="a")
        cluster.via = {name: cluster.client(name) for name in clients or cluster.hosts}
        for client in cluster.via.values():
            cluster.finish(client.save("k", "old"))
        cluster.run(LEASE_S)
        yield cluster


def save(cluster, name, value, key="k"):
    """Save through one node. Returns the slot that was released."""
    cluster.finish(cluster.via[name].save(key, value))
    return len(cluster.audit.log)


def read(cluster, name, key="k", **options):
    return cluster.finish(cluster.client(name).read(key, **options)).value


def outrun_the_log(cluster, name="a"):
    """Write until a replica that has missed all this needs a snapshot from this one."""
    before = cluster[name].replica.executor.applied
    while cluster[name].replica.log.first <= before + 1:
        save(cluster, name, "x" * 1500, "filler")


def impatient_client(cluster, name):
    """A registered client that gives up before it could send a write a second time."""
    client = cluster.client(name, timeout_s=0.1)
    cluster.finish(client.save("k", "old"))
    cluster.run(MOMENT_S)
    return client


def applied(host):
    return host.replica.executor.applied


def next_slot(cluster):
    return len(cluster.audit.log) + 1


def leased(host):
    return host.serving and host.paxos.reads.leased()


def held_up_read(cluster, name, **options):
    """Start a read of "k" on a node that lacks the latest value, and so must not answer yet."""
    task = cluster.client(name).read("k", **options)
    cluster.run(MOMENT_S)
    assert not task.done, f"{name} answered {task.result or task.error!r}"
    return task


def mend(cluster):
    """Lift every mail rule and every cut. What was held is lost."""
    cluster.mail.rules.clear()
    cluster.heal()


def ends_with(cluster, read_task, value):
    mend(cluster)
    assert cluster.finish(read_task).value == value
    everyone_reads(cluster, value)


def everyone_reads(cluster, value, key="k"):
    mend(cluster)
    for host in cluster.hosts.values():
        if host.up:
            assert read(cluster, host.name, key) == value, f"through {host.name}"


def admit(cluster, voting=True):
    """Start a new full replica, and run until the leader has made it a voter, or just a member."""
    host = cluster.join()

    def admitted():
        member = cluster.leader() and cluster.leader().paxos.membership.named(host.name)
        return member and member.voting == voting and host.serving and host.paxos.member

    cluster.wait(admitted, what=f"{host.name} to be admitted")
    cluster.via[host.name] = cluster.client(host.name)
    return host


class Writer:
    """A client that saves 0, 1, 2... one after another, and times each save."""

    key = "steady"

    def __init__(self, cluster, nodes, pause_s=0.005, padding=0):
        self._cluster, self._client = cluster, cluster.client(nodes)
        self._running, self._took_s, self.last = True, [], None
        self._task = self._client.run(self._write(pause_s, "x" * padding))

    def _write(self, pause_s, padding):
        scheduler = self._cluster.scheduler
        while self._running:
            self.last, began = [len(self._took_s), padding], scheduler.now
            yield from Documents.save.steps(self._client, self.key, self.last)
            self._took_s.append(scheduler.now - began)
            yield Sleep(pause_s)

    def stalls(self):
        """How long each unbroken run of slow saves took."""
        runs = groupby(self._took_s, key=lambda took_s: took_s > MOMENT_S)
        return [sum(run) for slow, run in runs if slow]

    def stop(self):
        """Raises if any save failed."""
        self._running = False
        self._cluster.finish(self._task)
        assert len(self._took_s) > 10
        return self
