"""Replies are joined from encoded parts, so that a long one can be made over several turns.

Protobuf allows it: two encoded messages, end to end, are one message with the fields of both.
"""

from contextlib import suppress
from math import inf
from typing import Any

from paxos import limits
from paxos.client.values import from_bytes, to_bytes
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.group.group import Group
from paxos.machine.encoding import packer, unpack

Entry = list[Any]
KEY, VALUE, MODIFIED, CREATED, VERSION, _, SESSION = range(7)

_HEADER_S = 0.01
_pack = packer()


def field(number: int, message: bytes) -> bytes:
    return _head(number, len(message)) + message


def nested(number: int, parts: list[bytes]) -> list[bytes]:
    """The same, for a message that may be too large to copy."""
    return [_head(number, sum(map(len, parts))), *parts]


def _head(number: int, size: int) -> bytes:
    """How a field begins, if its number is below 16."""
    head = [number << 3 | 2]
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes((*head, size))


def key_value(entry: Entry, value: bytes) -> bytes:
    return pb.KeyValue(
        key=entry[KEY].encode(),
        create_revision=entry[CREATED],
        mod_revision=entry[MODIFIED],
        version=entry[VERSION],
        value=value,
        lease=entry[SESSION] and lease_of(entry[SESSION]),
    ).SerializeToString()


def stored(value: bytes) -> bytes:
    return _pack(from_bytes(value))


def shown(structure: bytes) -> bytes:
    """As JSON, or else as it is stored, so that one document cannot fail a listing or a watch."""
    if len(structure) <= limits.MAX_ETCD_STRUCTURE_BYTES:  # A larger one would stall the node.
        with suppress(RecursionError, TypeError, ValueError):
            return to_bytes(unpack(structure))
    return structure


def session_of(lease: int) -> int:
    """A lease's id is signed, and a session's is not."""
    return lease % (1 << 64)


def lease_of(session: int) -> int:
    return session - (session >> 63 << 64)


def inner_header(revision: int) -> bytes:
    """The header of one of a transaction's answers."""
    return field(1, pb.ResponseHeader(revision=revision).SerializeToString())


class Headers:
    """Encodes the first field of every reply."""

    def __init__(self, group: Group) -> None:
        self._status, self._now = group.status, group.clock.now
        self._fresh_until = -inf  # The status costs too much to ask for with each reply.
        self._reply = pb.PutResponse()
        self._header = self._reply.header

    def at(self, revision: int) -> bytes:
        if self._now() > self._fresh_until:
            self._refresh()
        self._header.revision = revision
        return self._reply.SerializeToString()

    def _refresh(self) -> None:
        status, header = self._status(), self._header
        header.cluster_id = int(status["cluster_id"], 16)
        header.raft_term = max(header.raft_term, status["ballot"])  # Patroni leaves if it falls.
        for member in status["members"]:
            if member["name"] == status["node"]:
                header.member_id = int(member["id"], 16)
        self._fresh_until = self._now() + _HEADER_S
