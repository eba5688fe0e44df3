"""What ends with time, and what outlasts the history of other keys."""

import pytest
from msgpack import packb

from paxos import Compacted, NotFound, limits
from paxos.documents import forgotten
from paxos.documents.history import HOLD_S


def keys(db):
    return [doc.key for doc in db.list()]


def test_a_key_expires_at_its_deadline_unless_it_is_saved_again(db, store):
    for key in "gone", "kept", "later", "updated":
        db.save(key, 0, ttl=10)
    db.increment("counted", ttl=10)
    store.wait(9.999)
    db.save("kept", 1), db.save("later", 1, ttl=5), db.increment("counted", ttl=10)
    store.execute("save", "updated", packb(1), {"keep_session": True})
    store.restart()
    store.wait(0)
    assert len(keys(db)) == 5
    store.wait(0.002)
    assert keys(db) == ["kept", "later"]
    store.wait(5)
    assert (keys(db), store.rows("deadlines")) == (["kept"], 0)


def test_many_keys_expire_in_bounded_steps(db, store):
    for part in range(9):
        db.transact(save={f"{part}/{n}": n for n in range(1000)}, ttl=1)
    slot = store.executor.applied
    store.wait(5)
    assert (db.count(), store.executor.applied - slot) == (0, 5)


def test_the_time_is_recorded_now_and_then_only_while_a_key_waits(db, store):
    db.save("k", 0, ttl=150)
    slot = store.executor.applied
    for _ in range(60):
        store.wait(10)
    assert (keys(db), store.executor.applied - slot) == ([], 3)


def test_versions_and_deadlines_carry_the_leaders_date(db, store):
    store.now = 50.0
    store.apply(["date", 1000.0])
    store.restart()
    store.wait(2)
    db.save("k", 0, ttl=10)
    assert store.query("get", "k")[-2:] == [1_002_000, 1_012_000]
    assert len(store.query("read", "k")) == 6


def test_history_stays_for_its_age_or_its_count_within_its_bytes(db, store):
    store.execute("retain", 3, None, 60)
    revisions = [db.save("k", n) for n in range(10)]
    store.wait(59)
    assert len(list(db.history("k"))) == 10
    store.wait(1)
    assert [doc.revision for doc in db.history("k")] == revisions[:-5:-1]
    store.execute("retain", None, 5000)
    for _ in range(10):
        db.save("k", bytes(1000))
    assert 3000 < db.retention()["kept_bytes"] <= 5000


def test_compaction_keeps_the_changes_at_its_own_revision(db, store):
    revisions = [db.save("k", n) for n in range(5)]
    store.execute("compact", revisions[3])
    assert [doc.value for doc in db.watch(after=revisions[2])] == [3, 4]
    with pytest.raises(Compacted):
        store.query("watch", "", revisions[1])
    with pytest.raises(Compacted):
        store.execute("compact", revisions[3])


def test_a_hold_keeps_the_latest_history_for_a_moment(db, store):
    db.set_retention(versions=0)
    store.machine._history.hold()
    before, _ = db.save("k", "old"), db.save("k", "new")
    assert db.read("k", at=before).value == "old"
    store.wait(HOLD_S)
    assert db.retention()["kept_versions"] == 0


def churn(db, prefix, labels=None):
    for part in range(3):
        names = [f"{prefix}{part}-{n}" for n in range(forgotten.STRETCHES)]
        db.transact(save=dict.fromkeys(names, 0), labels=dict.fromkeys(names, labels or {}))
        db.transact(delete=names)


SELECTIONS = [("mine/", None, "m"), ("mine/", "team=us", "mine/"), ("", "app=a,team=us", "mine/")]


@pytest.mark.parametrize(("prefix", "selector", "busy"), SELECTIONS)
def test_a_listing_and_a_watch_outlast_the_history_of_other_keys(
    db, monkeypatch, prefix, selector, busy
):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 3)
    db.set_retention(versions=2)
    for n in range(10):
        start = db.save(f"mine/{n}", n, labels={"app": "a", "team": "us"})
    seen = []
    for doc in db.list(prefix, selector=selector):
        seen.append(doc.value)
        churn(db, busy + "0", {"app": "a", "team": "them"}), churn(db, "other/")
    assert seen == list(range(10)) and db.retention()["compacted"] > start
    changed = db.save("mine/9", "new")
    assert [doc.revision for doc in db.watch(prefix, after=start, selector=selector)] == [changed]

    listing = db.list(prefix, selector=selector)
    next(listing)
    db.delete("mine/8")
    churn(db, "other/")
    for stream in listing, db.watch(prefix, after=changed, selector=selector):
        with pytest.raises(Compacted):
            list(stream)


