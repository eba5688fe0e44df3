"""Expiry, counters, ranges and long watches over HTTP."""

from datetime import datetime, timedelta
from itertools import islice
from urllib.parse import quote

import pytest

from paxos.limits import MAX_KEY_BYTES
from support.cluster import Cluster
from support.waiting import wait_until
from support.web import events, fetch, opened


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("alone"), 1, http=True) as cluster:
        yield cluster.start()
        assert "Traceback" not in cluster["a"].log


@pytest.fixture(scope="module")
def node(alone):
    return alone["a"]


@pytest.fixture(scope="module")
def db(alone):
    return alone.client()


def fill(db, prefix, count):
    keys = [f"{prefix}{n:05}" for n in range(count)]
    for at in range(0, count, 1000):
        db.transact(save=dict.fromkeys(keys[at : at + 1000], 0))
    return keys


def listed(node, path):
    while path:
        page = fetch(node, path).json
        yield from page["documents"]
        path = page["next"]


def test_a_key_expires_and_its_record_says_when(node):
    fetch(node, "/docs/ttl/long?ttl=3600", "PUT", b"x")
    assert fetch(node, "/docs/ttl/short?ttl=0.2", "PUT", b"x").status == 201
    assert fetch(node, "/docs/ttl/counter?increment&ttl=0.2", "POST").json == {"value": 1}
    wait_until(lambda: fetch(node, "/docs/?count&prefix=ttl/").json["count"] == 1, "expiry")
    for query in "prefix=ttl/", "history=ttl/long":
        [record] = listed(node, f"/docs/?{query}")
        saved, expires = (datetime.fromisoformat(record[n]) for n in ("saved_at", "expires_at"))
        assert abs(expires - saved - timedelta(hours=1)) < timedelta(seconds=1)
    assert "Last-Modified" not in fetch(node, "/docs/ttl/long").headers


def test_increment(node, db):
    totals = [fetch(node, f"/docs/n?increment{by}", "POST").json for by in ("", "&by=-5", "&by=0")]
    assert totals == [{"value": 1}, {"value": -4}, {"value": -4}]
    assert db.read("n").value == -4


def test_ranges_in_both_directions(node, db):
    keys = fill(db, "range/", 9)
    bounds = f"prefix=range/&start={keys[2]}&end={keys[7]}"
    for flags, wanted in ("", keys[2:7]), ("&reverse", keys[6:1:-1]), ("&reverse=false", keys[2:7]):
        found = list(listed(node, f"/docs/?{bounds}&limit=2&keys_only{flags}"))
        assert [each["key"] for each in found] == wanted
        assert not [each for each in found if {"value", "size", "deleted"} & each.keys()]
    revision = db.revision()
    deletion = fetch(node, f"/docs/?{bounds}", "DELETE").json
    assert deletion == {"revision": revision + 1, "count": 5}
    assert [each.key for each in db.list("range/")] == keys[:2] + keys[7:]
    then = fetch(node, f"/docs/?count&{bounds}&at={revision}").json
    assert then == {"revision": revision, "count": 5}


def test_a_history_is_paged_and_may_leave_out_values(node, db):
    for value in "a", "b" * 20, "c":
        db.save("..", value)
    found = listed(node, "/docs/?history=..&limit=2&max_size=10")
    assert [each.get("value") or each["size"] for each in found] == ["c", 21, "a"]
    assert fetch(node, "/docs/?key=..").body == b"c"


