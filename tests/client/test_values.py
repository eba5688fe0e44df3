"""Documents as tuples, a program's own types and merges, and what tools see of a client."""

import asyncio
import inspect
import json
import pickle
import pydoc
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest import mock
from uuid import uuid4

import pytest

from paxos import AsyncClient, Client, Conflict, Document, InvalidRequest, TwistedClient
from paxos.client.stored import decode_document
from support.pages import blocks
from support.ports import free_address

FRONTS = Client, AsyncClient, TwistedClient


def test_dates_leave_a_document_seven_items_long():
    dated = decode_document("k", b"\x01", 5, 4, 2, None, 0, 1_700_000_000_123, 1_700_000_060_000)
    plain = Document("k", 1, 5, 4, 2, {}, 0)
    assert dated == plain == ("k", 1, 5, 4, 2, {}, 0)
    assert (plain.saved_at, plain.expires_at) == (None, None)
    for each in dated, dated._replace(value=object()), pickle.loads(pickle.dumps(dated)):
        assert each.saved_at == datetime(2023, 11, 14, 22, 13, 20, 123_000, UTC)
        assert each.expires_at == datetime(2023, 11, 14, 22, 14, 20, tzinfo=UTC)


def test_the_documented_codec_keeps_and_merges_its_types(lone, monkeypatch):
    monkeypatch.setenv("PAXOS_NODES", lone.addresses)
    page = {"__name__": __name__}
    exec(*blocks("docs/values.md", "python"), page)
    db = lone.client(encode=page["encode"], decode=page["decode"])
    nested = {"on": [date(2030, 1, 31), {"by": uuid4()}], "order": page["order"]}
    db.save("nested", nested)
    assert db.read("nested").value == nested

    base, other = db.read("orders/1"), uuid4()
    db.update("orders/1", lambda order: replace(order, id=other))
    base.value.note = "edited in place"
    db.save("orders/1", base.value, base=base)
    assert db.read("orders/1").value == replace(page["order"], id=other, note="edited in place")
    with pytest.raises(Conflict) as caught:
        db.save("orders/1", replace(page["order"], id=uuid4()), base=base.revision)
    assert (caught.value.base, caught.value.theirs.id) == (page["order"], other)


def test_every_value_passes_through_the_codec_once(lone):
    db, raw = lone.client(encode=json.dumps, decode=json.loads), lone.client()
    before = db.save("json/a", [1]) - 1
    db.transact(save={"json/b": None})
    db.update("json/c", lambda items: [*items, 3], default=[])
    db.append("json/log", {"n": 1})
    assert [doc.value for doc in raw.list("json/")] == ["[1]", "null", "[3]"]
    assert [record.value for record in raw.records("json/log")] == ['{"n": 1}']
    changes = db.watch("json/", after=before)
    assert [next(changes).value for _ in range(3)] == [[1], None, [3]]
    assert [doc.value for doc in db.list("json/")] == [[1], None, [3]]
    assert db.read_many(["json/a"])["json/a"].value == db.read("json/a").value == [1]
    assert [record.value for record in db.records("json/log")] == [{"n": 1}]
    with db.elect("json/leader", {"port": 80}), db.lock("json/lock"):
        assert raw.leader("json/leader").value == '{"port": 80}'
        assert next(db.leaders("json/leader")).value == {"port": 80}
        assert db.leader("json/lock").value is None
    db.delete("json/a")
    assert [(doc.deleted, doc.value) for doc in db.history("json/a")] == [
        (True, None),
        (False, [1]),
    ]


def test_the_lines_of_an_encoding_are_not_merged(lone):
    db = lone.client(encode=lambda value: json.dumps(value, indent=1), decode=json.loads)
    base = db.save("indented", {"a": 1, "b": 1, "c": 1})
    db.save("indented", {"a": 1, "b": 1, "c": 1, "new": "theirs"})
    with pytest.raises(Conflict):  # By line, the name would appear twice, and one would be lost.
        db.save("indented", {"new": "ours", "a": 1, "b": 1, "c": 1}, base=base)
    db.save("indented", {"a": 1, "b": 1}, base=base)
    assert db.read("indented").value == {"a": 1, "b": 1, "new": "theirs"}


