import json
import shutil
import subprocess

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paxos import Client, Unavailable
from paxos.client import values
from paxos.launch import spawn
from support.ports import free_address
from support.waiting import wait_until

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.sampled_from(values.TAGS)
)
stored = st.recursive(
    scalars
    | st.just(float("nan"))
    | st.builds(msgpack.ExtType, st.integers(0, 127), st.binary())
    | st.builds(msgpack.Timestamp, st.integers(-(2**40), 2**40), st.integers(0, 10**9 - 1)),
    lambda inner: st.lists(inner) | st.dictionaries(scalars, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(stored)
def test_any_value_survives_strict_json(value):
    text = json.dumps(values.tag(value), allow_nan=False)
    assert msgpack.packb(values.untag(values.parse_json(text))) == msgpack.packb(value)


def contents(db, prefix):
    return {d.key: (msgpack.packb(d.value), d.labels) for d in db.list(prefix)}


def test_the_round_trip_is_exact(paxos, db, tmp_path):
    odd = [b"\xff", "line\u2028\x85\r\n", {"$bytes": "mine"}, {1: {b"k": -0.0}}, None, 2**64 - 1]
    for number, value in enumerate([*odd, b"x" * (2 << 20)]):
        db.save(f"trip/{number}", value, labels={"n": str(number)} if number % 2 else {})
    before = contents(db, "trip/")
    paxos("export", tmp_path / "out.jsonl", "--prefix", "trip/")
    assert (
        paxos("export", "--prefix", "trip/").stdout_bytes == (tmp_path / "out.jsonl").read_bytes()
    )
    db.delete("trip/1")
    db.save("trip/0", "changed", labels={"stray": "label"})

    assert "7 documents" in paxos("import", tmp_path / "out.jsonl").stderr
    assert contents(db, "trip/") == before


def test_a_deeply_nested_value_is_read_exported_and_imported(paxos, db):
    value = []
    for _ in range(1000):
        value = [value]
    db.save("deep", value)
    assert paxos("read", "deep").stdout == "[" * 1001 + "]" * 1001 + "\n"
    paxos("import", input=paxos("export", "--prefix", "deep").stdout)
    assert msgpack.packb(db.read("deep").value) == msgpack.packb(value)


def test_a_failed_export_leaves_the_old_file(paxos, tmp_path):
    (path := tmp_path / "out.jsonl").write_text("precious")
    paxos("export", path, "--nodes", free_address(), "--timeout", 0.1, status=5)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_if_absent_keeps_what_was_saved_since(paxos, db):
    db.save("undo/1", "newer")
    lines = [json.dumps({"key": f"undo/{n}", "value": "old"}) for n in range(3)]
    assert (
        "1 document that existed" in paxos("import", "--if-absent", input="\n".join(lines)).stderr
    )
    assert [each.value for each in db.list("undo/")] == ["old", "newer", "old"]


def test_many_lines_as_windows_saves_them(paxos, db):
    lines = [json.dumps({"key": f"many/{n % 2500}", "value": n}) for n in [*range(2501), 2500]]
    paxos("import", input="\ufeff" + "\r\n \r\n".join(lines))
    found = {d.key: d.value for d in db.list("many/")}
    assert found == {f"many/{n % 2500}": n for n in range(1, 2501)}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"key": "k", "value": ', "not JSON"),
        (b'{"key": "k"}', "expected one object"),
        (b"[", "one whole object per line"),
        (b'{"key": "k", "value": 1, "lables": {}}', "lables"),
        (b'{"key": "k", "value": {"$bytes": "?"}}', "$bytes"),
        (b'{"key": "k", "value": {"$map": [[1, "a"], [1, "b"]]}}', "twice"),
        (b'{"key": "k", "value": {"$map": [[1, "a"], [true, "b"]]}}', "twice"),
        (b'{"key": "k", "value": "\xe9"}', "UTF-8"),
        (b'{"key": "", "value": 1}', "key"),
        (b'{"key": "\\ud800", "value": 1}', ""),
        (b'{"key": "k", "value": 1, "labels": {"a": 1}}', "label"),
        (b'{"key": "k", "value": 99999999999999999999999}', ""),
        (b'{"header": {}, "kvs": [{"key": "/w==", "value": "MQ=="}]}', "UTF-8"),
        (b'{"header": {}, "kvs": [], "more": true}', "--limit"),
        (b'{"header": {}, "kvs": [{"key": "YQ=="}, {"key": "Yg=="}], "count": 2}', "--keys-only"),
        (b'{"header": {}, "count": 3}', "count"),
        (b'{"header": {}, "count": "3"}', "count"),
        (b'{"header": {}, "deleted": 1, "prev_kvs": []}', "etcdctl get"),
        (b'{"header": 1, "key": "k", "value": 1}', "unknown field 'header'"),
        (b'{"header": {}, "kvs": [{"key": "YQ==", "Value": "YQ=="}, {"value": ""}]}', "'Value'"),
        (b'{"header": {}, "kvs": [1]}', "base64"),
    ],
)
def test_a_bad_line_is_named_and_only_earlier_lines_are_written(paxos, db, tmp_path, line, cause):
    prefix = f"{tmp_path.name}/"
    good = [json.dumps({"key": f"{prefix}{n}", "value": n}).encode() for n in range(6)]
    error = paxos("import", input=b"\n".join([*good[:3], b"", line, *good[3:]]), status=1).stderr
    assert error.startswith("Error: line 5")
    assert cause in error
    assert "3 documents written" in error
    assert [document.value for document in db.list(prefix)] == [0, 1, 2]


