"""The JSON side."""

import json
from random import Random

import pytest
from google.protobuf import json_format

from paxos import limits
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd import transcoding
from paxos.fronts.etcd.calls import CallError, Code
from support.etcd_port import Rig, Socket

TXN = {
    "compare": [{"key": "YQ==", "target": "MOD", "result": 1, "mod_revision": "9007199254740993"}],
    "success": [{"requestPut": {"key": "-_8", "lease": -5.0, "prev_kv": True, "value": None}}],
    "failure": [{"request_txn": {"success": [{"request_range": {}}]}}],
    "retry": {"unknown": ["ignored"]},
}


@pytest.fixture
def rig():
    return Rig()


def test_numbers_are_strings_and_defaults_are_left_out(rig):
    socket = Socket(rig)
    answer = socket.http("/v3/kv/range", {"key": "aw==", "limit": 2**63 - 1})
    assert answer == (200, b'{"kvs":[{"key":"aw=="}],"count":"9223372036854775807"}')
    rig.wait(limits.ETCD_IDLE_S - 5)
    assert socket.http("/v3beta/kv/range") == (200, b'{"kvs":[{}]}')


def test_it_agrees_with_protobufs_own_conversion():
    [message] = transcoding.decode(pb.TxnRequest, json.dumps(TXN).encode())
    assert message == json_format.ParseDict(TXN, pb.TxnRequest(), ignore_unknown_fields=True)
    expected = json_format.MessageToDict(message, preserving_proto_field_name=True)
    assert json.loads(transcoding.encode(message)) == expected


def test_a_large_request_and_answer(rig, monkeypatch):
    key = "a" * 2 * limits.MIB
    status, body = Socket(rig).http("/v3/kv/range", {"key": key, "padding": [0] * 1000})
    assert (status, json.loads(body)) == (200, {"kvs": [{"key": key}]})
    monkeypatch.setattr(limits, "MAX_ETCD_JSON_REPLY_BYTES", limits.MIB)
    status, body = Socket(rig).http("/v3/kv/range", {"key": key})
    assert status == 429 and b"needs gRPC" in body and rig.port.held_bytes == 0


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        (b"{", 400, "malformed"),
        (b"\xff", 400, "malformed"),
        (b"[]", 400, "must be an object"),
        (b"{}{}", 400, "only one request"),
        ({"compare": [{"key": "a key!"}]}, 400, "key must be base64"),
        ({"compare": [{"target": "MODD"}]}, 400, "one of VERSION, CREATE, MOD"),
        ({"compare": [{"version": 1.5}]}, 400, "whole number"),
        ({"compare": [{"version": 2**63}]}, 400, "out of range"),
        ({"compare": [{"version": 1, "lease": 2}]}, 400, "not both"),
        ({"compare": {}}, 400, "must be a list"),
        (b"[" * 40_000, 400, "too deeply"),
        (b'{"success":[{"request_txn":' * 60 + b"{}" + b"}]}" * 60, 400, "too deeply"),
        ({"compare": [{}] * limits.MAX_ETCD_JSON_ITEMS}, 413, "items"),
        (b" " * (limits.MAX_ETCD_JSON_BYTES + 1), 413, "3,145,728 bytes"),
    ],
    ids=range(14),
)
def test_a_bad_request_is_explained(rig, body, status, text):
    socket = Socket(rig)
    answer = socket.http("/v3/kv/txn", body)
    assert answer[0] == status and text in json.loads(answer[1])["error"]
    assert socket.http("/v3/kv/range")[0] == 200 and not rig.taken


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.test", "Content_Type": "text/plain"},
        {"Origin": "null"},
        {"Origin": "http://localhost:8000"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "example.test:2379", "Origin": "http://example.test:2379"},
    ],
)
def test_a_page_in_a_browser_is_refused(rig, headers):
    assert Socket(rig).http("/v3/kv/txn", TXN, **headers)[0] == 403
    assert Socket(rig).http("/health", method="GET", **headers)[0] == 403
    assert Socket(rig).http("/v3/kv/txn", method="GET")[0] == 405 and not rig.taken


def test_version_health_and_other_paths(rig):
    def get(path, method="GET"):
        status, body = Socket(rig).http(path, method=method)
        return status, json.loads(body)

    assert get("/version") == (200, {"etcdserver": "3.5.13", "etcdcluster": "3.5.0"})
    assert Socket(rig).http("/health", method="GET")[1] == b'{"health":"true","reason":""}'
    assert get("/health?serializable=true") == (200, {"health": "true", "reason": ""})
    rig.trouble = "no leader"
    assert get("/health") == (503, {"health": "false", "reason": "no leader"})
    text = "/v3/auth/enable is not served"
    assert get("/v3/auth/enable", "POST") == (501, {"error": text, "code": 12, "message": text})
    assert get("/v2/keys")[0] == 404


def test_each_message_of_a_stream_is_one_chunk(rig):
    socket = Socket(rig)
    body = b'{"create_request":{"key":"YQ=="}}\n{"progress_request":{}}'
    socket.http("/v3/watch", body, Grpc_Metadata_hasleader="true")
    [taken] = rig.taken
    assert len(taken.messages) == 2 and taken.heard == ["last_message"] and taken.call.needs_leader
    taken.call.send(pb.WatchResponse(created=True))
    taken.call.send(pb.WatchResponse(events=[{"type": "DELETE", "kv": {"key": bytes(300_000)}}]))
    assert taken.call.backlogged
    rig.wait()
    assert taken.heard[-1] == "drained"
    taken.call.finish(Code.UNAVAILABLE, "etcdserver: no leader")
    lines = socket.exchange().partition(b"\r\n\r\n")[2].split(b"\r\n")
    created, deleted, error = map(json.loads, lines[1:6:2])
    assert created == {"result": {"created": True}} and lines[6] == b"0"
    assert deleted["result"]["events"][0]["type"] == "DELETE"
    assert error["error"]["grpc_code"] == 14 and rig.hub.calls == 0


@pytest.mark.parametrize("path", ["/v3/watch", "/v3/kv/txn"])
def test_hanging_up_closes_the_call(rig, path):
    socket = Socket(rig)
    socket.http(path, {})
    socket.loseConnection()
    rig.wait()
    assert rig.taken[0].heard[-1] == "closed"
    assert rig.hub.calls == rig.port.in_progress == 0


def test_mangled_json_is_refused_or_understood():
    random, refused, sound = Random(1), 0, json.dumps(TXN)
    odd = [
        *'{}[]",:-',
        "null",
        "true",
        "1e999",
        "NaN",
        "9" * 30,
        '"\\ud800"',
        '"\\u0000"',
        "[]",
        "{}",
    ]
    words = sound.replace(":", ": ").replace(",", " ,").replace("}", " }").split()
    for _ in range(5000):
        parts = list(words)
        for _ in range(random.randint(1, 2)):
            parts[random.randrange(len(parts))] = random.choice(odd + words)
        try:
            for message in transcoding.decode(pb.TxnRequest, "".join(parts).encode()):
                again = transcoding.encode(message).encode()
                assert transcoding.decode(pb.TxnRequest, again) == [message]
        except CallError as error:
            error.text.encode()
            refused += 1
    assert 1000 < refused < 4900
