"""gRPC itself: framing, flow control, deadlines and limits."""

from random import Random

import ngh2
import pytest

from paxos import limits
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import CallError, Code
from paxos.fronts.scheduler import SLICE_S
from paxos.storage.disk import Damage
from support.etcd_port import Grpc, Rig, Socket, framed

ASK = framed(pb.RangeRequest(key=b"k"))
ANSWER = framed(pb.RangeResponse(kvs=[{"key": b"k"}]))
PROGRESS = framed(pb.WatchRequest(progress_request={}))


def put(size):
    return framed(pb.TxnRequest(success=[{"request_put": {"value": bytes(size)}}]))


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture
def client(rig):
    return Grpc(rig)


def test_many_answers_go_in_one_write(rig, client):
    calls = [client.start("/KV/Range", ASK) for _ in range(300)]
    before = client.socket.writes
    client.talk()
    assert all((call.code, call.body) == (0, ANSWER) for call in calls)
    assert client.socket.writes == before + 1 and rig.hub.calls == 0


def test_a_large_answer_goes_out_over_several_turns(rig, client):
    client.session.update_settings({ngh2.Setting.INITIAL_WINDOW_SIZE: 1 << 30})
    call, parts = client.call("/KV/Txn", put(1)), [bytes([n]) * 100_000 for n in range(50)]
    before = client.socket.writes
    rig.taken[0].call.reply(parts)
    rig.wait(0.001)
    assert client.socket.writes == before + 5
    client.talk()
    assert (call.code, call.body) == (0, framed(b"".join(parts)))


def test_a_request_may_come_a_byte_at_a_time(rig):
    client = Grpc(rig)
    call = client.start("/KV/Range", end=False)
    for byte in ASK:
        client.session.send_data(call.number, bytes([byte]))
        client.talk()
    assert (call.code, call.body) == (0, ANSWER)


@pytest.mark.parametrize("authority", ["#initially=[http://a:1;http://b:1]", "http://a:1" * 20])
def test_the_odd_authority_of_old_go_clients_is_let_in(rig, authority):
    client = Grpc(rig, authority)
    # The notes push the authority out of the table of headers, so that it is sent again.
    calls = [client.start("/KV/Range", ASK, note=f"{n:0{n % 5 * 700}}") for n in range(200)]
    data = client.session.data_to_send()
    for at in range(0, len(data), 997):
        client.socket.protocol.dataReceived(data[at : at + 997])
    client.talk()
    assert all((call.code, call.body) == (0, ANSWER) for call in calls)


def test_a_turn_ends_when_its_time_is_spent(rig, client):
    turns = []

    def slow():
        rig.time.now += SLICE_S / 4.5
        turns.append(rig.time.steps)

    rig.on_range = slow
    calls = [client.start("/KV/Range", ASK) for _ in range(40)]
    while any(call.code is None for call in calls):
        client.talk()
    assert max(map(turns.count, turns)) == 5


@pytest.mark.parametrize(
    ("path", "data", "code", "text"),
    [
        ("/KV/Other", ASK, Code.UNIMPLEMENTED, "/KV/Other is not served"),
        ("/KV/Range", framed(b"x", compressed=1), Code.UNIMPLEMENTED, "compression"),
        ("/KV/Range", framed(b"\xff\xff"), Code.INTERNAL, "malformed"),
        ("/KV/Range", ASK[:-1], Code.INTERNAL, "without a whole request"),
        ("/KV/Range", b"", Code.INTERNAL, "without a whole request"),
        ("/KV/Range", ASK + ASK, Code.INTERNAL, "only one request"),
        ("/KV/Txn", put(limits.MAX_ETCD_MESSAGE_BYTES), Code.RESOURCE_EXHAUSTED, "larger than max"),
        ("/Watch", PROGRESS + PROGRESS[:-1], Code.INTERNAL, "in the middle of a request"),
        ("/Watch", framed(b"\xff\xff"), Code.INTERNAL, "malformed"),
    ],
    ids=range(9),
)
def test_a_bad_request_fails_alone(rig, client, path, data, code, text):
    call = client.call(path, data)
    assert call.code == code and text in call.text
    assert client.call("/KV/Range", ASK).body == ANSWER
    assert rig.hub.calls == 0 and [each.request_bytes for each in rig.port.grpc] == [0]
    assert all(taken.heard == ["closed"] for taken in rig.taken)


