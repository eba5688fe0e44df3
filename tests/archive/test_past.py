"""Going back to a moment of an archive, and what is refused."""

import contextlib
import json
import os
import sys
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import pytest
from click.testing import CliRunner
from msgpack import packb, unpackb

from paxos import InvalidRequest, Replay
from paxos.archive import checkpoints, objects, playback
from paxos.archive.backlog import Instant
from paxos.archive.file import ArchiveError
from paxos.archive.objects import open_store, slot_of
from paxos.archive.restore import restore
from paxos.cli.main import main
from paxos.documents.store import DocumentStore
from paxos.formats.entries import Batch
from paxos.tuning import PRODUCTION
from support.archives import Scribe
from support.machines import Copy
from support.tally import Tally

NOON = 1_599_998_400.0  # on 13 September 2020, in UTC


def paxos(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def save(key, value):
    return ["save", key, packb(value)]


def documents(source, **options):
    with Replay(source, **options) as past:
        return {each.key: each.value for each in past.list()}


def write_history(copy, scribe):
    """Several writes to each slot. Returns the documents at each revision."""
    states, state = {0: {}}, {}
    for round in range(6):
        if round % 3 == 0:
            scribe.checkpoint()
        for slot in range(2):
            key = f"k{round}/{slot}"
            commands = [save(key, round), save("last", key), ["delete", "none"], ["delete", "last"]]
            results = copy.batch(*commands)
            for revision, change in zip(results, ({key: round}, {"last": key}), strict=False):
                states[revision] = state = state | change
            states[results[3]] = state = {k: v for k, v in state.items() if k != "last"}
        scribe.store()
    return states


def test_every_revision_can_be_had_even_in_the_middle_of_a_slot(copy, url, monkeypatch):
    monkeypatch.setattr(playback, "UNSAVED_BYTES", 1500)
    states = write_history(copy, Scribe(copy, url))
    assert sorted(states) == list(range(37))
    for revision, expected in states.items():
        with Replay(url, until=revision) as past:
            assert past.revision() == revision
            assert {each.key: each.value for each in past.list()} == expected
    assert documents(url) == states[36]
    with pytest.raises(ArchiveError, match=r"ends at revision 36.*before revision 37"):
        Replay(url, until=37)


@pytest.mark.parametrize("until", [18, 20, 36, None])
def test_founders_agree_whichever_checkpoints_there_are(copy, url, tmp_path, until):
    scribe = Scribe(copy, url)
    states = write_history(copy, scribe)
    origins = {restore(url, tmp_path / "a", until=until).origin}
    origins.add(restore(url, tmp_path / "b", until=until, checkpoint=1).origin)
    if until:
        scribe.checkpoint()
        copy.batch(save("later", 1))
        scribe.store()
    origins.add(restore(url, tmp_path / "c", until=until).origin)
    assert len(origins) == 1
    assert restore(url, tmp_path / "other", until=19).origin not in origins
    assert documents(tmp_path / "a") == states[until or 36]
    contents = []
    for name in "abc":
        with contextlib.closing(Copy(tmp_path / name, DocumentStore)) as founder:
            contents.append(founder.contents())
    assert contents[0] == contents[1] == contents[2]


def test_a_revision_inside_one_command_is_refused(copy, url):
    class Pairs(DocumentStore):
        def apply(self, command):
            super().apply(command)
            return super().apply(command)

    copy.kind = Pairs
    copy.restart()
    scribe = Scribe(copy, url)
    scribe.checkpoint()
    copy.batch(save("k", 1), save("k", 2))
    scribe.store()
    assert documents(url, machine=Pairs(), until=2) == {"k": 1}
    with pytest.raises(ArchiveError, match=r"revisions 3 to 4.*give 2"):
        Replay(url, Pairs(), until=3)


def at(seconds):
    return datetime.fromtimestamp(NOON + seconds, UTC)


def test_a_date_gives_the_writes_dated_no_later(copy, url, tmp_path):
    scribe = Scribe(copy, url)
    copy.apply(["date", NOON])
    scribe.checkpoint()
    for copy.now in (10.0004, 20.0, 5000.0):
        copy.batch(save("k", int(copy.now)))
        if copy.now == 20:
            scribe.checkpoint()
            scribe.store()
            with Replay(url) as past:  # The last write, and a quiet stretch since.
                assert past.read("k").saved_at == at(20)
            first = restore(url, tmp_path / "first", until=at(4000))
    scribe.store()
    assert restore(url, tmp_path / "second", until=at(4000)).origin == first.origin
    for seconds, value in ((0, None), (9.999, None), (10, 10), (19, 10), (4999, 20), (9000, 5000)):
        assert documents(url, until=at(seconds)).get("k") == value
    elsewhere = at(19).astimezone(timezone(timedelta(hours=-7))).isoformat()
    shown = paxos("replay", url, "--until", elsewhere, "--read", "k")
    assert shown.stdout.strip() == "10" and "(2020-09-13T12:00:10.000Z)" in shown.stderr
    assert paxos("replay", url, "--since", elsewhere).stdout.count("save") == 2
    with pytest.raises(ArchiveError, match=r"oldest moment .*\(2020-09-13T12:00:00.000Z\)"):
        Replay(url, until=at(-1))
    with pytest.raises(ArchiveError, match="is complete until"):  # As with a mistaken zone.
        Replay(url, until=datetime.now(UTC) + timedelta(hours=1))


def test_a_date_in_a_gap_is_refused(copy, url):
    scribe = Scribe(copy, url)
    copy.apply(["date", NOON])
    scribe.checkpoint()
    copy.batch(save("k", "kept"))
    scribe.writer.add(scribe.page()._replace(complete=Instant(0.0, NOON + 50)))
    copy.now = 100.0
    copy.batch(save("k", "lost"))
    scribe.store(lost=True)
    copy.now = 200.0
    scribe.checkpoint()
    assert documents(url, until=at(50)) == {"k": "kept"}
    for seconds in (51, 199):
        with pytest.raises(ArchiveError, match=r"gap.*goes on from revision 2 .*12:03:20"):
            Replay(url, until=at(seconds))


def test_the_date_of_a_slot_is_known_before_it_is_applied(copy):
    executor, date = copy.executor, packb(["date", NOON])
    slots = [(1.0, [], 0.0), (2.0, [date], 1.0), None, (9.0, [], 2.0), (8.0, [], 9.0)]
    for slot, batch in enumerate([*slots, (50.0, [], 3.0), (60.0, [date], 4.0)], 1):
        value = packb(Batch(*batch)) if batch else b""
        expected = playback.date_of(value, executor)
        executor.apply(slot, value)
        assert executor.date == pytest.approx(expected, abs=1e-6)


def test_an_archive_goes_through_an_upgrade_and_has_dates_only_after_it(tmp_path, url):
    with contextlib.closing(Copy(tmp_path / "replica", DocumentStore, version=1)) as copy:
        scribe = Scribe(copy, url)
        scribe.checkpoint()
        copy.batch(save("k", 1))
        scribe.store()
        with pytest.raises(ArchiveError, match=r"version 1.*give a revision"):
            Replay(url, until=at(0))
        copy.raise_version()
        copy.apply(["date", NOON])
        copy.batch(["increment", "k", 1])
        scribe.store()
    assert [documents(url, until=until)["k"] for until in (1, 2, at(0))] == [1, 2, 2]
    with pytest.raises(ArchiveError, match="version 1"):
        Replay(url, until=at(-1))


def test_a_large_deletion_may_be_half_cleared_at_a_checkpoint(copy, url, tmp_path):
    scribe, keys = Scribe(copy, url), [f"k/{n}" for n in range(2 * PRODUCTION.bulk_keys + 1)]
    scribe.checkpoint()
    copy.batch(*(save(key, 0) for key in keys))
    _, (revision, count, _), _ = copy.batch(save("a", 1), ["delete_range", "k/"], save("k/5", 1))
    assert count is None
    copy.apply(unpackb(copy.executor.due(copy.now)))
    scribe.checkpoint()
    assert copy.executor.due(copy.now)
    copy.wait(1)
    copy.batch(save("z", 1))
    scribe.store()
    assert len(documents(url, until=revision - 1)) == len(keys) + 1
    assert f"after revision {revision - 1}  ['delete_range'" in paxos("replay", url).stdout
    assert '"delete_range"' in paxos("replay", url, "--json", "--since", revision - 1).stdout
    restore(url, tmp_path / "new", until=revision)
    assert documents(tmp_path / "new") == {"a": 1}
    assert documents(url) == {"a": 1, "k/5": 1, "z": 1}


FAULTS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"cluster", b"clustre", 1)),
    "swapped": lambda path: path.write_bytes(next(path.parents[1].rglob("label")).read_bytes()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_object_that_is_needed_is_refused_by_name(
    copy, root, url, tmp_path, fault, monkeypatch
):
    monkeypatch.setattr(checkpoints, "PART_BYTES", 1)
    copy.batch(save("large", os.urandom(1 << 20)))
    scribe = Scribe(copy, url)
    scribe.checkpoint()
    scribe.store()
    name, _ = scribe.checkpoint()
    scribe.store()
    for number in range(3):
        copy.batch(save("k", number))
        scribe.store()
    token = name.rpartition("/")[2]
    needed = [root / "head", *root.glob(f"*/{token}*"), *sorted(root.glob("log/*"))[2:]]
    assert len(needed) == 7
    for path in needed:
        sound = path.read_bytes()
        FAULTS[fault](path)
        error = paxos("restore", url, "--data-dir", tmp_path / "new", status=1).stderr
        assert f"{url}/{path.relative_to(root)} is " in error
        assert not list((tmp_path / "new").glob("*"))
        if path.parent.name == "log":  # What lies before it can still be had.
            last = int(error.partition("before that is revision ")[2].split()[0])
            assert documents(url, until=last).get("k") == (last - 2 if last > 1 else None)
        elif path.name == "head":
            assert documents(url, until=4)["k"] == 2
        else:
            assert documents(url, checkpoint=slot_of(name) - 1)["k"] == 2
        path.write_bytes(sound)
    assert "as of revision 4" in paxos("restore", url, "--data-dir", tmp_path / "new").stderr


def test_the_oldest_checkpoint_is_named_if_it_is_missing(copy, root, url):
    write_history(copy, Scribe(copy, url))
    oldest = min(root.glob("checkpoints/*"))
    oldest.unlink()
    with pytest.raises(ArchiveError, match=f"oldest moment .* revision 18.*{oldest.name} is miss"):
        Replay(url, until=5)


def test_an_object_of_another_cluster_or_history_is_refused(copy, root, url, tmp_path):
    def record(copy, url, cluster_id):
        scribe = Scribe(copy, url, cluster_id=cluster_id)
        scribe.checkpoint()
        copy.batch(save("k", cluster_id))
        return scribe

    ours = record(copy, url, "cluster")
    ours.writer.add(ours.page()._replace(lineage=1))
    with pytest.raises(ArchiveError, match=r"log/.* does not follow"):
        Replay(url)
    with contextlib.closing(Copy(tmp_path / "other", DocumentStore)) as other:
        record(other, (tmp_path / "theirs").as_uri(), "other").store()
    [theirs] = tmp_path.glob("theirs/log/*")
    theirs.replace(root / "log" / theirs.name)
    with pytest.raises(ArchiveError, match=f"{theirs.name} belongs to cluster other"):
        Replay(url)


def test_a_gap_is_said_and_no_moment_inside_it_is_given(copy, url):
    scribe = Scribe(copy, url)
    scribe.checkpoint()
    copy.batch(save("k", 1))
    scribe.store()
    copy.batch(save("k", 2), save("k", 3))
    scribe.store(lost=True)
    assert "no node has slots 4 to 4" in scribe.said[-1]
    before = scribe.writer.complete_at
    copy.batch(save("k", 4))
    scribe.store()
    assert scribe.writer.complete_at == before  # Nothing since can be restored.
    with pytest.raises(ArchiveError, match=r"gap.*no checkpoint follows.* is revision 1"):
        Replay(url)
    copy.batch(save("k", 5))
    scribe.checkpoint()
    copy.batch(save("k", 6))
    scribe.store()
    assert scribe.writer.complete_at > before
    for revision in (2, 3, 4):
        with pytest.raises(ArchiveError, match=r"gap.*goes on from revision 5.* is revision 1"):
            Replay(url, until=revision)
    assert [documents(url, until=at)["k"] for at in (1, 5, 6, None)] == [1, 5, 6, 6]
    first, second = map(json.loads, paxos("archive", url, "--list", "--json").stdout.splitlines())
    assert (first["last_slot"], second["checkpoints"][0]["revision"]) == (3, 5)
    assert "gap" in first["fault"] and second["fault"] is None
    assert "has a gap" in paxos("archive", url, "--list").stdout
    assert "revision 5  ['save'" in paxos("replay", url, "--since", 5).stdout


def test_the_log_names_the_revision_before_each_command(copy, url):
    write_history(copy, Scribe(copy, url))
    lines = paxos("replay", url, "--since", 19, "--until", 22).stdout.splitlines()
    assert [line.partition("after revision ")[2][:13] for line in lines] == [
        "19  ['save', ",
        "20  ['delete'",
        "20  ['delete'",
        "21  ['save', ",
    ]
    assert "NotFound" in lines[1]
    records = list(map(json.loads, paxos("replay", url, "--json").stdout.splitlines()))
    assert len(records) == 48 and records[-1]["command"] == ["delete", "last"]
    assert paxos("replay", url, "--until", records[-1]["before"], "--read", "last").stdout == "k5/1"


def test_a_machine_of_ones_own_counts_slots(tmp_path, url):
    with contextlib.closing(Copy(tmp_path / "replica", Tally)) as copy:
        scribe = Scribe(copy, url)
        scribe.checkpoint()
        copy.batch(1, 2)
        copy.batch(4, "fail", 8)
        scribe.store()
    assert "--machine" in paxos("restore", url, "--data-dir", tmp_path / "new", status=1).stderr
    machine = ("--machine", "support.tally:Tally")
    for until, total in ((1, 0), (3, 3), (4, 15)):
        assert paxos("replay", url, *machine, "--until", until, "--query", 0).stdout == f"{total}\n"
    assert "after revision 3  8 -> 15" in paxos("replay", url, *machine).stdout
    paxos("restore", url, *machine, "--until", 3, "--data-dir", tmp_path / "new")
    with Replay(tmp_path / "new", Tally()) as past:
        assert past.query(None) == 3


def test_bad_input_names_its_cause(copy, root, url, tmp_path):
    def refusal(*arguments, status=1):
        return paxos("restore", *arguments, "--data-dir", tmp_path / "new", status=status).stderr

    assert "holds no archive" in refusal(url) and not root.exists()
    scribe = Scribe(copy, url)
    assert "no checkpoint yet" in refusal(url)
    scribe.checkpoint()
    for bad in ("file://relative/path", "ftp://host/x", "s3://", "s3://key:secret@bucket/x"):
        assert "file:///ABSOLUTE/PATH or s3://" in refusal(bad)
        assert "file:///ABSOLUTE/PATH or s3://" in paxos("archive", bad, status=1).stderr
    assert f"give an archive as {url}" in refusal(root)
    assert "only source" in refusal(url, root)
    assert "need an archive" in refusal(root, "--until", 1)
    assert "no checkpoint of slot 9" in refusal(url, "--checkpoint", 9)
    assert "2027-01-04T16:30:00Z for UTC" in refusal(url, "--until", "2027-01-04 16:30", status=2)
    for bad in ("yesterday", "-1", "1.5", ""):
        assert "neither a revision nor a date" in refusal(url, "--until", bad, status=2)
    for bad in ("0", "1w", "nan", "-1d"):
        assert "such as 90s" in paxos("archive", url, "--keep", bad, status=2).stderr
    with pytest.raises(InvalidRequest, match="a revision or a datetime"):
        Replay(url, until="5")
    assert not list((tmp_path / "new").glob("*"))


def test_a_bucket_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "paxos.archive.s3", None)
    with pytest.raises(ArchiveError, match=r"\[s3\]"):
        open_store("s3://bucket")


