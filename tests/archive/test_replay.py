import contextlib
import json
import shutil

import pytest

from paxos import Conflict, InvalidRequest, NotFound, Replay
from paxos.archive.file import ArchiveError
from paxos.archive.restore import restore
from paxos.consensus.ballot import Ballot
from paxos.host import InlineWorker
from paxos.storage.folder import Folder
from paxos.storage.log import AcceptorLog
from support.cluster import Cluster, run_cli
from support.storage import ManualClock


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A node's folder with its whole history in the log, and no checkpoint."""
    with Cluster(tmp_path_factory.mktemp("cluster"), 1) as cluster:
        db = cluster.start().client()
        db.save("note", "one")
        with pytest.raises(Conflict):
            db.save("note", "refused", if_revision=0)
        db.save("note", "two\x1b[2J")
    folder = cluster["a"].data_dir
    (folder / "state.mdb").unlink()
    with contextlib.closing(Folder.open(folder)) as opened:
        _ = opened.backend
    before = contents(folder)
    yield folder
    assert contents(folder) == before


def test_steps_show_ballots_commands_and_results(stopped):
    with Replay(stopped) as past:
        steps = [step for step in past.steps() if step.commands]
    assert [step.commands[0].body[:2] for step in steps] == [["save", "note"]] * 3
    assert [type(step.commands[0].error) for step in steps] == [type(None), Conflict, type(None)]
    assert all(step.ballot.round > 0 for step in steps)
    with Replay(stopped) as past:
        past.run(until=steps[0].slot)
        assert past.read("note")[1:3] == ("one", steps[0].commands[0].result)
        with pytest.raises(InvalidRequest, match="cannot go back"):
            past.run(until=0)
        with pytest.raises(InvalidRequest, match="the log ends"):
            past.run(until=10**6)


def test_a_dry_run_acts_as_the_cluster_would(stopped):
    with Replay(stopped) as past:
        past.run(until=next(step.slot for step in past.steps() if step.commands))
        assert past.update("note", str.upper) > past.read("note").created
        assert [document.value for document in past.list()] == ["ONE"]
        with pytest.raises(Conflict):
            past.save("note", "x", if_revision=0)
        with past.lock("job", ttl=5) as lock:
            assert past.save("guarded", 1, fence=lock) > lock.token
        with pytest.raises(NotFound):
            past.delete("nothing")
        with pytest.raises(InvalidRequest):
            past.execute(["no such command"])
        with pytest.raises(InvalidRequest, match="no more"):
            next(past.watch("note", after=past.revision()))
        with pytest.raises(InvalidRequest, match="left this log"):
            past.run()


def test_the_command(stopped):
    text = run_cli("replay", stopped).stdout.decode()
    assert "ballot" in text and "Conflict" in text and "\x1b" not in text
    steps = map(json.loads, run_cli("replay", stopped, "--json").stdout.splitlines())
    slot = next(step["slot"] for step in steps if step["commands"])
    assert run_cli("replay", stopped, "--until", slot, "--read", "note").stdout == b"one"
    tried = run_cli(
        "replay", stopped, "--save", "k", "v", "--delete", "note", "--list", "", "--json"
    )
    assert json.loads(tried.stdout)["key"] == "k"
    run_cli("replay", stopped, "--read", "k", status=3)
    assert b"no node's data" in run_cli("replay", stopped.parent, status=1).stderr


def test_votes_count_as_far_as_the_first_gap(stopped, tmp_path):
    """A follower can die between its vote for a write and the news that it was chosen."""
    with Replay(stopped) as past:
        values = [logged.value for logged in past._logged(1)]
    copy = shutil.copytree(stopped, tmp_path / "a", ignore=shutil.ignore_patterns("log-*", "begun"))
    with contextlib.closing(Folder.open(copy)) as folder:
        log = AcceptorLog(folder.disk, InlineWorker(), ManualClock(), folder.identity.salt, 0)
        for slot, value in [*enumerate(values, 1), (len(values) + 2, b"")]:
            log.accept(slot, Ballot(1, "b"), value)
        log.release(1)
        log.sync(lambda: None)
    restored = restore(copy, tmp_path / "new")
    assert (restored.slot, restored.stranded) == (len(values), 1)
    with Replay(tmp_path / "new") as past:
        assert past.read("note").value.startswith("two")


def test_a_damaged_folder_is_refused(stopped, tmp_path):
    log = shutil.copytree(stopped, tmp_path / "a") / "log-0000000001"
    log.write_bytes(log.read_bytes().replace(b"one", b"own"))
    with pytest.raises(ArchiveError, match="damaged"):
        Replay(log.parent)
    arguments = ("restore", log.parent, "--data-dir", tmp_path / "new")
    assert b"log-0000000001 is damaged" in run_cli(*arguments, status=1).stderr
    assert b"Restored slot 0" in run_cli(*arguments, "--without-log").stdout
