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
    "Job": "paxos.client.recipes.queue",
    "Leader": "paxos.client.coordination",
    "Lock": "paxos.client.coordination",
    "Mirror": "paxos.client.recipes.mirror",
    "NodeService": "paxos.node.service",
    "NotYet": "paxos.machine.base",
    "Queue": "paxos.client.recipes.queue",
    "Record": "paxos.client.documents",
    "Registration": "paxos.client.recipes.registration",
    "Replay": "paxos.archive.replay",
    "Semaphore": "paxos.client.coordination",
    "Session": "paxos.client.coordination",
    "StateMachine": "paxos.machine.base",
    "TwistedClient": "paxos.client.deferred",
}

if TYPE_CHECKING:
    from paxos.archive.replay import Replay
    from paxos.client.aio import AsyncClient
    from paxos.client.blocking import Client
    from paxos.client.coordination import Leader, Lock, Semaphore, Session
    from paxos.client.deferred import TwistedClient
    from paxos.client.documents import Document, Record
    from paxos.client.recipes.mirror import Mirror
    from paxos.client.recipes.queue import Job, Queue
    from paxos.client.recipes.registration import Registration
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
    "Job",
    "Leader",
    "Lock",
    "LockLost",
    "Mirror",
    "NoSpace",
    "NodeService",
    "NotFound",
    "NotYet",
    "OutcomeUnknown",
    "PaxosError",
    "Queue",
    "Record",
    "Registration",
    "Replay",
    "Semaphore",
    "Session",
    "StartError",
    "StateMachine",
    "TwistedClient",
    "Unavailable",
]
