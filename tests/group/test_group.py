"""A group serves any caller, with no front between them."""

from collections import deque

import pytest

from paxos import InvalidRequest, Unavailable, limits
from paxos.formats.frames import pack
from paxos.group.caller import Submission
from paxos.machine.base import NotYet
from paxos.sim.cluster import Cluster


class FakeCaller:
    def __init__(self, cluster, name):
        self.cluster, self.group = cluster, cluster[name]._node.group
        self.closed, self.ready, self.polls = False, deque(), {}
        self.wakes, self.results, self.refusals = 0, {}, []

    def wake(self):
        self.wakes += 1

    def answer(self, rows):
        self.results |= {number: (error, result) for number, error, result in rows}

    def refuse(self, numbers, reason, proposed=False):
        self.refusals.append((numbers, reason, proposed))

    def refuse_reads(self, batch, reason):
        self.refuse([number for number, _ in batch.requests], reason)

    def submit(self, client_id, number, frame):
        assert self.group.admit(self)
        self.group.write(
            self, Submission(pack(frame), [number], 0), client_id, self.group.clock.now()
        )

    def result(self, number):
        self.cluster.wait(lambda: number in self.results)
        error, result = self.results[number]
        assert error == 0
        return result

    def register(self):
        self.submit(bytes(16), 0, ["register", bytes(16)])
        self.id = self.result(0)
        return self

    def save(self, number, key):
        self.submit(self.id, number, ["write", self.id, 1, [[number, ["save", key, pack(1)]]]])

    def cleared(self):
        self.cluster.wait(lambda: self.ready)
        return self.ready.popleft()

    def watch(self, prefix, after):
        self.group.read(self, "current", [[1, ["watch", prefix, after]]])
        batch = self.cleared()
        with pytest.raises(NotYet) as raised:
            self.group.query(batch.requests[0][1])
        return self.group.wait(batch, batch.requests[0], raised.value.fallback)

    def admin(self, verb, argument=None):
        outcomes = []
        self.group.admin(verb, argument, lambda *outcome: outcomes.append(outcome))
        self.cluster.wait(lambda: outcomes)
        return outcomes[0]


@pytest.fixture
def cluster():
    with Cluster(3) as cluster:
        cluster.form(leader="a")
        yield cluster
        # The audit has run throughout, but the judge knows only the writes of simulated clients.
        cluster.audit.suspended = True


@pytest.mark.parametrize("mode", ["current", "quorum"])
def test_a_cleared_read_sees_a_write_made_through_another_node(cluster, mode):
    writer, reader = FakeCaller(cluster, "b").register(), FakeCaller(cluster, "c")
    writer.save(1, "k")
    revision = writer.result(1)
    reader.group.read(reader, mode, [[7, ["read", "k"]]])
    [[number, query]] = reader.cleared().requests
    assert (number, reader.group.query(query)[1]) == (7, revision)


def test_a_write_outlives_its_leader(cluster):
    caller = FakeCaller(cluster, "b").register()
    cluster["a"].cut_power()
    caller.save(1, "k")
    assert caller.result(1) and not caller.refusals


def test_a_node_that_is_cut_off_gives_up_all_but_stale_reads(cluster):
    caller = FakeCaller(cluster, "c").register()
    cluster.wait(lambda: caller.group.health() is None)
    assert caller.watch("w/", 0) is None
    cluster.isolate("c")
    caller.save(2, "k")
    caller.group.read(caller, "quorum", [[3, ["read", "k"]]])
    cluster.wait(lambda: len(caller.refusals) == 3)
    reason = "it is not in touch with a majority of the cluster"
    assert sorted(caller.refusals) == [([n], reason, n == 2) for n in (1, 2, 3)]
    assert "not in touch" in caller.group.health()
    caller.group.read(caller, "stale", [[4, ["read", "k"]]])
    assert caller.ready and not caller.polls


def test_a_caller_is_woken_when_there_is_room_to_write(cluster, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODE_REQUESTS", 1)
    first, second = FakeCaller(cluster, "b").register(), FakeCaller(cluster, "b")
    first.save(1, "k")
    assert not second.group.admit(second)
    first.result(1)
    assert second.wakes and not first.group.admit(first) and second.group.admit(second)


def test_a_long_poll_wakes_only_for_its_scope(cluster):
    writer, watcher = FakeCaller(cluster, "b").register(), FakeCaller(cluster, "b")
    assert watcher.watch("w/", 0) is None
    writer.save(1, "other")
    writer.result(1)
    assert not watcher.ready and watcher.group.counts()["watchers"] == 1
    writer.save(2, "w/k")
    writer.result(2)
    _, changes = watcher.group.query(watcher.ready.popleft().requests[0][1])
    assert [key for key, *_ in changes] == ["w/k"]
    assert not watcher.polls and watcher.group.counts()["watchers"] == 0


def test_admin_verbs(cluster):
    caller = FakeCaller(cluster, "b")
    assert caller.admin("status")[1]["node"] == "b"
    assert type(caller.admin("dance")[0]) is type(caller.admin("remove", 1)[0]) is InvalidRequest


def test_a_witness_is_healthy_but_gives_only_its_status():
    with Cluster(3, types={"c": "witness"}) as cluster:
        cluster.form(leader="a")
        caller = FakeCaller(cluster, "c")
        cluster.wait(lambda: caller.group.health() is None)
        assert caller.admin("status")[1]["leader"] == "a"
        assert type(caller.admin("transfer", "b")[0]) is Unavailable
        caller.group.read(caller, "stale", [[1, ["read", "k"]]])
        assert caller.refusals == [([1], "node c is a witness, and holds no data", False)]
        assert sorted(caller.group.other_addresses()) == ["a:7401", "b:7401"]
