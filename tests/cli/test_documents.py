import json
import sys

import pytest

from support.ports import free_address


@pytest.mark.parametrize("data", [b"", b"hello", b"a\r\nb\n", b"\xef\xbb\xbfx", b"\xff\x00", b"12"])
def test_read_prints_what_save_was_given(paxos, tmp_path, data):
    (tmp_path / "value").write_bytes(data)
    paxos("save", "from-file", "--file", tmp_path / "value")
    paxos("save", "from-input", input=data)
    assert paxos("read", "from-file").stdout_bytes == data
    assert paxos("read", "from-input").stdout_bytes == data


def test_an_argument_is_stored_as_text_and_json_as_a_structure(paxos, db):
    paxos("save", "text", '{"é": 1}')
    paxos("save", "structure", '{"é": [1, null, {"$bytes": "mine"}]}', "--json")
    assert db.read("text").value == '{"é": 1}'
    assert db.read("structure").value == {"é": [1, None, {"$bytes": "mine"}]}
    assert paxos("read", "structure").stdout == '{"é": [1, null, {"$bytes": "mine"}]}\n'


def test_json_as_windows_saves_it(paxos, db):
    paxos("save", "windows", "--json", input=b'\xef\xbb\xbf\r\n{\r\n"a": 1\r\n}\r\n\r\n')
    assert db.read("windows").value == {"a": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"a": }', "line 2, column 6"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        ("NaN", "NaN is not a JSON number"),
        ("1e999", "too large"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        (b'"\xe9"', "utf-8"),
    ],
)
def test_bad_json_is_named_and_not_saved(paxos, text, cause):
    assert cause in paxos("save", "bad", "--json", input=text, status=1).stderr
    paxos("read", "bad", status=3)


def test_conditions_and_exit_statuses(paxos):
    revision = int(paxos("save", "guarded", "one", "--if-revision", 0).stdout)
    assert json.loads(paxos("read", "guarded", "--json").stdout)["revision"] == revision
    paxos("save", "guarded", "two", "--if-revision", 0, status=4)
    paxos("delete", "guarded", "--if-revision", revision + 1, status=4)
    paxos("delete", "guarded", "--if-revision", revision)
    assert "guarded" in paxos("read", "guarded", status=3).stderr
    assert paxos("read", "guarded", "--at", revision).stdout == "one"
    paxos("delete", "guarded", status=3)
    paxos("save", "", "no key", status=1)
    paxos("save", "big", input=b"x" * (9 << 20), status=1)
    paxos("save", "key", "value", "--file", __file__, status=2)
    paxos("read", "key", "--nodes", "no port", status=2)
    error = paxos("read", "key", "--nodes", free_address(), "--timeout", 0.2, status=5).stderr
    assert error.count("\n") == 1
    assert "paxos dev" in error


def test_each_printed_revision_is_the_base_for_the_next_save(paxos):
    revision = paxos("save", "typed", "1\n2\n3").stdout.strip()
    paxos("save", "typed", "1\n2\ntheirs")
    for text in "m\n2\n3", "mine\n2\n3":
        revision = paxos("save", "typed", text, "--base", revision).stdout.strip()
    paxos("save", "typed", "mine!\n2\n3", "--if-revision", revision, status=4)
    assert paxos("read", "typed").stdout == "mine\n2\ntheirs"


def test_list_by_prefix_and_label(paxos):
    paxos("save", "hosts/b", "[bold]\x1b[2J\n", "--label", "tier=web")
    paxos("save", "hosts/a", "first", "--label", "tier=db")
    _, first, second = paxos("list", "hosts/").stdout.splitlines()
    assert first.split()[::2] == ["hosts/a", "tier=db"]
    assert second.split()[-1] == r"[bold]\x1b[2J\n"
    found = json.loads(paxos("list", "--selector", "tier in (db)", "--json").stdout)
    assert (found["key"], found["value"], found["labels"]) == ("hosts/a", "first", {"tier": "db"})


def test_status(paxos):
    report = json.loads(paxos("status", "--json").stdout)
    assert report["leader"] in {member["name"] for member in report["members"]} == {"a", "b", "c"}
    fields = {"name", "address", "type", "reachable", "voting", "applied", "local_reads"}
    assert all(fields <= member.keys() for member in report["members"])
    assert paxos("status").stdout.count("follower") == 2


def test_read_imports_no_server(shared_cluster, db):
    db.save("quick", "start")
    program = [sys.executable, "-X", "importtime", "-m", "paxos"]
    result = shared_cluster.cli("read", "quick", program=program)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert result.stdout == b"start"
    assert "click" in loaded
    assert not loaded & {"twisted", "rich", "lmdb", "asyncio", "paxos.node", "paxos.storage"}
