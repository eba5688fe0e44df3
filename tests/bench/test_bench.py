import json
import sys

import pytest

from paxos.bench.load import LOADS
from support.cluster import run_cli
from support.ports import free_address


def results(process):
    return {row.pop("workload"): row for row in map(json.loads, process.stdout.splitlines())}


def test_every_load_does_the_work_it_reports_and_leaves_nothing(cluster):
    db = cluster.client()
    before = db.save("mine", 1)
    found = results(cluster.cli("bench", "--json", "--seconds", 0.5))
    assert list(found) == list(LOADS)
    for row in found.values():
        assert (row["errors"], row["ops_per_s"] > 0) == (0, True)
        assert 0 < row["p50_ms"] <= row["p99_ms"]
    reported = sum(found[name]["ops_per_s"] / 2 for name in LOADS if not LOADS[name].read_percent)
    assert db.save("mine", 2) - before > 20_000 + reported
    assert [document.key for document in db.list("")] == ["mine"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_faults_and_idle_use_clusters_of_their_own(tmp_path):
    arguments = ["failover-freeze", "idle", "--seconds", 0.2, "--nodes", free_address()]
    found = results(run_cli("bench", "--json", *arguments, env={"TMPDIR": str(tmp_path)}))
    # No new leader can write before the frozen one's lease has run out.
    assert found["failover-freeze"]["write_gap_ms"] > 50
    assert [mib > 10 for mib in found["idle"]["rss_mib"]] == [True] * 3
    assert not list(tmp_path.iterdir())


def test_no_cluster_is_an_error_and_not_a_figure():
    result = run_cli("bench", "--nodes", free_address(), "--timeout", 0.2, status=5)
    assert result.stdout == b""
