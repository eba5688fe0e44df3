"""The command `txn`, against a model that is a dict."""

import operator
from collections import Counter
from random import Random

import pytest
from msgpack import packb

from paxos import Compacted, Forbidden, InvalidRequest, NotFound, limits
from paxos.documents.store import DocumentStore
from paxos.fronts.permissions import check_command
from paxos.tls import Permit
from paxos.tuning import PRODUCTION
from support.machines import Copy

KEYS = [first + second for first in "abc" for second in ("", "1", "2", "3")]
COLUMNS = {"value": 0, "revision": 1, "created": 2, "version": 3, "session": 4}
RELATIONS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
X = packb("x")


class Model:
    def __init__(self):
        self.documents, self.revision = {}, 0

    def under(self, target, documents):
        if isinstance(target, str):
            return [target] if target in documents else []
        prefix, options = target
        start, end = options.get("start", ""), options.get("end", "z")
        return [key for key in documents if key.startswith(prefix) and start <= key < end]

    def holds(self, target, field, relation, operand):
        found = [self.documents[key][COLUMNS[field]] for key in self.under(target, self.documents)]
        if not found and field == "value":
            return False
        return all(RELATIONS[relation](each, operand) for each in found or [0])

    def txn(self, *txn):
        after, outcomes = dict(self.documents), []
        self.run(after, outcomes, *txn)
        wrote = after != self.documents
        self.documents, self.revision = after, self.revision + wrote
        return [self.revision, wrote, outcomes]

    def run(self, after, outcomes, compares, then, otherwise):
        outcomes.append(all(self.holds(*each) for each in compares))
        for verb, *arguments in then if outcomes[-1] else otherwise:
            if verb == "txn":
                self.run(after, outcomes, *arguments)
            elif verb == "delete":
                outcomes.append(len([after.pop(key) for key in self.under(*arguments, after)]))
            else:
                key, value, options = arguments
                if (verb == "update" and key not in after) or options.get("session") == 9:
                    raise NotFound
                old, _, created, version, session = after.get(key, (None, 0, 0, 0, 0))
                session = options.get("session", session if options.get("keep_session") else 0)
                revision = self.revision + 1
                value = old if value is None else value[-1:]
                after[key] = value, revision, created or revision, version + 1, session


def random_txn(random, revision, depth=0):
    def target():
        start, end = sorted(random.sample(KEYS, 2))
        ranges = [[random.choice("abc"), {}], ["", {"start": start, "end": end}]]
        return random.choice([random.choice(KEYS)] * 2 + ranges)

    def compare():
        field = random.choice(list(COLUMNS))
        numbers = [0, 1, 2, 7, revision - random.randrange(9)]
        operand = random.choice([b"x", b"y"] if field == "value" else numbers)
        return [target(), field, random.choice(list(RELATIONS)), operand]

    def step():
        [verb] = random.choices(["save", "update", "delete", "txn"], [9, 1, 2, depth < 2])
        if verb == "txn":
            return random_txn(random, revision, depth + 1)
        if verb == "delete":
            return [verb, target()]
        value = random.choice([X, packb(b"y"), None if verb == "update" else X])
        choices = [{}, {"session": 7}, {"keep_session": True}, {"session": 9}]
        return [verb, random.choice(KEYS), value, *random.choices(choices, [20, 5, 5, 1])]

    def some(make, most):
        return [make() for _ in range(random.randint(0, most))]

    return ["txn", some(compare, 2), some(step, 4), some(step, 3)]


@pytest.mark.parametrize("bulk_keys", [2, 1000])
def test_random_transactions_agree_with_the_model(tmp_path, bulk_keys):
    store = Copy(tmp_path / "store", DocumentStore, PRODUCTION._replace(bulk_keys=bulk_keys))
    random, model, seen = Random(bulk_keys), Model(), Counter()
    store.execute("grant", 7, 9000)
    for number in range(1200):
        command = random_txn(random, model.revision)
        try:
            result = store.execute(*command)
        except InvalidRequest as error:
            assert error.cause == "duplicate"
            seen["duplicate"] += 1
        except NotFound:
            with pytest.raises(NotFound):
                model.txn(*command[1:])
            seen["failed"] += 1
        else:
            store.wait(0)
            for at, each in enumerate(result[2]):
                if type(each) is list:
                    result[2][at] = store.query("swept", "", *each)
                    seen["swept"] += 1
            assert result == model.txn(*command[1:]), command
            seen[result[1]] += 1
        revision, entries, _ = store.query("list", "")
        assert revision == model.revision
        assert {e[0]: (e[1][-1:], *e[2:5], e[6]) for e in entries} == model.documents
        if number % 400 == 0:
            store.restart()
    assert min(seen[each] for each in (True, False, "duplicate", "failed")) > 20
    assert bool(seen["swept"]) == (bulk_keys == 2)
    store.close()


def nested(depth):
    return ["txn", [], [nested(depth - 1)] if depth > 1 else [], []]


SAVE = ["save", "a1", X]


