"""Sessions, and the documents and locks that end with them.

A session ends only by a command in the log, which the leader proposes once the cluster's own
time has passed its deadline. It is confined to a prefix, which every command on it must name, so
that a command's text shows which keys it can reach.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import attrs

from paxos import limits
from paxos.documents.hidden import Hidden
from paxos.documents.history import History
from paxos.documents.locks import Locks
from paxos.documents.moment import Moment
from paxos.documents.ranges import Range
from paxos.documents.sweeps import Sweeps
from paxos.documents.timers import Timers, deadline_after
from paxos.documents.versions import Versions
from paxos.errors import Conflict, InvalidRequest, NotFound
from paxos.machine.encoding import ordinal, packer, unpack
from paxos.machine.keys import end_of
from paxos.storage.state import State

_VERSION_1_DOCUMENTS = 1000  # It had no sweeps, so a session had to end in one command.
_PAST_THE_IDS = b"\xff" * 9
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
    granted_at: int | None = None  # A revision. Any other session's id is its revision.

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
        sweeps: Sweeps,
        hidden: Hidden,
        moment: Moment,
    ) -> None:
        self._sessions = state.table("sessions")
        self.timers = Timers(state.table("timers"))
        self._owned = state.table("owned")  # session + key
        self._versions, self._locks, self._history = versions, locks, history
        self._sweeps, self._being_swept, self._moment = sweeps, hidden.sessions, moment
        self._pack = packer()
        self._ending = 0  # The session whose documents are being deleted.
        versions.on_move = self._move

    def open(self, ttl_s: float, prefix: str = "") -> int:
        while self._in_use(self._versions.next_revision()):
            pass
        self._wind(_Session(self._versions.revision, ttl_s, prefix))
        return self._versions.revision

    def grant(self, session_id: int, ttl_s: float, prefix: str = "") -> int:
        if self._in_use(session_id):
            raise Conflict(f"session {session_id} exists already")
        self._wind(_Session(session_id, ttl_s, prefix, granted_at=self._versions.revision))
        return session_id

    def renew(self, session_id: int, prefix: str = "") -> None:
        session = self._live([session_id, prefix])
        self.timers.remove(session.deadline_ms, ordinal(session.id))
        self._wind(session)

    def close(self, session_id: int, prefix: str = "", must_exist: bool = False) -> None:
        if must_exist or self._sessions.get(ordinal(session_id)):
            self._end(self._named(session_id, prefix))

    def describe(self, session_id: int, prefix: str = "", start: str | None = None) -> list[Any]:
        session, own = self._live(session_id), ordinal(session_id)
        if not session.prefix.startswith(prefix):
            raise InvalidRequest(f"session {session_id} was opened with another prefix")
        keys: list[bytes] = []
        if start is not None:
            owned = self._owned.keys(own + start.encode(), end_of(own))
            keys = [entry[8:] for entry in islice(owned, limits.PAGE_ITEMS + 1)]
        following = keys.pop().decode() if len(keys) > limits.PAGE_ITEMS else None
        names = [key.decode() for key in keys if self._versions.current(key)]
        left_s = max(0.0, session.deadline_ms / 1000 - self._moment.now)
        return [session.ttl_s, left_s, session.prefix, names, following]

    def listing(self, prefix: str, after: int = 0) -> list[Any]:
        rows = self._sessions.scan(ordinal(after) + b"\0", _PAST_THE_IDS)
        sessions = [_Session(*unpack(stored)) for _, stored in islice(rows, limits.PAGE_ITEMS)]
        found = [
            each.id for each in sessions if each.prefix.startswith(prefix) and self._sound(each)
        ]
        return [found, sessions[-1].id if len(sessions) == limits.PAGE_ITEMS else None]

    def expire(self) -> None:
        """End some of the sessions that are due. If more remain, the leader asks again."""
        allowance = limits.MAX_BULK_ITEMS
        for name in self.timers.due(self._moment.now, allowance):
            session = self._get(int.from_bytes(name))
            self._end(session)
            allowance -= 1 + session.documents + len(session.tokens)
            if allowance <= 0:
                return

    def revoke_all(self) -> None:
        """After a restore. A client may trust its lock for one more TTL, so its place is kept."""
        for _, stored in list(self._sessions.scan(b"", _PAST_THE_IDS)):
            session = _Session(*unpack(stored))
            if session.tokens:
                self._drop_documents(session)
                session.documents = 0
                self.timers.remove(session.deadline_ms, ordinal(session.id))
                self._wind(session)
            else:
                self._end(session)

    def acquire(self, name: str, joined: Joined, value: bytes = _NIL, permits: int = 1) -> int:
        session = self._live(joined)
        session.admit(name)
        self._locks.require_permits(name, permits)
        if name not in session.tokens:
            if len(session.tokens) >= limits.MAX_SESSION_LOCKS:
                raise InvalidRequest(f"a session has at most {limits.MAX_SESSION_LOCKS} locks")
            session.tokens[name] = token = self._versions.next_revision()
            self._locks.join(name, token, session.id, value, permits)
            self._put(session)
        return session.tokens[name]

    def release(self, name: str, token: int) -> None:
        if session_id := self._locks.leave(name, token):
            session = self._get(session_id)
            del session.tokens[name]
            self._put(session)

    def admit(self, joining: Iterable[tuple[Joined, str]]) -> None:
        added: dict[int, int] = {}
        session, last = None, None
        for joined, key in joining:
            if session is None or joined != last:
                session, last = self._live(joined), joined
            session.admit(key)
            if self._moment.version == 1:
                new = self._owned.get(ordinal(session.id) + key.encode()) is None
                added[session.id] = added.get(session.id, 0) + new
                if session.documents + added[session.id] > _VERSION_1_DOCUMENTS:
                    raise InvalidRequest(f"a session has at most {_VERSION_1_DOCUMENTS} documents")

    def _move(self, key: bytes, old_id: int, new_id: int) -> None:
        """Hand a document from one session to another. Either may be 0, for none."""
        if old_id:
            self._owned.delete(ordinal(old_id) + key)
            if old_id != self._ending and old_id not in self._being_swept:
                self._count(old_id, -1)
        if new_id:
            self._owned.put(ordinal(new_id) + key, b"")
            self._count(new_id, +1)

    def _count(self, session_id: int, change: int) -> None:
        session = self._get(session_id)
        session.documents += change
        self._put(session)

    def _wind(self, session: _Session) -> None:
        session.deadline_ms = deadline_after(self._moment.now, session.ttl_s)
        self.timers.add(session.deadline_ms, ordinal(session.id))
        self._put(session)

    def _drop_documents(self, session: _Session) -> None:
        if not session.documents:
            return
        self._versions.next_revision()
        own = ordinal(session.id)
        entries = self._owned.keys(own, end_of(own))
        if self._moment.version > 1 and session.documents > self._sweeps.step_keys:
            last, _ = next(self._owned.scan(own, end_of(own), reverse=True))
            self._sweeps.begin(Range(next(entries)[8:], last[8:] + b"\0"), session.id)
        else:
            self._ending = session.id
            for entry in list(entries):
                self._versions.write(entry[8:], None)
            self._ending = 0

    def _end(self, session: _Session) -> None:
        self._drop_documents(session)
        for name, token in session.tokens.items():
            self._locks.leave(name, token)
        self.timers.remove(session.deadline_ms, ordinal(session.id))
        self._sessions.delete(ordinal(session.id))

    def _in_use(self, session_id: int) -> bool:
        return session_id in self._being_swept or bool(self._sessions.get(ordinal(session_id)))

    def _sound(self, session: _Session) -> bool:
        opened_at = session.id if session.granted_at is None else session.granted_at
        return opened_at >= self._history.floor

    def _live(self, joined: Joined) -> _Session:
        session = self._get(joined) if isinstance(joined, int) else self._named(*joined)
        if not self._sound(session):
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
        fields = attrs.astuple(session, recurse=False)
        stored = self._pack(fields[:-1] if session.granted_at is None else fields)
        self._sessions.put(ordinal(session.id), stored)
