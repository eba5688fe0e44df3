"""Random use of the store, against a model that keeps a full copy of every revision."""

from contextlib import suppress
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

import pytest
from msgpack import packb, unpackb

from paxos import Compacted, Conflict, InvalidRequest, NotFound
from paxos.documents import forgotten, graves, recent, selectors
from paxos.documents.store import DocumentStore
from paxos.machine.base import NotYet
from paxos.tuning import Tuning
from support.machines import Copy

KEYS = ["a", "a\0", "a/1", "a/2", "a/é", "ab", "b", "b/1", "\U0010ffff", "z" * 500]
KEYS += [f"c/{n}" for n in range(12)]
VALUES = [None, 0, "", bytes(509), bytes(510), bytes(20_000)]  # On each side of being stored apart.
PREFIXES = ["", "", "a", "a/", "b", "c/", "c/1", "d", "z" * 500]
SELECTORS = ["", "x=1", "x", "!x", "x!=1", "x in (1,2),y=2", "x,y,x notin (2)", "y=1,x=1"]
TABLES = ("changes", "blobs", "heads", "graves", "labels", "journal", "deadlines", "owned")


class Version(NamedTuple):
    value: Any
    revision: int
    created: int = 0
    version: int = 0
    labels: Any = None
    session: int = 0


def within(key, prefix, options):
    inside = options.get("start", "") <= key and ("end" not in options or key < options["end"])
    return inside and (key == prefix if options.get("exact") else key.startswith(prefix))


class Model:
    def __init__(self):
        self.states, self.deadlines, self.sessions = [{}], {}, []

    @property
    def now(self):
        return self.states[-1]

    @property
    def latest(self):
        return len(self.states) - 1

    def commit(self, save=(), delete=(), labels=None, session=0, deadline=None):
        state, revision = dict(self.now), len(self.states)
        for key in [*delete, *save]:
            self.deadlines.pop(key, None)
        for key in delete:
            state.pop(key, None)
        for key, value in dict(save).items():
            old = state.get(key) or Version(None, 0, revision, 0, {})
            kept = old.labels if labels is None else labels
            state[key] = Version(value, revision, old.created, old.version + 1, kept, session)
            if deadline:
                self.deadlines[key] = deadline
        self.states.append(state)
        return revision

    def select(self, at, prefix, options):
        matches = selectors.parse(options.get("selector", "")).matches
        found = sorted(self.states[at].items())
        return {k: v for k, v in found if within(k, prefix, options) and matches(v.labels)}

    def changes(self, after, through, prefix, options):
        for at in range(after + 1, through + 1):
            old, new = self.select(at - 1, prefix, options), self.select(at, prefix, options)
            for key in sorted(old | new):
                if old.get(key) != new.get(key):
                    entry = [key, *new.get(key, Version(None, at))]
                    previous = self.states[at - 1].get(key)
                    yield [*entry, previous and list(previous)] if "previous" in options else entry


def some_range(random):
    prefix, options = random.choice(PREFIXES), {}
    if random.random() < 0.3:
        bounds = sorted(random.choices(KEYS + PREFIXES, k=2))
        options = dict(zip(("start", "end"), bounds, strict=True))
        options.pop(random.choice(["start", "end", ""]), None)
    if random.random() < 0.1:
        prefix, options["exact"] = random.choice(KEYS), True
    return prefix, options


def some_selection(random):
    prefix, options = some_range(random)
    return prefix, options | {"selector": random.choice(["", random.choice(SELECTORS)])}


def change(random, store, model):
    """What cluster version 1 has too."""
    key = random.choice(KEYS[:1] * 4 + KEYS)
    value = packb(random.choice([*VALUES, random.random()]))
    labels = {name: random.choice("12") for name in random.sample("xy", random.randrange(3))}
    given = random.choice([{}, {"labels": labels}])
    if model.sessions and random.random() < 0.3:
        given["session"] = random.choice(model.sessions)
    timed = store.executor.version > 1 and random.random() < 0.2
    ttl = {"ttl": random.choice([1, 5])} if timed else {}
    deadline = {"deadline": store.now + ttl["ttl"]} if timed else {}
    actual = model.now[key].revision if key in model.now else 0
    expected = random.choice([None, None, actual, 0, model.latest])
    condition = {} if expected is None else {"if_revision": expected}
    others = random.sample(KEYS, 7)
    save, delete = dict.fromkeys(others[:5], value), others[5:]
    changes = [["save", each, value, given | ttl] for each in save]
    changes += [["delete", each] for each in delete]
    command, effect = random.choice(
        [(["save", key, value, given | ttl | condition], ({key: value}, ()))] * 3
        + [(["delete", key, condition], ((), [key]))]
        + [(["transact", {key: expected} if condition else {}, changes], (save, delete))] * 2
    )
    if expected not in (None, actual):
        with pytest.raises(Conflict):
            store.execute(*command)
    elif command[0] == "delete" and not actual:
        with pytest.raises(NotFound):
            store.execute(*command)
    else:
        assert store.execute(*command) == model.commit(*effect, **given, **deadline)


