"""docs/protocol.md, as a client in another language would meet it."""

import contextlib
import random

import pytest
from msgpack import packb, unpackb

from support.raw import RawClient, framed

ID = b"i" * 28


@pytest.fixture
def raw(shared_cluster):
    with RawClient(shared_cluster["a"].address) as client:
        yield client


def test_documents(shared_cluster, raw):
    code, revision = raw.write(["save", "raw/a", packb({"n": 1}), {"labels": {"env": "prod"}}])
    assert code == 0
    doc = [packb({"n": 1}), revision, revision, 1, {"env": "prod"}, 0]
    for node in shared_cluster:
        with RawClient(node.address) as other:
            for mode in ("current", "quorum", "stale"):
                assert other.read(["read", "raw/a"], mode) == (0, doc)
    assert raw.read(["list", "raw/"]) == (0, [revision, [["raw/a", *doc]], None])
    assert raw.read(["read_many", ["raw/a", "raw/b"], None]) == (0, [revision, [doc, None]])
    assert raw.read(["history", "raw/a", None]) == (0, [[doc], None])
    assert raw.read(["watch", "raw/", revision - 1]) == (0, [revision, [["raw/a", *doc]]])
    code, (_, facts) = raw.write(["save", "raw/a", packb(2), {"if_revision": 0}])
    assert (code, facts) == (4, {"key": "raw/a", "revision": revision})
    assert raw.write(["transact", {"raw/a": revision}, [["delete", "raw/a"]]]) == (0, revision + 1)
    assert raw.read(["read", "raw/a"])[0] == 3
    assert len(raw.admin("status")[1]["members"]) == 3
    assert raw.admin("dance")[0] == 2


def test_locks_and_logs(raw):
    _, session = raw.write(["open_session", 30])
    _, token = raw.write(["acquire", "raw-lock", session, packb("me")])
    assert raw.read(["turn", "raw-lock", token]) == (0, True)
    assert raw.read(["holder", "raw-lock"]) == (0, [token, session, packb("me")])
    fence = {"fence": ["raw-lock", token]}
    _, position = raw.write(["append", "raw-log", [packb("x")], fence])
    assert raw.read(["records", "raw-log", None])[1][1:] == [position, [packb("x")], position + 1]
    assert raw.write(["renew", session]) == (0, None)
    assert raw.write(["release", "raw-lock", token]) == (0, None)
    assert raw.write(["append", "raw-log", [packb("y")], fence])[0] == 10
    assert raw.write(["close_session", session]) == (0, None)


def test_a_write_sent_again_gets_its_first_result(shared_cluster, raw):
    command = ["save", "raw/once", packb(1), {"if_revision": 0}]
    first = raw.write(command)
    with RawClient(shared_cluster["b"].address) as other:
        other.send(["write", raw.id, 1, [[1, command], [2, ["save", "raw/next", packb(1)]]]])
        assert other.results(2) == {1: first, 2: (0, first[1] + 1)}
        other.send(["write", raw.id, 3, [[3, ["delete", "raw/once"]]]])
        assert other.results(1)[3][0] == 0
        for client_id in (raw.id, ID):
            other.send(["write", client_id, 1, [[1, command]]])
            assert other.results(1)[1][0] == 11
    assert raw.read(["read", "raw/once"])[0] == 3


def test_a_bad_command_fails_alone(raw):
    commands = [["save", "raw/1", packb(1)], ["save", "", packb(2)], 7, ["save", "raw/4", packb(4)]]
    raw.send(["write", raw.register(), 1, list(enumerate(commands, 1))])
    assert [code for _, (code, _) in sorted(raw.results(4).items())] == [0, 2, 2, 0]
    assert unpackb(raw.read(["read", "raw/4"])[1][0]) == 4


def test_a_node_that_holds_a_long_poll_says_it_is_alive(shared_cluster, raw):
    _, (latest, _) = raw.read(["watch", "poll/", None])
    raw.send(["read", "current", [[9, ["watch", "poll/", latest]]]])
    assert [raw.receive(skip=()) for _ in range(3)] == [["alive"]] * 3
    revision = shared_cluster.client().save("poll/x", 1)
    code, (through, [change]) = raw.results(1)[9]
    assert (code, through, change[0]) == (0, revision, "poll/x")


def sized(payload):
    return len(payload).to_bytes(4, "big") + payload


MALFORMED = {
    "http": b"GET / HTTP/1.1\r\nHost: x\r\n\r\n",
    "huge length": b"\xff\xff\xff\xff",
    "empty": sized(b""),
    "not msgpack": sized(b"\xc1"),
    "trailing bytes": sized(packb(["hello", 1]) + b"x"),
    "bad text": sized(b"\x91\xa1\xff"),
    "list as key": sized(b"\x81\x90\x01"),
    "deep": sized(b"\x91" * 50_000),
    "not a list": framed({"hello": 1}),
    "wrong version": framed(["hello", 2]),
    "wrong mode": framed(["read", ["current"], [[1, ["read", "k"]]]]),
    "no requests": framed(["read", "current", []]),
    "too many": framed(["read", "current", [[n, 0] for n in range(1, 1026)]]),
    "same number": framed(["write", ID, 1, [[1, 0], [1, 0]]]),
    "wrong id": framed(["write", "me", 1, [[1, 0]]]),
    "short nonce": framed(["register", b"x"]),
    "the leader's own": framed(["due", ["expire"]]),
}


@pytest.mark.parametrize("hello", [False, True])
@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_frame_ends_only_its_connection(shared_cluster, raw, name, hello):
    with RawClient(shared_cluster["a"].address, hello) as bad:
        bad.socket.sendall(MALFORMED[name])
        kind, code, reason = bad.receive()
        assert (kind, code) == ("error", 2) and reason
        assert bad.receive() is None
    assert raw.write(["save", "raw/after", packb(name)])[0] == 0


def test_garbled_frames_harm_nobody(shared_cluster, raw):
    chance = random.Random(1)
    raw.register()
    options = {"if_revision": 0, "labels": {"a": "b"}, "fence": ["l", 1], "session": 1}
    good = [
        ["write", raw.id, 1, [[1, ["save", "fuzz/a", packb([1, {"x": 2.5}]), options]]]],
        ["write", raw.id, 1, [[1, ["transact", {"fuzz/a": 1}, [["delete", "fuzz/a"]]]]]],
        ["write", raw.id, 1, [[1, ["open_session", 1.5, "fuzz/"]], [2, ["trim", "fuzz", 3]]]],
        ["read", "quorum", [[1, ["list", "fuzz/", {"selector": "a in (b)", "limit": 2}]]]],
        ["read", "stale", [[1, ["read_many", ["fuzz/a"], None]], [2, ["history", "fuzz/a", 1]]]],
        ["admin", 1, "status", None],
    ]
    outcomes = set()
    for _ in range(600):
        payload = bytearray(packb(chance.choice(good)))
        for _ in range(chance.randint(1, 2)):
            payload[chance.randrange(len(payload))] = chance.randrange(256)
        with RawClient(shared_cluster["a"].address) as bad:
            bad.socket.sendall(sized(payload))
            outcomes.add(bad.receive()[0])
            with contextlib.suppress(OSError):
                bad.socket.sendall(sized(payload)[: chance.randrange(len(payload))])
    assert {"results", "error"} <= outcomes
    assert shared_cluster.client().save("raw/after", 1)
    assert all(node.running and "Traceback" not in node.log for node in shared_cluster)
