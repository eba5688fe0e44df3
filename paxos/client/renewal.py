"""One session in the cluster, from its opening to its end.

It counts its time to live from when it *sent* its last successful renewal, less a margin for
drift, and the cluster counts from no earlier. So a holder that is running learns of a loss
before anyone else can get the lock. One that is paused cannot, which is what tokens are for.

Its keeper runs in the background. It renews the session, and ends it if the caller could not.
"""

import inspect
import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import NamedTuple, Self

from paxos.client.core import CLOSED
from paxos.client.operation import AsyncioRunner, BlockingRunner, Flag, Runner, Sleep, Steps, Write
from paxos.errors import InvalidRequest, LockLost, OutcomeUnknown, PaxosError, Unavailable

TRUSTED_SHARE = 0.95  # of a time to live: clocks may run at slightly different rates
RENEWALS_PER_TTL = 3
CLOSE_WAIT_S = 2.0  # how long a caller that is closing or giving up waits for the cluster
HEAD_START_S = 0.1  # how long the keeper leaves the ending to the caller


# In an `on_lost` callback, and in the tasks that it starts: the lease that was lost.
lost_lease: ContextVar["Lease | None"] = ContextVar("paxos_lost_lease", default=None)


class Callback(NamedTuple):
    """A function of the program's, such as `on_lost`, with the context to run it in."""

    function: Callable[..., object]
    context: Context  # of the thread or task that gave it

    @classmethod
    def of(cls, function: Callable[..., object], taker: str = "on_lost") -> Self:
        if not callable(function):
            raise InvalidRequest(
                f"{taker} takes a function or a coroutine function, not {function!r}"
            )
        return cls(function, copy_context())

    def run(self, runner: Runner, *arguments: object) -> None:
        try:
            self.context.run(self._call, runner, arguments)
        except BaseException as error:
            if _reaches_the_program(error, runner):
                raise
            import logging  # slow to import

            logging.getLogger("paxos").exception("The callback %r failed", self.function)

    def _call(self, runner: Runner, arguments: tuple[object, ...]) -> None:
        if inspect.isawaitable(result := self.function(*arguments)):
            runner._spawn_awaitable(result)


def _reaches_the_program(error: BaseException, runner: Runner) -> bool:
    """Whether it would end the program, as `sys.exit` may, and not just the client's own task."""
    if isinstance(runner, AsyncioRunner):
        return isinstance(error, KeyboardInterrupt | SystemExit)
    on_main_thread = threading.current_thread() is threading.main_thread()
    return (
        isinstance(runner, BlockingRunner) and on_main_thread and not isinstance(error, Exception)
    )


class LeaseOwner(Runner):
    """A client that has sessions."""

    _leases: set["Lease"]  # those that the cluster may still have
    _closing = False  # its sessions are over, though it may still be telling the cluster


class Tenure:
    """One use of something that a client keeps up in the background."""

    guard: object  # drops it when its `with` block is over

    def __init__(self) -> None:
        self.dropped = False  # its holder has no more use for it
        self.stopped = Flag()  # set once it is dropped or lost
        self._process = os.getpid()

    @property
    def inherited(self) -> bool:
        """In a forked child it is the parent's, and the child may not touch it."""
        return self._process != os.getpid()

    def drop(self) -> None:
        """Stop holding. It needs no I/O, so no exception or outage can prevent it."""
        raise NotImplementedError

    def end(self, *, briefly: bool = False) -> Steps[bool]:
        """Drop it and tell the cluster. False if that did not answer, so the keeper goes on."""
        self.drop()
        yield from ()
        return True


