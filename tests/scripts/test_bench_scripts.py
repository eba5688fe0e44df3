"""Each benchmark script runs at a tiny size and fills its table. The peers are not needed."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from support.scripts import run_script

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc"),
]


def table(script, arguments):
    return rows_of([line for line in run_script(f"bench/{script}", *arguments.split()) if line])


def rows_of(lines):
    heading, _, *rows = (line.strip("| ").split(" | ") for line in lines)
    return [dict(zip(heading, row, strict=True)) for row in rows]


def number(cell):
    return float(cell.replace(",", ""))


def test_compare():
    arguments = "read-latency --system paxos --rounds 1 --seconds 0.6"
    *lines, build = filter(None, run_script("bench/compare", *arguments.split()))
    assert build.startswith("- paxos ") and f"{platform.python_version()}, built by" in build
    rows = rows_of(lines)
    assert [row["Measure"] for row in rows] == ["p50, ms", "p99, ms"]
    assert 0 < number(rows[0]["paxos"]) <= number(rows[1]["paxos"])


def test_operations():
    rows = table("operations", "catch-up --documents 100")
    assert [row["100 documents"] for row in rows] == ["catch-up"]
    assert all(number(row["Writes"]) > 0 for row in rows)


def test_features():
    rows = table("features", "watch transaction past list --watchers 5 --documents 150 --repeats 1")
    assert len(rows) == 9
    assert rows[-1]["Feature"] == "selector: 100 of 150 documents"


def test_features_at_two_sizes():
    rows = table("features", "delete-prefix crowds --documents 30 --crowd 10 --seconds 0.05")
    assert [(row["Size"], row["Through"]) for row in rows[:6]] == [
        (size, through) for size in ("3", "30") for through in ("Python", "command line", "HTTP")
    ]
    assert len(rows) == 16 and all(number(row["A second"]) > 0 for row in rows)


def test_wide():
    rows = table("wide", "slow-sync --keys 10 --seconds 0.1")
    assert [row["Interface"] for row in rows] == ["Client", "AsyncClient"]
    # One save at a time, each of which has to wait for a slowed sync.
    assert 0 < number(rows[0]["Saves/s"]) <= 200


@pytest.mark.skipif(not shutil.which("kube-apiserver"), reason="needs kube-apiserver")
def test_etcd_api():
    rows = table("etcd_api", "kubernetes --no-etcd --objects 20")
    figures = {row["kubernetes"]: number(row["paxos"]) for row in rows}
    assert figures["list from the store, s"] > 0 and figures["peak memory, MiB"] > 0


def test_distant():
    probe = "unshare --map-root-user --net ip tuntap add dev probe mode tun"
    path = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    tried = subprocess.run(probe, shell=True, env=path, capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"no network namespace with a TUN device can be made: {tried.stderr}")
    arguments = "regional thin --no-etcd --rounds 1 --seconds 0.5"
    lines = [line for line in run_script("bench/distant", *arguments.split()) if "|" in line]
    rows = {(row["Condition"], row["Measure"]): row for row in rows_of(lines)}
    # Only lower bounds, which show that the links are shaped, are safe on a busy machine.
    assert number(rows["regional", "small write p50, ms"]["paxos"]) > 16
    assert number(rows["thin", "large write, ms"]["paxos"]) > 1200
    failover = rows["regional", "failover, ms"]
    assert failover["Limit"] == "at most 1,360"
    assert failover["Verdict"] in ("holds", "FAILS in 1 of 1")