@pytest.mark.parametrize("nothing", ["", "\n", "\ufeff \r\n"])
def test_empty_input_is_refused_unless_it_is_expected(paxos, nothing):
    assert "--allow-empty" in paxos("import", input=nothing, status=1).stderr
    assert "0 documents" in paxos("import", "--allow-empty", input=nothing).stderr


def test_an_answer_of_etcds_that_has_no_keys_is_not_empty_input(paxos):
    assert "0 documents" in paxos("import", input='{"header": {"revision": 1}}').stderr


def test_leased_keys_are_left_out_or_warned_of(paxos, db):
    dump = '{"header": {}, "kvs": [{"key": "bG9jaw==", "value": "MQ==", "lease": 7}]}'
    assert "Left out 1 document with" in paxos("import", "--skip-leased", input=dump).stderr
    assert not list(db.list("lock"))
    assert "will not expire" in paxos("import", input=dump).stderr
    assert db.read("lock").value == "1"


def test_keys_without_values_blank_nothing_unless_that_is_meant(paxos, db):
    db.save("a", "precious")
    keys_only = '{"header": {}, "kvs": [{"key": "YQ==", "version": 1}], "count": 1}'
    paxos("import", "--allow-empty", input=keys_only, status=1)
    assert db.read("a").value == "precious"
    paxos("import", "--empty-values", input=keys_only)
    assert db.read("a").value == ""
    paxos("import", input='{"header": {}, "kvs": [{"key":"Yg=="}, {"key":"YQ==", "value":"MQ=="}]}')
    assert (db.read("a").value, db.read("b").value) == ("1", "")


@pytest.mark.parametrize("verb", [["export"], ["list", "--json"]])
def test_a_listing_that_fails_part_way_fails_the_import_that_it_feeds(paxos, db, monkeypatch, verb):
    db.transact(save={f"part/{n}": n for n in range(3)})

    def two_then_lost(*arguments, **options):
        yield from (db.read(f"part/{n}") for n in range(2))
        raise Unavailable("no node answers")

    monkeypatch.setattr(Client, "list", two_then_lost)
    partial = paxos(*verb, status=5).stdout
    assert "cut short" in paxos("import", input=partial, status=1).stderr


@pytest.mark.skipif(not (shutil.which("etcd") and shutil.which("etcdctl")), reason="needs etcd")
def test_import_from_a_real_etcd(paxos, db, tmp_path, monkeypatch):
    clients, peers = f"http://{free_address()}", f"http://{free_address()}"
    # etcd 3.4 refuses other processors unless they are named.
    monkeypatch.setenv("ETCD_UNSUPPORTED_ARCH", "arm64")
    command = ["etcd", "--data-dir", tmp_path / "etcd", "--initial-cluster", f"default={peers}"]
    command += ["--listen-client-urls", clients, "--advertise-client-urls", clients]
    command += ["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers]

    def etcdctl(*arguments, input=None):
        line = ["etcdctl", "--endpoints", clients, *arguments]
        return subprocess.run(line, input=input, capture_output=True).stdout

    with spawn(command, stderr=subprocess.DEVNULL) as etcd:
        try:
            empty = wait_until(lambda: etcdctl("get", "--prefix", "", "-w", "json"), "etcd")
            etcdctl("put", "/etcd/text é", "two\nlines")
            etcdctl("put", "/etcd/empty", "")
            etcdctl("put", "/etcd/binary", input=b"\xff\x00")
            dump = etcdctl("get", "--prefix", "", "-w", "json")
            keys = etcdctl("get", "--prefix", "", "-w", "json", "--keys-only")
        finally:
            etcd.kill()

    assert "0 documents" in paxos("import", input=empty).stderr
    paxos("import", input=dump)
    assert "--keys-only" in paxos("import", input=keys, status=1).stderr
    assert {d.key: d.value for d in db.list("/etcd/")} == {
        "/etcd/text é": "two\nlines",
        "/etcd/empty": "",
        "/etcd/binary": b"\xff\x00",
    }
