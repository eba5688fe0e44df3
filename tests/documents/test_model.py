"""Random use of the store, against a model that keeps a full copy of every revision."""

from contextlib import suppress
from random import Random

import pytest

from paxos import Compacted, Conflict, NotFound
from paxos.client.documents import Document
from paxos.documents import selectors
from paxos.documents.store import DocumentStore
from paxos.tuning import Tuning
from support.machines import Copy

KEYS = ["a", "a\0", "a/1", "a/2", "a/é", "ab", "b", "b/1", "\U0010ffff", "z" * 500]
VALUES = [None, 0, "", bytes(509), bytes(510), bytes(20_000)]  # On each side of being stored apart.
PREFIXES = ["", "", "a", "a/", "b", "c", "z" * 500]
SELECTORS = ["", "x=1", "x", "!x", "x!=1", "x in (1,2),y=2", "x,y,x notin (2)", "y=1,x=1"]


class Model:
    def __init__(self):
        self.states = [{}]

    @property
    def now(self):
        return self.states[-1]

    def commit(self, save=(), delete=(), labels=None):
        state, revision = dict(self.now), len(self.states)
        for key in delete:
            state.pop(key, None)
        for key, value in dict(save).items():
            old = state.get(key) or Document(key, None, 0, revision, 0, {}, 0)
            kept = old.labels if labels is None else labels
            state[key] = Document(key, value, revision, old.created, old.version + 1, kept, 0)
        self.states.append(state)
        return revision

    def select(self, at, prefix, selector):
        matches = selectors.parse(selector).matches
        found = sorted(self.states[at].items())
        return {key: doc for key, doc in found if key.startswith(prefix) and matches(doc.labels)}

    def changes(self, after, prefix, selector):
        for at in range(after + 1, len(self.states)):
            old, new = self.select(at - 1, prefix, selector), self.select(at, prefix, selector)
            for key in sorted(old | new):
                if old.get(key) != new.get(key):
                    yield new.get(key) or Document(key, None, at, 0, 0, {}, 0)


def change(random, db, model):
    key, value = random.choice(KEYS[:1] * 4 + KEYS), random.choice([*VALUES, random.random()])
    labels = {name: random.choice("12") for name in random.sample("xy", random.randrange(3))}
    labels = random.choice([None, labels])
    actual = model.now[key].revision if key in model.now else 0
    expected = random.choice([None, None, actual, 0, len(model.states) - 1])
    kind = random.choice(["save", "save", "save", "delete", "transact"])
    others = random.sample(KEYS, 5)
    save, delete = dict.fromkeys(others[:3], value), others[3:]
    action, effect = {
        "save": (
            lambda: db.save(key, value, labels=labels, if_revision=expected),
            lambda: model.commit({key: value}, labels=labels),
        ),
        "delete": (lambda: db.delete(key, if_revision=expected), lambda: model.commit((), [key])),
        "transact": (
            lambda: db.transact(
                expect={} if expected is None else {key: expected}, save=save, delete=delete
            ),
            lambda: model.commit(save, delete),
        ),
    }[kind]
    if expected not in (None, actual):
        with pytest.raises(Conflict):
            action()
    elif kind == "delete" and not actual:
        with pytest.raises(NotFound):
            action()
    else:
        assert action() == effect()


def read_or_none(db, key, at):
    with suppress(NotFound):
        return db.read(key, at=at)


def inspect(random, db, model):
    oldest, latest = db.retention()["compacted"], len(model.states) - 1
    at = random.choice([oldest, latest, random.randint(oldest, latest)])
    key, prefix, selector = map(random.choice, (KEYS, PREFIXES, SELECTORS))
    assert db.read_many(KEYS, at=at) == model.states[at]
    assert list(db.list(prefix, selector=selector, at=at)) == [
        *model.select(at, prefix, selector).values()
    ]
    after = max(oldest, latest - random.randrange(30))
    assert list(db.watch(prefix, after=after, selector=selector)) == [
        *model.changes(after, prefix, selector)
    ]
    if key in model.now:
        assert db.read(key) == model.now[key]
        versions = [doc for doc in model.changes(0, key, "") if doc.key == key][::-1]
        kept = list(db.history(key))
        assert kept == versions[: len(kept)]
        assert all(doc.revision <= oldest for doc in versions[len(kept) :])
    else:
        with pytest.raises(NotFound):
            db.read(key)
    if oldest:
        # An earlier version may be gone, but it is never another, nor without its value.
        earlier = random.randrange(max(0, oldest - 30), oldest)
        with suppress(Compacted):
            assert read_or_none(db, key, earlier) == model.states[earlier].get(key)
        with pytest.raises(Compacted):
            list(db.watch(prefix, after=oldest - 1))
        with pytest.raises(Compacted):
            list(db.list(prefix, at=oldest - 1))


@pytest.mark.parametrize("versions", [0, 3, 20, 100, 10_000])
@pytest.mark.parametrize("seed", range(2))
def test_the_store_agrees_with_the_model(store, db, small_pages, tmp_path, seed, versions):
    if seed:
        store.tuning = Tuning(run_changes=3)
        store.restart()
    random, model = Random(f"{seed} {versions}"), Model()
    db.set_retention(versions=versions)
    for step in range(300):
        change(random, db, model)
        if step % 3 == 0:
            inspect(random, db, model)
        if random.random() < 0.03:
            random.choice([store.checkpoint, store.restart])()
    assert db.retention()["kept_versions"] <= versions

    # Nothing leaks: with no documents and no history, the tables are empty.
    db.transact(delete=KEYS)
    db.set_retention(versions=0)
    assert not any(map(store.rows, ("changes", "blobs", "heads", "labels", "journal")))
    assert db.retention()["kept_bytes"] == 0
    assert KEYS[-1] not in repr(store.contents())

    # A replica that never checkpointed, restarted or answered a query is the same.
    other = Copy(tmp_path / "other", DocumentStore, store.tuning)
    for slot, batch in enumerate(store.log, 1):
        other.executor.apply(slot, batch)
    assert other.contents() == store.contents()
    other.close()
