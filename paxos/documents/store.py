"""The document store's commands, and which keys each command and query concerns.

A command tests all its conditions before its first change, so a failed one changes nothing.
"""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

from paxos.documents import checks
from paxos.documents.changes import Changes
from paxos.documents.drafts import Drafts
from paxos.documents.history import History
from paxos.documents.labels import LabelIndex
from paxos.documents.locks import Locks
from paxos.documents.logs import Logs
from paxos.documents.queries import Queries
from paxos.documents.sessions import Joined, Sessions
from paxos.documents.versions import Versions
from paxos.errors import Conflict, NotFound
from paxos.machine.base import Scope, StateMachine
from paxos.storage.state import State

_NONE: dict[str, Any] = {}
_NAMED_COMMANDS = frozenset({"save", "delete", "acquire", "release", "append", "trim"})
_SESSION_COMMANDS = frozenset({"open_session", "renew", "close_session"})
_SWEEP_WEIGHT = 100  # Of a command that only deletes, and most often little.


class DocumentStore(StateMachine):
    check = staticmethod(checks.check_command)
    check_query = staticmethod(checks.check_query)

    def open(self, state: State) -> None:
        super().open(state)
        self._changes = changes = Changes(state)
        self._history = history = History(state, changes)
        index = LabelIndex(state, history)
        self._versions = versions = Versions(state, changes, history, index)
        self._locks = locks = Locks(state, history)
        self._sessions = sessions = Sessions(state, versions, locks, history)
        self._logs = logs = Logs(state, versions, history)
        self._drafts = drafts = Drafts(state, versions, history)
        queries = Queries(versions, history, index)
        # The revisions at which the last two batches ended. A snapshot hides where they did.
        self._batch_ends = (0, versions.revision)
        self._commands: dict[str, Callable[..., Any]] = {
            "save": self._save,
            "delete": self._delete,
            "transact": self._transact,
            "retain": history.retain,
            "open_session": lambda *arguments: sessions.open(self.now, *arguments),
            "renew": lambda *arguments: sessions.renew(self.now, *arguments),
            "close_session": sessions.close,
            "expire": lambda: sessions.expire(self.now),
            "tidy": lambda: None,  # Every batch ends with some trimming.
            "acquire": sessions.acquire,
            "release": sessions.release,
            "append": self._append,
            "trim": logs.trim,
        }
        self._queries: dict[str, Callable[..., Any]] = {
            "read": queries.read,
            "read_many": queries.read_many,
            "list": queries.listing,
            "history": queries.history,
            "draft": drafts.read,
            "watch": queries.watch,
            "retention": lambda: {"revision": versions.revision, **history.describe()},
            "turn": locks.turn,
            "holder": locks.holder,
            "records": logs.records,
        }

    def apply(self, command: Any) -> Any:
        if len(command) == 3 and command[0] == "save":  # Nearly all are, and `*` is slow.
            return self._save(command[1], command[2])
        return self._commands[command[0]](*command[1:])

    def query(self, query: Any) -> Any:
        return self._queries[query[0]](*query[1:])

    def touches(self, command: Any) -> Iterable[str] | None:
        verb = command[0]
        if verb in _NAMED_COMMANDS:
            return (command[1],)
        if verb == "transact":
            return [change[1] for change in command[2]]
        return () if verb in ("open_session", "renew", "tidy") else None

    def weight(self, command: Any) -> int:
        if command[0] == "transact":
            return len(command[2])
        return _SWEEP_WEIGHT if command[0] in ("close_session", "trim") else 0

    def wakes(self, command: Any) -> Iterable[str]:
        # What a session takes with it is known only afterwards, so `end_batch` names that.
        return self.touches(command) or ()

    def scope(self, query: Any) -> Scope:
        # An answer that names a revision, or is asked at one, speaks for the whole store: a
        # write elsewhere may already have been acknowledged with a higher one.
        verb = query[0]
        if verb == "read":
            return query[1] if len(query) == 2 else None
        if verb in ("read_many", "list", "retention") or (verb == "watch" and query[2] is None):
            return None
        return _subject(query)

    def reach(self, request: Any) -> Scope:
        """Every key that a checked command or query can read or change, for access control.

        None means a setting of the whole cluster.
        """
        verb = request[0]
        if verb in _SESSION_COMMANDS:
            return (request[2] if len(request) > 2 else "",)
        if verb == "retain":
            return None
        keys: list[str | tuple[str]] = []
        if verb == "transact":
            keys += [*request[1], *(change[1] for change in request[2])]
        elif verb == "read_many":
            keys += request[1]
        elif verb != "retention":
            keys.append(_subject(request))
        if type(request[-1]) is dict and "fence" in request[-1]:
            keys.append(request[-1]["fence"][0])
        # To add to a session is to use up its room, which takes the right to its whole prefix.
        keys += ("" if type(each) is int else each[1] for each in _sessions_joined(request))
        return keys

    def resume(self, query: Any) -> Any:
        if query[0] != "watch":
            return query
        return ["watch", query[1], max(query[2], self._batch_ends[0]), *query[3:]]

    def due(self, now: float) -> Any:
        if self._sessions.any_due(now):
            return ["expire"]
        return ["tidy"] if self._history.untidy() else None

    def end_batch(self) -> Iterable[str]:
        revision = self._versions.revision
        self._history.end_batch(revision)
        self._batch_ends = (self._batch_ends[1], revision)
        vanished, self._sessions.vanished = self._sessions.vanished, []
        return vanished

    def flush(self) -> None:
        self._versions.flush()
        self._changes.flush()
        self._history.flush()

    def restored(self, floor: int) -> None:
        self._versions.revision = max(self._versions.revision, floor)
        self._sessions.revoke_all(self.now)
        self._history.restart_at(self._versions.next_revision())
        self.end_batch()

    def _save(self, key: str, value: bytes, options: dict[str, Any] = _NONE) -> int:
        if options:
            self._require(key, options)
            if "session" in options:
                self._sessions.require_room([(options["session"], key)])
            elif options.get("keep_session"):
                options = {**options, "session": self._versions.session_of(key.encode())}
        revision = self._versions.next_revision()
        self._write(key, value, options)
        if options and "draft" in options:
            self._drafts.add(key, options["draft"])
        return revision

    def _delete(self, key: str, options: dict[str, Any] = _NONE) -> int:
        self._require(key, options)
        if not self._versions.revision_of(key.encode()):
            raise NotFound(f"no document {key!r}", key=key)
        revision = self._versions.next_revision()
        self._write(key)
        return revision

    def _transact(
        self, conditions: dict[str, int], changes: list[Any], options: dict[str, Any] = _NONE
    ) -> int:
        self._require_fence(options)
        for key, revision in conditions.items():
            self._require_revision(key, revision)
        self._sessions.require_room(_joining(changes))
        revision = self._versions.next_revision()
        for verb, key, *arguments in sorted(changes, key=itemgetter(1)):  # As watchers get them.
            if verb == "save" or self._versions.revision_of(key.encode()):
                self._write(key, *arguments)
        return revision

    def _append(self, name: str, values: list[bytes], options: dict[str, Any] = _NONE) -> int:
        self._require_fence(options)
        return self._logs.append(name, values)

    def _write(self, key: str, value: bytes | None = None, options: dict[str, Any] = _NONE) -> None:
        session, labels = 0, None
        if options:
            session, labels = options.get("session", 0), options.get("labels")
            if type(session) is list:
                session = session[0]
        former = self._versions.write(key.encode(), value, labels, session)
        if former != session:
            self._sessions.move(key.encode(), former, session)

    def _require(self, key: str, options: dict[str, Any]) -> None:
        self._require_fence(options)
        if "if_revision" in options:
            self._require_revision(key, options["if_revision"])

    def _require_fence(self, options: dict[str, Any]) -> None:
        if "fence" in options:
            self._locks.require(*options["fence"])

    def _require_revision(self, key: str, expected: int) -> None:
        actual = self._versions.revision_of(key.encode())
        if actual != expected:
            found = f"is at revision {actual}" if actual else "does not exist"
            wanted = f"revision {expected}" if expected else "no such document"
            if self._drafts.exists(key, expected):
                wanted += ", which names a value as it was before others' edits were merged in"
            raise Conflict(f"{key!r} {found}; expected {wanted}", key=key, revision=actual)


def _joining(changes: list[Any]) -> list[tuple[Joined, str]]:
    return [
        (each[3]["session"], each[1]) for each in changes if len(each) > 3 and "session" in each[3]
    ]


def _sessions_joined(request: Any) -> list[Any]:
    if request[0] == "acquire":
        return [request[2]]
    if request[0] not in ("save", "transact"):
        return []
    return [joined for joined, _ in _joining(request[2] if request[0] == "transact" else [request])]


def _subject(request: Any) -> str | tuple[str]:
    """The one key, name or prefix that a request is about."""
    name: str = request[1]
    if request[0] == "watch":
        return name if len(request) > 3 and request[3].get("exact") else (name,)
    return (name,) if request[0] == "list" else name
