"""Sessions, and the documents and locks that end with them.

A session ends only by a command in the log, which the leader proposes once the cluster's own
time has passed its deadline. It is confined to a prefix, which every command on it must name, so
that a command's text shows which keys it can reach.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from math import ceil, inf
from typing import Any

import attrs

from paxos import limits
from paxos.documents.history import History
from paxos.documents.locks import Locks
from paxos.documents.versions import Versions
from paxos.errors import InvalidRequest, NotFound
from paxos.machine.encoding import ordinal, packer, unpack
from paxos.machine.keys import end_of
from paxos.storage.state import State

_NIL = b"\xc0"  # None, in msgpack.

Joined = int | list[Any]  # A session's id, or [id, prefix], which a confined client must give.


@attrs.define
class _Session:
    """One session, as it is stored."""

    id: int
    ttl_s: float
    prefix: str
    deadline_ms: int = 0
    documents: int = 0
    tokens: dict[str, int] = attrs.Factory(dict)  # By the lock's name; held or awaited.

    @property
    def timer(self) -> bytes:
        return ordinal(self.deadline_ms) + ordinal(self.id)

    def admit(self, key: str) -> None:
        if not key.startswith(self.prefix):
            raise InvalidRequest(f"{key!r} is outside the prefix of session {self.id}")


class Sessions:
    """The open sessions, with their deadlines and what each owns."""

    def __init__(
        self,
        state: State,
        versions: Versions,
        locks: Locks,
        history: History,
        now: Callable[[], float],
    ) -> None:
        self._now = now  # The cluster's time, as of the batch being applied.
        self._sessions = state.table("sessions")
        self._timers = state.table("timers")  # deadline + session
        self._owned = state.table("owned")  # session + key
        self._versions = versions
        self._locks = locks
        self._history = history
        self._pack = packer()
        self._quiet_until_ms = 0.0  # No deadline is earlier. Only a hint, and not replicated.
        self.vanished: list[str] = []  # Documents and locks that ended with a session.

    def open(self, ttl_s: float, prefix: str = "") -> int:
        session = _Session(self._versions.next_revision(), ttl_s, prefix)
        self._wind(session)
        return session.id

    def renew(self, session_id: int, prefix: str = "") -> None:
        session = self._live([session_id, prefix])
        self._timers.delete(session.timer)
        self._wind(session)

    def close(self, session_id: int, prefix: str = "") -> None:
        if self._sessions.get(ordinal(session_id)):
            self._end(self._named(session_id, prefix))

    def any_due(self, now: float) -> bool:
        if now * 1000 >= self._quiet_until_ms:
            first = next(self._timers.scan(b"", b"\xff"), None)
            self._quiet_until_ms = int.from_bytes(first[0][:8]) if first else inf
        return now * 1000 >= self._quiet_until_ms

    def expire(self) -> None:
        """End some of the sessions that are due. If more remain, the leader asks again."""
        allowance = limits.MAX_BULK_ITEMS
        due = self._timers.scan(b"", ordinal(int(self._now() * 1000) + 1))
        for timer, _ in list(islice(due, allowance)):
            session = self._get(int.from_bytes(timer[8:]))
            self._end(session)
            allowance -= 1 + session.documents + len(session.tokens)
            if allowance <= 0:
                return

    def revoke_all(self) -> None:
        """After a restore. A client may trust its lock for one more TTL, so its place is kept."""
        for _, stored in list(self._sessions.scan(b"", b"\xff")):
            session = _Session(*unpack(stored))
            if session.tokens:
                self._drop_documents(session)
                session.documents = 0
                self._timers.delete(session.timer)
                self._wind(session)
            else:
                self._end(session)

    def acquire(self, name: str, joined: Joined, value: bytes = _NIL) -> int:
        session = self._live(joined)
        session.admit(name)
        if name not in session.tokens:
            if len(session.tokens) >= limits.MAX_SESSION_LOCKS:
                raise InvalidRequest(f"a session has at most {limits.MAX_SESSION_LOCKS} locks")
            session.tokens[name] = token = self._versions.next_revision()
            self._locks.join(name, token, session.id, value)
            self._put(session)
        return session.tokens[name]

    def release(self, name: str, token: int) -> None:
        if session_id := self._locks.leave(name, token):
            session = self._get(session_id)
            del session.tokens[name]
            self._put(session)

    def require_room(self, joining: Iterable[tuple[Joined, str]]) -> None:
        added: dict[int, int] = {}
        session, last = None, None
        for joined, key in joining:
            if session is None or joined != last:
                session, last = self._live(joined), joined
            session.admit(key)
            new = self._owned.get(ordinal(session.id) + key.encode()) is None
            added[session.id] = added.get(session.id, 0) + new
            if session.documents + added[session.id] > (most := limits.MAX_SESSION_DOCUMENTS):
                raise InvalidRequest(f"a session has at most {most} documents")

    def move(self, key: bytes, old_id: int, new_id: int) -> None:
        """Hand a document from one session to another. Either may be 0, for none."""
        if old_id:
            self._owned.delete(ordinal(old_id) + key)
            self._count(old_id, -1)
        if new_id:
            self._owned.put(ordinal(new_id) + key, b"")
            self._count(new_id, +1)

    def _count(self, session_id: int, change: int) -> None:
        session = self._get(session_id)
        session.documents += change
        self._put(session)

    def _wind(self, session: _Session) -> None:
        session.deadline_ms = ceil((self._now() + session.ttl_s) * 1000)
        self._quiet_until_ms = min(self._quiet_until_ms, session.deadline_ms)
        self._timers.put(session.timer, b"")
        self._put(session)

    def _drop_documents(self, session: _Session) -> None:
        own = ordinal(session.id)
        if session.documents:
            self._versions.next_revision()
            for entry, _ in list(self._owned.scan(own, end_of(own))):
                self._versions.write(entry[8:], None)
                self._owned.delete(entry)
                self.vanished.append(entry[8:].decode())

    def _end(self, session: _Session) -> None:
        self._drop_documents(session)
        for name, token in session.tokens.items():
            self._locks.leave(name, token)
            self.vanished.append(name)
        self._timers.delete(session.timer)
        self._sessions.delete(ordinal(session.id))

    def _live(self, joined: Joined) -> _Session:
        session = self._get(joined) if isinstance(joined, int) else self._named(*joined)
        if session.id < self._history.floor:
            raise NotFound(f"session {session.id} ended when the cluster was restored")
        return session

    def _named(self, session_id: int, prefix: str) -> _Session:
        session = self._get(session_id)
        if prefix != session.prefix:
            raise InvalidRequest(f"session {session_id} was opened with another prefix")
        return session

    def _get(self, session_id: int) -> _Session:
        stored = self._sessions.get(ordinal(session_id))
        if stored is None:
            raise NotFound(f"session {session_id} has expired or been closed")
        return _Session(*unpack(stored))

    def _put(self, session: _Session) -> None:
        self._sessions.put(ordinal(session.id), self._pack(attrs.astuple(session, recurse=False)))