def test_the_longest_keys_fit_in_a_link(node):
    prefix = "é" * (MAX_KEY_BYTES // 2 - 1)
    keys = [prefix + last for last in "èé"]
    for key in keys:
        assert fetch(node, f"/docs/{quote(key)}", "PUT", b"x").status == 201
    query = f"prefix={quote(prefix)}&start={quote(keys[0])}&limit=1&reverse"
    assert [each["key"] for each in listed(node, f"/docs/?{query}")] == keys[::-1]


def test_a_watch_resumes_in_the_middle_of_a_huge_deletion(node, db):
    keys, before = fill(db, "huge/", 5000), db.revision()
    assert fetch(node, "/docs/?count&prefix=huge/").json["count"] == 5000
    deletion = fetch(node, "/docs/?prefix=huge/", "DELETE").json
    assert deletion == {"revision": before + 1, "count": 5000}
    last_id, seen = before, []
    for count in 1, 1500, 999, 2499, 1:
        with opened(node, f"/docs/?watch&prefix=huge/&after={last_id}") as response:
            seen += islice(events(response), count)
        last_id = seen[-1][0]
    assert [record["key"] for _, record in seen] == keys
    assert [each for each, record in seen if record["ends_revision"]] == [str(before + 1)]


def test_a_watch_ends_once_it_has_been_quiet_and_says_how_far_it_came(node, db):
    after = db.revision()
    db.transact(save={"quiet/1": 1, "quiet/2": 2})
    latest = db.save("elsewhere", 0)
    for timeout in 0, 0.1:
        body = fetch(node, f"/docs/?watch&prefix=quiet/&after={after}&timeout={timeout}").body
        records = [record for _, record in events(body.splitlines())]
        assert [each["ends_revision"] for each in records] == [False, True]
        assert body.endswith(b"\n\nid: %d\n\n" % latest)


@pytest.mark.parametrize(
    ("method", "path", "cause"),
    [
        *[("PUT", f"kept?ttl={ttl}", "ttl") for ttl in ("", 0, -1, "nan", "1e3", 10**12)],
        *[("POST", f"kept/n?increment&by={by}", "by") for by in ("", 1.5, "x")],
        *[("POST", f"kept/n?increment&by={by}", "") for by in (2**63 - 1, 2**63, 10**20 - 1)],
        ("POST", "kept/n?increment=5", "by=5"),
        ("POST", "kept?increment", "whole number"),
        ("DELETE", "?prefix=", "all=true"),
        ("DELETE", "?prefix=&all=", "all=true"),
        ("DELETE", "?prefix=kept&all=true", "all=true"),
        ("DELETE", "?prefix=kept&start=", "empty"),
        ("DELETE", "?prefix=kept&start=z&end=a", "start"),
        ("DELETE", "?prefix=kept&selector=a", "unknown parameter"),
        ("DELETE", "kept?prefix=kept", "unknown parameter"),
        ("GET", "?start=z&end=a&reverse", "start"),
        ("GET", "?count&start=z&end=a", "start"),
        ("GET", "?count&limit=1", "unknown parameter"),
        ("GET", "?reverse=no", "true or false"),
        ("GET", "?limit=0", "limit"),
        ("GET", "?history=kept&limit=0", "limit"),
        ("GET", "?watch&timeout=-1", "timeout"),
        ("GET", "?watch&start=z&end=a", "start"),
        ("GET", "?watch&after=1.1.kQE", ""),
    ],
)
def test_bad_input_changes_nothing(node, db, method, path, cause):
    revision = db.transact(save={"kept": "text", "kept/n": 1})
    answer = fetch(node, f"/docs/{path}", method)
    assert (answer.status, cause in answer.json["error"]) == (400, True), answer.json
    assert db.revision() == revision


def test_a_condition_or_a_body_is_never_ignored(node, db):
    revision, condition = db.save("kept/n", 1), {"If-Match": '"1"'}
    assert fetch(node, "/docs/kept/n?increment", "POST", b"5").status == 400
    assert fetch(node, "/docs/kept/n?increment", "POST", headers=condition).status == 400
    assert fetch(node, "/docs/?prefix=kept", "DELETE", headers=condition).status == 400
    assert fetch(node, "/docs/kept/n?increment").status == 405
    assert fetch(node, "/view?prefix=kept", "DELETE").status == 405
    assert db.revision() == revision


def test_writes_to_other_keys_end_no_listing_and_no_quiet_watch(make_cluster):
    cluster = make_cluster(1, http=True)
    node, db = cluster["a"], cluster.client()
    db.set_retention(versions=1)
    keys = fill(db, "still/", 4)
    paths = [f"/docs/?prefix=still/&limit=1{flag}" for flag in ("", "&reverse")]
    forward, backward = (fetch(node, path).json for path in paths)
    for n in range(9):
        db.save("busy", n)
    wait_until(lambda: db.retention()["compacted"] > forward["revision"], "compaction")
    assert [each["key"] for each in listed(node, forward["next"])] == keys[1:]
    assert [each["key"] for each in listed(node, backward["next"])] == keys[2::-1]
    db.save(keys[0], "news")
    with opened(node, f"/docs/?watch&prefix=still/&after={forward['revision']}") as response:
        assert next(events(response))[1]["value"] == "news"
    assert fetch(node, "/docs/?prefix=&all=true", "DELETE").json["count"] == 5
