"""The judge passes a true record of a run, and objects to each kind of false one."""

import pytest
from attrs import evolve

from paxos.errors import Unavailable
from paxos.host import InlineWorker
from paxos.sim.cluster import Cluster
from paxos.sim.disk import Folder
from paxos.sim.judge import DRAFT, judge
from paxos.sim.scheduler import Violation
from paxos.storage.state import State


@pytest.fixture
def cluster():
    with Cluster(3) as cluster:
        a, _, _ = cluster.form()
        client = cluster.client()
        watch = client.watch("k", after=0)
        for value in (1, 2):
            cluster.finish(client.save("k", value, labels={"tier": "web"}))
            cluster.finish(client.read("k"))
            cluster.finish(client.list("k", selector="tier=web"))
            cluster.finish(client.history("k"))
        cluster.finish(client.read("k", consistency="stale"))
        cluster.finish(client.append("log", "record"))
        cluster.wait(lambda: len(watch.items) == 2)
        a.checkpoint()
        a.show_checkpoint()
    return cluster


def calls(cluster, verb):
    return [record for record in cluster.history if record.body[0] == verb and record.result]


def objects(cluster, why):
    with pytest.raises(Violation, match=why):
        judge(cluster.history, cluster.audit, cluster.scheduler.now, cluster.tuning)


@pytest.mark.parametrize(
    ("verb", "why"),
    [("get", "not linearizable"), ("list", "never current"), ("history", "never current")],
)
def test_an_old_answer(cluster, verb, why):
    old, new, *_ = calls(cluster, verb)
    new.result = old.result
    objects(cluster, why)


def test_a_stale_read_of_a_value_that_never_was(cluster):
    calls(cluster, "get")[-1].result[0] = b"\x07"
    objects(cluster, "never was")


def test_an_acknowledged_write_that_the_log_lacks(cluster):
    cluster.history.append(evolve(calls(cluster, "append")[0]))
    objects(cluster, "does not bear out")


def test_a_write_that_was_applied_though_called_unavailable(cluster):
    calls(cluster, "append")[0].error = Unavailable()
    objects(cluster, "told it was not")


def test_a_watch_with_a_gap(cluster):
    calls(cluster, "watch")[-1].result[1].pop()
    objects(cluster, "a watch missed")


def test_a_call_that_ends_late(cluster):
    calls(cluster, "save")[0].deadline = 0.0
    objects(cluster, "outlived its deadline")


def test_a_replica_whose_state_differs(cluster):
    _, rows = cluster.audit.checkpoints[-1]
    folder = Folder()
    folder.backend.rows = dict(rows)
    state = State(folder.backend, InlineWorker())
    state.table("heads").put(b"k", b"other")
    state.checkpoint(state.checkpointed, lambda: None)
    rows.update(folder.backend.rows)
    objects(cluster, "differs from the log's")


def test_a_read_of_the_past_that_gives_the_present(cluster):
    old, new, *_ = calls(cluster, "get")
    with cluster:
        cluster.finish(cluster.client().read("k", at=old.result[1]))
    calls(cluster, "get")[-1].result = new.result
    objects(cluster, "never current")


def test_a_save_that_drops_another_editors_field(cluster):
    with pytest.raises(Violation, match="lost an edit"), cluster:
        for draft in ({"one": 1}, {"two": 2}):
            cluster.finish(cluster.client().save(DRAFT, draft))
