"""Runs a state machine as a cluster would, with no daemon, socket or file."""

import itertools
from collections.abc import Callable
from typing import Any

import msgpack

from paxos.errors import from_wire
from paxos.formats import entries
from paxos.formats.versions import NEWEST
from paxos.host import InlineWorker
from paxos.machine.base import NotYet, StateMachine
from paxos.machine.encoding import as_sent, packer, unpack
from paxos.machine.executor import Executor
from paxos.machine.failures import failure
from paxos.sim.disk import Folder
from paxos.storage.state import State

MAX_DUE = 10_000  # at one moment


class Harness:
    """Every call goes to two replicas, and raises AssertionError if they differ.

    The second is restarted each time, so it has only what is in `self.state`.
    """

    def __init__(self, make: Callable[[], StateMachine]) -> None:
        """`make` is the machine's class, or any function that returns a new machine."""
        self.now = 0.0
        self._make = make
        self._pack = packer()
        self._numbers = itertools.count(1)
        self._cause: Exception | None = None
        self._first, self._second = (
            self._start(State(Folder().backend, InlineWorker())) for _ in range(2)
        )
        self._client_id = self._apply([entries.REGISTER, bytes(16)])

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the machine's `self.state`."""
        return dict(self._machine(self._first).state)

    def execute(self, command: Any) -> Any:
        """Returns what a client's `execute` would, or raises what it would."""
        sent, number = self._pack(command), next(self._numbers)
        self._outcome(self._attempt(self._machine(self._first).check, sent))
        return self._apply([entries.WRITE, self._client_id, number, [[number, unpack(sent)]]])

    def query(self, query: Any = None) -> Any:
        """As a client's `query`, except that `NotYet` gives its fallback at once."""
        sent = self._pack(query)
        self._outcome(self._attempt(self._machine(self._first).check_query, sent))
        first, second = (self._attempt(self._machine(each).query, sent) for each in self._both())
        _compare("answers", query, first, second)
        return self._outcome(first)

    def advance(self, seconds: float) -> None:
        """Let the cluster's time pass, and apply the commands that `due` then asks for."""
        if not seconds >= 0:
            raise ValueError(f"time cannot advance by {seconds}")
        self.now += seconds
        for _ in range(MAX_DUE):
            if (entry := self._first.due(self.now)) is None:
                return
            self._apply(unpack(entry))
        raise AssertionError(f"`due` still asks for a command after {MAX_DUE:,}") from self._cause

    def _start(self, state: State) -> Executor:
        machine = self._make()
        apply = machine.apply

        def watched(command: Any) -> Any:
            try:
                return apply(command)
            except Exception as error:
                self._cause = error  # A client sees only its text, but a test wants the traceback.
                raise

        machine.apply = watched  # type: ignore[method-assign]
        executor = Executor(state, machine)
        executor.on_due_failed = _raise
        executor.load("test", founded_version=NEWEST)
        return executor

    def _both(self) -> tuple[Executor, Executor]:
        self._second.flush()
        self._second = self._start(self._second.state)
        return self._first, self._second

    def _apply(self, entry: list[Any]) -> Any:
        self._cause = None
        batch = self._pack(entries.Batch(self.now, [self._pack(entry)], self._first.stamp))
        first, second = (_results(each, entry, batch) for each in self._both())
        _compare("results", entry[-1], first, second)
        if self._first.effects != self._second.effects:
            states = [dict(self._machine(each).state) for each in (self._first, self._second)]
            raise _differ("changes", entry[-1], *states)
        return self._outcome(first) if first else None

    def _attempt(self, method: Callable[[Any], Any], sent: bytes) -> list[Any]:
        self._cause = None
        try:
            try:
                return [0, as_sent(method(unpack(sent)), self._pack)]
            except NotYet as waiting:
                return [0, as_sent(waiting.fallback, self._pack)]
        except Exception as error:
            self._cause = error
            return list(failure(error))

    def _outcome(self, row: list[Any]) -> Any:
        code, result = row
        if code:
            raise from_wire(code, result) from self._cause
        return result

    @staticmethod
    def _machine(executor: Executor) -> StateMachine:
        return executor.machine  # type: ignore[return-value]


def _results(executor: Executor, entry: list[Any], batch: bytes) -> list[Any]:
    rows: list[Any] = []
    executor.waiting = {} if entry[0] == entries.DUE else {entry[1]: True}
    executor.on_results = lambda _, results: rows.extend(results[0][1:])
    executor.apply(executor.applied + 1, batch)
    return rows


def _compare(what: str, request: Any, first: list[Any], second: list[Any]) -> None:
    if msgpack.packb(first) != msgpack.packb(second):
        raise _differ(what, request, first[1], second[1])


def _differ(what: str, request: Any, first: Any, second: Any) -> AssertionError:
    return AssertionError(
        f"two replicas' {what} differ after {request!r}: {first!r} and {second!r}. A machine may "
        "use only the request, self.state and self.now"
    )


def _raise(error: Exception) -> None:
    raise error
