import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from urllib.parse import quote

import msgpack
import pytest

from paxos import NotFound
from paxos.limits import MAX_HTTP_JSON_BYTES, MAX_VALUE_BYTES
from support.web import events, fetch, opened

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def db(site):
    return site.client()


@pytest.mark.parametrize(
    ("kind", "body", "value", "served_as"),
    [
        ("text/html", "<script>é\r\n".encode(), "<script>é\r\n", "text/plain; charset=utf-8"),
        ("application/octet-stream", b"abc", b"abc", "application/octet-stream"),
        ("image/png", b"\x89PNG", b"\x89PNG", "application/octet-stream"),
        ("application/json", b'[1, {"$bytes": "AA=="}]\n', [1, b"\0"], "application/json"),
        ("application/json", b"null\n", None, "application/json"),
        ("text/plain", b"", "", "text/plain; charset=utf-8"),
    ],
)
def test_a_value_goes_in_at_one_node_and_out_at_another(site, db, kind, body, value, served_as):
    put = fetch(site["a"], "/docs/value", "PUT", body, {"Content-Type": kind})
    assert db.read("value")[:3] == ("value", value, put.json["revision"])
    got = fetch(site["b"], "/docs/value")
    assert (got.body, got.headers["Content-Type"]) == (body, served_as)
    assert got.headers["ETag"] == put.headers["ETag"] == f'"{put.json["revision"]}"'
    head = fetch(site["c"], "/docs/value", "HEAD")
    assert head.headers["Content-Length"] == str(len(body))


