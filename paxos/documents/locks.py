from typing import Any

from paxos.documents.history import History
from paxos.errors import LockLost, NotFound
from paxos.machine.base import NotYet
from paxos.machine.encoding import ordinal, packer, unpack
from paxos.machine.keys import numbered
from paxos.storage.state import State


class Locks:
    """Fair locks. A request's revision is both its place in the queue and its fencing token."""

    def __init__(self, state: State, history: History) -> None:
        self._history = history
        self._queues = state.table("queues")  # name + token -> [token, session, value]
        self._holders = state.table("holders")  # name -> the token that is first in its queue
        self._pack = packer()

    def join(self, name: str, token: int, session: int, value: bytes) -> None:
        self._queues.put(numbered(name, token), self._pack((token, session, value)))
        if not self._held_by(name):
            self._holders.put(name.encode(), ordinal(token))

    def leave(self, name: str, token: int) -> int:
        """Returns the session that held or waited with this token, or 0."""
        place = numbered(name, token)
        stored = self._queues.get(place)
        if stored is None:
            return 0
        self._queues.delete(place)
        if self._held_by(name) == token:
            if successor := next(self._queues.scan(place, numbered(name, 1 << 63)), None):
                self._holders.put(name.encode(), successor[0][-8:])
            else:
                self._holders.delete(name.encode())
        session: int = unpack(stored)[1]
        return session

    def require(self, name: str, token: int) -> None:
        if not self._valid(token) or self._held_by(name) != token:
            raise LockLost(f"the lock {name!r} is not held with token {token}")

    def turn(self, name: str, token: int) -> bool:
        if not self._valid(token) or self._queues.get(numbered(name, token)) is None:
            raise NotFound(f"token {token} neither holds the lock {name!r} nor waits for it")
        if self._held_by(name) != token:
            raise NotYet(False)
        return True

    def holder(self, name: str, known: int | None = None) -> Any:
        token = self._held_by(name)
        if not self._valid(token):
            token = 0
        stored = self._queues.get(numbered(name, token))
        holder = stored and unpack(stored)
        if token == known:
            raise NotYet(holder)
        return holder

    def _valid(self, token: int) -> bool:
        """One from before a restore keeps others waiting, but holds nothing."""
        return token > self._history.floor

    def _held_by(self, name: str) -> int:
        return int.from_bytes(self._holders.get(name.encode()) or b"")
