import json
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from paxos.launch import spawn
from support.cluster import PAXOS


def first_lines(cluster, arguments, count, meanwhile):
    """The first lines of a verb that never ends; `meanwhile` runs once one has come."""
    command = [*PAXOS, *map(str, arguments), "--nodes", cluster.addresses]
    with spawn(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = [process.stdout.readline()]
            meanwhile()
            return lines + [process.stdout.readline() for _ in range(count - 1)]
        finally:
            process.kill()


def test_watch_and_history(shared_cluster, paxos, db):
    start = db.save("seen/a", "one")
    db.save("unseen", "other")
    second = db.save("seen/a", "two")
    arguments = ["watch", "seen/", "--after", start, "--json"]
    saved, deleted = map(
        json.loads, first_lines(shared_cluster, arguments, 2, lambda: db.delete("seen/a"))
    )
    assert (saved["key"], saved["value"], saved["revision"]) == ("seen/a", "two", second)
    assert deleted["deleted"]
    rows = paxos("history", "seen/a").stdout.splitlines()[1:]
    assert [row.split()[-1] for row in rows] == ["<deleted>", "two", "one"]


def test_log(shared_cluster, paxos, db):
    first = int(paxos("log", "append", "audit", "one", "two").stdout)
    paxos("log", "append", "audit", "--json", input='{"n": 3}')
    assert paxos("log", "read", "audit").stdout == 'one\ntwo\n{"n": 3}\n'
    paxos("log", "trim", "audit", first + 2)
    kept = json.loads(paxos("log", "read", "audit", "--json").stdout)
    assert kept == {"position": first + 2, "value": {"n": 3}}
    paxos("log", "read", "audit", "--from", first, status=1)
    arguments = ["log", "read", "audit", "--follow"]
    followed = first_lines(shared_cluster, arguments, 2, lambda: db.append("audit", "four"))
    assert followed == ['{"n": 3}\n', "four\n"]


@pytest.fixture
def edit(paxos, shared_cluster, tmp_path, monkeypatch):
    """Edits with a program that types `ours`, while someone else saves `theirs`."""
    (drafts := tmp_path / "my drafts").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(drafts))

    def run(key, ours, theirs=None, status=0):
        script = f'printf %s {shlex.quote(ours)} >"$1"\n'
        if theirs is not None:
            script += shlex.join([*PAXOS, "save", key, theirs]) + " >/dev/null\n"
        (tmp_path / "editor").write_text(script)
        result = paxos("edit", key, env={"VISUAL": f"sh {tmp_path / 'editor'}"}, status=status)
        assert bool(list(drafts.iterdir())) == bool(status)
        return result

    return run


def test_edit_creates_and_merges(edit, db):
    edit("essay", "a\nb\nc\nd\n")
    edit("essay", "A\nb\nc\nd\n", theirs="a\nb\nc\nD\n")
    assert db.read("essay").value == "A\nb\nc\nD\n"
    edit("essay", "A\nb\nc\nD\n")
    assert db.read("essay").version == 3


def test_edit_keeps_the_text_on_a_conflict(edit, db):
    db.save("fought", "line\n")
    error = edit("fought", "ours\n", theirs="theirs\n", status=4).stderr
    assert Path(re.search("kept in '(.*)'", error)[1]).read_text() == "ours\n"
    assert db.read("fought").value == "theirs\n"


def test_a_structure_is_edited_as_json(edit, db):
    db.save("settings", {"raw": b"a"}, labels={"env": "prod"})
    edit("settings", '{"raw": {"$bytes": "Yg=="}}')
    assert "not JSON" in edit("settings", "{oops", status=1).stderr
    document = db.read("settings")
    assert (document.value, document.labels) == ({"raw": b"b"}, {"env": "prod"})
