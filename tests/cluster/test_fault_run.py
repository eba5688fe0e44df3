"""One round of the fault run, and evidence that its judge can object."""

from types import SimpleNamespace

import pytest

from paxos.sim.linearizability import Operation
from support.fault_run import FaultRun, Faults, History


def test_real_daemons_stay_linearizable_and_go_on_through_every_fault(make_cluster):
    run = FaultRun(make_cluster(proxied=True), seed=1)
    run.round(longest_s=0.5)
    assert run.totals["faults"] == len(Faults.KINDS)
    assert run.totals["calls"] > run.totals["saves"] > 0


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