def test_a_value_that_only_the_codec_knows_is_merged_whole(lone):
    db = lone.client(encode=str, decode=Decimal)
    base = db.save("price", Decimal(1))
    db.save("price", Decimal(1))
    db.save("price", Decimal(2), base=base)
    with pytest.raises(Conflict, match="merge="):
        db.save("price", Decimal(3), base=base)
    db.save("price", Decimal(2), base=base, merge=lambda base, ours, theirs: ours + theirs - base)
    assert db.read("price").value == Decimal(3)


def test_a_merge_of_ones_own_runs_again_after_a_race_and_may_edit_in_place(lone):
    db, calls = lone.client(), []

    def add(base, ours, theirs):
        calls.append(theirs)
        if len(calls) == 1:
            db.save("raced", ["x", "theirs", "late"])
        ours += theirs[len(base) :]
        return ours

    base = db.save("raced", ["x"])
    db.save("raced", ["x", "theirs"])
    draft = db.save("raced", ["x", "ours"], base=base, merge=add)
    assert db.read("raced").value == ["x", "ours", "theirs", "late"]
    with pytest.raises(Conflict, match="merged in"):
        db.save("raced", [], if_revision=draft)


def test_a_merge_of_ones_own_may_refuse(lone):
    def refuse(*sides):
        raise Conflict("no")

    db = lone.client()
    base = db.save("refused", 1)
    db.save("refused", 2, base=base, merge=refuse)
    with pytest.raises(Conflict, match="no") as caught:
        db.save("refused", 3, base=base, merge=refuse)
    assert (caught.value.base, caught.value.ours, caught.value.theirs) == (1, 3, 2)
    for options in {"merge": refuse}, {"merge": "union", "base": base}:
        with pytest.raises(InvalidRequest, match="merge"):
            db.save("refused", 4, **options)
    assert db.read("refused").value == 2


def test_the_environment_stands_in_only_for_missing_nodes(lone, monkeypatch):
    monkeypatch.setenv("PAXOS_NODES", free_address())
    monkeypatch.setenv("PAXOS_TLS_DIR", "/-")
    assert lone.client().status()["leader"] == "a"
    with pytest.raises(InvalidRequest, match="/-"):
        Client()
    monkeypatch.setenv("PAXOS_NODES", "nowhere")
    with pytest.raises(InvalidRequest, match="PAXOS_NODES"):
        Client()


@pytest.mark.parametrize("front", FRONTS)
def test_help_describes_every_method(front):
    text = pydoc.render_doc(front, renderer=pydoc.plaintext)
    assert "increment(self, key" in text and "Add to a whole number" in text
    assert "_place" not in text and "Steps" not in text and "Generator" not in text
    for name in dir(front):
        if not name.startswith("_"):
            assert inspect.isfunction(method := getattr(front, name)) and method.__doc__, name


@pytest.mark.parametrize("front", FRONTS)
def test_a_mock_checks_its_arguments(front):
    for db in mock.create_autospec(front, instance=True), mock.create_autospec(front)():
        db.read.return_value = "it"
        answer = db.read("k", at=3)
        assert (asyncio.run(answer) if front is AsyncClient else answer) == "it"
        db.read.assert_called_once_with(key="k", at=3)
        assert not inspect.isawaitable(db.watch("k", timeout=1))
        for wrong in lambda: db.list(tll=1), lambda: db.list("a", "b"), lambda: db.lock():  # noqa: B023
            with pytest.raises(TypeError):
                wrong()
    assert inspect.signature(front.save).parameters.keys() >= {"key", "value", "ttl", "merge"}