def test_a_page_costs_what_it_returns_after_many_deletions(db, store, rows_read):
    for part in range(5):
        db.transact(save={f"jobs/{part}{n}": n for n in range(1000)})
    store.execute("delete_range", "jobs/")
    store.wait(0)
    at = db.save("jobs/z", 0)
    db.save("other", 0), db.delete("other")
    for options in {}, {"at": at}, {"reverse": True}:
        assert 0 < rows_read(lambda options=options: list(db.list("jobs/", **options))) < 5


def test_a_watch_never_jumps_over_the_trimmed_versions_of_a_busy_key(db, store):
    db.set_retention(versions=100)
    after, *_ = [db.save("k", n) for n in range(21)]
    store.batch(*[["save", "other", b"\0"]] * 300)
    store.batch(*[["save", "other", b"\0"]] * 300)
    db.save("k", "again")
    with pytest.raises(Compacted):
        store.query("watch", "k", after)


def test_a_listing_omits_nothing_while_a_large_batch_is_half_trimmed(db, store):
    names = [f"a/{n}" for n in range(900)]
    labels = dict.fromkeys(names, dict.fromkeys("uvwxyz", ""))
    at = db.transact(save=dict.fromkeys([*names, "z/1", "z/2"], 0), labels=labels)
    for part in range(5):
        db.transact(save={f"b/{part}/{n}": 0 for n in range(900)})
    deletions = [["delete_range", prefix] for prefix in ("a/", *(f"b/{n}" for n in range(5)))]
    store.batch(*deletions, ["delete", "z/2"], ["save", "z/2", b"\0"])
    db.set_retention(versions=10)
    assert store.rows("journal")
    with pytest.raises(Compacted):
        store.query("list", "z/", {"at": at, "start": "z/2"})


def test_a_watch_of_one_key_outlasts_the_deletion_of_its_neighbours(db):
    db.set_retention(versions=2)
    start = db.save("m1-100x", 0)
    churn(db, "m")
    changed = db.save("m1-100x", 1)
    assert [doc.revision for doc in db.watch("m1-100x", after=start, exact=True)] == [changed]


def fill(db, prefix, parts, **options):
    for part in parts:
        db.transact(save={f"{prefix}{part:03}/{n}": n for n in range(1000)}, **options)


def upkeep(store):
    store.apply(["due", ["upkeep"]])


def test_a_sweep_ends_though_its_prefix_is_refilled_and_tells_only_its_own_prefix(db, store):
    fill(db, "a/", range(2)), fill(db, "b/", range(20))
    store.execute("delete_range", "b/")
    _, _, sweep = store.execute("delete_range", "", {"start": "a/", "end": "a0"})
    for part in range(2, 8):
        fill(db, "a/", [part])
        upkeep(store)
    assert store.query("swept", "a/", sweep) == 2000
    for prefix, asked in ("a/000", sweep), ("a/", sweep - 1):
        with pytest.raises(NotFound):
            store.query("swept", prefix, asked)


def test_a_job_is_found_behind_a_purge_that_is_not_yet_swept(db, store):
    fill(db, "q/!", range(3))
    store.execute("delete_range", "q/")
    store.execute("enqueue", "q/", b"\x07")
    assert store.execute("claim", "q/", store.execute("open_session", 1))[1][1] == b"\x07"


def test_a_step_of_upkeep_counts_labels_as_work(db, store):
    names = [str(n) for n in range(1000)]
    labels = dict.fromkeys(names, dict.fromkeys("abcde", ""))
    db.transact(save=dict.fromkeys(names, 0), labels=labels, ttl=1)
    store.now = 1.5
    upkeep(store)
    assert 900 < db.count() < 1000
    store.wait(0)
    assert db.count() == 0


def test_a_replica_that_is_behind_keeps_a_watchers_place(db, store):
    place = [db.save("k", 0), 3000, b"k/1899", 0]
    assert store.query("watch", "", place, {"wait": False}) == [place, []]
