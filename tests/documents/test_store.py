import pytest

from paxos import Compacted, Conflict, InvalidRequest, NotFound, Unavailable, limits
from support.machines import Direct

NIL = b"\xc0"
SAVE_F, DELETE_F = ["save", "f", NIL], ["delete", "f"]


def fill(store, keys, options=None):
    return store.batch(*(["save", key, NIL, options or {}] for key in keys))


def test_each_write_of_a_batch_has_its_own_revision(store):
    assert fill(store, "aab") == [1, 2, 3]


def test_a_conflict_says_where_the_document_is(db):
    revision = db.save("key", 1)
    with pytest.raises(Conflict, match="is at revision 1; expected no such document") as caught:
        db.save("key", 2, if_revision=0)
    assert (caught.value.key, caught.value.revision) == ("key", revision)


def test_a_listing_shows_one_revision_while_others_write(db, store, small_pages):
    fill(store, "acegikmo")
    listing = db.list()
    first = next(listing)
    db.transact(save={"l": 1, "m": 1}, delete=["k"])
    assert [(doc.key, doc.value) for doc in (first, *listing)] == [(k, None) for k in "acegikmo"]


@pytest.mark.parametrize("written", ["aaa", "hh"], ids=["already listed", "created later"])
def test_a_slow_listing_outlives_the_history_of_other_keys(db, store, small_pages, written):
    db.set_retention(versions=0)
    fill(store, "abcdefg")
    listing = db.list()
    next(listing)
    fill(store, written)
    assert [doc.key for doc in listing] == list("bcdefg")


@pytest.mark.parametrize("commands", [[DELETE_F], [SAVE_F], [DELETE_F, SAVE_F, SAVE_F]])
def test_a_slow_listing_never_omits_what_history_has_lost(db, store, small_pages, commands):
    db.set_retention(versions=0)
    fill(store, "abcdefg")
    listing = db.list()
    next(listing)
    store.batch(*commands)
    with pytest.raises(Compacted):
        list(listing)


def test_a_revision_not_yet_reached_is_refused(db, store):
    db.save("key", 1)
    with pytest.raises(InvalidRequest, match="in the future"):
        db.read("key", at=2)
    with pytest.raises(Unavailable):
        store.query("list", "", {"at": 2, "start": "k"})


