"""What a step makes known outside its node. A fact stays true for good."""

from typing import Any, NamedTuple

from attrs import fields, frozen

from paxos.consensus.ballot import Ballot
from paxos.consensus.messages import Grant, Message, Promise


@frozen
class Sent:
    """A message in the network. It may arrive at any later moment, many times or never."""

    sender: str
    to: str
    message: Message

    def __str__(self) -> str:
        kind: Any = type(self.message)
        # The rest of a Grant or a Promise is about reports, pages and witnesses.
        names = [each.name for each in fields(kind)][: 3 if kind in (Grant, Promise) else None]
        shown = show(tuple(getattr(self.message, name) for name in names))
        return f"{kind.__name__}{shown} {self.sender}>{self.to}"


@frozen
class Proposed:
    """An Accept has left, if only for the proposer itself."""

    ballot: Ballot
    slot: int
    value: bytes


@frozen
class Voted:
    """An Accepted has left."""

    voter: str
    ballot: Ballot
    slot: int


@frozen
class Applied:
    """Some node has applied this slot, so that others may fetch it and reads must see it."""

    slot: int
    value: bytes


@frozen
class Overlooked:
    """A read was cleared without a slot that had been applied somewhere when it began."""

    reader: str
    slot: int


Fact = Sent | Proposed | Voted | Applied | Overlooked


class Step(NamedTuple):
    """One thing that a node does. `verb` is a method of `Node`."""

    verb: str
    what: Fact | float | str | None = None


def show(value: object) -> str:
    if isinstance(value, Ballot):
        return f"{value.round}{value.node}"
    if isinstance(value, bytes):
        return f'"{value.decode()}"'
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))})"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
