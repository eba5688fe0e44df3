"""Ranges, counters and deadlines on the command line."""

import json
from datetime import datetime, timedelta

import pytest


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_list_count_and_delete_a_range(paxos, db):
    db.transact(save={f"r/{name}": name for name in "abcd\n"}, labels={"r/a": {"x": "1"}})
    assert paxos("count", "r/").stdout == "5\n"
    assert paxos("count", "r/", "--selector", "x").stdout == "1\n"
    assert paxos("count", "r/", "--start", "r/b", "--end", "r/d").stdout == "2\n"
    assert paxos("list", "r/", "--keys-only", "--end", "r/b").stdout == "r/\\n\nr/a\n"
    found = records(paxos("list", "r/", "--json", "--reverse", "--limit", 2, "--end", "r/d"))
    assert [record["value"] for record in found] == ["c", "b"]
    paxos("import", input=paxos("list", "r/", "--keys-only", "--json").stdout, status=1)
    assert db.read("r/a").value == "a"
    assert paxos("delete", "--prefix", "r/", "--start", "r/c").stdout == "2\n"
    assert paxos("delete", "--prefix", "r/").stdout == "3\n"
    assert paxos("delete", "--prefix", "r/").stdout == "0\n"


def test_only_a_confirmed_empty_prefix_deletes_everything(paxos, db):
    revision = db.save("kept", 1)
    for arguments in (
        [],
        ["--yes"],
        ["--prefix", ""],
        ["--prefix", "", "--start", "a"],
        ["--prefix", "k", "--start", ""],
        ["kept", "--prefix", "k"],
        ["kept", "--start", "z"],
        ["--prefix", "k", "--if-revision", 1],
    ):
        paxos("delete", *arguments, status=2)
    paxos("delete", "--prefix", "k", "--start", "z", "--end", "a", status=1)
    paxos("delete", "k", status=3)
    assert db.revision() == revision
    assert paxos("count").stdout == paxos("delete", "--prefix", "", "--yes").stdout != "0\n"
    assert db.count() == 0


def test_increment(paxos, db):
    assert paxos("increment", "n", "--ttl", 600).stdout == "1\n"
    assert paxos("increment", "n", "--by", -3).stdout == "-2\n"
    assert db.read("n").expires_at
    paxos("save", "n", "7")
    assert "whole number" in paxos("increment", "n", status=1).stderr
    paxos("increment", "m", "--by", 2**64, status=1)


def test_dates_are_shown(paxos, db):
    paxos("save", "shown", "v", "--ttl", 600)
    for ttl in 0, "nan", 1e12:
        assert "ttl" in paxos("save", "shown", "w", "--ttl", ttl, status=1).stderr
    [record], doc = records(paxos("read", "shown", "--json")), db.read("shown")
    assert datetime.fromisoformat(record["saved_at"]) == doc.saved_at
    assert datetime.fromisoformat(record["expires_at"]) == doc.expires_at
    heading, row = (line.split() for line in paxos("history", "shown").stdout.splitlines())
    assert row[heading.index("SAVED")] == record["saved_at"]


def test_a_watch_shows_where_a_transaction_ends_and_can_time_out(paxos, db):
    after = db.transact(save={"w/a": 1, "w/b": 2}) - 1
    changes = records(paxos("watch", "w/", "--after", after, "--wait", 0.05, "--json"))
    assert [change["ends_revision"] for change in changes] == [False, True]


def test_retention_by_age(paxos):
    assert "younger than 7200 seconds" in paxos("retention", "--age", 7200).stdout
    paxos("retention", "--age", "nan", status=1)
    assert records(paxos("retention", "--json"))[0]["age"] == 7200


@pytest.mark.parametrize("verb", [["export", "--prefix", "e/"], ["list", "e/", "--json"]])
def test_a_deadline_survives_export_and_import(paxos, db, verb):
    db.transact(save={"e/for good": 1, "e/timed": 2}, ttl={"e/timed": 86400})
    deadline, exported = db.read("e/timed").expires_at, paxos(*verb).stdout
    db.delete_prefix("e/")
    db.save("e/for good", 0, ttl=600)
    expired = '{"key": "e/old", "value": 3, "expires_at": "2001-01-01T00:00:00+02:00"}\n'
    assert "1 document that had expired" in paxos("import", input=exported + expired).stderr
    lasting, timed = db.list("e/")
    assert lasting.expires_at is None
    assert abs(timed.expires_at - deadline) < timedelta(minutes=1)


@pytest.mark.parametrize("date", ["soon", "2099-01-01T00:00:00", 5, "9999-01-01T00:00:00Z"])
def test_a_bad_deadline_is_not_imported(paxos, db, date):
    line = json.dumps({"key": "undated", "value": 1, "expires_at": date})
    assert "line 1" in paxos("import", input=line, status=1).stderr
    assert db.count("undated") == 0


def test_an_export_says_that_it_drops_sessions(paxos, db):
    with db.session() as session:
        db.save("tied", 1, session=session)
        assert "sessions of 1 document" in paxos("export", "--prefix", "tied").stderr


def test_import_names_a_deadline_that_is_too_far_away(paxos):
    line = json.dumps({"key": "far", "value": 1, "expires_at": "9999-12-31T00:00:00Z"})
    assert '"expires_at" is over 3650 days away' in paxos("import", input=line, status=1).stderr