def turn_a_session(random, store, model):
    if len(model.sessions) < 2:
        model.sessions.append(store.execute("open_session", 86_400))
        assert model.sessions[-1] == model.commit()
    else:
        store.execute("close_session", ended := model.sessions.pop(0))
        if owned := [key for key, each in model.now.items() if each.session == ended]:
            model.commit(delete=owned)
        elif store.machine.revision > model.latest:  # A sweep had taken them.
            model.commit()


def increment(random, store, model):
    key = random.choice(KEYS)
    old = model.now.get(key, Version(packb(0), 0))
    if type(total := unpackb(old.value)) is not int:
        with pytest.raises(InvalidRequest):
            store.execute("increment", key, -3)
    else:
        assert store.execute("increment", key, -3) == total - 3
        model.commit({key: packb(total - 3)}, (), None, old.session, model.deadlines.get(key))


def delete_range(random, store, model, sweeps):
    prefix, options = some_range(random)
    doomed = model.select(model.latest, prefix, options)
    revision, count, sweep = store.execute("delete_range", prefix, options)
    assert revision == (model.commit(delete=doomed) if doomed or sweep else model.latest)
    if sweep:
        sweeps[prefix, sweep] = len(doomed)
    else:
        assert count == len(doomed)


def keep_up(random, store, model):
    """One step only, so that sweeps stay under way."""
    store.now += random.choice([0, 0, 1])
    if entry := store.executor.due(store.now):
        store.apply(unpackb(entry))
    if store.machine.revision > model.latest:
        expired = [key for key in model.now if store.query("read_many", [key])[1] == [None]]
        assert all(model.deadlines[key] <= store.now for key in expired)
        model.commit(delete=expired)


class Pager:
    """A listing or a count, whose pages are asked for between writes."""

    def __init__(self, random, store, model):
        self.verb = random.choice(["list", "list", "count"])
        self.prefix, self.options = some_selection(random)
        oldest = store.query("retention")["compacted"]
        at = random.choice([oldest, model.latest, random.randint(oldest, model.latest)])
        found = model.select(at, self.prefix, self.options)
        self.due = [[key, *each] for key, each in found.items()]
        self.options |= {"at": at, "more": False}
        if self.verb == "list" and random.random() < 0.5:
            self.options |= {"reverse": True, "limit": random.choice([1, 100])}
            self.due.reverse()

    def step(self, store, model):
        """Returns whether there is more."""
        try:
            at, found, following = store.query(self.verb, self.prefix, self.options)
        except Compacted:
            assert self.options["at"] < store.query("retention")["compacted"]
            return False
        count = found if self.verb == "count" else len(found)
        assert at == self.options["at"] and count <= len(self.due)
        assert self.verb == "count" or found == self.due[:count]
        del self.due[:count]
        self.options |= {"end" if "reverse" in self.options else "start": following, "more": True}
        assert following or not self.due
        return following is not None


class Watcher:
    """It asks for one page at a time, and waits as it would on a node."""

    def __init__(self, random, store, model, waiters):
        self.waiters, self.waiting, self.seen = waiters, False, []
        self.prefix, self.options = some_selection(random)
        self.options |= random.choice([{}, {"previous": True}])
        self.after = self.place = max(0, model.latest - random.choice([0, 3, 30, 150]))

    def wake(self, touched):
        self.waiters.remove(self)
        self.place, self.waiting = self.waiters.resume(self.query(), touched)[2], False

    def query(self):
        return ["watch", self.prefix, self.place, self.options]

    def step(self, store, model):
        through = model.latest
        try:
            if not self.waiting:
                self.place, found = store.query(*self.query())
                self.seen += found
                through = self.place if type(self.place) is int else self.place[0]
        except NotYet:
            self.waiting = True
            self.waiters.add(self, self.query())
        except Compacted:
            assert self.after < store.query("retention")["compacted"]
            return False
        whole = [entry for entry in self.seen if entry[2] <= through]
        assert whole == list(model.changes(self.after, through, self.prefix, self.options))
        assert len(whole) == len(self.seen) or type(self.place) is list
        self.after, self.seen = through, self.seen[len(whole) :]
        return True


