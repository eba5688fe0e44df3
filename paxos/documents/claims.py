"""Work queues. A job is a document, and a worker claims it by holding the lock of the same name."""

from itertools import islice
from typing import Any

from paxos import limits
from paxos.documents.locks import Locks
from paxos.documents.ranges import NO_OPTIONS, Options, range_of
from paxos.documents.row import VALUE, Row
from paxos.documents.sessions import Joined, Sessions
from paxos.documents.sweeps import Sweeps
from paxos.documents.versions import Versions
from paxos.documents.writes import Writes
from paxos.machine.base import NotYet
from paxos.machine.keys import check_key
from paxos.storage.state import State

_RETURNED_BYTES = 64 * limits.KIB  # A command's result is kept on every replica for a while.


class Claims:
    def __init__(
        self,
        state: State,
        versions: Versions,
        writes: Writes,
        sessions: Sessions,
        locks: Locks,
        sweeps: Sweeps,
    ) -> None:
        self._heads = state.table("heads")
        self._versions, self._writes = versions, writes
        self._sessions, self._locks, self._sweeps = sessions, locks, sweeps

    def enqueue(self, prefix: str, value: bytes, options: Options = NO_OPTIONS) -> int:
        key = f"{prefix}{self._versions.revision + 1:020}"
        while self._versions.current(key.encode()):  # It was imported from another cluster.
            key += "+"
        check_key(key)
        return self._writes.save(key, value, options)

    def claim(self, prefix: str, session: Joined) -> list[Any] | None:
        self._sessions.admit([(session, prefix)])
        if not (job := self._first_free(prefix)):
            return None
        key, row = job
        token = self._sessions.acquire(key, session)
        if type(row[VALUE]) is int and row[VALUE] > _RETURNED_BYTES:
            row[VALUE] = None
        return [token, [key, *self._versions.document(row, dated=True)]]

    def finish(self, key: str, token: int) -> int:
        revision = self._writes.transact({}, [["delete", key]], {"fence": [key, token]})
        self._sessions.release(key, token)
        return revision

    def unclaimed(self, prefix: str) -> bool:
        if not self._first_free(prefix):
            raise NotYet(False)
        return True

    def _first_free(self, prefix: str) -> tuple[str, Row] | None:
        keys = range_of(prefix)
        held = set(islice(self._locks.held_in(keys), limits.MAX_CLAIMED))
        # Jobs that a large deletion hides may be too many to pass over, but new ones come after.
        for part in (keys, self._sweeps.beyond(keys)) if len(held) < limits.MAX_CLAIMED else ():
            for key in islice(self._heads.keys(*part), limits.MAX_CLAIMED):
                if key not in held and (row := self._versions.current(key)):
                    return key.decode(), row
        return None
