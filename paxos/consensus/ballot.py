"""Ballots are totally ordered, and no two nodes can make the same one."""

from typing import NamedTuple


class Ballot(NamedTuple):
    round: int
    node: str


class Vote(NamedTuple):
    """What an acceptor last accepted in one slot."""

    ballot: Ballot
    value: bytes


NO_BALLOT = Ballot(0, "")
NO_OP = b""
