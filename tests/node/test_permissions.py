"""Every request type against every role, over TLS."""

import pytest
from click.testing import CliRunner

from paxos import Forbidden, PaxosError
from paxos.cli.certs import certs
from paxos.documents import verbs
from support.cluster import Cluster
from support.fronts import run_story

HOLDERS = {
    "writer": "writer",
    "reader": "reader",
    "app-writer": "writer:app/",
    "app-reader": "reader:app/",
}
V = b"\x01"


def commands(key):
    """Each reaches `key`, and nothing else outside app/."""
    fence = {"fence": [key, 1]}
    return [
        ["save", key, V],
        ["save", "app/k", V, fence],
        ["delete", key],
        ["delete", "app/k", fence],
        ["transact", {key: 1}, [["save", "app/k", V]]],
        ["transact", {}, [["save", "app/j", V], ["save", key, V]]],
        ["transact", {}, [["delete", key]]],
        ["transact", {}, [["delete", "app/k"]], fence],
        ["open_session", 1.0, key],
        ["renew", 1, key],
        ["close_session", 1, key],
        ["acquire", key, [1, key]],
        ["acquire", "app/k", [1, key]],
        ["save", "app/k", V, {"session": [1, key]}],
        ["transact", {}, [["save", "app/k", V, {"session": [1, key]}]]],
        ["release", key, 1],
        ["append", key, [V]],
        ["append", "app/k", [V], fence],
        ["trim", key, 1],
        ["increment", key, 1],
        ["increment", "app/n", 1, fence],
        ["delete_range", key, {"start": "app/x", "end": "app/y"}],
        ["delete_range", "app/none", fence],
        ["grant", 1 << 40, 1.0, key],
        ["enqueue", key, V],
        ["enqueue", "app/q", V, fence],
        ["claim", key, [1, "app/"]],
        ["claim", "app/q", [1, key]],
        ["finish", key, 1],
        ["txn", [[key, "version", "=", 0]], [], []],
        ["txn", [], [], [["txn", [], [["delete", [key, {}]]], []]]],
        ["txn", [], [["save", "app/k", V, {"session": [1, key]}]], []],
    ]


def queries(key):
    return [
        ["read", key],
        ["read", key, 1],
        ["read_many", ["app/k", key], None],
        ["list", key],
        ["list", key, {"start": "app/k", "selector": "a=b"}],
        ["history", key, None],
        ["draft", key, 1],
        ["watch", key, None],
        ["watch", key, None, {"exact": True}],
        ["turn", key, 1],
        ["holder", key],
        ["records", key, None],
        ["get", key],
        ["count", key, {"start": "app/k"}],
        ["swept", key, 1],
        ["session", 1, key],
        ["sessions", key],
        ["unclaimed", key],
    ]


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    clients = [f"--client={name}={permit}" for name, permit in HOLDERS.items()]
    for options in ([], clients):
        assert CliRunner().invoke(certs, [str(folder), *options]).exit_code == 0
    return folder


@pytest.fixture(scope="module")
def node(tmp_path_factory, tls):
    with Cluster(
        tmp_path_factory.mktemp("cluster"),
        1,
        options=["--tls-dir", tls / "a"],
        client_options={"tls_dir": tls / "admin"},
    ) as cluster:
        yield cluster.start()


def allowed(method, *arguments):
    try:
        method(*arguments)
    except Forbidden:
        return False
    except PaxosError as error:
        assert error.code in (1, 2, 3, 4, 5, 10), error  # it was heard, and had another fault
    return True


def test_the_tables_here_are_complete():
    assert {each[0] for each in commands("k")} | {"retain", "compact"} == set(verbs.CLIENT_COMMANDS)
    assert {each[0] for each in queries("k")} | {"retention"} == set(verbs.QUERIES)


@pytest.mark.parametrize("holder", ["a", "admin", "writer", "reader", "app-writer", "app-reader"])
def test_every_request(node, tls, holder):
    db = node.client(tls_dir=tls / holder)
    admin, writer, confined = holder in ("a", "admin"), "reader" not in holder, "app" in holder
    for key in ("app/x", "app", "apq/", "other/app/x"):
        reached = not confined or key == "app/x"
        for command in commands(key):
            assert allowed(db.execute, command) == (writer and reached), command
        node.client().save(f"{key}/job/{holder}", 0)  # So that `unclaimed` does not wait.
        for query in queries(key):
            assert allowed(db.query, query) == reached, query
    for query in (["list", ""], ["watch", "", None]):
        assert allowed(db.query, query) == (not confined)
    for command in (["open_session", 1.0], ["renew", 1], ["close_session", 1]):
        assert allowed(db.execute, command) == (writer and not confined)
    for command in (["retain", None, None], ["compact", 0]):
        assert allowed(db.execute, command) == admin
    for verb in ("remove", "transfer", "hold", "mark", "chunk", "let-go", "differs", "any other"):
        assert allowed(db.admin, verb) == admin
    assert db.status()["leader"] == "a" and db.retention()


def test_a_confined_listing_cannot_start_outside_its_prefix(node, tls):
    node.client().transact(save={"aaa": 1, "app/seen": 2, "zzz": 3})
    db = node.client(tls_dir=tls / "app-reader")
    for start in ("a", "app/s", "zzz"):
        rows = db.query(["list", "app/", {"start": start}])[1]
        assert all(row[0].startswith("app/") for row in rows)
    assert db.read("app/seen").value == 2


@pytest.mark.parametrize("front", ["asyncio", "twisted"])
def test_the_other_clients_speak_tls(node, tls, front):
    run_story(front, node.addresses, tls / "writer")


def test_a_confined_writer_can_use_locks_and_sessions(node, tls):
    db = node.client(tls_dir=tls / "app-writer")
    with db.lock("app/lock") as lock, db.session(prefix="app/") as session:
        assert db.save("app/mine", 1, fence=lock, session=session)
        db.update("app/mine", lambda n: n + 1)
        assert db.read("app/mine").session == session.id
    with node.client().session() as theirs:
        for joined in (theirs.id, [theirs.id, ""], [theirs.id, "app/"]):
            for command in (
                ["save", "app/k", V, {"session": joined}],
                ["acquire", "app/k", joined],
            ):
                with pytest.raises(PaxosError, match=r"confined|another prefix"):
                    db.execute(command)
    with pytest.raises(Forbidden):
        db.lock("other").acquire()
