from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

_caller: ContextVar["Caller"] = ContextVar("paxos_caller")
_mark: ContextVar[None] = ContextVar("paxos_mark")


class Caller:
    """Who is calling: a thread, an asyncio task or a Twisted coroutine, each with its context."""

    def __init__(self) -> None:
        self.holds: WeakKeyDictionary[object, Any] = WeakKeyDictionary()  # the latest, by lock
        self._token = _mark.set(None)

    @staticmethod
    def nearest() -> "Caller | None":
        """This one, or if it has asked for no lock, the one whose context it inherited."""
        return _caller.get(None)

    @staticmethod
    def this() -> "Caller":
        caller = Caller.nearest()
        if caller is None or not caller.is_running():
            _caller.set(caller := Caller())
        return caller

    def is_running(self) -> bool:
        """A context has no public identity, but only the one that made a token can use it."""
        try:
            _mark.reset(self._token)
        except (ValueError, RuntimeError):
            return False
        self._token = _mark.set(None)
        return True
