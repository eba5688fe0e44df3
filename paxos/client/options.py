"""A call's keyword arguments, as the options of a request."""

from collections.abc import Iterable
from typing import Any, Protocol

from paxos.errors import InvalidRequest


class Fence(Protocol):
    """A lock that a write depends on."""

    @property
    def name(self) -> str: ...
    @property
    def token(self) -> int: ...


def given(fence: Fence | None = None, session: object = None, **others: object) -> dict[str, Any]:
    """The options that are not None. `session` is a Session or its id."""
    options = {name: value for name, value in others.items() if value is not None}
    if fence is not None:
        if not hasattr(fence, "token"):
            raise InvalidRequest("fence takes a lock that has been acquired, not a bare token")
        options["fence"] = (fence.name, fence.token)
    if session is not None:
        session_id, prefix = getattr(session, "id", session), getattr(session, "prefix", "")
        options["session"] = [session_id, prefix] if prefix else session_id
    return options


def key_list(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise InvalidRequest("expected a list of keys, not one key")
    return list(keys)
