"""A small gRPC client of etcd's API, for a node or for a real etcd.

etcd.Put(key=b"k", value=b"v")           # any call that is not a stream, by its name
watch = etcd.stream("Watch")
watch.send(create_request={"key": b"k"})
watch.receive().created
"""

import os
import queue
import threading
from functools import partial
from pathlib import Path

from paxos.fronts.etcd import rpc_pb2 as pb

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Or it sets to work in every daemon that is forked.
import grpc

_METHODS = {
    method.name: method
    for service in pb.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
]
HAS_LEADER = [("hasleader", "true")]


class EtcdError(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code, self.text = code, text


class Client:
    def __getattr__(self, name):
        if name not in _METHODS:
            raise AttributeError(name)
        return partial(self.call, name)

    def watch(self, metadata=None, **fields):
        """A stream with one watcher, whose creation has been confirmed."""
        stream = self.stream("Watch", metadata)
        stream.send(create_request=fields)
        stream.created = stream.receive()
        assert stream.created.created
        return stream


class Receiver:
    def events(self, count):
        events = []
        while len(events) < count:
            events += self.receive().events
        return events


class Etcd(Client):
    def __init__(self, address, tls_dir=None, timeout=30):
        self.timeout = timeout
        if tls_dir is None:
            self.channel = grpc.insecure_channel(address, _OPTIONS)
        else:
            pems = (Path(tls_dir, name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem"))
            credentials = grpc.ssl_channel_credentials(*pems)
            self.channel = grpc.secure_channel(address, credentials, _OPTIONS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def _bind(self, name, kind):
        method = _METHODS[name]
        request = getattr(pb, method.input_type.name)
        response = getattr(pb, method.output_type.name)
        path = f"/{method.containing_service.full_name}/{name}"
        return request, kind(path, request.SerializeToString, response.FromString)

    def call(self, name, metadata=None, **fields):
        request, send = self._bind(name, self.channel.unary_unary)
        try:
            return send(request(**fields), timeout=self.timeout, metadata=metadata)
        except grpc.RpcError as error:
            raise EtcdError(error.code().name, error.details()) from None

    def stream(self, name, metadata=None, read=True):
        return Stream(*self._bind(name, self.channel.stream_stream), metadata, self.timeout, read)


class Stream(Receiver):
    def __init__(self, request, start, metadata, timeout, read):
        self._request, self._timeout = request, timeout
        self._out, self._in = queue.SimpleQueue(), queue.SimpleQueue()
        self._call = start(iter(self._out.get, None), metadata=metadata)
        if read:
            self.start_reading()

    def start_reading(self):
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        try:
            for message in self._call:
                self._in.put(message)
            self._in.put(None)
        except grpc.RpcError as error:
            self._in.put(EtcdError(error.code().name, error.details()))
        self._out.put(None)

    def send(self, **fields):
        self._out.put(self._request(**fields))

    def end(self):
        self._out.put(None)

    def receive(self, timeout=None):
        """None once the stream has ended well. Raises queue.Empty if nothing comes in time."""
        message = self._in.get(timeout=timeout or self._timeout)
        if isinstance(message, EtcdError):
            raise message
        return message

    def close(self):
        self._call.cancel()
        self.end()


def prefixed(prefix):
    """The fields of a request for the keys that begin with this."""
    return {"key": prefix, "range_end": prefix[:-1] + bytes([prefix[-1] + 1])}


def put(key, value=b"", **fields):
    return {"request_put": {"key": key, "value": value, **fields}}
