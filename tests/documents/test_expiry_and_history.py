"""What ends with time, and what outlasts the history of other keys."""

import pytest
from msgpack import packb

from paxos import Compacted, limits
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
    assert (db.count(), store.executor.applied - slot) == (0, 3)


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
