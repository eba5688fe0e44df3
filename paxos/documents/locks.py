from collections.abc import Iterator
from typing import Any

from paxos.documents.history import History
from paxos.documents.news import FREED, HOLDERS, TURNS, News
from paxos.documents.ranges import Range
from paxos.errors import InvalidRequest, LockLost, NotFound
from paxos.machine.base import NotYet
from paxos.machine.encoding import ordinal, packer, unpack
from paxos.machine.keys import numbered
from paxos.storage.state import State


class Locks:
    """Fair locks. A request's revision is both its place in the queue and its fencing token.

    A semaphore is a lock that the first few in its queue hold together.
    """

    def __init__(self, state: State, history: History, news: News) -> None:
        self._history, self._news = history, news
        self._queues = state.table("queues")  # name + token -> [token, session, value]
        self._holders = state.table("holders")  # name -> the token that is first in its queue
        self._semaphores = state.table("semaphores")  # name -> [permits, taken, last token let in]
        self._pack = packer()

    def require_permits(self, name: str, permits: int) -> None:
        stored = self._semaphores.get(name.encode())
        if (agreed := unpack(stored)[0] if stored else 1) != permits and self._held_by(name):
            raise InvalidRequest(f"{name!r} is in use with {agreed} permits, not {permits}")

    def join(self, name: str, token: int, session: int, value: bytes, permits: int) -> None:
        key = name.encode()
        self._queues.put(numbered(name, token), self._pack((token, session, value)))
        if not self._held_by(name):
            self._holders.put(key, ordinal(token))
            self._news.tell(HOLDERS, key)
        if permits > 1:
            stored = self._semaphores.get(key)
            if (taken := unpack(stored)[1] if stored else 0) < permits:
                self._semaphores.put(key, self._pack((permits, taken + 1, token)))

    def leave(self, name: str, token: int) -> int:
        """Returns the session that held or waited with this token, or 0."""
        key, place = name.encode(), numbered(name, token)
        stored = self._queues.get(place)
        if stored is None:
            return 0
        self._queues.delete(place)
        self._news.tell(TURNS, ordinal(token))
        if self._held_by(name) == token:
            self._news.tell(HOLDERS, key)
            if successor := self._wake_after(name, token):
                self._holders.put(key, ordinal(successor))
            else:
                self._holders.delete(key)
                self._news.tell(FREED, key)
        if semaphore := self._semaphores.get(key):
            self._pass_permit(name, token, *unpack(semaphore))
        session: int = unpack(stored)[1]
        return session

    def _pass_permit(self, name: str, leaving: int, permits: int, taken: int, last: int) -> None:
        if leaving <= last:
            successor = self._wake_after(name, last)
            if taken := taken - (not successor):
                self._semaphores.put(name.encode(), self._pack((permits, taken, successor or last)))
            else:
                self._semaphores.delete(name.encode())

    def _wake_after(self, name: str, token: int) -> int:
        """Returns the next token in the queue, or 0."""
        found = next(self._queues.scan(numbered(name, token + 1), numbered(name, 1 << 63)), None)
        if found is None:
            return 0
        self._news.tell(TURNS, found[0][-8:])
        return int.from_bytes(found[0][-8:])

    def held_in(self, names: Range) -> Iterator[bytes]:
        return self._holders.keys(*names)

    def require(self, name: str, token: int) -> None:
        if not self._valid(token) or not self._holds(name, token):
            raise LockLost(f"the lock {name!r} is not held with token {token}")

    def turn(self, name: str, token: int) -> bool:
        if not self._valid(token) or self._queues.get(numbered(name, token)) is None:
            raise NotFound(f"token {token} neither holds the lock {name!r} nor waits for it")
        if not self._holds(name, token):
            raise NotYet(False)
        return True

    def _holds(self, name: str, token: int) -> bool:
        if self._held_by(name) == token:
            return True
        stored = self._semaphores.get(name.encode())
        let_in = stored is not None and token <= unpack(stored)[2]
        return let_in and self._queues.get(numbered(name, token)) is not None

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