def test_pages_are_bounded_by_size(db, store):
    keys = list("abcdef")
    for key in keys:
        db.save(key, bytes(limits.PAGE_BYTES // 2))
        db.save("z", bytes(limits.PAGE_BYTES // 2))
    for query in (["list", ""], ["watch", "", 0], ["read_many", keys]):
        assert len(store.query(*query)[1]) == 2
    assert len(store.query("history", "z")[0]) == 2
    assert len(db.read_many(keys)) == len(list(db.history("z"))) == 6


def test_pages_are_bounded_by_work(db, store, rows_read, small_pages):
    fill(store, map(str, range(500)), {"labels": {"old": ""}})
    db.transact(delete=list(map(str, range(500))))
    db.save("last", 1, labels={"old": ""})
    for query in (["list", ""], ["list", "", {"selector": "old"}], ["watch", "last", 0]):
        assert rows_read(lambda query=query: store.query(*query)) < 50
    assert [doc.key for doc in db.list(selector="old")] == ["last"]


def test_a_past_read_of_a_busy_key_takes_few_steps(db, store, rows_read):
    fill(store, ["hot"] * 10_000)
    for at in (1, 15, 16, 255, 256, 257, 4095, 5000, 9999):
        assert db.read_many(["hot"], at=at)["hot"].revision == at
        assert rows_read(lambda at=at: db.read_many(["hot"], at=at)) < 60


def test_a_selector_costs_as_much_as_its_rarest_term(db, store, rows_read):
    fill(store, map(str, range(3000)), {"labels": {"env": "prod"}})
    fill(store, ["1500", "7"], {"labels": {"env": "prod", "tier": "db"}})
    for selector in ("env=prod,tier=db", "tier in (db,web),env"):
        assert [doc.key for doc in db.list(selector=selector)] == ["1500", "7"]
        assert rows_read(lambda selector=selector: list(db.list(selector=selector))) < 30


def test_history_is_bounded_by_size_and_current_documents_stay(db):
    db.save("old", "still here")
    db.set_retention(size_bytes=10_000)
    for _ in range(20):
        db.save("big", bytes(3000))
    assert len(list(db.history("big"))) == 4
    assert db.read("old").value == db.read("old", at=1).value == "still here"
    with pytest.raises(Compacted) as caught:
        db.read("big", at=5)
    assert db.read("big", at=caught.value.oldest).revision == 18


def test_a_lower_retention_takes_effect_in_steps_with_no_further_write(db, store, monkeypatch):
    monkeypatch.setattr(limits, "TRIM_STEP_VERSIONS", 5)
    for n in range(31):
        db.save("key", n)
    db.set_retention(versions=2)
    assert db.retention()["kept_versions"] == 25
    store.wait(0)
    assert [doc.value for doc in db.history("key")] == [30, 29, 28]


def test_trimming_keeps_up_with_transactions_that_change_many_labels(db, store):
    db.set_retention(versions=2000)
    for n in range(6):
        options = {"labels": {f"label{i}": str(n) for i in range(10)}}
        store.execute("transact", {}, [["save", str(key), NIL, options] for key in range(1000)])
    assert db.retention()["kept_versions"] == 2000


def test_a_watch_never_splits_a_transaction(db, store, small_pages):
    revision = db.transact(save=dict.fromkeys("abcdefgh"))
    db.save("i", 1)
    through, changes = store.query("watch", "", 0)
    assert (through, len(changes)) == (revision, 8)


def test_after_a_restore_no_old_position_is_taken_for_a_new_one(db, store):
    db.save("key", 1)
    revision = db.save("key", 2)
    db.append("log", "a")
    seen = store.query("records", "log", None)[0]
    store.restart("new", restored_at=10**15)
    assert db.save("key", 3, if_revision=revision) > 10**15
    with pytest.raises(Compacted):
        list(db.watch(after=revision + 5))
    with pytest.raises(Compacted):
        store.query("records", "log", 2, {"seen": seen})
    assert list(db.records("log")) == [(1, "a")]
    assert list(db.watch(after=db.revision())) == []


def test_edits_from_one_base_are_merged(db):
    base = db.save("essay", "a\nb\nc\n", labels={"kind": "text"})
    db.save("essay", "A\nb\nc\n", base=base)
    db.save("essay", "a\nb\nC\n", base=base)
    assert db.read("essay")[1::4] == ("A\nb\nC\n", {"kind": "text"})
    with pytest.raises(Conflict, match="line 1") as caught:
        db.save("essay", "1\nb\nc\n", base=base)
    error = caught.value
    assert (error.base, error.ours, error.theirs) == ("a\nb\nc\n", "1\nb\nc\n", "A\nb\nC\n")
    assert error.revision == db.read("essay").revision


@pytest.mark.parametrize("event", ["deleted", "created anew", "is gone"])
def test_an_edit_whose_base_is_lost_is_handed_back(db, event):
    base = db.save("doc", {"a": 1})
    if event == "is gone":
        db.set_retention(versions=0)
    else:
        db.delete("doc")
    if event != "deleted":
        db.save("doc", {"a": 1, "b": 2})
    with pytest.raises(Conflict, match=event) as caught:
        db.save("doc", {"a": 3}, base=base)
    assert caught.value.ours == {"a": 3}


def test_a_merge_that_loses_a_race_merges_again(db, store):
    base = db.save("doc", {})
    rivals = [{"a": 1, "b": 2}, {"a": 1}]
    db.before_write = lambda: rivals and Direct(store).save("doc", rivals.pop())
    db.save("doc", {"c": 3}, base=base)
    assert db.read("doc").value == {"a": 1, "b": 2, "c": 3}


def test_update_retries_until_its_time_out(db, store):
    with pytest.raises(NotFound):
        db.update("n", lambda n: n + 1)
    db.update("n", lambda n: n + 1, default=0)
    db.before_write = lambda: Direct(store).update("n", lambda n: n + 10)
    with pytest.raises(Conflict, match="kept changing"):
        db.update("n", lambda n: n + 1)
    assert db.read("n").value % 10 == 1
    assert store.now >= db.timeout


def test_logs_append_read_and_trim(db, store, small_pages, monkeypatch):
    monkeypatch.setattr(limits, "TRIM_STEP_VERSIONS", 2)
    assert (db.append("log", *"abcdefg"), db.append("log\0", 0), db.append("log", "h")) == (1, 1, 8)
    assert list(db.records("log")) == list(enumerate("abcdefgh", 1))
    assert db.trim("log", 7) == 7
    store.restart()
    assert list(db.records("log", follow=True)) == [(7, "g"), (8, "h")]
    with pytest.raises(Compacted, match="the oldest is 7"):
        list(db.records("log", start=6))
    assert (db.trim("log", 100), store.rows("records"), db.append("log", "i")) == (9, 1, 9)
    assert list(db.records("absent")) == list(db.records("log", start=50)) == []


@pytest.mark.parametrize(
    ("request_", "reach"),
    [
        (["save", "k", NIL, {"fence": ["lock", 1]}], ["k", "lock"]),
        (["transact", {"a": 0}, [["delete", "b"]]], ["a", "b"]),
        (["read_many", ["a", "b"], 3], ["a", "b"]),
        (["list", "p/"], [("p/",)]),
        (["watch", "k", 1, {"exact": True}], ["k"]),
        (["close_session", 1], ("",)),
        (["retain", 1, 1], None),
    ],
)
def test_the_keys_that_a_request_can_reach(store, request_, reach):
    assert store.machine.reach(request_) == reach
