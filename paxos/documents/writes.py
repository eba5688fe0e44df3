"""A command tests all its conditions before its first change, so a failed one changes nothing."""

from operator import itemgetter
from typing import Any

from attrs import define

from paxos.documents.drafts import Drafts
from paxos.documents.locks import Locks
from paxos.documents.logs import Logs
from paxos.documents.queries import NO_OPTIONS, Options
from paxos.documents.sessions import Sessions
from paxos.documents.versions import Versions
from paxos.errors import Conflict, NotFound


@define
class Writes:
    """The commands that can depend on a revision or a lock."""

    _versions: Versions
    _locks: Locks
    _sessions: Sessions
    _logs: Logs
    _drafts: Drafts

    def save(self, key: str, value: bytes, options: Options = NO_OPTIONS) -> int:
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

    def delete(self, key: str, options: Options = NO_OPTIONS) -> int:
        self._require(key, options)
        if not self._versions.revision_of(key.encode()):
            raise NotFound(f"no document {key!r}", key=key)
        revision = self._versions.next_revision()
        self._write(key)
        return revision

    def transact(
        self, conditions: dict[str, int], changes: list[Any], options: Options = NO_OPTIONS
    ) -> int:
        self._require_fence(options)
        for key, revision in conditions.items():
            self._require_revision(key, revision)
        self._sessions.require_room(
            (each["session"], key) for key, each in options_of(changes) if "session" in each
        )
        revision = self._versions.next_revision()
        for verb, key, *arguments in sorted(changes, key=itemgetter(1)):  # As watchers get them.
            if verb == "save" or self._versions.revision_of(key.encode()):
                self._write(key, *arguments)
        return revision

    def append(self, name: str, values: list[bytes], options: Options = NO_OPTIONS) -> int:
        self._require_fence(options)
        return self._logs.append(name, values)

    def _write(self, key: str, value: bytes | None = None, options: Options = NO_OPTIONS) -> None:
        session, labels = 0, None
        if options:
            session, labels = options.get("session", 0), options.get("labels")
            if type(session) is list:
                session = session[0]
        former = self._versions.write(key.encode(), value, labels, session)
        if former != session:
            self._sessions.move(key.encode(), former, session)

    def _require(self, key: str, options: Options) -> None:
        self._require_fence(options)
        if "if_revision" in options:
            self._require_revision(key, options["if_revision"])

    def _require_fence(self, options: Options) -> None:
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


def options_of(changes: list[Any]) -> list[tuple[str, Options]]:
    """The key and the options of each change in a transaction that has some."""
    return [(key, options) for _, key, _, options in (each for each in changes if len(each) == 4)]
