"""Real daemons roll from the last code of cluster version 1, under a program that runs on 0.1.0."""

import os
import subprocess
import sys

import pytest

from paxos import InvalidRequest
from support.releases import LAST_OF_VERSION_1, RELEASED, earlier_release
from support.waiting import wait_until

OLD_PROGRAM = """
import itertools, select, sys
from paxos import Client
with Client(sys.argv[1], timeout=30) as db, db.session(ttl=60) as session:
    assert not hasattr(db, "increment")
    watch = db.watch("old/", after=db.revision())
    for n in itertools.count():
        with db.lock("old/lock", ttl=60) as lock:
            saved = db.save(f"old/{n}", n, labels={"n": str(n % 3)}, session=session, fence=lock)
        db.update("counter", lambda total: total + 1, default=0)
        deleted = db.delete(f"old/{n}")
        assert [next(watch).revision, next(watch).revision] == [saved, deleted]
        assert db.read(f"old/{n}", at=saved).value == n and not list(db.list("old/"))
        if select.select([sys.stdin], [], [], 0.005)[0]:
            break
    assert db.read("counter").value == n + 1
    print("done", flush=True)
    changes = list(itertools.islice(watch, 5000))
    assert len({each.key for each in changes if each.deleted}) == 2500
"""


def test_a_cluster_rolls_to_version_2_and_an_old_program_notices_nothing(make_cluster, tmp_path):
    old = earlier_release(LAST_OF_VERSION_1, tmp_path / "old")
    cluster = make_cluster(env={"PYTHONPATH": str(old)})
    db = cluster.client()
    program = subprocess.Popen(
        [sys.executable, "-c", OLD_PROGRAM, cluster.addresses],
        cwd=earlier_release(RELEASED, tmp_path / "released"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )

    def progress():
        goal = db.revision() + 100
        wait_until(lambda: program.poll() is not None or db.revision() > goal, "more writes")
        assert program.poll() is None

    with program:
        try:
            for node in cluster:
                progress()
                assert cluster.status()["version"] == 1
                if node.name == "c":
                    cluster.cli("verify")  # The two releases have the same rows.
                    with pytest.raises(InvalidRequest, match="needs cluster version 2"):
                        cluster.client(cluster["a"]).save("k" * 501, 0)
                node.stop()
                node.env = dict(os.environ)
                cluster.start()
            wait_until(lambda: cluster.status()["version"] == 2, "the version to rise")
            progress()
            program.stdin.close()
            assert program.stdout.readline() == b"done\n"
            for part in range(5):
                db.transact(save={f"old/{part}/{n}": n for n in range(500)})
            assert db.delete_prefix("old/") == 2500
            assert program.wait(60) == 0
        finally:
            program.kill()
    assert db.read("counter").saved_at
    cluster.cli("verify")
    assert not any("malformed" in node.log or "disagree" in node.log for node in cluster)
