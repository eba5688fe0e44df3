"""An archive of format 1, from a real cluster. It must stay readable, so never make it again.

It has two checkpoints, and a log in which a member joins and `notes/` is deleted at revision 11.
"""

import tarfile
from pathlib import Path

from paxos import Replay
from paxos.archive.restore import restore

SAMPLE = Path(__file__).parents[1] / "samples" / "archive-1.tar.xz"
ALWAYS = {"blob": bytes(range(256)) * 4, "long/" + "k" * 900: 1}


def values(past):
    return {each.key: each.value for each in past.list()}


def test_the_stored_sample_restores(tmp_path):
    with tarfile.open(SAMPLE) as sample:
        sample.extractall(tmp_path, filter="data")
    url = (tmp_path / "archive").as_uri()
    with Replay(url, until=3) as past:
        assert values(past) == ALWAYS | {"notes/a": "first"}
    later = ALWAYS | {"seen": True, "visits": 3}
    restore(url, tmp_path / "before", until=10)
    with Replay(tmp_path / "before") as past:
        assert values(past) == later | {"notes/a": "second", "notes/b": {"n": 1}}
        assert past.read("notes/a").labels == {"kind": "note"} and past.read("seen").expires_at
        assert [record.value for record in past.records("audit")] == ["one"]
        date = past.read("visits").saved_at
    with Replay(url, until=date) as past:
        assert values(past) == later | {"notes/a": "second"}
    with Replay(url) as past:
        assert values(past) == later | {"last": 1}
