"""Saving a node, and telling whether two nodes are in the same state.

A fingerprint takes in every attribute that can be reached from the node, so a field that is added
to the core counts without a change here. It overlooks only the order of dicts and sets, the fields
in `IGNORED`, order and repeats in `AS_SETS`, and the disk of a node that has no crash left.
"""

import pickle
from collections import deque
from functools import partial
from io import BytesIO
from types import MethodType
from typing import Any

from paxos.consensus.ballot import Ballot, Vote
from paxos.consensus.messages import Message
from paxos.explore.node import MEMBERSHIP, OWNER, TIMING, Node
from paxos.tuning import PRODUCTION

IGNORED = {
    # These decide only what a tick does, when to stand, or what goes in a Report or a Hurry.
    "Participant": {"detector", "_askers"},
    "Election": {"_heard_at", "_attempt", "_supporters", "_failed_campaigns"}
    | {"_timeout_s", "deadline"},
    "Follower": {"eager_ticks"},
    "Leader": {"_detector", "_elected_at"},
    # This orders the blocked reads, and there is only one.
    "ReadBarrier": {"_arrivals"},
}
# A repeated message would lengthen these without end. Held replies all leave in one step, and
# waiting grants are used or dropped by their floors alone.
AS_SETS = {"held", "_unusable"}

# The core compares some of these by identity, so they are never copied.
_SHARED = [MEMBERSHIP, MEMBERSHIP.voters, *MEMBERSHIP.members, TIMING, PRODUCTION, OWNER]
_SHARED_AT = {id(each): index for index, each in enumerate(_SHARED)}
_PLAIN = {int, float, bool, str, bytes, range, type(None), Ballot, Vote}


class _Pickler(pickle.Pickler):
    """Refers to what is shared."""

    def persistent_id(self, value: object) -> int | None:
        return _SHARED_AT.get(id(value))


class _Unpickler(pickle.Unpickler):
    """Finds what is shared."""

    def persistent_load(self, index: int) -> object:
        return _SHARED[index]


def save(node: Node) -> bytes:
    _Pickler(file := BytesIO()).dump(node)
    return file.getvalue()


def load(saved: bytes) -> Node:
    node: Node = _Unpickler(BytesIO(saved)).load()
    return node


def fingerprint(node: Node) -> object:
    return _freeze(node, {} if "crash" in node.budget else {id(node.disk): 0})


def _freeze(value: Any, seen: dict[int, int], as_set: bool = False) -> object:
    kind = type(value)
    if kind in _PLAIN or isinstance(value, Message):
        return value
    if id(value) in _SHARED_AT:
        return "shared", _SHARED_AT[id(value)]
    if isinstance(value, dict):
        return frozenset([(key, _freeze(each, seen, as_set)) for key, each in value.items()])
    if isinstance(value, (list, tuple, deque, set)):
        items = [each if type(each) in _PLAIN else _freeze(each, seen) for each in value]
        return frozenset(items) if as_set or kind is set else tuple(items)
    if kind is partial:
        return _freeze((value.func, value.args, value.keywords), seen)
    if kind is MethodType:
        return value.__name__, _freeze(value.__self__, seen)
    if id(value) in seen:
        return "seen", seen[id(value)]
    seen[id(value)] = len(seen)
    ignored = IGNORED.get(kind.__name__, ())
    fields: list[object] = [kind]
    for name in getattr(value, "__dict__", None) or kind.__slots__:
        if name not in ignored and name != "__weakref__":
            each = getattr(value, name)
            fields.append(each if type(each) in _PLAIN else _freeze(each, seen, name in AS_SETS))
    return tuple(fields)
