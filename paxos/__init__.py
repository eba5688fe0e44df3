"""A replicated log and document store on Multi-Paxos."""

from importlib import import_module
from typing import TYPE_CHECKING

from paxos.errors import (
    CommandFailed,
    Compacted,
    Conflict,
    Forbidden,
    InvalidRequest,
    LockLost,
    NoSpace,
    NotFound,
    OutcomeUnknown,
    PaxosError,
    StartError,
    Unavailable,
)

# Loaded on first use, so that a script with a `Client` pays for neither Twisted nor asyncio.
_HOMES = {
    "AsyncClient": "paxos.client.aio",
    "Client": "paxos.client.blocking",
    "Document": "paxos.client.documents",
    "Leader": "paxos.client.coordination",
    "Lock": "paxos.client.coordination",
    "NodeService": "paxos.node.service",
    "NotYet": "paxos.machine.base",
    "Record": "paxos.client.documents",
    "Replay": "paxos.archive.replay",
    "Session": "paxos.client.coordination",
    "StateMachine": "paxos.machine.base",
    "TwistedClient": "paxos.client.deferred",
}

if TYPE_CHECKING:
    from paxos.archive.replay import Replay
    from paxos.client.aio import AsyncClient
    from paxos.client.blocking import Client
    from paxos.client.coordination import Leader, Lock, Session
    from paxos.client.deferred import TwistedClient
    from paxos.client.documents import Document, Record
    from paxos.machine.base import NotYet, StateMachine
    from paxos.node.service import NodeService
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'paxos' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


__all__ = [
    "AsyncClient",
    "Client",
    "CommandFailed",
    "Compacted",
    "Conflict",
    "Document",
    "Forbidden",
    "InvalidRequest",
    "Leader",
    "Lock",
    "LockLost",
    "NoSpace",
    "NodeService",
    "NotFound",
    "NotYet",
    "OutcomeUnknown",
    "PaxosError",
    "Record",
    "Replay",
    "Session",
    "StartError",
    "StateMachine",
    "TwistedClient",
    "Unavailable",
]