@pytest.mark.parametrize(
    ("value", "served_as"),
    [
        (None, "application/json"),
        ([True, -0.0, 1.0, float("nan"), 2**64 - 1, "", b"", {}], "application/json"),
        ({1: {"$bytes": "mine"}, b"k": msgpack.Timestamp(1, 2)}, "application/json"),
        (msgpack.ExtType(1, b"x"), "application/json"),
        ("\ufeff1\r\n\0", "text/plain; charset=utf-8"),
        ("é" * MAX_HTTP_JSON_BYTES, "text/plain; charset=utf-8"),
        (b"", "application/octet-stream"),
        (b"x" * 2 * MAX_HTTP_JSON_BYTES, "application/octet-stream"),
        ({"k": "x" * MAX_HTTP_JSON_BYTES}, "application/msgpack"),
        ([b"x" * MAX_HTTP_JSON_BYTES], "application/msgpack"),
        (msgpack.ExtType(1, b"x" * MAX_HTTP_JSON_BYTES), "application/msgpack"),
        (msgpack.unpackb(b"\x91" * 1000 + b"\x01"), "application/msgpack"),
        # Their JSON is longer than their msgpack.
        (["\0" * (MAX_HTTP_JSON_BYTES // 2)], "application/json"),
        ([{"id": n, "on": False} for n in range(50_000)], "application/json"),
        ([0] * (MAX_HTTP_JSON_BYTES // 2 + 2), "application/msgpack"),
    ],
    ids=count(),
)
def test_what_a_get_returns_is_put_back_unchanged(site, db, value, served_as):
    db.save("there", value)
    db.save("back", "overwritten")
    got = fetch(site["a"], "/docs/there")
    assert got.headers["Content-Type"] == served_as
    put = fetch(site["a"], "/docs/back", "PUT", got.body, {"Content-Type": served_as})
    assert put.status == 200
    assert msgpack.packb(db.read("back").value) == msgpack.packb(value)


def test_a_map_keeps_keys_that_only_python_takes_to_be_equal(site):
    one_and_true, kind = b"\x91\x82\x01\xa1a\xc3\xa1b", "application/msgpack"
    fetch(site["a"], "/docs/keys", "PUT", one_and_true, {"Content-Type": kind})
    got = fetch(site["a"], "/docs/keys")
    assert (got.body, got.headers["Content-Type"]) == (one_and_true, kind)
    [listed] = fetch(site["a"], "/docs/?prefix=keys").json["documents"]
    assert (listed.get("size"), "value" in listed) == (len(one_and_true), False)


@pytest.mark.parametrize("level", [b"\x91", b"\x81\x01", b"\x81\xa1a"])
def test_a_value_of_any_depth_is_put_back(site, level):
    for depth in range(150, 550, 25):
        kind = {"Content-Type": "application/msgpack"}
        fetch(site["a"], "/docs/levels", "PUT", level * depth + b"\x01", kind)
        got = fetch(site["a"], "/docs/levels")
        kind = {"Content-Type": got.headers["Content-Type"]}
        assert fetch(site["a"], "/docs/levels", "PUT", got.body, kind).status == 200


def test_json_of_a_value_that_is_too_large_is_refused(site):
    put = fetch(site["a"], "/docs/wordy", "PUT", json.dumps(["x" * MAX_HTTP_JSON_BYTES]), JSON)
    assert put.status == 413 and "application/msgpack" in put.json["error"]


@pytest.mark.parametrize("body", [b"", b"\xc1", b"\x92\x01", b"\x01\x02", b"\xdd\xff\xff\xff\xff"])
def test_a_body_that_is_not_one_msgpack_value_is_refused(site, body):
    put = fetch(site["a"], "/docs/unsound", "PUT", body, {"Content-Type": "application/msgpack"})
    assert put.status == 400 and "msgpack" in put.json["error"]
    assert fetch(site["a"], "/docs/unsound").status == 404


@pytest.mark.parametrize("key", ["a/b/", "/a//../b", "é ?#%+&\r\nX: y"])
def test_any_key_can_be_named(site, db, key):
    path = f"/docs/{quote(key)}"
    fetch(site["a"], path, "PUT", b"x")
    assert db.read(key).value == "x"
    assert fetch(site["a"], path, "DELETE").status == 200
    assert [fetch(site["a"], path, method).status for method in ("GET", "DELETE")] == [404, 404]


def test_conditions(site, db):
    def status(method, name, value):
        return fetch(site["a"], "/docs/if", method, b"x", {name: str(value)}).status

    assert [status("PUT", "If-Match", tag) for tag in ("*", '"0"')] == [412, 412]
    assert [status("PUT", "If-None-Match", "*") for _ in range(2)] == [201, 412]
    now = db.read("if").revision
    assert status("GET", "If-None-Match", f'"x", W/"{now}"') == 304
    assert status("GET", "If-None-Match", f'"{now - 1}"') == 200
    for method in "GET", "PUT", "DELETE":
        assert status(method, "If-Match", f'"{now + 1}", W/"{now}"') == 412
        assert [status(method, "If-Match", bad) for bad in ("", "soon")] == [400, 400]
    assert status("PUT", "If-Match", f'"x", "{now}"') == 200
    assert status("DELETE", "If-Match", db.read("if").revision) == 200


def test_racing_conditional_writers_lose_no_update(site, db):
    db.save("counter", "0")

    def add_twenty(node):
        added = 0
        while added < 20:
            got = fetch(node, "/docs/counter")
            condition = {"If-Match": got.headers["ETag"]}
            status = fetch(node, "/docs/counter", "PUT", str(int(got.body) + 1), condition).status
            assert status in (200, 412)
            added += status == 200

    with ThreadPoolExecutor() as pool:
        list(pool.map(add_twenty, site))
    assert db.read("counter").value == "60"


def test_a_listing_is_paged_at_one_revision(site, db):
    for n in range(5):
        fetch(site["a"], f"/docs/list/{n}&?labels=odd={n % 2},all=", "PUT", b"x")
    page = fetch(site["b"], "/docs/?prefix=list/&limit=2&selector=odd%3D0").json
    db.delete("list/4&")
    last = fetch(site["c"], page["next"]).json
    found = page["documents"] + last["documents"]
    assert [each["key"] for each in found] == ["list/0&", "list/2&", "list/4&"]
    assert (found[0]["labels"], last["next"]) == ({"odd": "0", "all": ""}, None)


def test_history_and_the_past(site, db):
    first = db.save("past", {"n": 1})
    db.delete("past")
    history = fetch(site["a"], "/docs/past?history").json["documents"]
    assert [each.get("value", "gone") for each in history] == ["gone", {"n": 1}]
    assert fetch(site["a"], f"/docs/past?at={first}").json == {"n": 1}


def test_a_watch_resumes_anywhere_even_inside_a_transaction(site, db):
    with opened(site["a"], "/docs/?watch&prefix=w/") as response:
        assert response.headers["Content-Type"] == "text/event-stream"
        start = db.save("elsewhere", 0)
        db.save("w/1", "two\n\ndata: lines")
        db.transact(save={"w/2": 2, "w/3": 3}, delete=["w/1"])
        db.save("w/22", 4)
        seen = list(islice(events(response), 5))
    assert seen[0][1]["value"] == "two\n\ndata: lines"
    assert sorted(data["key"] for _, data in seen) == ["w/1", "w/1", "w/2", "w/22", "w/3"]
    for n, (last_id, _) in enumerate(seen[:-1], 1):
        resume = {"Last-Event-ID": last_id}
        with opened(site["b"], "/docs/?watch&prefix=w/&after=0", headers=resume) as response:
            assert list(islice(events(response), 5 - n)) == seen[n:]
    db.delete("w/2")
    with opened(site["c"], f"/docs/w/2?watch&after={start}") as response:
        assert [data.get("value") for _, data in islice(events(response), 2)] == [2, None]


def test_the_largest_values_pass_and_cause_no_election(site, db):
    node, ballot = site.leader(), db.status()["ballot"]
    largest = bytes(range(256)) * (MAX_VALUE_BYTES // 256)
    assert fetch(node, "/docs/big/bytes", "PUT", iter([largest])).status == 201
    assert fetch(node, "/docs/big/bytes").body == largest
    for body in largest + b"!", iter([largest, b"!"]):
        assert fetch(node, "/docs/big/bytes", "PUT", body).status == 413
    crowded = [[]] * (MAX_HTTP_JSON_BYTES // 4)
    assert fetch(node, "/docs/big/json", "PUT", json.dumps(crowded), JSON).status == 201
    assert fetch(node, "/docs/big/json").json == crowded
    assert fetch(node, "/docs/big/json", "PUT", json.dumps(crowded * 2), JSON).status == 413
    db.save("big/json", ["x" * MAX_HTTP_JSON_BYTES])
    assert msgpack.unpackb(fetch(node, "/docs/big/json").body) == ["x" * MAX_HTTP_JSON_BYTES]
    listed = fetch(node, "/docs/?prefix=big/").json["documents"][0]
    assert (listed["size"], "value" in listed) == (MAX_VALUE_BYTES + 5, False)
    assert db.status()["ballot"] == ballot, node.log


def test_a_value_too_deep_for_json_spoils_no_listing(site, db):
    encoded = b"\x91" * 1000 + b"\x01"
    db.execute(["save", "deep", encoded])
    assert fetch(site["a"], "/docs/deep").body == encoded
    assert fetch(site["a"], "/docs/?prefix=deep").json["documents"][0]["size"] == len(encoded)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("PUT", "/docs/bad", "{", 400, "not JSON"),
        ("PUT", "/docs/bad", "[" * 1100 + "]" * 1100, 400, "nest"),
        ("PUT", "/docs/bad", "[" * 50_000, 400, "nest"),
        ("PUT", "/docs/bad", '"\\ud800"', 400, "surrogate"),
        ("PUT", "/docs/bad", "1" * 30, 400, "range"),
        ("PUT", "/docs/bad?if_revision=1", "1", 400, "unknown parameter 'if_revision'"),
        ("PUT", "/docs/bad?labels=a", "1", 400, "NAME=VALUE"),
        ("PUT", "/docs/%ff", "1", 400, "UTF-8"),
        ("PUT", "/docs/" + "k" * 1025, "1", 400, "1024"),
        ("POST", "/docs/bad", "1", 405, "PUT"),
        ("DELETE", "/docs/", None, 405, "GET"),
        ("GET", "/docs/bad?at=-1", None, 400, "whole number"),
        ("GET", "/docs/bad?at=1&at=2", None, 400, "twice"),
        ("GET", "/docs/bad?consistency=fast", None, 400, "quorum"),
        ("GET", "/docs/?prefix=%ff", None, 400, "UTF-8"),
        ("GET", "/docs/?watch&selector=a+b", None, 400, "selector"),
        ("GET", "/docs/?watch&after=99999999", None, 400, "future"),
        ("GET", "/../setup.cfg", None, 404, "/health"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_requests_are_told_why(site, db, method, path, body, status, cause):
    answer = fetch(site["a"], path, method, body, JSON)
    assert (answer.status, cause in answer.json["error"]) == (status, True), answer.json
    with pytest.raises(NotFound):
        db.read("bad")


def test_an_absurd_length_is_refused(site):
    assert fetch(site["a"], "/docs/k", "PUT", headers={"Content-Length": "9" * 5000}).status == 400


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.test"},
        {"Host": "127.0.0.1.rebound.test:80"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_can_neither_read_nor_write(site, db, headers):
    db.save("private", "secret")
    for method in "GET", "PUT", "DELETE", "OPTIONS":
        assert fetch(site["a"], "/docs/private", method, b"x", headers).status == 403
    assert fetch(site["a"], "/status", headers=headers).status == 403
    own = {"Host": "localhost:8", "Origin": "http://localhost:8", "Sec-Fetch-Site": "same-origin"}
    assert fetch(site["a"], "/docs/private", headers=own).body == b"secret"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_with_curl(site, db):
    def curl(*arguments, input=b""):
        command = ["curl", "-sS", "--noproxy", "*", *arguments, f"{site['a'].http}/docs/curl"]
        return subprocess.run(command, input=input, capture_output=True, check=True).stdout

    curl("-X", "PUT", "-d", "a=b&c")
    assert curl() == db.read("curl").value.encode() == b"a=b&c"
    upload = ["-X", "PUT", "--data-binary", "@-", "-w", "%{http_code} %{size_upload}"]
    assert curl(*upload, input=b"x" * 2_000_000).endswith(b"200 2000000")
    assert curl(*upload, input=b"x" * (MAX_VALUE_BYTES + 1)).endswith(b"413 0")
