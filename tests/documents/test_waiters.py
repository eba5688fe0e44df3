"""A command wakes those that it concerns, and no others."""

from types import SimpleNamespace

import pytest

from paxos import InvalidRequest, LockLost
from paxos.machine.base import NotYet

NIL = b"\xc0"


@pytest.fixture
def waiting(store):
    """`waiting(name=query, ...)` parks each. `waiting.woken()` names those woken since."""
    waiters, woken = store.machine.waiters(), []

    def wake(keys):
        for name in list(waiters.touched_by(keys)):
            waiters.remove(name)
            woken.append(name)

    def park(**queries):
        for name, query in queries.items():
            with pytest.raises(NotYet):
                store.query(*query)
            waiters.add(name, query)

    store.executor.watching, store.executor.on_changed = True, wake
    park.woken = lambda: sorted(woken.pop() for _ in woken[:])
    return park


def join(store, name, permits=1):
    session = store.execute("open_session", 10)
    token = store.execute("acquire", name, session, NIL, permits)
    return SimpleNamespace(name=name, token=token, session=session)


def test_a_write_wakes_only_the_watchers_of_its_key_and_labels(db, waiting):
    start = db.save("pods/1", 0, labels={"app": "web", "node": "1"})
    watch = lambda prefix, **options: ["watch", prefix, start, options]  # noqa: E731
    waiting(key=watch("pods/1", exact=True), longer=watch("pods/11"), pods=watch("pods/"))
    waiting(sibling=watch("pods/", start="pods/2a", end="pods/2b"), no=watch("", selector="!app"))
    waiting(**{f"on{n}": watch("pods/", selector=f"app=web,node={n}") for n in range(5)})
    waiting(
        elsewhere=watch("jobs/", selector="node=2"), log=["records", "pods/1", 1, {"wait": True}]
    )
    db.save("pods/1", 1, labels={"app": "web", "node": "2"})
    assert waiting.woken() == ["key", "on1", "on2", "pods"]
    db.save("other", 0)
    assert waiting.woken() == ["no"]


def test_a_watcher_that_is_far_behind_reads_only_its_own_changes(db, store, monkeypatch):
    for part in range(8):
        db.transact(save={f"load/{part}/{n}": n for n in range(1000)})
        db.save(f"load/mine{part}", 0, labels={"node": "1"})
    read, at = [], store.machine._changes.at
    monkeypatch.setattr(store.machine._changes, "at", lambda number: read.append(1) or at(number))
    assert len(list(db.watch("load/mine", after=0))) == 8
    assert len(list(db.watch("load/", after=0, selector="node=1"))) == 8
    assert len(read) < 2000  # A page that fills while the index is built ends its transaction.
    read.clear()
    assert not list(db.watch("load/", after=0, selector="node=2")) and not read


def test_a_release_wakes_only_the_next_in_line(store, waiting):
    first, *others = [join(store, "lock") for _ in range(4)]
    waiting(**{f"w{n}": ["turn", "lock", each.token] for n, each in enumerate(others)})
    waiting(observer=["holder", "lock", first.token])
    join(store, "lock")
    assert waiting.woken() == []
    store.execute("close_session", others[2].session)
    assert waiting.woken() == ["w2"]
    store.execute("release", "lock", first.token)
    assert waiting.woken() == ["observer", "w0"]


def test_the_first_few_in_line_hold_a_semaphore(db, store, waiting):
    line = [join(store, "gpus", 2) for _ in range(5)]

    def holders():
        results = store.batch(*(["transact", {}, [], {"fence": ["gpus", x.token]}] for x in line))
        return [n for n, each in enumerate(results) if not isinstance(each, LockLost)]

    with pytest.raises(InvalidRequest, match="with 2 permits"):
        join(store, "gpus")
    assert holders() == [0, 1]
    waiting(**{str(n): ["turn", "gpus", line[n].token] for n in (2, 3, 4)})
    for leaving, woken, left in (1, "2", [0, 2]), (3, "3", [0, 2]), (0, "4", [2, 4]), (4, "", [2]):
        store.execute("release", "gpus", line[leaving].token)
        assert (waiting.woken(), holders()) == (list(woken), left)
    line.append(join(store, "gpus", 2))
    assert holders() == [2, 5]
    store.wait(10)
    assert not any(map(store.rows, ("semaphores", "queues", "holders")))


def test_a_job_is_claimed_by_one_worker_and_returns_when_that_one_dies(db, store, waiting):
    dying, living = store.execute("open_session", 1), store.execute("open_session", 10)
    waiting(idle=["unclaimed", "q/"])
    store.batch(["enqueue", "q/", b"\x01"], ["enqueue", "q/", b"\x02"])
    assert waiting.woken() == ["idle"]
    token, (key, value, *_) = store.execute("claim", "q/", dying)
    assert (value, store.execute("claim", "q/", living)[1][1]) == (b"\x01", b"\x02")
    assert store.execute("claim", "q/", living) is None
    waiting(idle=["unclaimed", "q/"])
    store.wait(1)
    assert waiting.woken() == ["idle"]
    with pytest.raises(LockLost):
        store.execute("finish", key, token)
    token, (again, *_) = store.execute("claim", "q/", living)
    store.execute("finish", again, token)
    assert (again, [doc.value for doc in db.list()]) == (key, [2])


def test_a_job_never_replaces_one_that_was_imported(db, store):
    db.save(f"q/{2:020}", "imported")
    store.execute("enqueue", "q/", b"\x01")
    assert [doc.value for doc in db.list()] == ["imported", 1]
