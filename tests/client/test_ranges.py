"""Ranges, counters and deadlines, through a real node."""

import itertools
import math
from datetime import UTC, datetime, timedelta

import pytest

from paxos import Forbidden, InvalidRequest, LockLost, NotFound, OutcomeUnknown, Unavailable
from paxos.client.documents import Documents
from support.cluster import Cluster, run_cli
from support.pages import blocks
from support.waiting import wait_until

KEYS = [f"many/{n:04}" for n in range(2500)]


@pytest.fixture(scope="module")
def db(lone):
    return lone.client()


def fill(db, keys):
    for at in range(0, len(keys), 500):
        some = keys[at : at + 500]
        odd = {key: {"odd": "yes"} for key in some[1::2]}
        db.transact(save={key: key for key in some}, labels=odd)


def test_the_examples_run_as_written(db):
    exec("\n".join(blocks("docs/keys.md", "python")), {"db": db})
    assert db.read("requests/ada").expires_at


def test_every_option_holds_across_pages(db):
    fill(db, KEYS)
    db.transact(save={"many": 0, "many0": 0})
    bounds = [(None, None), ("many/0007", "many/2400"), ("a", "z"), ("many/1", "many/1")]
    for (start, end), selector in itertools.product(bounds, (None, "odd")):
        among = KEYS[1::2] if selector else KEYS
        wanted = [key for key in among if (start or "") <= key < (end or "~")]
        options = {"start": start, "end": end, "selector": selector}
        assert db.count("many/", **options) == len(wanted)
        for reverse, limit in itertools.product((False, True), (None, 1, 1000, 1001)):
            found = db.list("many/", reverse=reverse, limit=limit, **options)
            assert [doc.value for doc in found] == wanted[:: -1 if reverse else 1][:limit]
    bare = db.list("many/", keys_only=True)
    assert [(doc.key, doc.value, doc.deleted) for doc in bare] == [(k, None, False) for k in KEYS]


@pytest.mark.parametrize("size", [0, 3, 2500])
def test_a_prefix_goes_at_one_revision(db, size):
    keys = [f"gone{size}/{n:04}" for n in range(size)]
    fill(db, keys)
    before = db.save(f"gone{size}", "stays")
    assert db.delete_prefix(f"gone{size}/") == size
    assert db.count(f"gone{size}") == 1 and db.count(f"gone{size}/", at=before) == size
    changes = list(db.watch(f"gone{size}", after=before, timeout=0))
    assert [(each.key, each.revision) for each in changes] == [(key, before + 1) for key in keys]
    assert [each.key for each in changes if each.ends_revision] == keys[-1:]


def test_a_deletion_can_be_narrowed_and_fenced(db):
    db.transact(save=dict.fromkeys(["part/a", "part/b", "part/c"]))
    with db.lock("part") as lock:
        assert db.delete_prefix("part/", start="part/b", end="part/c", fence=lock) == 1
    for write in db.delete_prefix, db.increment:
        with pytest.raises(LockLost):
            write("part/", fence=lock)
    assert [doc.key for doc in db.list("part/")] == ["part/a", "part/c"]


@pytest.mark.parametrize("error", [Unavailable, NotFound, Forbidden])
def test_a_deletion_that_happened_is_never_denied(db, error):
    steps = Documents.delete_prefix.steps(db, "p/")
    next(steps)
    assert steps.send([7, None, 1]).body == steps.send(None).body == ("swept", "p/", 1)
    with pytest.raises(OutcomeUnknown, match="were deleted at revision 7") as caught:
        steps.throw(error("no"))
    assert caught.value.revision == 7


def test_a_listing_outlasts_the_history(make_cluster):
    db = make_cluster(1).client()
    fill(db, KEYS)
    db.set_retention(versions=0)
    listings = [db.list("many/"), db.list("many/", reverse=True), db.list(selector="odd")]
    first = [next(listing) for listing in listings]
    at = db.revision()
    wait_until(lambda: db.save("busy", 1) and db.retention()["compacted"] > at + 3)
    assert [len([doc, *rest]) for doc, rest in zip(first, listings, strict=True)] == [
        2500,
        2500,
        1250,
    ]


def test_every_way_of_reading_gives_the_dates(db):
    before = db.save("dated", 1, ttl=3600) - 1
    found = [
        db.read("dated"),
        db.read("dated", at=before + 1),
        db.read_many(["dated"])["dated"],
        next(db.list("dated", keys_only=True)),
        next(db.history("dated")),
        next(db.watch("dated", after=before)),
    ]
    [(saved_at, expires_at)] = {(doc.saved_at, doc.expires_at) for doc in found}
    assert abs(saved_at - datetime.now(UTC)) < timedelta(minutes=5)
    assert abs(expires_at - saved_at - timedelta(hours=1)) < timedelta(seconds=1)


def test_edits_keep_a_deadline_and_plain_saves_do_not(db):
    def left_s():
        doc = db.read("timed")
        return doc.expires_at and round((doc.expires_at - doc.saved_at).total_seconds(), -3)

    base = db.save("timed", {"a": 0}, ttl=5000)
    db.update("timed", lambda value: value | {"b": 1})
    assert left_s() == 5000
    base = db.save("timed", {"a": 1}, base=base)
    assert left_s() == 5000
    db.save("timed", {"a": 2}, base=base, ttl=9000)
    assert left_s() == 9000
    db.save("timed", 0)
    assert left_s() is None
    assert db.increment("timed", 5, ttl=1000) == 5 and left_s() is None
    db.transact(save={"timed": 0, "untimed": 0}, ttl={"timed": 7000})
    assert db.increment("timed", -1) == -1 and left_s() == 7000
    assert db.read("untimed").expires_at is None


