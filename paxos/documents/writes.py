"""A command tests all its conditions before its first change, so a failed one changes nothing."""

from operator import itemgetter
from typing import Any

from attrs import define
from msgpack import packb

from paxos.documents.drafts import Drafts
from paxos.documents.history import History
from paxos.documents.locks import Locks
from paxos.documents.logs import Logs
from paxos.documents.moment import Moment
from paxos.documents.ranges import NO_OPTIONS, Options, range_of
from paxos.documents.row import SESSION, VALUE, deadline_of
from paxos.documents.sessions import Sessions
from paxos.documents.sweeps import Sweeps
from paxos.documents.timers import deadline_after
from paxos.documents.versions import Versions
from paxos.errors import Conflict, InvalidRequest, NotFound, in_the_future
from paxos.machine.encoding import unpack


@define
class Writes:
    """The commands that can depend on a revision or a lock."""

    _versions: Versions
    _locks: Locks
    _sessions: Sessions
    _logs: Logs
    _drafts: Drafts
    _sweeps: Sweeps
    _history: History
    _moment: Moment

    def save(self, key: str, value: bytes, options: Options = NO_OPTIONS) -> int:
        if options:
            self._require(key, options)
            if "session" in options:
                self._sessions.admit([(options["session"], key)])
        revision = self._versions.next_revision()
        self.write(key, value, options)
        if options and "draft" in options:
            self._drafts.add(key, options["draft"])
        return revision

    def increment(self, key: str, by: int, options: Options = NO_OPTIONS) -> int:
        self._require_fence(options)
        if row := self._versions.current(key.encode()):
            # A value that is stored apart is far too long for a number.
            total = unpack(row[VALUE]) if type(row[VALUE]) is bytes else None
            session, deadline = row[SESSION], deadline_of(row)
        else:
            total, session, deadline = 0, 0, self._deadline(options)
        if type(total) is not int:
            hint = ", but text; save the number as JSON" if type(total) is str else ""
            raise InvalidRequest(f"{key!r} does not hold a whole number{hint}")
        if not -(1 << 63) <= total + by < 1 << 63:
            raise InvalidRequest(f"adding {by} to {key!r} would take it past 64 bits")
        self._versions.next_revision()
        self._versions.write(key.encode(), packb(total + by), None, session, deadline)
        return total + by

    def delete_range(self, prefix: str, options: Options = NO_OPTIONS) -> list[int | None]:
        self._require_fence(options)
        keys = range_of(prefix, options)
        few = self._sweeps.few(keys)
        if few is None:
            self._sweeps.require_room()
            return [self._versions.next_revision(), None, self._sweeps.begin(keys)]
        if few:
            self._versions.next_revision()
        for key in few:
            self._versions.write(key, None)
        return [self._versions.revision, len(few), 0]

    def compact(self, revision: int) -> None:
        if revision > (latest := self._versions.revision):
            raise in_the_future(revision, latest)
        self._history.compact(revision)

    def delete(self, key: str, options: Options = NO_OPTIONS) -> int:
        self._require(key, options)
        if not self._versions.revision_of(key.encode()):
            raise NotFound(f"no document {key!r}", key=key)
        revision = self._versions.next_revision()
        self.write(key)
        return revision

    def transact(
        self, conditions: dict[str, int], changes: list[Any], options: Options = NO_OPTIONS
    ) -> int:
        self._require_fence(options)
        for key, revision in conditions.items():
            self._require_revision(key, revision)
        self._sessions.admit(
            (each["session"], key) for key, each in options_of(changes) if "session" in each
        )
        revision = self._versions.next_revision()
        for verb, key, *arguments in sorted(changes, key=itemgetter(1)):  # As watchers get them.
            if verb == "save" or self._versions.revision_of(key.encode()):
                self.write(key, *arguments)
        return revision

    def append(self, name: str, values: list[bytes], options: Options = NO_OPTIONS) -> int:
        self._require_fence(options)
        return self._logs.append(name, values)

    def write(self, key: str, value: bytes | None = None, options: Options = NO_OPTIONS) -> None:
        """Save or delete at the current revision, with all conditions already tested."""
        if not options:
            self._versions.write(key.encode(), value)
            return
        session, deadline = options.get("session", 0), self._deadline(options)
        if type(session) is list:
            session = session[0]
        if options.get("keep_session") and (row := self._versions.current(key.encode())):
            session, deadline = session or row[SESSION], deadline or deadline_of(row)
        self._versions.write(key.encode(), value, options.get("labels"), session, deadline)

    def _deadline(self, options: Options) -> int:
        return deadline_after(self._moment.now, options["ttl"]) if "ttl" in options else 0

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
