"""A client written from docs/protocol.md, with nothing but a socket and msgpack."""

import os
import socket

import msgpack


def framed(message):
    payload = msgpack.packb(message)
    return len(payload).to_bytes(4, "big") + payload


class RawClient:
    def __init__(self, address, hello=True, source=None):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), 20, source)
        self._file = self.socket.makefile("rb")
        self.number = 0
        self.id = None
        if hello:
            self.send(["hello", 1])
            assert self.receive() == ["welcome", 1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        self._file.close()
        self.socket.close()

    def send(self, message):
        self.socket.sendall(framed(message))

    def receive(self, skip=("alive",)):
        """The next frame, or None if the node has hung up."""
        while length := self._file.read(4):
            message = msgpack.unpackb(
                self._file.read(int.from_bytes(length, "big")), strict_map_key=False
            )
            if message[0] not in skip:
                return message

    def results(self, count):
        """{number: (code, result)} for the next `count` answers."""
        found = {}
        while len(found) < count:
            message = self.receive()
            assert message[0] == "results", message
            found |= {number: (code, result) for number, code, result in message[1]}
        return found

    def register(self):
        self.send(["register", os.urandom(16)])
        code, self.id = self.results(1)[0]
        assert code == 0
        return self.id

    def write(self, command):
        self.number += 1
        self.send(["write", self.id or self.register(), self.number, [[self.number, command]]])
        return self.results(1)[self.number]

    def read(self, query, mode="current"):
        self.number += 1
        self.send(["read", mode, [[self.number, query]]])
        return self.results(1)[self.number]

    def admin(self, verb, argument=None):
        self.number += 1
        self.send(["admin", self.number, verb, argument])
        return self.results(1)[self.number]