def test_keys_expire(db):
    with db.watch("brief/", timeout=30) as changes:
        db.transact(save={"brief/a": 1, "brief/b": 2}, ttl=0.1)
        db.increment("brief/c", ttl=0.1)
        gone = [change.key for change in itertools.islice(changes, 6) if change.deleted]
    assert sorted(gone) == ["brief/a", "brief/b", "brief/c"]


def test_a_document_listed_without_its_value_is_still_a_true_base(db):
    db.save("bare", {"a": 0})
    [base] = db.list("bare", keys_only=True)
    db.save("bare", {"a": 0, "b": 1})
    db.save("bare", {"a": 1}, base=base)
    assert db.read("bare").value == {"a": 1, "b": 1}


def test_bad_input_changes_nothing(db):
    odd = {"bad/text": "1", "bad/float": 1.0, "bad/bool": True, "bad/none": None}
    revision = db.transact(save=odd | {"bad/top": 2**63 - 1, "bad/bottom": -(2**63)})
    retention = db.retention()

    def refused(method, *arguments, **options):
        with pytest.raises(InvalidRequest):
            list(method(*arguments, **options))

    for ttl in 0, -1, 0.01, 1e12, math.nan, math.inf, True, False, "5", timedelta(1):
        refused(db.save, "bad/new", 1, ttl=ttl)
        refused(db.save, "bad/text", 1, base=revision, ttl=ttl)
        refused(db.transact, save={"bad/new": 1}, ttl=ttl)
        refused(db.increment, "bad/new", ttl=ttl)
    refused(db.transact, save={"bad/new": 1}, ttl={"bad/other": 5})
    for method in db.list, db.count, db.delete_prefix:
        refused(method, "bad/", start="bad/z", end="bad/a")
        refused(method, "bad/", start=5)
        refused(method, None)
    refused(db.list, "bad/", start="bad/z", end="bad/a", reverse=True)
    for method in db.list, db.count:
        refused(method, "bad/", start="bad/a", at=revision + 1000)
    for limit in 0, -1, 1.5, True, "1", 2**70:
        refused(db.list, "bad/", limit=limit)
    for key in *odd, "bad/top":
        refused(db.increment, key)
    refused(db.increment, "bad/bottom", -1)
    for by in 1.0, True, "1", None, 2**63, 2**70:
        refused(db.increment, "bad/new", by)
    for seconds in -1, math.nan, True, "1":
        refused(db.set_retention, age=seconds)
        refused(db.watch, "bad/", timeout=seconds)
    for after in -1, True, [1, 0], 1.0:
        refused(db.watch, "bad/", after=after, timeout=0)
    assert db.retention() == retention


def test_a_confined_certificate_holds_for_every_call(tmp_path):
    tls = tmp_path / "tls"
    holders = "admin=admin", "writer=writer:app/", "reader=reader:app/"
    run_cli("certs", tls, "--node=a=127.0.0.1", *(f"--client={each}" for each in holders))
    options = {"options": ["--tls-dir", tls / "a"], "client_options": {"tls_dir": tls / "admin"}}
    with Cluster(tmp_path / "nodes", 1, **options) as cluster:
        admin = cluster.start().client()
        writer, reader = (cluster.client(tls_dir=tls / name) for name in ("writer", "reader"))
        admin.transact(save={"aaa": 1, "app": 1, "zzz": 1})
        fill(writer, [f"app/{n:04}" for n in range(1500)])
        writes = [
            lambda db, key: db.save(key, 1, ttl=600),
            lambda db, key: db.transact(save={key: 1}, ttl=600),
            lambda db, key: db.increment(key),
            lambda db, key: db.delete_prefix(key, start="app/"),
        ]
        reads = [
            lambda db, key: db.count(key, start="app/", end="app0"),
            lambda db, key: list(db.list(key, start="app/", reverse=True, keys_only=True)),
            lambda db, key: list(db.watch(key, after=0, timeout=0)),
            lambda db, key: db.read(key),
        ]
        for call in *writes, *reads, lambda db, key: db.set_retention(age=1):
            for key in "app", "zzz":
                with pytest.raises(Forbidden):
                    call(writer, key)
        for write in writes:
            with pytest.raises(Forbidden):
                write(reader, "app/n")
            write(writer, "app/n")
        with pytest.raises(Forbidden):
            writer.delete_prefix("")
        with admin.lock("other") as lock:
            for write in writer.increment, writer.delete_prefix:
                with pytest.raises(Forbidden):
                    write("app/n", fence=lock)
        wide = {"start": "a", "end": "zzzz"}
        assert len(list(reader.list("app/", reverse=True, **wide))) == 1500
        assert reader.count("app/", **wide) == writer.delete_prefix("app/", **wide) == 1500
        assert [doc.key for doc in admin.list()] == ["aaa", "app", "zzz"]
