"""The interface between the log and whatever it replicates.

Every replica applies the same commands in the same order, so `apply` may depend on nothing but
the command, the state and `self.now`: no clock, no randomness, no files, no other attributes.
"""

from collections.abc import Iterable
from typing import Any

from paxos.errors import InvalidRequest
from paxos.machine.mapping import StateMapping
from paxos.machine.waiters import ScopeWaiters, Waiters
from paxos.storage.state import State

# What a query depends on: a key, a (prefix,), a list of those, or None for everything.
Scope = str | tuple[str] | list[str | tuple[str]] | None


class NotYet(Exception):
    """Raised by a query with nothing new to say, to be asked again when its scope changes.

    If nothing changes for a few seconds, the client gets `fallback`.
    """

    def __init__(self, fallback: object = None) -> None:
        self.fallback = fallback


class StateMachine:
    """Subclass this, and define `apply` and `query`. The rest is optional."""

    state: StateMapping
    now: float = 0.0  # Cluster seconds: the leader's stamp on the batch being applied.
    date: float = 0.0  # The same moment in seconds since 1970, by the leader's clock; or 0.
    cluster_version: int = 1  # As of the slot being applied.

    def apply(self, command: Any) -> Any:
        """Change `self.state` and return a result. If this raises, the changes are undone."""
        raise InvalidRequest(f"{type(self).__name__} takes no commands")

    def query(self, query: Any) -> Any:
        """Answer from `self.state`, on one replica, without changing it."""
        raise InvalidRequest(f"{type(self).__name__} takes no queries")

    def check(self, command: Any) -> None:
        """Raise InvalidRequest to keep a command out of the log.

        This may run on another thread, so it must not look at the state.
        """

    def check_query(self, query: Any) -> None:
        """Raise InvalidRequest for a malformed query, without looking at the state."""

    def touches(self, command: Any) -> Iterable[str] | None:
        """Every key that the command may change, judged from its text alone; None means any.

        A query waits only for the writes in flight that touch its scope.
        """
        return None

    def version_needed(self, request: Any) -> int:
        """The cluster version that a command or query needs. Raises KeyError if it is unknown."""
        return 1

    def weight(self, command: Any) -> int:
        """About how many keys a bulk command changes. A slot takes only so much weight.

        It is asked just after `check`, on the same thread, and sees whatever that has altered.
        """
        return 0

    def grows(self, command: Any) -> bool:
        """Whether a command adds data. If so, it is refused while a member's disk is full.

        It is asked after `check`, on the same thread.
        """
        return True

    def scope(self, query: Any) -> Scope:
        return None

    def reach(self, request: Any) -> Scope:
        """The keys that a certificate must cover for a command or query; None needs an admin."""
        return ("",)

    def wakes(self, command: Any) -> Iterable[str] | None:
        """The keys whose waiting queries a command wakes. `end_batch` may name more."""
        return self.touches(command)

    def resume(self, query: Any) -> Any:
        """Update a waiting query, whose scope no batch before the latest has touched."""
        return query

    def waiters(self) -> Waiters:
        """An index for the queries that wait on one node."""
        return ScopeWaiters(self.scope, self.resume)

    def due(self, now: float) -> Any:
        """A command that the leader should propose because time has passed, or None."""
        return None

    def behind(self) -> bool:
        """Whether a command that was due has left work over, so that the next should not wait."""
        return False

    def open(self, state: State) -> None:
        """Called at start, and again whenever a snapshot has replaced the state."""
        self.state = StateMapping(state.table("machine"))

    def begin_batch(self) -> None:
        """Called after `open`, and whenever `now`, `date` or `cluster_version` may have moved."""

    def end_batch(self) -> Iterable[str]:
        """Housekeeping after each batch. Returns any changed keys that `wakes` left out."""
        return ()

    def key_count(self) -> int | None:
        """How many keys there are, for the status and the metrics. None if that is not known."""
        return None

    def count_more_keys(self) -> None:
        """Called at every tick, to do a little of the work that `key_count` needs."""

    def flush(self) -> None:
        """Called before a checkpoint: write to the tables whatever is only cached."""

    def restored(self, floor: int) -> None:
        """Called once after a restore. `floor` exceeds any count the old cluster has reached."""
