"""Writing an archive: deaths at every step, rivals, the retention and the backlog."""

import contextlib
import itertools
import os
import shutil
import threading
import time
from random import Random
from types import SimpleNamespace

import pytest
from msgpack import packb

from paxos import Replay, Unavailable, limits
from paxos.archive import checkpoints, store
from paxos.archive.archiver import Archiver
from paxos.archive.backlog import Backlog, Instant, Page
from paxos.archive.checkpoints import prune
from paxos.archive.file import ArchiveError
from paxos.archive.follower import Follower
from paxos.archive.objects import MAX_SEGMENT_SLOTS, Foreign, Head
from paxos.archive.store import FolderStore, StoreError
from paxos.documents.store import DocumentStore
from paxos.group.feed import PAGE_SLOTS
from support.archives import Scribe
from support.machines import Copy
from support.waiting import wait_until


def count(copy):
    """The document "n" always holds its own revision."""
    return copy.execute("save", "n", packb(copy.query("retention")["revision"] + 1))


def counted(url, until=None):
    with Replay(url, until=until) as past:
        return past.read("n").value


def names(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


class Killed(BaseException):
    pass


def kill_after(scribe, steps):
    """Nothing more reaches the store after so many objects have been put or deleted."""
    real, left = scribe.archive.store, itertools.count(steps, -1)
    put, delete = real.put, real.delete

    def step(action, *arguments):
        if next(left) <= 0:
            raise Killed
        action(*arguments)

    real.put = lambda *arguments: step(put, *arguments)
    real.delete = lambda names: [step(delete, [name]) for name in list(names)]


def test_a_death_at_any_step_leaves_an_archive_that_restores_and_goes_on(tmp_path):
    for steps in itertools.count():
        url = (tmp_path / f"archive-{steps}").as_uri()
        with contextlib.closing(Copy(tmp_path / f"replica-{steps}", DocumentStore)) as copy:
            stored = count(copy)
            scribe = Scribe(copy, url, keep_s=1e-9)
            scribe.checkpoint()
            kill_after(scribe, steps)
            with contextlib.suppress(Killed):
                revision = count(copy)
                scribe.store()
                stored = revision
                _, newest = scribe.checkpoint()
                scribe.store()
                prune(scribe.archive, newest._replace(taken_at=time.time(), date=0.0))
                break
            assert counted(url) >= stored
            revisions = [count(copy), count(copy)]
            Scribe(copy, url).store()
            assert [counted(url, at) for at in revisions] == revisions
    assert steps > 8


@pytest.mark.parametrize("seed", range(2))
def test_two_archivers_in_any_order_lose_no_moment(copy, root, url, seed):
    random, first = Random(seed), count(copy)
    scribes = [Scribe(copy, url), Scribe(copy, url)]
    scribes[0].checkpoint()
    for _ in range(15):
        last, (one, other) = count(copy), random.sample(scribes, 2)
        if random.random() < 0.2:
            prune(one.archive, one.checkpoint()[1])
        elif random.random() < 0.5:
            one.store()
        else:  # The other gets ahead after this one has looked at the head, which then goes back.
            write = one.archive.write

            def overtaken(*arguments, other=other, write=write):
                count(copy)
                other.store()
                write(*arguments)

            one.archive.write = overtaken
            one.store()
            del one.archive.write
    scribes[0].store()
    assert [counted(url, at) for at in range(first, last + 1)] == list(range(first, last + 1))
    assert not any(scribe.said for scribe in scribes) and not list(root.glob("gaps/*"))


def test_what_another_archiver_has_stored_is_neither_stored_again_nor_a_gap(copy, root, url):
    one, other = Scribe(copy, url), Scribe(copy, url)
    one.checkpoint()
    for lost in (False, True):
        count(copy)
        one.store()
        before = names(root)
        other.store(lost)
        assert names(root) == before and not other.said


@pytest.mark.parametrize("gone", [(), ("label",), ("head",), ("label", "head")])
def test_another_cluster_writes_nothing(copy, root, url, gone):
    ours = Scribe(copy, url)
    count(copy)
    ours.checkpoint()
    ours.store()
    for name in gone:
        (root / name).unlink()
    before = {name: (root / name).read_bytes() for name in names(root)}
    with pytest.raises(Foreign, match=r"belongs to cluster cluster.*URL of its own"):
        Scribe(copy, url, keep_s=1, cluster_id="other")
    assert {name: (root / name).read_bytes() for name in names(root)} == before
    revision = count(copy)
    Scribe(copy, url).store()
    assert counted(url) == revision


def test_of_two_clusters_that_begin_at_once_one_wins(copy, url, monkeypatch):
    put = FolderStore.put

    def overtaken(*arguments):
        monkeypatch.undo()
        Scribe(copy, url, cluster_id="quicker")
        put(*arguments)

    monkeypatch.setattr(FolderStore, "put", overtaken)
    with pytest.raises(Foreign, match="quicker"):
        Scribe(copy, url)
    Scribe(copy, url, cluster_id="quicker").checkpoint()


def test_nothing_is_written_where_the_archive_has_gone_or_been_replaced(copy, root, url):
    scribe = Scribe(copy, url)
    root.rename(root.with_name("elsewhere"))
    count(copy)
    page = scribe.page()
    with pytest.raises(ArchiveError, match="label is missing"):
        scribe.writer.add(page)
    assert not root.exists()
    Scribe(copy, url, cluster_id="other")
    with pytest.raises(Foreign):
        scribe.writer.add(page)
    assert names(root) == {"label", "head"}


def test_the_retention_keeps_what_each_kept_moment_needs(copy, root, url, monkeypatch):
    scribe, day = Scribe(copy, url, keep_s=2.5 * 86_400), [0]
    monkeypatch.setattr(time, "time", lambda: 1e9 + day[0] * 86_400)
    (root / "log").mkdir()
    (root / "log" / "0-not-ours").touch()
    revisions = []
    for day[0] in range(6):
        revisions.append(count(copy))
        _, newest = scribe.checkpoint()
        count(copy)
        scribe.store()  # So a segment reaches to both sides of each checkpoint.
    everything, scribe = names(root), Scribe(copy, url)
    assert scribe.label.keep_s == 2.5 * 86_400
    prune(scribe.archive, newest._replace(taken_at=2e9, date=1e9))  # The clocks disagree.
    assert names(root) == everything

    def require_kept(days):
        prune(scribe.archive, newest)
        assert len(list(root.glob("checkpoints/*"))) == len(list(root.glob("log/*-*0*"))) == days
        kept = range(revisions[-days], revisions[-1] + 2)
        assert [counted(url, at) for at in kept] == list(kept)
        with pytest.raises(ArchiveError, match="the oldest moment"):
            counted(url, kept[0] - 1)

    part = sorted(root.glob("parts/*"))[2]
    hidden = part.rename(root / "hidden")
    prune(scribe.archive, newest)  # A checkpoint that lacks a part is nothing to rest on.
    assert counted(url, revisions[1]) == revisions[1]
    hidden.rename(part)
    require_kept(4)
    Scribe(copy, url, keep_s=60)
    require_kept(2)
    assert len(list(root.glob("parts/*"))) == 2 and (root / "log" / "0-not-ours").exists()


def test_a_checkpoint_that_fails_leaves_nothing_and_lets_its_snapshot_go(
    copy, root, url, monkeypatch
):
    monkeypatch.setattr(checkpoints, "PART_BYTES", 1)
    copy.execute("save", "large", packb(os.urandom(1 << 20)))
    scribe, put = Scribe(copy, url), FolderStore.put

    def full(self, name, *arguments):
        if name.endswith("-000001"):
            raise StoreError("full")
        put(self, name, *arguments)

    monkeypatch.setattr(FolderStore, "put", full)
    with pytest.raises(StoreError):
        scribe.checkpoint()
    assert names(root) == {"label", "head"} and not copy.state.lent


def test_an_idle_cluster_costs_no_request(copy, url):
    scribe = Scribe(copy, url)
    scribe.checkpoint()
    scribe.store()
    scribe.archive.store = None
    for _ in range(3):
        before = scribe.writer.complete_at
        scribe.store()
        assert scribe.writer.complete_at > before


def test_a_file_is_synced_before_it_is_named_and_its_folder_after(root, monkeypatch):
    folder, synced, fsync = FolderStore(root), [], os.fsync
    folder.prepare()

    def note(descriptor):
        fsync(descriptor)
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        synced.append((os.path.relpath(path, root).partition("/")[0], folder.get("log/a")))

    monkeypatch.setattr(os, "fsync", note)
    folder.put("log/a", b"whole")
    assert synced[-3:] == [(".", None), ("unfinished", None), ("log", b"whole")]
    assert not any(path.stat().st_mode & 0o077 for path in (root, root / "log", root / "log/a"))
    for name in ("old", "new"):
        (root / "unfinished" / name).touch()
    os.utime(root / "unfinished/old", (0, time.time() - 2 * store.ABANDONED_S))
    folder.delete([])
    assert names(root) == {"log/a", "unfinished/new"}


def test_the_backlog_is_bounded_and_gives_every_slot_in_order(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVER_BACKLOG_BYTES", 20 * limits.MIB)
    backlog, added = Backlog(), []
    for _ in range(100_000):  # A quiet cluster, while the store is down.
        backlog.add(Page(1, 0, [], None, None))

    def fetch():
        for first in range(1, 200 * PAGE_SLOTS, PAGE_SLOTS):
            values = None if len(added) == 150 else [b""] * PAGE_SLOTS
            backlog.add(Page(first, first + PAGE_SLOTS - 1, values, None, None))
            added.append(first)
        backlog.close()

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    wait_until(lambda: backlog._changed._waiters, "the fetcher to be held up")
    assert len(added) == 82
    pages = list(iter(lambda: backlog.take(60), None))
    assert [page.first for page in pages] == [1] + [page.last + 1 for page in pages[:-1]]
    assert pages[-1].last == 200 * PAGE_SLOTS
    assert [page.first for page in pages if page.values is None] == [added[150]]
    for page in pages:
        assert page.values is None or len(page.values) == page.last + 1 - page.first
        assert page.last - page.first < MAX_SEGMENT_SLOTS


def test_slots_are_lost_only_if_no_node_has_them():
    asked = []

    def node(name, first_held):
        def admin(verb, argument):
            asked.append(name)
            if first_held is None:
                raise Unavailable("it is down")
            values = [b"%d" % argument[0]] * (argument[0] >= first_held[0])
            facts = {"cluster_id": "id", "applied": 9, "current": True, "date": 1.0}
            return facts | {"values": values, "before": None, "after": None}

        return SimpleNamespace(admin=admin)

    short, long = node("short", [8]), node("long", held := [1])
    follower = Follower(short, [node("down", None), short, long], "id", Head(0, None, 0))
    pages = [follower.next_page() for _ in range(3)]
    assert [(page.values, page.complete) for page in pages] == [
        ([value], None) for value in (b"1", b"2", b"3")
    ]
    assert asked.count("down") == 1
    held[0] = 6
    assert follower.next_page()[:3] == (4, 9, None)


def answering(*changes):
    """A client of a node that has one slot, and gives these answers in turn."""
    facts = {"cluster_id": "id", "applied": 1, "current": True, "date": time.time()}
    answers = (facts | {"values": [], "before": None, "after": None} | each for each in changes)
    return SimpleNamespace(admin=lambda *_: next(answers))


@pytest.mark.parametrize("ahead_s", [-3600, 3600])
def test_one_fast_clock_does_not_vouch_for_the_future(ahead_s):
    node_date = time.time() + ahead_s
    page = Follower(answering({"date": node_date}), [], "id", Head(1, None, 0)).next_page()
    assert page.complete.date <= min(node_date, time.time())


def test_the_head_forgets_a_date_that_was_put_right(copy, url):
    scribe = Scribe(copy, url)
    scribe.checkpoint()
    scribe.writer.add(scribe.page()._replace(complete=Instant(0.0, time.time() + 86_400)))
    count(copy)
    scribe.store()
    assert 0 < scribe.archive.read("head", Head).complete_at <= time.time()


def test_a_stop_is_not_content_with_what_a_cut_off_node_has(url):
    node = answering({"values": [b"old"], "current": False}, {"values": [b"new"], "applied": 2})
    archiver = Archiver(url, [], lambda addresses: node, print, None, 60.0)
    archiver.stop()
    archiver._fetch(Follower(node, [], "id", Head(0, None, 0)))
    assert archiver._backlog.take(0).values == [b"old", b"new"]


@pytest.mark.parametrize("running", [True, False])
def test_an_archiver_notices_that_the_store_has_lost_some_of_the_log(copy, root, url, running):
    scribe = Scribe(copy, url)
    scribe.checkpoint()
    scribe.store()
    older = shutil.copytree(root, root.with_name("older"))
    count(copy)
    scribe.store()
    if running:
        shutil.rmtree(root)
        older.rename(root)
    else:
        max(root.glob("log/*")).unlink()
        scribe = Scribe(copy, url)
    count(copy)
    scribe.store()
    assert "until the next checkpoint are missing" in str(scribe.said)
    assert not scribe.writer.head.restorable and scribe.writer.complete_at is None
    scribe.checkpoint()
    revision = count(copy)
    scribe.store()
    assert scribe.writer.complete_at and counted(url) == revision
