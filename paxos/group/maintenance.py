"""The admin verbs behind `paxos backup`, `paxos verify` and an archive's checkpoints.

A caller asks replicas to `hold` a snapshot under a token, then has one put a `mark` in the log.
Each takes its snapshot as it applies that slot, so all are of the same slot, and hold every
write acknowledged before. They are read a `chunk` per request, which keeps each turn short.
Every verb can safely be repeated.

In a verify, each replica sends the others the hash of its snapshot. They judge it, not the caller.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import attrs
from twisted.logger import Logger

from paxos import limits
from paxos.documents.revision import revision_of
from paxos.errors import InvalidRequest, PaxosError, Unavailable
from paxos.formats import entries
from paxos.group.caller import Done
from paxos.machine import lineage
from paxos.replica import Replica
from paxos.storage.folder import Identity
from paxos.storage.state import Snapshot

log = Logger()

MAX_REASON_CHARS = 500

AdminVerb = Callable[[Any, Done], object]


@attrs.define
class _Hold:
    """A snapshot kept for one caller, and how far that caller has read it."""

    used_at: float
    snapshot: Snapshot | None = None
    revision: int = 0
    date: float = 0.0
    index: int = -1
    chunk: bytes | None = None
    digest: int = 0  # Of the chunks so far.


class Maintenance:
    """Holds snapshots for backups and verifies, and offers the `verbs` that use them."""

    def __init__(self, replica: Replica, identity: Identity) -> None:
        self._replica = replica
        self._identity = identity
        self._holds: dict[bytes, _Hold] = {}
        replica.executor.on_mark = self._take
        self.verbs = {
            "hold": verb(self._hold, bytes, bool),
            "mark": verb(self._mark, bytes, str, bool),
            "moment": verb(self._moment, bytes, str),
            "chunk": verb(self._chunk, bytes, str, int, bool),
            "let-go": verb(self._let_go, bytes),
            "differs": verb(self._differs, str, str),
        }

    def _hold(self, token: bytes, at_once: bool) -> dict[str, Any]:
        require_token(token)
        if token not in self._holds:
            if len(self._holds) >= limits.MAX_HELD_SNAPSHOTS:
                raise InvalidRequest(
                    f"node {self._identity.name} is serving {limits.MAX_HELD_SNAPSHOTS} backups "
                    "or verifies already; wait for one to end"
                )
            self._holds[token] = _Hold(self._replica.turn.now())
            self._expire(token)
            if at_once:
                self._take(token)
        identity = self._identity
        return {
            "node": identity.name,
            "cluster_id": identity.cluster_id,
            "machine": identity.machine,
            "restored_at": identity.restored_at,
        }

    def _mark(self, token: bytes, node: str, propose: bool) -> int | None:
        """The snapshot's slot, once it has been taken."""
        if snapshot := self._find(token, node).snapshot:
            return snapshot.slot
        if propose:
            self._replica.router.submit(entries.mark(token))
        return None

    def _take(self, token: bytes) -> None:
        hold, executor = self._holds.get(token), self._replica.executor
        if hold and not hold.snapshot:
            executor.flush()
            hold.snapshot = self._replica.state.snapshot_now(executor.applied)
            hold.revision, hold.date = revision_of(executor), executor.date

    def _moment(self, token: bytes, node: str) -> tuple[int, float]:
        """The snapshot's revision and date. An archive must not take a state that is in doubt."""
        if refusal := self._replica.refusal:
            raise PaxosError(refusal)
        hold = self._find(token, node)
        return hold.revision, hold.date

    def _chunk(self, token: bytes, node: str, index: int, digest: bool) -> bytes | None:
        hold = self._find(token, node)
        if hold.snapshot is None or index < 0 or index not in (hold.index, hold.index + 1):
            raise InvalidRequest("ask for chunks in order, once the snapshot has been taken")
        if hold.snapshot.closed:
            raise PaxosError(
                f"node {node} let its snapshot go, since keeping it was filling the disk; "
                "make room there, or start again when there are fewer writes"
            )
        if index > hold.index:
            hold.index, hold.chunk = index, hold.snapshot.next_chunk()
            if hold.chunk:
                hold.digest = lineage.digest(hold.chunk, hold.digest)
            elif digest:
                self._replica.divergence.audited(hold.snapshot.slot, hold.digest)
        return hashlib.sha256(hold.chunk).digest() if digest and hold.chunk else hold.chunk

    def _let_go(self, token: bytes) -> None:
        hold = self._holds.pop(token, None)
        if hold and hold.snapshot:
            hold.snapshot.close()

    def _differs(self, node: str, reason: str) -> None:
        self._require_name(node)
        if reason:
            log.error(
                "paxos verify found a difference: {reason!r}", reason=reason[:MAX_REASON_CHARS]
            )

    def _find(self, token: bytes, node: str) -> _Hold:
        self._require_name(node)
        if token not in self._holds:
            raise PaxosError(f"node {node} has restarted or let its snapshot go; start again")
        self._holds[token].used_at = self._replica.turn.now()
        return self._holds[token]

    def _require_name(self, node: str) -> None:
        if node != self._identity.name:  # The client moves on until it meets the right one.
            raise Unavailable("the request is for another node")

    def _expire(self, token: bytes) -> None:
        if hold := self._holds.get(token):
            left_s = hold.used_at + limits.HELD_SNAPSHOT_IDLE_S - self._replica.turn.now()
            if left_s > 0:
                self._replica.turn.later(left_s, lambda: self._expire(token))
            else:
                self._let_go(token)


def require_token(token: bytes) -> None:
    if len(token) != limits.HOLD_TOKEN_BYTES:
        raise InvalidRequest(f"a token is {limits.HOLD_TOKEN_BYTES} bytes")


def require_shape(argument: object, *shape: type) -> None:
    if type(argument) is not list or tuple(map(type, argument)) != shape:
        raise InvalidRequest(f"the argument is [{', '.join(kind.__name__ for kind in shape)}]")


def verb(handler: Callable[..., object], *shape: type) -> AdminVerb:
    def answer(argument: Any, done: Done) -> None:
        require_shape(argument, *shape)
        done(None, handler(*argument))

    return answer