def test_a_later_format_is_refused(copy, url, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(objects, "FIRST_LINE", b"paxos archive 2\n")
        Scribe(copy, url).checkpoint()
    for use in (Replay, partial(Scribe, copy)):
        with pytest.raises(ArchiveError, match="a format that this release does not read"):
            use(url)


def test_a_restore_says_until_when_it_is_complete_whatever_the_head_never_counted(
    copy, root, url, tmp_path
):
    scribe = Scribe(copy, url)
    scribe.checkpoint()
    assert "writes may be missing" in restore(url, tmp_path / "early").notes[-1]
    scribe.writer.add(scribe.page()._replace(complete=Instant(0.0, NOON)))
    head = (root / "head").read_bytes()
    copy.batch(save("k", 1))
    scribe.store()
    (root / "head").write_bytes(head)  # As if the archiver had died before it wrote the next.
    max(root.glob("log/*")).unlink()
    said = paxos("restore", url, "--data-dir", tmp_path / "new").stderr
    assert "every write acknowledged before 2020-09-13T12:00:00.000Z" in said


def test_the_list_shows_the_sound_checkpoints_beside_a_damaged_one(copy, root, url):
    write_history(copy, Scribe(copy, url))
    newest = max(root.glob("checkpoints/*"))
    FAULTS["cut"](newest)
    listed = paxos("archive", url, "--list").stdout
    assert "Checkpoint of slot 1," in listed and f"{newest.name} is cut short" in listed
