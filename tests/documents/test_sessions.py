from types import SimpleNamespace

import pytest

from paxos import Conflict, InvalidRequest, LockLost, NotFound, limits
from paxos.machine.base import NotYet


def acquire(store, ttl_s=10):
    session = store.execute("open_session", ttl_s)
    return SimpleNamespace(name="lock", id=session, token=store.execute("acquire", "lock", session))


def test_documents_vanish_together_when_their_session_is_not_renewed(db, store):
    session = store.execute("open_session", 2)
    db.transact(save=dict.fromkeys(["a", "b", "kept", "deleted"], 0), session=session)
    db.update("a", lambda n: n + 1)
    db.save("kept", 1)
    after = db.delete("deleted")
    store.wait(1.5)
    store.execute("renew", session)
    store.restart()
    store.wait(1.9)
    assert [doc.session for doc in db.list()] == [session, session, 0]
    store.wait(0.2)
    assert [(doc.key, doc.deleted, doc.revision) for doc in db.watch(after=after)] == [
        ("a", True, after + 1),
        ("b", True, after + 1),
    ]
    with pytest.raises(NotFound):
        store.execute("renew", session)
    with pytest.raises(NotFound):
        db.save("c", 1, session=session)
    assert [store.rows(name) for name in ("sessions", "timers", "owned")] == [0, 0, 0]


def test_a_renewal_that_reaches_the_log_before_the_expiry_wins(store):
    session = store.execute("open_session", 1)
    store.now = 5.0
    assert store.executor.due(store.now)
    store.execute("renew", session)
    store.apply(["due", ["expire"]])
    assert store.rows("sessions") == 1


def test_many_sessions_expire_in_steps(store, monkeypatch):
    store.batch(*[["open_session", 1]] * 10)
    monkeypatch.setattr(limits, "MAX_BULK_ITEMS", 3)
    slot = store.executor.applied
    store.wait(2)
    assert (store.rows("sessions"), store.executor.applied - slot) == (0, 4)


def test_a_session_of_any_size_ends_at_one_revision(db, store):
    session = store.execute("open_session", 1)
    for part in "abc":
        db.transact(save={f"{part}{n}": n for n in range(700)}, session=session)
    before = db.save("b-other", 0)
    store.execute("close_session", session)
    assert [doc.key for doc in db.list()] == ["b-other"] and store.rows("heads") == 2101
    store.wait(0)
    assert (store.rows("heads"), store.rows("owned")) == (1, 0)
    assert [doc.revision for doc in db.watch(after=before)] == [before + 1] * 2100


def test_a_granted_id_is_used_by_no_other_session_and_ends_with_a_restore(db, store):
    assert [store.execute("grant", each, 10) for each in (1, 2**64 - 1)] == [1, 2**64 - 1]
    with pytest.raises(Conflict):
        store.execute("grant", 1, 10)
    assert store.execute("open_session", 10) == 2
    db.save("k", 0, session=2**64 - 1)
    assert store.query("sessions", "") == [[1, 2, 2**64 - 1], None]
    assert store.query("session", 2**64 - 1, "", "") == [10, 10.0, "", ["k"], None]
    store.restart("restored", 1000)
    assert store.query("sessions", "") == [[], None] and not list(db.list())
    store.execute("grant", 1, 10)
    store.execute("close_session", 1, "", True)
    with pytest.raises(NotFound):
        store.execute("close_session", 1, "", True)


def test_a_session_reaches_nothing_outside_its_prefix(db, store):
    session = store.execute("open_session", 1, "mine/")
    db.save("mine/a", 1, session=session)
    with pytest.raises(InvalidRequest):
        db.save("yours/a", 1, session=session)
    with pytest.raises(InvalidRequest):
        store.execute("acquire", "yours/lock", session)
    for verb in ("renew", "close_session"):
        with pytest.raises(InvalidRequest):
            store.execute(verb, session, "yours/")
    for _ in range(2):
        store.execute("close_session", session, "mine/")
    assert list(db.list()) == []


def test_a_lock_passes_in_order_of_arrival_over_waiters_that_expired(store):
    first, gone, second, third = acquire(store), acquire(store, 1), acquire(store), acquire(store)
    assert store.execute("acquire", "lock", second.id) == second.token
    store.wait(2)
    with pytest.raises(NotFound):
        store.query("turn", "lock", gone.token)
    for holder, waiter in ((first, second), (second, third)):
        assert store.query("turn", "lock", holder.token) is True
        with pytest.raises(NotYet):
            store.query("turn", "lock", waiter.token)
        with pytest.raises(NotYet):
            store.query("holder", "lock", holder.token)
        store.batch(*[["release", "lock", holder.token]] * 2)
        assert store.query("holder", "lock", holder.token)[:2] == [waiter.token, waiter.id]
    store.execute("close_session", third.id)
    assert store.query("holder", "lock") is None
    assert acquire(store).token > third.token > second.token > first.token


def test_only_the_holder_can_make_a_fenced_write(db, store):
    holder, waiter = acquire(store, 1), acquire(store)
    with pytest.raises(InvalidRequest, match="bare token"):
        db.save("key", 1, fence=holder.token)
    writes = [
        lambda fence: db.save("key", 1, fence=fence),
        lambda fence: db.update("key", lambda n: n + 1, fence=fence),
        lambda fence: db.transact(save={"other": 1}, fence=fence),
        lambda fence: db.append("log", 1, fence=fence),
        lambda fence: db.delete("other", fence=fence),
    ]
    for allowed, refused in ((holder, waiter), (waiter, holder)):
        for write in writes:
            revision = db.revision()
            with pytest.raises(LockLost):
                write(refused)
            assert db.revision() == revision
            write(allowed)
        store.wait(2)


def test_a_restore_ends_every_session(db, store):
    holder = acquire(store)
    db.save("ephemeral", 1, session=holder)
    store.restart("new", restored_at=10**15)
    with pytest.raises(LockLost):
        db.save("key", 1, fence=holder)
    with pytest.raises(NotFound):
        db.read("ephemeral")
    assert 10**15 < acquire(store).token < 2**53


def test_the_end_of_a_session_holds_up_every_read(db, store):
    db.save("ephemeral", 1, session=acquire(store, 1))
    store.wait(2)
    assert store.executor.touched(store.log[-1]) is None


def test_a_restored_lock_is_nobodys_until_its_ttl_has_run_again(db, store):
    holder, waiter = acquire(store, 10), acquire(store, 12)
    store.wait(9)
    db.save("key", 0)
    store.restart("new", restored_at=10**15)
    new = acquire(store, 100)
    for delay_s in (9.9, 2):
        store.wait(delay_s)
        assert store.query("holder", "lock") is None
        with pytest.raises(NotYet):
            store.query("turn", "lock", new.token)
        for old in (holder, waiter):
            with pytest.raises(NotFound):
                store.execute("renew", old.id)
            with pytest.raises(NotFound):
                store.query("turn", "lock", old.token)
            with pytest.raises(LockLost):
                db.save("key", 1, fence=old)
    store.wait(0.2)
    assert store.query("turn", "lock", new.token) is True
