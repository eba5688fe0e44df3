"""A fault is put into the store, so that the replay has it too. The other checks must object."""

import pytest

from paxos.documents import timers, writes
from paxos.documents.listings import Listings
from paxos.documents.locks import Locks
from paxos.documents.sweeps import Sweeps
from paxos.documents.verbs import COMMANDS
from paxos.documents.watches import Watches
from paxos.errors import NotFound
from paxos.sim.client import Record
from paxos.sim.cluster import TINY, Cluster
from paxos.sim.linearizability import find_violation
from paxos.sim.model import HISTORY_ONLY, LEADERS_OWN, Model
from paxos.sim.registers import Document, Registers
from paxos.sim.scheduler import Violation


def story():
    with Cluster(1, tuning=TINY) as cluster:
        cluster.form()
        db, done = cluster.client(), cluster.finish
        db.watch("set/", after=0)
        done(db.transact(save={f"set/{n}": n for n in range(6)}))
        done(db.list("set/", reverse=True))
        done(db.count("set/"))
        done(db.delete_prefix("set/", end="set/5"))
        done(db.save("set/5", "later"))
        done(db.save("brief", 1, ttl=0.5))
        done(db.queue("jobs").put(1))
        for _ in range(3):
            db.queue("jobs").take(wait=0).open()
            db.semaphore("two", 2, wait=0).acquire()
        cluster.run(1.0)
        return done(db.count(""))


def test_the_model_knows_every_command_and_passes_the_true_store():
    assert all(
        hasattr(Model, f"_{verb}") for verb in COMMANDS.keys() - HISTORY_ONLY - {*LEADERS_OWN}
    )
    assert story() == 2


def distorted(owner, name, change):
    true = getattr(owner, name)
    return owner, name, lambda *arguments, **_: change(true, *arguments)


FAULTS = {
    "a key expires early": (
        (writes, "deadline_after", lambda now, ttl_s: timers.deadline_after(now, ttl_s / 2)),
        "the store has",
    ),
    "a sweep goes past its end": (
        distorted(Sweeps, "begin", lambda true, self, keys: true(self, keys._replace(end=b"t"))),
        "the store has",
    ),
    "a watch misses a sweep": ((Watches, "_sweep", lambda *_: None), "a watch missed"),
    "a reverse listing goes forward": (
        distorted(Listings, "_matches", lambda true, *rest: true(*rest[:5], False)),
        "not that of its revision",
    ),
    "a count is wrong": (
        (Listings, "_count_keys", lambda self, at, keys: [at, 7, None]),
        "not that of its revision",
    ),
    "a job is claimed twice": ((Locks, "held_in", lambda *_: iter(())), "'claim'"),
    "a semaphore lets all in": ((Locks, "_holds", lambda *_: True), "'transact'"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_noticed(monkeypatch, fault):
    patch, why = FAULTS[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises(Violation, match=why):
        story()


def is_linearizable(*calls):
    """Each call is (time, body, result or error), and takes a hundredth of a second."""
    history = []
    for at, body, outcome in calls:
        record = Record("c", "current" if body[0] == "get" else "write", body, at, 0, 9, at + 0.01)
        setattr(record, "error" if isinstance(outcome, Exception) else "result", outcome)
        history.append(record)
    return not find_violation(Registers(history).operations(), Document())


def test_from_outside_nothing_expires_early_in_real_time():
    timed = [(0, ["save", "k", b"\1", {"ttl": 1}], 1)]
    owned = [(0, ["open_session", 1], 1), (0.1, ["save", "k", b"\1", {"session": 1}], 2)]
    for writing in timed, owned:
        assert is_linearizable(*writing, (1, ["get", "k"], NotFound()))
        assert not is_linearizable(*writing, (0.9, ["get", "k"], NotFound()))
    assert not is_linearizable(*owned, (0.5, ["renew", 1], 1), (1.2, ["get", "k"], NotFound()))


def test_from_outside_an_increment_counts_once_and_a_range_goes_whole():
    first, deletion = (0, ["increment", "k", 1], 1), (1, ["delete_range", "", {}], [2, 1, 0])
    for calls, right, wrong in ([first], 2, 3), ([first, deletion], 1, 2):
        assert is_linearizable(*calls, (2, ["increment", "k", 1], right))
        assert not is_linearizable(*calls, (2, ["increment", "k", 1], wrong))
