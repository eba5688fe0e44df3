"""A real kube-apiserver, unmodified, with our nodes for its etcd."""

import itertools
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.programs import move_in, needs, real_etcd, secure_cluster
from support.scripts import ROOT
from support.waiting import wait_until

pytestmark = [needs("kube-apiserver"), pytest.mark.timeout(400)]

_names = runpy.run_path(ROOT / "scripts/bench/apiserver.py")
Apiserver, ApiError, MAPS = _names["Apiserver"], _names["ApiError"], _names["MAPS"]
EVENTS = "/api/v1/namespaces/default/events"


@pytest.fixture
def api(tmp_path):
    with closing(Apiserver(tmp_path / "kubernetes")) as api:
        yield api
        print(api.log[-6000:])


def refusal(call):
    """The status with which it fails, if it does."""
    try:
        call()
    except ApiError as error:
        return error.status


def summary(item):
    return item["metadata"]["name"], int(item["metadata"]["resourceVersion"]), item["data"]["text"]


@pytest.mark.parametrize("cache", ["true", "false"])
def test_nothing_is_lost_or_missed_while_nodes_are_killed(make_cluster, api, tmp_path, cache):
    cluster = secure_cluster(make_cluster, tmp_path, "kubernetes=admin")
    files = {"cafile": "ca.pem", "certfile": "cert.pem", "keyfile": "key.pem"}
    api.start(
        [f"https://{node.etcd}" for node in cluster],
        *(f"--etcd-{flag}={tmp_path}/kubernetes/{name}" for flag, name in files.items()),
        f"--watch-cache={cache}",
    )
    start, stopping = api.version(), threading.Event()
    acknowledged, seen = [], []

    def write(writer):
        for number in itertools.count():
            if stopping.wait(0.02):
                return
            name = f"map-{writer}-{number}"
            try:
                item = api.create(name, "made")
                acknowledged.append(summary(item))
                item["data"]["text"] = "changed"
                acknowledged.append(summary(api.ask("PUT", f"{MAPS}/{name}", item)))
            except ApiError as error:
                assert error.status >= 500  # It was at the node that died.
            else:
                assert refusal(lambda: api.ask("PUT", f"{MAPS}/{name}", item))  # noqa: B023

    def watch():
        for event in api.watch(start):
            seen.append(summary(event["object"]))
            if seen[-1][0] == "last":
                return

    def await_writes():
        wanted = len(acknowledged) + 60
        wait_until(lambda: len(acknowledged) > wanted, "writes to go on", timeout_s=60)

    pool = ThreadPoolExecutor(5)
    watcher, writers = pool.submit(watch), [pool.submit(write, each) for each in range(4)]
    try:
        for choose in (cluster.leader, lambda: cluster.followers()[0], cluster.leader):
            await_writes()
            choose().kill()
            await_writes()
            made = api.create(f"probe-{len(acknowledged)}")
            assert summary(made) in map(summary, api.listing())
            cluster.start()
    finally:
        stopping.set()
        pool.shutdown(wait=False)
    for writer in writers:
        writer.result()
    api.create("last")
    watcher.result(timeout=60)

    versions = [version for _, version, _ in seen]
    assert versions == sorted(set(versions)) and set(acknowledged) <= set(seen)
    latest = sorted({each[0]: each for each in seen}.values())
    assert [*map(summary, api.listing())] == [*map(summary, api.listing(page=37))] == latest


@needs("etcd", "etcdctl")
def test_moving_in_then_expiry_and_compaction(make_cluster, api, tmp_path):
    with real_etcd(tmp_path / "etcd") as old:
        api.start(old.urls)
        before = [api.create(f"map-{number}", "made") for number in range(10)]
        last = api.version()
        api.close()
        cluster = move_in(make_cluster, old, tmp_path)
    flags = ["--event-ttl=2s", "--lease-reuse-duration-seconds=1", "--etcd-compaction-interval=2s"]
    api.start([f"http://{node.etcd}" for node in cluster], *flags)

    after = api.listing()
    assert [(each["metadata"]["uid"], each["data"]) for each in after] == [
        (each["metadata"]["uid"], each["data"]) for each in before
    ]
    assert min(version for _, version, _ in map(summary, after)) > last
    assert refusal(lambda: next(api.watch(last))) == 410
    assert refusal(lambda: api.ask("PUT", f"{MAPS}/map-0", before[0])) == 409

    moved = api.version()
    api.ask("PUT", f"{MAPS}/map-0", after[0] | {"data": {"text": "changed"}})
    api.ask("POST", EVENTS, {"metadata": {"name": "e"}, "involvedObject": {"namespace": "default"}})
    wait_until(lambda: refusal(lambda: api.ask("GET", f"{EVENTS}/e")) == 404, "the event to expire")
    past = f"{MAPS}?limit=1&resourceVersionMatch=Exact&resourceVersion={moved}"
    wait_until(lambda: refusal(lambda: api.ask("GET", past)) == 410, "a compaction", timeout_s=90)
