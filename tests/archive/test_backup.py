"""Backup, restore and verify, with real daemons."""

import json
import os
import shutil
import urllib.error
import urllib.request
from contextlib import closing

import pytest

from paxos import Compacted, Conflict, InvalidRequest, Replay, limits
from paxos.host import InlineWorker
from paxos.storage.folder import Folder
from paxos.storage.state import State
from support import tally
from support.cluster import run_cli
from support.load import Load
from support.waiting import wait_until


def restored(make_cluster, source, size=3, restore_options=(), **options):
    cluster = make_cluster(size, start=False, **options)
    for node in cluster:
        arguments = ("restore", source, "--data-dir", node.data_dir, *restore_options)
        run_cli(*arguments, env=options.get("env"))
    return cluster.start()


def test_a_backup_under_load_founds_a_cluster_that_mistakes_nothing_old(
    cluster, make_cluster, tmp_path
):
    old, file = cluster.client(), tmp_path / "backup"
    large = {f"large/{n}": os.urandom(700_000) for n in range(5)}
    for key, value in large.items():
        old.save(key, value, labels={"size": "large"})
    with old.lock("job", ttl=5) as old_lock, Load(old) as load:
        before = dict(load.acknowledged)
        cluster.cli("backup", file)
        assert b"Equal at slot" in cluster.cli("verify").stdout
        assert file.stat().st_mode & 0o077 == 0
        new_cluster = restored(make_cluster, file)
    new, later = new_cluster.client(), old.save("large/0", "after the backup")

    found = {document.key: document.revision for document in new.list(load.prefix)}
    assert before.items() <= found.items()
    last = max(found.values())  # One moment: nothing up to its last write is missing.
    assert found == {key: at for key, at in load.acknowledged.items() if at <= last}
    assert {d.key: d.value for d in new.list(selector="size=large")} == large
    assert later < new.save("fresh", 1) < 2**53
    with pytest.raises(Conflict):
        new.save("large/0", "blind", if_revision=later)
    with pytest.raises(Conflict):
        new.save("guarded", 1, fence=old_lock)
    with pytest.raises(Compacted):
        next(new.watch("", after=later))
    with new.lock("job", ttl=30) as lock:
        assert lock.token > later
    assert new.status()["cluster_id"] != old.status()["cluster_id"]

    new_cluster.join("d")
    assert json.loads(new_cluster.cli("verify", "--json").stdout)["groups"] == [list("abcd")]


def test_the_last_survivor_gives_every_acknowledged_write(cluster, make_cluster, tmp_path):
    survivor, db = cluster.followers()[0], cluster.client()
    written = {f"k{n}": db.save(f"k{n}", n) for n in range(30)}
    assert cluster.client(survivor).read("k29").value == 29
    for node in cluster:
        if node is not survivor:
            node.wipe()

    file = tmp_path / "backup"
    refused = cluster.cli("backup", file, "--timeout", "1", status=5)
    assert b"majority" in refused.stderr and not file.exists()
    cluster.cli("backup", file, "--stale")
    with Replay(file) as past:
        assert {d.key: d.revision for d in past.list()} == written
    arguments = ("restore", survivor.data_dir, "--data-dir", tmp_path / "early")
    assert b"locked" in run_cli(*arguments, status=1).stderr

    survivor.kill()
    copy = shutil.copytree(survivor.data_dir, tmp_path / "copy")
    witness = {"c": ["--type", "witness"]}
    new_cluster = restored(make_cluster, copy, node_options=witness)
    new = new_cluster.client()
    assert {d.key: d.revision for d in new.list()} == written
    revision = new.save("k0", "again")
    for node in new_cluster:
        node.kill()
    new_cluster.start()
    assert new.read("k0").revision == revision < new.save("k0", "and again")


def health(node):
    try:
        with urllib.request.urlopen(f"http://{node.http}/health", timeout=10) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()
    except OSError:  # A node that is mending itself closes its ports for a moment.
        return None, b""


def test_verify_names_a_replica_that_has_long_differed_and_it_is_mended(make_cluster):
    cluster = make_cluster(options=tally.MACHINE, env=tally.ENV, http=True)
    odd, db = cluster["b"], cluster.client()
    db.execute(1)
    cluster.cli("verify")
    odd.stop()
    assert b"not compared: b" in cluster.cli("verify", "--timeout", "1", status=5).stderr
    with closing(Folder.open(odd.data_dir)) as folder:  # No digest of recent effects shows this.
        state = State(folder.backend, InlineWorker())
        state.table("machine").put(b"whim", b"\xc0")
        state.checkpoint(state.checkpointed, lambda: None)
    cluster.start()

    error = cluster.cli("verify", status=1).stderr.decode()
    assert "b differs from a, c" in error and "key 'whim'" in error
    wait_until(lambda: (odd.data_dir / "damaged-1").exists() and health(odd)[0] == 200, "a mend")
    cluster.settle()
    cluster.cli("verify")

    db.execute("clock")
    assert b"clock or randomness" in cluster.cli("verify", status=1).stderr
    wait_until(lambda: [health(node)[0] for node in cluster] == [503] * 3)
    assert not (odd.data_dir / "damaged-2").exists()


def test_a_machine_of_ones_own_is_backed_up_and_restored(make_cluster, tmp_path):
    options = {"options": tally.MACHINE, "env": tally.ENV}
    cluster, file = make_cluster(1, **options), tmp_path / "backup"
    cluster.client().execute(5)
    file.write_bytes(cluster.cli("backup", "-").stdout)
    assert b"--machine" in run_cli("replay", file, status=1).stderr
    question = ("--execute", "2", "--query", "null")
    assert run_cli("replay", file, *tally.MACHINE, *question, env=tally.ENV).stdout == b"7\n"
    assert restored(make_cluster, file, 1, **options).client().execute(1) == 6
    cluster["a"].kill()
    again = restored(make_cluster, cluster["a"].data_dir, 1, tally.MACHINE, **options)
    assert again.client().execute(2) == 7


def test_the_admin_verbs_refuse_bad_use_and_can_be_repeated(make_cluster):
    db = make_cluster(1).client()
    tokens = [os.urandom(16) for _ in range(limits.MAX_HELD_SNAPSHOTS + 1)]
    for argument in (None, [], ["text", True], [b"short", True], [tokens[0], True, 1]):
        with pytest.raises(InvalidRequest):
            db.admin("hold", argument)
    for token in tokens[:-1] * 2:
        db.admin("hold", [token, True])
    with pytest.raises(InvalidRequest, match="already"):
        db.admin("hold", [tokens[-1], True])
    for index in (-1, 1):
        with pytest.raises(InvalidRequest, match="in order"):
            db.admin("chunk", [tokens[0], "a", index, False])
    first, repeated, end = (db.admin("chunk", [tokens[0], "a", n, False]) for n in (0, 0, 1))
    assert first and first == repeated and end is None
    db.admin("let-go", [tokens[0]])
    db.admin("hold", [tokens[-1], True])
