"""What passes between a group and its callers."""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from attrs import define

from paxos.errors import PaxosError

Done = Callable[[PaxosError | None, Any], object]  # Takes an error, or None and a result.
Meter = Callable[[float, int], object]  # Takes a duration, and how many requests took that long.
# Why a request should go to another node, if it should. It may be told how long that has waited.
Trouble = Callable[..., str | None]
# Why a checked request cannot be taken, if it cannot. Unavailable means that another node may.
Gate = Callable[[Any], PaxosError | None]


@define
class Submission:
    """One client's numbered writes, encoded for the log."""

    payload: bytes
    numbers: list[int]
    weight: int


@define(eq=False)
class ReadBatch:
    """Queries that came together, and are cleared together."""

    caller: "Caller"
    mode: str
    requests: deque[Any]  # Each is [number, query].
    arrived_at: float
    size: int = 0  # The bytes that the caller counts as held until these are answered.
    count: int = 0  # For metrics. A long poll counts only when it first comes.


class Caller(Protocol):
    """A front's end of one client's requests, such as a connection."""

    closed: bool
    ready: deque[ReadBatch]  # The group adds the reads that may now be answered.
    polls: dict[ReadBatch, None]  # The group lists here the caller's long polls.

    def wake(self) -> None:
        """Reads are ready, or there is room for a write. Do the work on a later turn."""

    def answer(self, rows: list[Any]) -> None:
        """Take the results of an entry's writes, as rows of [number, error, result]."""

    def refuse(self, numbers: list[int], reason: str, proposed: bool = False) -> None:
        """These writes should go to another node. If `proposed`, they may yet be applied."""

    def refuse_reads(self, batch: ReadBatch, reason: str) -> None: ...