def test_nesting_is_bounded(client):
    request = pb.TxnRequest().SerializeToString()
    for _ in range(limits.MAX_ETCD_DEPTH):  # Fields 2 and 4 are `success` and `request_txn`.
        for tag in (b"\x22", b"\x12"):
            request = tag + bytes([len(request) & 127 | 128, len(request) >> 7]) + request
    assert "malformed" in client.call("/KV/Txn", framed(request)).text


def test_only_grpc_is_taken(client):
    call = client.call("/KV/Txn", put(1), content_type="text/plain")
    assert call.headers[b":status"] == b"415" and b"HTTP/1.1" in call.body


def test_calls_are_unavailable_until_there_are_services():
    call = Grpc(Rig(attached=False)).call("/KV/Range", ASK)
    assert (call.code, call.text) == (Code.UNAVAILABLE, "no peers yet")


def test_errors_keep_their_text(rig, client):
    def fail(error):
        def raising():
            raise error

        rig.on_range = raising
        return client.call("/KV/Range", ASK)

    assert fail(CallError(Code.NOT_FOUND, "100% é\r\nx: y")).text == "100% é\r\nx: y"
    assert fail(KeyError()).code == Code.INTERNAL
    with pytest.raises(Damage):  # which stops the node
        fail(Damage("a bad page"))
    rig.flush = rig.on_range
    rig.hub.flush()
    with pytest.raises(Damage):
        rig.wait()


def test_a_deadline_or_a_reset_closes_the_call(rig, client):
    timed, reset = (
        client.call("/KV/Txn", put(1), grpc_timeout="2S"),
        client.call("/Watch", end=False),
    )
    rig.wait(1.5)
    assert [taken.heard for taken in rig.taken] == [[], []]
    client.session.reset_stream(reset.number)
    rig.wait(1)
    client.talk()
    assert timed.code == Code.DEADLINE_EXCEEDED
    assert [taken.heard for taken in rig.taken] == [["closed"], ["closed"]]
    rig.taken[0].call.reply(b"")
    assert rig.hub.calls == 0


def test_every_call_may_be_reset_at_once_and_pings_are_answered(rig, client):
    for _ in range(2):
        calls = [client.start("/KV/Txn", put(1)) for _ in range(limits.MAX_ETCD_STREAMS)]
        client.talk()
        assert rig.hub.calls == limits.MAX_ETCD_STREAMS
        for call in calls:
            client.session.reset_stream(call.number)
        client.session.ping()
        client.talk()
    assert sum(isinstance(event, ngh2.PingAcknowledged) for event in client.events) == 2
    assert client.call("/KV/Range", ASK).code == 0 and rig.hub.calls == 0


def test_a_pong_waits_a_moment_for_an_answer_to_go_with(rig, client):
    client.call("/KV/Txn", put(1))
    before = client.socket.writes
    for _ in range(10):
        client.session.ping()
        client.socket.protocol.dataReceived(client.session.data_to_send())
        rig.wait(0.001)
    assert client.socket.writes <= before + 1
    rig.wait(0.1)
    client.talk()
    assert sum(isinstance(event, ngh2.PingAcknowledged) for event in client.events) == 10


