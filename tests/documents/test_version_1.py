"""At cluster version 1, commands have the very effects that they had before version 2 existed."""

import hashlib
from random import Random

import pytest
from msgpack import packb

from paxos.documents.store import DocumentStore
from support.machines import Copy

# Of the rows, results and order of writes that commit 81346b8 gave for this log.
DIGEST = "93ac2120cdd40aef"


def some_command(random, sessions, tokens):
    key, value = f"k{random.randrange(40)}", packb("x" * random.choice([1, 1, 700]))
    session, (lock, token) = random.choice(sessions[-3:]), random.choice(tokens[-4:])
    options = [{"labels": {"a": str(random.randrange(3))}}, {"session": session}, {}]
    changes = [["save", f"k{n}", value, random.choice(options)] for n in range(3, 9)]
    options += [{"keep_session": True}, {"draft": value}, {"fence": [lock, token]}]
    return random.choice(
        [["save", key, value], ["save", key, value, random.choice(options)], ["delete", key]] * 4
        + [["transact", {}, [*changes, ["delete", "k1"]]], ["retain", random.randrange(90), None]]
        + [["open_session", 3], ["renew", session], ["close_session", session]]
        + [["acquire", f"lock{random.randrange(2)}", session], ["release", lock, token]]
        + [["append", "log", [value]], ["trim", "log", random.randrange(1, 90)]]
    )


def digest_of_a_long_log(store):
    random, sessions, tokens = Random(1), [1], [("lock0", 1)]
    digest = hashlib.sha256()
    for step in range(1000):
        commands = [some_command(random, sessions, tokens) for _ in range(random.randrange(1, 5))]
        for command, result in zip(commands, store.batch(*commands), strict=True):
            digest.update(repr(result).encode())
            if command[0] == "open_session":
                sessions.append(result)
            elif command[0] == "acquire" and type(result) is int:
                tokens.append((command[1], result))
        store.wait(0.1)
        if step % 100 == 99:
            digest.update(b"".join(store.contents()))  # It includes the digest of all effects.
            store.restart()
    assert store.executor.effects
    return digest.hexdigest()[:16]


@pytest.fixture
def store(tmp_path):
    copy = Copy(tmp_path / "store", DocumentStore, version=1)
    yield copy
    copy.close()


def test_an_old_log_has_its_old_effects(store):
    assert digest_of_a_long_log(store) == DIGEST


def test_a_session_has_its_old_limit(db, store):
    session = store.execute("open_session", 1)
    db.transact(save={str(n): n for n in range(1000)}, session=session)
    [refusal] = store.batch(["save", "more", b"\0", {"session": session}])
    assert "at most 1000 documents" in str(refusal)


def test_old_deletions_are_moved_out_of_the_way_and_stay_in_the_history(db, store):
    before = db.transact(save={str(n): n for n in range(100)})
    db.transact(delete=[str(n) for n in range(1, 100)])
    assert (db.count(), store.rows("heads")) == (1, 100)
    store.raise_version()
    store.wait(0)
    assert (db.count(), store.rows("heads"), db.count(at=before)) == (1, 1, 100)
    assert store.query("get", "0")[-2:] == [0, 0]


@pytest.mark.parametrize(("versions", "age"), [(None, 3600), (10, 0)])
def test_history_is_kept_by_age_unless_somebody_had_bounded_it(db, store, versions, age):
    store.execute("retain", versions, None)
    store.raise_version()
    assert db.retention()["age"] == age


LONG = "é" * 251


@pytest.mark.parametrize(
    "command",
    [
        ["save", LONG, b"\0"],
        ["save", "k", b"\0", {"ttl": 1}],
        ["save", "k", b"\0", {"fence": [LONG, 1]}],
        ["save", "k", b"\0", {"session": [1, LONG]}],
        ["save", "k", b"\0", {"session": 1 << 63}],
        ["delete", LONG],
        ["transact", {LONG: 0}, []],
        ["transact", {}, [["save", LONG, b"\0"]]],
        ["transact", {}, [["delete", LONG]]],
        ["transact", {}, [["save", "k", b"\0", {"ttl": 1}]]],
        ["retain", None, None, None],
        ["open_session", 1, LONG],
        ["renew", 1 << 63],
        ["acquire", "k", 1, b"\0", 1],
        ["acquire", LONG, 1],
        ["append", LONG, [b"\0"]],
    ],
    ids=lambda command: command[0],
)
def test_what_an_old_node_would_refuse_waits_for_version_2(command):
    DocumentStore().check(command)
    assert DocumentStore().version_needed(command) == 2