@pytest.mark.parametrize(
    ("compares", "steps", "complaint"),
    [
        ({}, [], "list"),
        ([["k", "value", "=", "text"]], [], "a compare is"),
        ([["k", "version", ">=", 1]], [], "a compare is"),
        ([["k", "version", "=", True]], [], "a compare is"),
        ([[["k", {"fence": ["k", 1]}], "version", "=", 1]], [], "options"),
        ([["", "version", "=", 1]], [], "a key must be"),
        ([], None, "a branch is"),
        ([], [["save", "k", None]], "a value"),
        ([], [["save", "k", X, {"if_revision": 1}]], "options"),
        ([], [["txn", [], [["frob"]], []]], "a step is"),
        ([], [["delete", ["", {"start": "b", "end": "a"}]]], "reversed"),
        ([], [nested(limits.MAX_TXN_DEPTH)], "nested at most"),
        ([], [["kept", 1]] * (limits.MAX_TXN_ITEMS + 1), "at most"),
        ([], [SAVE, SAVE], "twice"),
        ([], [SAVE, ["delete", ["a", {}]]], "twice"),
        ([], [["txn", [], [SAVE], []], ["txn", [], [], [["delete", "a1"]]]], "twice"),
        ([], [["txn", [], [SAVE], [["delete", ["a", {}]]]], ["save", "a2", X]], "twice"),
    ],
)
def test_a_malformed_txn_is_kept_out_of_the_log(compares, steps, complaint):
    for branches in (steps, []), ([], steps):
        with pytest.raises(InvalidRequest, match=complaint):
            DocumentStore.check(["txn", compares, *branches])


def test_opposite_branches_may_write_the_same_key_and_nesting_may_reach_its_limit(store):
    assert store.execute("txn", [], [["txn", [], [SAVE], [["delete", "a1"]]]], [SAVE])[1]
    assert store.execute(*nested(limits.MAX_TXN_DEPTH))[2] == [True] * limits.MAX_TXN_DEPTH


def test_a_steps_own_saves_do_not_hide_anothers_from_its_deletion():
    saves = [["save", key, X] for key in ("a1", "a3")]
    step = ["txn", [], saves, [["delete", ["a", {}]]]]
    DocumentStore.check(["txn", [], [step, ["save", "b", X]], []])
    for key in "a", "a2", "a4":
        with pytest.raises(InvalidRequest, match="both save and delete"):
            DocumentStore.check(["txn", [], [step, ["save", key, X]], []])


def test_compares_are_bounded_and_refuse_a_structure(db, store, monkeypatch):
    revision = db.transact(save={"a1": "x" * 600, "a2": "x" * 600, "a3": "x", "b": {"n": 1}})
    with pytest.raises(InvalidRequest, match="only text and bytes"):
        store.execute("txn", [["b", "value", "=", b"{}"]], [SAVE], [SAVE])
    monkeypatch.setattr(limits, "MAX_TXN_COMPARED_KEYS", 3)
    monkeypatch.setattr(limits, "MAX_TXN_COMPARED_BYTES", 1000)
    assert store.execute("txn", [[["a", {}], "version", "=", 1]], [], [])[2] == [True]
    for compare in [["", {}], "version", "=", 1], [["a", {}], "value", ">", b""]:
        with pytest.raises(InvalidRequest, match="compares at most"):
            store.execute("txn", [compare], [SAVE], [SAVE])
    fails = ["txn", [["a1", "value", "=", b"other"]], [], []]
    with pytest.raises(InvalidRequest, match="compares at most"):
        store.execute("txn", [], [fails, fails, SAVE], [])
    with pytest.raises(InvalidRequest, match="keeps at most"):
        store.execute("txn", [], [["update", key, None] for key in ("a1", "a2")], [])
    assert store.machine.revision == revision


def test_kept_fails_the_whole_txn_and_what_it_replaced_outlasts_any_retention(db, store):
    first, second = db.save("a1", 1), db.save("a1", 2)
    store.execute("compact", second)
    for revision, error in (first, Compacted), (second + 1, InvalidRequest):
        with pytest.raises(error):
            store.execute("txn", [], [SAVE, ["kept", revision]], [])
    store.execute("retain", 0, 0)
    assert store.execute("txn", [], [SAVE, ["kept", second]], [])[0] == second + 1
    assert store.query("read", "a1", second)[0] == packb(2)


@pytest.mark.parametrize(
    "step",
    [
        ["save", "b", X],
        ["save", "a/k", X, {"session": 1}],
        ["save", "a/k", X, {"session": [1, "b/"]}],
        ["delete", ["a", {"start": "a/"}]],
        ["txn", [["b", "version", "=", 0]], [], []],
    ],
)
def test_a_prefix_holds_in_every_branch(step):
    check = check_command(DocumentStore(), Permit("writer", "a/"))
    check(["txn", [], [["save", "a/k", X, {"session": [1, "a/"]}]], [["delete", ["a/", {}]]]])
    with pytest.raises(Forbidden):
        check(["txn", [], [], [["txn", [], [], [step]]]])


def test_its_text_shows_what_it_may_change():
    store, compare = DocumentStore(), [["c", {}], "version", "=", 0]
    keys = ["txn", [compare], [SAVE], [["txn", [], [["delete", "b"]], []]]]
    sweep = ["txn", [], [], [["delete", ["a", {}]]]]
    assert (store.touches(keys), store.touches(sweep)) == (["a1", "b"], None)
    assert (store.grows(keys), store.grows(sweep)) == (True, False)
    assert store.weight(["txn", [], [SAVE], []]) == 1 and store.weight(sweep) > 1000
    assert store.weight(["txn", [["a", "value", "=", b""]], [], []]) > 100
    assert store.weight(["txn", [], [["update", "a", None]], []]) > 100
    assert store.version_needed(keys) == 2
