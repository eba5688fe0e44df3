"""Seeded random requests go to a real etcd 3.5 and to us. The answers and events must agree.

The requests steer clear of the differences that docs/etcd.md lists. Set ETCD_SEEDS for more runs.
"""

import contextlib
import os
import queue
import shutil
import subprocess
from collections import Counter
from random import Random

import pytest

from paxos import limits
from paxos.fronts.etcd import ranges
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.sim.cluster import ROOMY, Cluster
from support.etcd_client import Etcd, EtcdError
from support.etcd_sim import SimulatedEtcd
from support.ports import free_address
from support.waiting import wait_until

pytestmark = pytest.mark.skipif(not shutil.which("etcd"), reason="needs etcd 3.5 on the PATH")

SEEDS = int(os.environ.get("ETCD_SEEDS", "1"))
# With more than twelve keys, etcd's sort leaves ties in no fixed order.
KEYS = [each.encode() for each in ("a", "a\0", "a/1", "a/2", "a/é", "a0", "b", "b/1", "é", "ê")]
BOUNDS = [*KEYS, b"\0", b"\0", b"a/", b"b/", b"b0", b"c", b"\xc3", b"\xc3\xa9\xff", b"\xff\xff"]
VALUES = [b"", b"x", b"y", "é".encode(), b"\xff\x00", b"x" * 40, b"z" * 520]
LEASES = [1, 2, 3, -7, (1 << 63) - 1]
NEVER = {"key": b"none", "target": "VERSION", "result": "EQUAL", "version": 1}


class Requests:
    def __init__(self, seed):
        self.random, self.revision, self.cut = Random(seed), 1, 0

    def _maybe(self, chance, **fields):
        return fields if self.random.random() < chance else {}

    def some_revision(self):
        return max(0, self.revision + self.random.choice([1, 0, 0, -1, -2, -5, -20, -60]))

    def span(self):
        random = self.random
        if random.random() < 0.5:
            return {"key": random.choice(KEYS)} | self._maybe(0.01, key=b"")
        return {"key": random.choice(BOUNDS), "range_end": random.choice(BOUNDS)}

    def Range(self):
        random, request = self.random, self.span()
        request |= self._maybe(0.4, limit=random.randint(-1, 4))
        request |= self._maybe(0.2, revision=self.some_revision())
        request |= self._maybe(0.3, sort_order=random.randint(0, 2))
        least = 1 if request.get("limit") else 0  # Or etcd sorts only the first few.
        request |= self._maybe(
            0.3, sort_target=random.randint(0, 4), sort_order=random.randint(least, 2)
        )
        for flag in ("keys_only", "count_only"):
            request |= self._maybe(0.15, **{flag: True})
        for bound in ("min_mod", "max_mod", "min_create", "max_create"):
            request |= self._maybe(0.07, **{f"{bound}_revision": self.some_revision()})
        return request

    def Put(self):
        random = self.random
        return (
            {"key": random.choice(KEYS), "value": random.choice(VALUES)}
            | self._maybe(0.2, lease=random.choice(LEASES))
            | self._maybe(0.3, prev_kv=True)
            | self._maybe(0.07, ignore_value=True, **self._maybe(0.9, value=b""))
            | self._maybe(0.07, ignore_lease=True)
        )

    def DeleteRange(self):
        return self.span() | self._maybe(0.5, prev_kv=True)

    def Txn(self, depth=0):
        def some(make, most):
            return [make() for _ in range(self.random.randint(0, most))]

        def operation():
            kinds = {"range": self.Range, "put": self.Put, "delete_range": self.DeleteRange}
            kinds["txn"] = lambda: self.Txn(depth + 1)
            [kind] = self.random.choices(list(kinds), [6, 5, 1, depth < 2])
            return {f"request_{kind}": kinds[kind]()}

        compares = some(self._compare, 2)
        return {"compare": compares, "success": some(operation, 4), "failure": some(operation, 3)}

    def _compare(self):
        random = self.random
        target, operand = random.choice(
            [
                ("VERSION", {"version": random.randint(0, 3)}),
                ("CREATE", {"create_revision": random.choice([0, self.some_revision()])}),
                ("MOD", {"mod_revision": random.choice([0, self.some_revision()])}),
                ("VALUE", {"value": random.choice(VALUES)}),
                ("LEASE", {"lease": random.choice([0, *LEASES])}),
            ]
        )
        return self.span() | operand | {"target": target, "result": random.randint(0, 3)}

    def Compact(self):
        return {"revision": max(self.some_revision(), 1), "physical": True}

    def LeaseGrant(self):
        return {"ID": self.random.choice(LEASES), "TTL": self.random.choice([900, 9000, 10**10])}

    def LeaseRevoke(self):
        return {"ID": self.random.choice(LEASES)}

    def LeaseTimeToLive(self):
        return {"ID": self.random.choice(LEASES), "keys": self.random.random() < 0.7}

    def LeaseLeases(self):
        return {}

    def watch(self):
        random = self.random
        # At the compacted revision itself, etcd has no previous values, and may lose a deletion.
        start = max(self.some_revision(), 1)
        return (
            self.span()
            | self._maybe(0.7, start_revision=start + (start == self.cut))
            | self._maybe(0.5, prev_kv=True)
            | self._maybe(0.3, filters=random.sample([0, 1], random.randint(1, 2)))
            | self._maybe(0.3, watch_id=random.randint(1, 30))
        )


