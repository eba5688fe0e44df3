"""One round of the fault run, and evidence that its judge can object."""

from types import SimpleNamespace

import pytest

from paxos.sim.linearizability import Operation
from support.etcd_faults import judge_watch
from support.fault_run import FaultRun, Faults, History


def test_real_daemons_stay_linearizable_and_go_on_through_every_fault(make_cluster):
    run = FaultRun(make_cluster(proxied=True, etcd=True), seed=1)
    run.round(longest_s=0.5)
    assert run.totals["faults"] == len(Faults.KINDS)
    assert run.totals["calls"] > run.totals["saves"] > 0
    assert all(run.totals[f"etcd_{each}"] for each in ("saves", "events", "progress", "resumes"))


def test_stale_reads_from_a_replica_that_is_cut_off_are_caught(make_cluster):
    run = FaultRun(make_cluster(proxied=True), seed=1, modes=["stale"])
    with pytest.raises(AssertionError, match="not linearizable"):
        run.round(["isolate_follower"], longest_s=0.5)


@pytest.mark.parametrize(("version", "complaint"), [(0, "missing"), (3, "applied twice")])
def test_a_wrong_count_of_versions_is_caught(version, complaint):
    history = History(["current"])
    history.operations += [Operation("k", ("write", 1), 0, 1), Operation("k", ("write", 2), 2)]
    with pytest.raises(AssertionError, match=complaint):
        history.judge([SimpleNamespace(key="k", version=version)])


@pytest.mark.parametrize(
    ("heard", "complaint"),
    [
        ([(2, "a"), (6, "c")], "differ"),
        ([(2, "a"), (4, "b"), (4, "b"), (6, "c")], "differ"),
        ([(2, "a"), 4, (4, "b"), (6, "c")], "progress"),
        ([(2, "a"), (4, "b"), 3, (6, "c")], "progress"),
    ],
)
def test_a_watch_with_a_gap_a_repeat_or_wrong_progress_is_caught(heard, complaint):
    changes = [(2, "a"), (4, "b"), (6, "c")]
    judge_watch([(2, "a"), 3, (4, "b"), 4, (6, "c"), 9], changes)
    with pytest.raises(AssertionError, match=complaint):
        judge_watch(heard, changes)