class Lease(Tenure):
    """The client's side of one session. It has nothing to do with a replica's read lease."""

    id: int

    def __init__(self, runner: LeaseOwner, ttl: float, prefix: str) -> None:
        super().__init__()
        self._runner = runner
        self.ttl = ttl
        self.prefix = prefix
        self.state = "new"  # then "open", then "closed" or "lost"
        self._trusted_until = math.inf
        self._on_lost: list[Callback] = []
        self._let_go = Flag()
        self._ended = Flag()

    @property
    def joined(self) -> list[object]:
        """The session, as a command names it."""
        return [self.id, self.prefix]

    @property
    def lost(self) -> bool:
        runner = self._runner
        if self.state == "open" and (
            runner._closing or runner._now() >= self._trusted_until or self.inherited
        ):
            self.state = "lost"
        return self.state == "lost"

    def on_lost(self, callback: Callback) -> None:
        if self.inherited:
            self._on_lost.clear()  # those are the parent's
        self._on_lost.append(callback)
        self._tell()

    def _tell(self) -> None:
        while self.lost:
            try:
                callback = self._on_lost.pop(0)
            except IndexError:
                return
            callback.context.run(lost_lease.set, self)
            callback.run(self._runner)

    def open(self) -> Steps[None]:
        runner = self._runner
        sent_at = runner._now()
        self.id = yield Write(["open_session", self.ttl, self.prefix])
        if runner._now() - sent_at > self.ttl / RENEWALS_PER_TTL:
            # Opening waited out an election, say. Nothing depends on the session yet.
            sent_at = runner._now()
            yield Write(["renew", self.id, self.prefix])
        runner._leases.add(self)
        if runner._closing:
            raise Unavailable(CLOSED)
        if self.dropped:
            raise LockLost("the session was closed while it was opening")
        self._trusted_until = sent_at + self.ttl * TRUSTED_SHARE
        self.state = "open"
        runner._spawn(self._keep(sent_at))

    def lose(self) -> None:
        if self.state == "open":
            self.state = "lost"
        self.stopped.set()

    def drop(self) -> None:
        self.dropped = True
        if not self.lost:
            self.state = "closed"
            self._on_lost.clear()
        if not self.inherited:
            self.stopped.set()
            self._let_go.set()
        self.guard = None  # its callback would swallow a signal's exception, so it must not run

    def end(self, *, briefly: bool = False) -> Steps[bool]:
        self.drop()
        if self.inherited or not hasattr(self, "id"):
            return True
        try:
            yield from self._close(min(CLOSE_WAIT_S, self._runner.timeout) if briefly else None)
        except (Unavailable, OutcomeUnknown):
            return False
        return True

    def _close(self, timeout_s: float | None) -> Steps[None]:
        if not self._ended.is_set:
            yield Write(["close_session", self.id, self.prefix], timeout_s)
            self._runner._leases.discard(self)
            self._ended.set()

    def _keep(self, sent_at: float) -> Steps[None]:
        yield from self._renew(sent_at)
        # After another time to live the cluster ends it anyway.
        with suppress(PaxosError):
            yield Sleep(self.ttl, self._let_go)
            yield Sleep(HEAD_START_S, self._ended)
            if self.dropped and not self.inherited:
                yield from self._close(self.ttl)
        self._runner._leases.discard(self)

    def _renew(self, sent_at: float) -> Steps[None]:
        now = self._runner._now
        try:
            while True:
                yield Sleep(max(0, sent_at + self.ttl / RENEWALS_PER_TTL - now()), self.stopped)
                if self.lost or self.dropped:
                    return
                sent_at = now()
                yield Write(
                    ["renew", self.id, self.prefix], max(self._trusted_until - sent_at, 1e-3)
                )
                self._trusted_until = sent_at + self.ttl * TRUSTED_SHARE
        except PaxosError:
            pass
        finally:
            if self.dropped:
                self.drop()  # in case an exception cut that short
            if not self.inherited:
                self.lose()
                self._tell()


def end_all(leases: set[Lease]) -> Steps[None]:
    """Every holder counts its lease as lost before the cluster can give anything away."""
    own = [lease for lease in leases.copy() if not lease.inherited]
    try:
        for lease in own:
            lease.lose()
        for lease in own:
            with suppress(PaxosError):
                if not (yield from lease.end(briefly=True)):
                    return  # the others would fare no better
    finally:
        for lease in own:
            lease.drop()