MIX = {"Range": 25, "Put": 25, "Txn": 30, "DeleteRange": 3, "Compact": 1, "LeaseGrant": 4}
MIX |= {"LeaseRevoke": 2, "LeaseTimeToLive": 2, "LeaseLeases": 1, "watch": 4, "cancel": 1}
MIX |= {"keep_alive": 1}


def comparable(reply):
    """Without what tells of the server, of the clock, or of an order that etcd leaves open."""
    for name in ("cluster_id", "member_id", "raft_term"):
        reply.header.ClearField(name)
    if isinstance(reply, pb.LeaseTimeToLiveResponse):
        reply.keys.sort()
        if reply.TTL > 0:
            assert 0 <= reply.grantedTTL - reply.TTL < 300
            reply.TTL = 1
    elif isinstance(reply, pb.LeaseLeasesResponse):
        reply.leases.sort(key=lambda lease: lease.ID)
    return reply


def outcome(etcd, name, request):
    try:
        return comparable(etcd.call(name, **request))
    except EtcdError as error:
        return error.code, error.text


class Side:
    """One server's two streams, and the events that each watcher has had."""

    def __init__(self, etcd):
        self.etcd, self.events = etcd, {}
        self.watches, self.renewals = etcd.stream("Watch"), etcd.stream("LeaseKeepAlive")

    def _until(self, wanted, timeout=None):
        while True:
            reply = self.watches.receive(timeout or 30)
            if reply.events:
                self.events.setdefault(reply.watch_id, []).extend(reply.events)
            elif wanted(reply):
                return reply

    def create(self, request, compacted):
        self.watches.send(create_request=request)
        replies = [comparable(self._until(lambda reply: reply.created))]
        if compacted and not replies[0].canceled:
            replies.append(self._until(lambda reply: reply.canceled))
            replies[1].ClearField("header")
        return replies

    def cancel(self, watch_id):
        self.watches.send(cancel_request={"watch_id": watch_id})
        return comparable(self._until(lambda reply: reply.canceled))

    def renew(self, lease):
        self.renewals.send(ID=lease)
        return comparable(self.renewals.receive())

    def settle(self, revision, patient):
        """Takes the events through `revision`. etcd ignores a request that it cannot answer yet."""

        def progress():
            self.watches.send(progress_request={})
            with contextlib.suppress(queue.Empty):
                done = lambda reply: reply.header.revision == revision  # noqa: E731
                return self._until(done, None if patient else 0.05)

        assert wait_until(progress, "progress").watch_id == -1
        events, self.events = self.events, {}
        return events