def read_or_none(store, key, *at):
    with suppress(NotFound):
        return Version(*store.query("read", key, *at))


def inspect(random, store, model):
    oldest, key = store.query("retention")["compacted"], random.choice(KEYS)
    at = random.choice([oldest, model.latest, random.randint(oldest, model.latest)])
    assert read_or_none(store, key, at) == model.states[at].get(key)
    assert read_or_none(store, key) == model.now.get(key)
    with suppress(NotFound):
        kept, following = store.query("history", key)
        while following:
            more, following = store.query("history", key, following)
            kept += more
        states = groupby(enumerate(model.states), key=lambda each: each[1].get(key))
        versions = [list(each or Version(None, next(run)[0])) for each, run in states][:0:-1]
        assert kept == versions[: len(kept)]
        assert all(each[1] <= oldest for each in versions[len(kept) :])
    if oldest:
        # An earlier version may be gone, but it is never another, nor without its value.
        earlier = random.randrange(max(0, oldest - 30), oldest)
        with suppress(Compacted):
            assert read_or_none(store, key, earlier) == model.states[earlier].get(key)
        with pytest.raises(Compacted):
            store.query("list", "", {"at": oldest - 1})


@pytest.mark.parametrize("versions", [0, 3, 20, 100, 10_000])
@pytest.mark.parametrize("seed", range(3))
def test_the_store_agrees_with_the_model(small_pages, monkeypatch, tmp_path, seed, versions):
    if seed % 3:
        monkeypatch.setattr(forgotten, "STRETCHES", 4)
        monkeypatch.setattr(graves, "_RECENT", 5)
        monkeypatch.setattr(recent, "_STRETCH_RUNS", 4)
    tuning = Tuning(run_changes=(32, 3, 4)[seed % 3], bulk_keys=(5, 2, 1)[seed % 3])
    store = Copy(tmp_path / "store", DocumentStore, tuning, version=1)
    random, model, readers, sweeps = Random(f"{seed} {versions}"), Model(), [], {}

    def listen():
        waiters = store.machine.waiters()
        store.executor.watching = True
        store.executor.on_changed = lambda keys: [
            each.wake(touched=True) for each in list(waiters.touched_by(keys))
        ]
        return waiters

    waiters = listen()
    store.execute("retain", versions, None)
    for step in range(400):
        if step == 60:
            store.raise_version()
        later = [keep_up] * 3 + [increment, lambda *given: delete_range(*given, sweeps)]
        random.choice([change] * 10 + [turn_a_session] + later * (step >= 60))(random, store, model)
        assert store.machine.revision == model.latest
        inspect(random, store, model)
        if len(readers) < 12:
            readers += [Pager(random, store, model), Watcher(random, store, model, waiters)]
        for reader in random.sample(readers, 6 if len(readers) > 6 else 1):
            going = all(reader.step(store, model) for _ in range(random.choice([1, 4])))
            if random.random() < 0.1 and getattr(reader, "waiting", False):
                reader.wake(touched=False)
                going = random.random() < 0.5
            if not going:
                readers.remove(reader)
        if random.random() < 0.02:
            store.checkpoint()
        elif random.random() < 0.01:
            store.restart()
            waiters, readers = listen(), [each for each in readers if isinstance(each, Pager)]

    store.wait(10)
    assert not model.deadlines.keys() & {row[0] for row in store.query("list", "")[1]}
    assert {key: store.query("swept", *key) for key in sweeps} == sweeps
    assert store.query("retention")["kept_versions"] <= versions

    # Nothing leaks: with no documents and no history, the tables are empty.
    store.execute("delete_range", "")
    store.execute("retain", 0, None)
    store.wait(0)
    assert not any(map(store.rows, TABLES))
    assert store.query("retention")["kept_bytes"] == 0
    assert bytes(500) not in b"".join(store.contents())

    # A replica that never checkpointed, restarted or answered a query is the same.
    other = Copy(tmp_path / "other", DocumentStore, tuning, version=1)
    for slot, batch in enumerate(store.log, 1):
        other.executor.apply(slot, batch)
    assert other.contents() == store.contents()
    other.close()
    store.close()