def test_calls_past_the_limit_are_refused(rig, client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ETCD_CALLS", 3)
    calls = [client.call("/Watch", end=False, hasleader="true") for _ in range(4)]
    assert [call.code for call in calls] == [None, None, None, Code.RESOURCE_EXHAUSTED]
    assert all(taken.call.needs_leader for taken in rig.taken)


def test_large_requests_wait_for_room_and_small_ones_pass(rig):
    clients = [Grpc(rig) for _ in range(6)]
    calls = [client.start("/KV/Txn", put(limits.MIB)) for client in clients for _ in range(12)]
    clients[0].talk()
    assert len(rig.taken) == limits.MAX_ETCD_UPLOAD_BYTES // limits.MIB
    while any(call.code is None for call in calls):
        for client in clients:
            assert client.call("/KV/Range", ASK).code == 0
        assert len(rig.taken) <= limits.MAX_NODE_REQUEST_BYTES // limits.MIB
        while rig.taken:
            rig.taken.pop().call.reply(b"")
    assert {call.code for call in calls} == {0}
    assert rig.hub.upload_room_bytes == limits.MAX_NODE_REQUEST_BYTES


def test_a_stalled_upload_gives_up_its_room(rig, client):
    call = client.call("/KV/Txn", put(limits.MIB)[:100], end=False)
    assert rig.hub.upload_room_bytes < limits.MAX_NODE_REQUEST_BYTES
    rig.wait(limits.STALLED_CLIENT_S + 1)
    client.talk()
    assert "stopped in the middle" in call.text
    assert rig.hub.upload_room_bytes == limits.MAX_NODE_REQUEST_BYTES


def test_a_paused_stream_holds_back_its_client(rig, client):
    call = client.call("/Watch", end=False)
    [taken] = rig.taken
    taken.call.on_message = lambda message: (taken.messages.append(message), taken.call.pause())
    client.session.send_data(call.number, PROGRESS * 30_000, end_stream=True)
    client.talk()
    assert len(taken.messages) == 1 and client.session.queued_body_size() > 0
    taken.call.on_message = taken.messages.append
    taken.call.resume()
    client.talk()
    assert len(taken.messages) == 30_000 and taken.heard == ["last_message"]


def test_an_unread_stream_is_backlogged_alone(rig, client):
    slow, _ = client.call("/Watch", end=False), client.call("/Watch", end=False)
    client.unread.add(slow.number)
    taken, other = rig.taken
    taken.call.send(bytes(2 * limits.MIB))
    rig.wait(2 * limits.STALLED_CLIENT_S)
    assert client.call("/KV/Range", ASK).code == 0
    assert taken.call.backlogged and not other.call.backlogged and not taken.heard
    client.unread.clear()
    client.talk()
    assert taken.heard == ["drained"] and slow.body == framed(bytes(2 * limits.MIB))


def test_a_client_that_stops_reading_is_dropped(rig, client):
    client.call("/Watch", end=False), client.call("/KV/Txn", put(1))
    rig.taken[0].call.send(bytes(2 * limits.MAX_ETCD_BACKLOG_BYTES))
    assert rig.taken[1].call.backlogged
    rig.wait(limits.STALLED_CLIENT_S - 1)
    assert not client.socket.ended
    rig.wait(2)
    assert client.socket.ended and rig.hub.calls == 0 and not rig.port.grpc


def test_a_node_that_is_stopping_sends_its_clients_away_and_still_answers(rig, client):
    write, stream = client.call("/KV/Txn", put(1)), client.call("/Watch", end=False)
    rig.port.go_away()
    rig.taken[0].call.reply(b"")
    client.talk()
    assert write.code == 0 and not client.session.can_send_request
    rig.port.stop("it is stopping")
    client.talk()
    assert (stream.code, stream.text) == (Code.UNAVAILABLE, "it is stopping")
    assert client.socket.ended


def test_silent_connections_make_way_and_others_do_not():
    rig = Rig(max_connections=2)
    first, silent, second = Grpc(rig), Socket(rig), Grpc(rig)
    assert silent.ended and Socket(rig).ended
    assert first.call("/KV/Range", ASK).code == second.call("/KV/Range", ASK).code == 0
    first.socket.loseConnection()
    rig.wait()
    silent = Socket(rig)
    assert not silent.ended
    rig.wait(limits.HTTP_HEADERS_S + 1)
    assert silent.ended and not second.socket.ended


@pytest.mark.parametrize("authority", ["localhost", "#initially=[]"])
def test_mangled_bytes_harm_only_their_connection(rig, client, monkeypatch, authority):
    monkeypatch.setattr("paxos.fronts.etcd.hub.log", None)  # so that an unexpected error fails
    script = Grpc(Rig(), authority)
    script.session = ngh2.Connection(ngh2.Role.CLIENT)
    script.session.initiate_connection()
    script.start("/KV/Range", ASK, grpc_timeout="5m")
    script.start("/Watch", PROGRESS * 3, end=False, hasleader="true")
    script.start("/KV/Txn", put(100_000)[:40], end=False)
    script.session.send_trailers(script.start("/KV/Txn", put(9), end=False).number, [(b"a", b"b")])
    sound = script.session.data_to_send()
    random, ended = Random(1), 0
    for _ in range(1500):
        data, socket = bytearray(sound), Socket(rig)
        for _ in range(random.randint(1, 4)):
            at = random.randrange(len(data))
            data[at : at + random.choice([0, 1, 1, 1, 9])] = random.randbytes(
                random.choice([0, 1, 1])
            )
        cut = random.randrange(len(data))
        socket.exchange(bytes(data[:cut])), socket.exchange(bytes(data[cut:]))
        ended += socket.ended
        socket.loseConnection()
    assert client.call("/KV/Range", ASK).body == ANSWER
    assert 100 < ended < 1400 and len(rig.taken) > 500
    assert (rig.hub.calls, len(rig.port.grpc), rig.port.silent) == (0, 1, {})
    assert rig.hub.upload_room_bytes == limits.MAX_NODE_REQUEST_BYTES