class Comparison:
    def __init__(self, ours, theirs, seed):
        self.requests, self.seen = Requests(seed), Counter()
        self.ours, self.theirs = Side(ours), Side(theirs)
        self.watchers = []
        self.watch({"key": b"\0", "range_end": b"\0", "prev_kv": True})
        self.watchers.clear()  # This one stays, since etcd reports no progress without any.

    def run(self, steps):
        random = self.requests.random
        for name in random.choices(list(MIX), list(MIX.values()), k=steps):
            if name == "watch":
                self.watch(self.requests.watch())
            elif name == "keep_alive":
                lease = random.choice(LEASES)
                assert self.ours.renew(lease) == self.theirs.renew(lease)
            elif name != "cancel":
                if name == "Compact":
                    self.compare_events()
                self.call(name, getattr(self.requests, name)())
            elif self.watchers:
                self.compare_events()
                watch_id = self.watchers.pop(random.randrange(len(self.watchers)))
                assert self.ours.cancel(watch_id) == self.theirs.cancel(watch_id)
        self.compare_events()

    def call(self, name, request):
        ours = outcome(self.ours.etcd, name, request)
        if "duplicate key" in str(ours):  # etcd overlooks some, so it must not run this.
            shielded = {"compare": [NEVER], "success": [{"request_txn": request}]}
            theirs = outcome(self.theirs.etcd, name, shielded)
            assert theirs == ours or "delete_range" in str(request), request
        else:
            assert ours == outcome(self.theirs.etcd, name, request), f"{name} {request}"
        self.seen[ours[1] if isinstance(ours, tuple) else name] += 1
        if not isinstance(ours, tuple):
            self.requests.revision = ours.header.revision
            self.requests.cut = request["revision"] if name == "Compact" else self.requests.cut

    def watch(self, request):
        compacted = 0 < request.get("start_revision", 0) < self.requests.cut
        replies = self.ours.create(request, compacted)
        assert replies == self.theirs.create(request, compacted), request
        if len(replies) > 1:  # etcd keeps it, and reports no progress, until it is cancelled.
            self.theirs.cancel(replies[0].watch_id)
        if not replies[-1].canceled:
            self.watchers.append(replies[0].watch_id)

    def compare_events(self):
        for _ in range(2):  # Past the start of every watcher.
            self.call("Put", {"key": b"b"})
        revision = self.requests.revision
        events = self.ours.settle(revision, patient=True)
        assert events == self.theirs.settle(revision, patient=False)
        self.seen["events"] += sum(map(len, events.values()))


@pytest.fixture
def real_etcd(tmp_path):
    address, peer = free_address(), f"http://{free_address()}"
    command = ["etcd", "--data-dir", tmp_path / "etcd", "--unsafe-no-fsync", "--log-level", "error"]
    command += [f"--{kind}-client-urls=http://{address}" for kind in ("listen", "advertise")]
    command += [f"--{kind}-peer-urls={peer}" for kind in ("listen", "initial-advertise")]
    command += [f"--initial-cluster=default={peer}", "--heartbeat-interval=20"]
    with subprocess.Popen([*command, "--election-timeout=200"]) as process, Etcd(address) as etcd:
        try:
            wait_until(lambda: not isinstance(outcome(etcd, "Range", {"key": b"k"}), tuple), "etcd")
            yield etcd
        finally:
            process.kill()


def compare(ours, theirs, seed, steps):
    comparison = Comparison(ours, theirs, seed)
    comparison.run(steps)
    seen = comparison.seen
    assert seen["events"] > steps // 2 and min(seen["Txn"], seen["Range"]) > steps // 20, seen
    assert sum(what.startswith("etcdserver") for what in seen) >= 8, seen


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_daemon_answers_as_etcd_does(make_cluster, real_etcd, seed):
    with Etcd(make_cluster(1, etcd=True)["a"].etcd) as ours:
        compare(ours, real_etcd, seed, 800)


@pytest.mark.parametrize("seed", range(1000, 1000 + SEEDS))
def test_so_does_a_follower_with_tiny_pages_that_sweeps_most_deletions(
    real_etcd, seed, monkeypatch
):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 3)
    monkeypatch.setattr(ranges, "STEP_ITEMS", 2)
    cluster = Cluster(3, seed, tuning=ROOMY._replace(bulk_keys=2, run_changes=4))
    cluster.form()
    compare(SimulatedEtcd(cluster, "b"), real_etcd, seed, 800)
