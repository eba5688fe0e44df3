"""What an earlier release wrote opens whole. Format 2 is that of 0.1.0.

Each sample has the folders of three nodes that were killed, with slots in their logs that no
checkpoint holds and with c some writes behind, and a backup taken before the last two writes.
"""

import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from paxos import Replay
from paxos.storage.folder import FORMAT, OLDEST_FORMAT, Folder

SAMPLES = Path(__file__).parents[1] / "samples"
IN_BACKUP = {f"early/{n:02}": n for n in range(1, 40)} | {"large": "x" * 5000, "middle": {"a": 1}}
IN_FOLDERS = IN_BACKUP | {"late": [1, 2], "early/01": "changed"}


@pytest.fixture(params=range(OLDEST_FORMAT, FORMAT + 1))
def unstarted(make_cluster, request):
    cluster = make_cluster(start=False)
    with tarfile.open(SAMPLES / f"format-{request.param}.tar.xz") as sample:
        sample.extractall(cluster.folder, filter="data")
    return cluster


def contents(db):
    return {document.key: document.value for document in db.list()}


def test_the_folders_open_whole_and_their_replicas_agree(unstarted):
    with Replay(unstarted["a"].data_dir) as past:
        assert past.run() > past.checkpointed
    cluster = unstarted.start()
    for _ in range(2):
        for node in cluster:
            assert contents(cluster.client(node)) == IN_FOLDERS
        db = cluster.client()
        assert [record.value for record in db.records("events")] == ["one", "two"]
        assert len(list(db.list(selector="half=0"))) == 19
        db.save("late", [1, 2])
        assert b"a, b, c" in cluster.cli("verify").stdout
        for node in cluster:
            node.stop()
            with closing(Folder.open(node.data_dir)) as folder:
                assert folder.identity.format == FORMAT  # So 0.1.0 refuses it.
        cluster.start()
    assert not any("damaged" in node.log or "disagree" in node.log for node in cluster)


def test_the_backup_and_the_folders_restore(unstarted, make_cluster):
    with Replay(unstarted.folder / "monday.backup") as past:
        assert contents(past) == IN_BACKUP
    cluster = make_cluster(1, start=False)
    survivors = [node.data_dir for node in unstarted]
    cluster.cli("restore", *survivors, "--data-dir", cluster["a"].data_dir)
    assert contents(cluster.start().client()) == IN_FOLDERS
