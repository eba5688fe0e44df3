"""The etcd port in this process, on simulated time, with services that a test plays by hand."""

import json
import struct
from types import SimpleNamespace
from urllib.parse import unquote

import ngh2
from twisted.internet.error import ConnectionDone
from twisted.internet.testing import StringTransport
from twisted.python.failure import Failure

from paxos import limits
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import Method
from paxos.fronts.etcd.gateway import Gateway
from paxos.fronts.etcd.hub import Hub
from paxos.fronts.etcd.port import EtcdPort
from paxos.fronts.web.origins import Origin
from paxos.sim.scheduler import Process, Scheduler
from paxos.sim.worker import Worker


def framed(message, compressed=0):
    payload = message if isinstance(message, bytes) else message.SerializeToString()
    return struct.pack(">BI", compressed, len(payload)) + payload


class Rig:
    """Range echoes its key. Txn waits in `taken`, as does each stream, with its `messages`."""

    def __init__(self, max_connections=100, attached=True):
        self.time = Scheduler()
        self.clock = Process(self.time, "node")
        self.hub = Hub(self.clock, lambda: "no peers yet", limits.MAX_NODE_BUFFER_BYTES)
        self.trouble, self.taken = None, []
        self.methods = [
            Method("/KV/Range", pb.RangeRequest, pb.RangeResponse, ("/v3/kv/range",), self.echo),
            Method("/KV/Txn", pb.TxnRequest, pb.TxnResponse, ("/v3/kv/txn",), self.take),
            Method("/Watch", pb.WatchRequest, pb.WatchResponse, ("/v3/watch",), self.take, True),
        ]
        if attached:
            self.hub.attach(self, self.hub.scheduler)
        worker, origin = Worker(self.clock, lambda: 0.001), Origin("127.0.0.1:2379", False)
        gateway = Gateway(self.hub, worker, origin, lambda: self.trouble)
        self.port = EtcdPort(self.hub, gateway, max_connections, limits.MAX_HTTP_BUFFER_BYTES)
        self.port.doStart()
        self.on_range = lambda: None

    def echo(self, call, request):
        self.on_range()
        call.reply(pb.RangeResponse(kvs=[{"key": request.key}], count=request.limit))

    def take(self, call, request):
        taken = SimpleNamespace(call=call, request=request, messages=[], heard=[])
        call.on_message = taken.messages.append
        for name in ("last_message", "drained", "closed"):
            setattr(call, f"on_{name}", lambda name=name: taken.heard.append(name))
        self.taken.append(taken)

    def flush(self):
        pass

    def unimplemented(self, path):
        return f"{path} is not served"

    def wait(self, seconds=0.01):
        self.time.run(seconds)


class Socket(StringTransport):
    def __init__(self, rig):
        super().__init__()
        self.rig, self.writes, self.ended = rig, 0, False
        self.protocol = rig.port.buildProtocol(None)
        self.protocol.makeConnection(self)

    def write(self, data):
        self.writes += 1
        super().write(data)

    def loseConnection(self):
        if not self.ended:
            self.ended = True
            self.rig.clock.call_later(0, self._lost)

    abortConnection = loseWriteConnection = loseConnection

    def _lost(self):
        self.protocol.connectionLost(Failure(ConnectionDone()))

    def exchange(self, data=b""):
        if data and not self.ended:
            self.protocol.dataReceived(data)
        self.rig.wait()
        answer = self.value()
        self.clear()
        return answer

    def http(self, path, body=b"", method="POST", **headers):
        """The status and the body, with its chunks' framing if it has chunks."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {"Host": "localhost", "Content-Length": len(body)} | headers
        lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items())
        answer = self.exchange(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        head, _, rest = answer.partition(b"\r\n\r\n")
        return int(head.split()[1]) if head else None, rest


class Grpc:
    """A client that obeys flow control. It takes no answers from the streams in `unread`."""

    def __init__(self, rig, authority="localhost"):
        self.socket, self.authority = Socket(rig), authority
        configuration = ngh2.Configuration(auto_window_update=False)
        self.session = ngh2.Connection(ngh2.Role.CLIENT, configuration)
        self.session.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: limits.MIB})
        self.session.set_local_window_size(1 << 30)
        self.calls, self.unread, self.events = {}, set(), []
        self.talk()

    def start(self, path, data=b"", end=True, **headers):
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": self.authority}
        fields |= {"content-type": "application/grpc"}
        fields |= {name.replace("_", "-"): value for name, value in headers.items()}
        number = self.session.send_request([(k.encode(), v.encode()) for k, v in fields.items()])
        self.session.send_data(number, data, end_stream=end)
        call = SimpleNamespace(number=number, body=bytearray(), owed=0, code=None, headers={})
        self.calls[number] = call
        return call

    def call(self, *arguments, **options):
        call = self.start(*arguments, **options)
        self.talk()
        return call

    def talk(self):
        """Until neither end has more to say."""
        while True:
            for call in self.calls.values():
                if call.owed and call.number not in self.unread:
                    self.session.acknowledge_received_data(call.owed, call.number)
                    call.owed = 0
            sent = self.session.data_to_send()
            answer = self.socket.exchange(sent)
            if answer:
                self.session.receive_data(answer)
            for event in self.session.events():
                self._note(event)
            if self.socket.ended or not (sent or answer):
                return

    def _note(self, event):
        if isinstance(event, ngh2.DataReceived):
            self.calls[event.stream_id].body += event.data
            self.calls[event.stream_id].owed += len(event.data)
        elif isinstance(event, ngh2.ResponseReceived | ngh2.TrailersReceived):
            call = self.calls[event.stream_id]
            call.headers |= dict(event.headers)
            if b"grpc-status" in call.headers:
                call.code = int(call.headers[b"grpc-status"])
                call.text = unquote(call.headers.get(b"grpc-message", b""))
        else:
            self.events.append(event)
