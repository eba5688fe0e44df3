"""Sessions, locks, semaphores and leader election, once for all three clients."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from paxos.client.caller import Caller
from paxos.client.held import Held, HeldOnce, admit
from paxos.client.operation import (
    Emit,
    Read,
    Runner,
    Sleep,
    Steps,
    StreamSteps,
    TwistedRunner,
    Write,
    operation,
)
from paxos.client.renewal import Callback, Lease, LeaseOwner, lost_lease
from paxos.client.stored import Codec, encode_value
from paxos.client.stream import stream
from paxos.errors import Conflict, InvalidRequest, LockLost, NotFound, Unavailable
from paxos.limits import LONG_POLL_S

SHARED_POLL_S = 0.01
NO_VALUE = encode_value(None)  # It does not pass through a program's `encode` or `decode`.


class Session(HeldOnce[Lease]):
    """Renewed in the background while open. Documents saved with `session=` end with it."""

    def __init__(self, runner: LeaseOwner, lease: Lease) -> None:
        self.prefix = lease.prefix
        self.ttl = lease.ttl
        super().__init__(runner)
        self._tenure, self._opened = lease, lease.state != "new"
        self._on_lost: list[Callback] = []  # given before it opened

    @property
    def id(self) -> int:
        return self._tenure.id

    @property
    def lost(self) -> bool:
        """True, for good, once the cluster may have ended the session against our will."""
        return self._tenure.lost

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Call `callback` once on loss. A `Client` calls it on a background thread."""
        (self._tenure.on_lost if self._opened else self._on_lost.append)(Callback.of(callback))

    def _new(self, scoped: bool) -> Lease:
        return Lease(self._runner, self.ttl, self.prefix)

    def _open(self, lease: Lease) -> Steps[None]:
        yield from lease.open()
        self._opened = True
        while self._on_lost:
            lease.on_lost(self._on_lost.pop(0))


def patience(wait: float | None) -> float:
    """The seconds that a `wait` argument stands for."""
    if wait is not None and not (isinstance(wait, int | float) and wait >= 0):
        raise InvalidRequest(f"wait is a number of seconds or None, not {wait!r}")
    return math.inf if wait is None else wait


def await_true(runner: Runner, lease: Lease, query: object, left_s: float) -> Steps[bool]:
    """One long poll on a session's behalf, of at most `left_s`. An outage counts as no."""
    patient = left_s > runner.timeout + LONG_POLL_S
    poll = Read(query, patient=patient, timeout_s=None if patient else left_s)
    poll.until = lease.stopped
    with suppress(Unavailable):
        return bool((yield poll))
    return False


class _Hold(Lease):
    """One request for a lock. Each has its own session, and its own place in the queue."""

    token: int
    caller: Caller
    rivals: set["_Hold"]  # its lock object's holders
    scoped = False
    granted = False
    released = False
    successor: "_Hold | None" = None  # the turn that its `on_lost` took in its place
    blocks = 0  # how many `with` blocks on this lock its caller is in

    @property
    def holding(self) -> bool:
        return self.granted and not (self.dropped or self.inherited)


class Lock(Held[_Hold]):
    """A fair lock. `token` rises from holder to holder; `fence=lock` makes a write depend on it.

    Threads or tasks that share the object take turns. To each, `token` and `lost` tell of its own
    latest turn, and to one that has had none, of the present holder's.
    """

    permits = 1  # how many may hold it at once

    def __init__(
        self, runner: LeaseOwner, name: str, ttl: float, wait: float | None, value: bytes
    ) -> None:
        self._runner = runner
        self.name = name
        self._wait_s = patience(wait)
        self._value = value
        self._granted = self._latest = _Hold(runner, ttl, name)  # the last granted, and asked for
        self._inside: set[_Hold] = set()
        self._on_lost: list[Callback] = []  # for the next hold

    def acquire(self) -> Any:
        """Like `release`, this blocks or gives something to await, according to the client."""
        return self._take(scoped=False)

    def release(self) -> Any:
        return self._leave(scoped=False)

    @property
    def token(self) -> int:
        return self._meant().token

    @property
    def session(self) -> Session:
        return Session(self._runner, self._meant())

    @property
    def lost(self) -> bool:
        """True once someone else may hold the lock, though we did not release it."""
        return self._meant().lost

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Call `callback` once if this hold is lost. A `Client` calls it on another thread."""
        hold = self._meant()
        begun = hold.lost or (hasattr(hold, "id") and not hold.dropped)
        (hold.on_lost if begun else self._on_lost.append)(Callback.of(callback))

    @property
    def _holder(self) -> _Hold:
        """The hold that stands for the lock's present holder."""
        return self._granted

    def _own(self) -> _Hold | None:
        caller = Caller.nearest()
        hold: _Hold | None = caller.holds.get(self) if caller else None
        while caller and hold and hold.successor:
            hold = caller.holds[self] = hold.successor
        return hold

    def _meant(self) -> _Hold:
        return self._own() or (self._holder if self._holder.holding else self._latest)

    def _new(self, scoped: bool) -> _Hold:
        own = self._own()
        if lost_lease.get() is self._holder and not self._holder.scoped:
            own = self._holder  # its callback acts for it, whatever context that was given in
        if own and own.lost and (not own.scoped or own.caller.is_running()):
            own.drop()  # to ask again is to give up the hold that was lost
        hold = _Hold(self._runner, self._latest.ttl, self.name)
        hold.caller, hold.scoped, hold.rivals = Caller.this(), scoped, self._inside
        if own and own.caller is hold.caller:
            hold.blocks = own.blocks
        if not (own and own.caller is hold.caller and own.holding):
            hold.caller.holds[self] = hold
        self._latest = hold
        return hold

    def _begin(self, hold: _Hold) -> Steps[None]:
        holder = self._holder
        one_job = hold.scoped or holder.scoped or not isinstance(self._runner, TwistedRunner)
        if holder.holding and one_job and holder.caller.is_running():
            raise InvalidRequest(f"this thread or task already holds the lock {self.name!r}")
        give_up_at = self._runner._now() + self._wait_s
        try:
            yield from hold.open()
            permits = [self.permits] if self.permits > 1 else []
            hold.token = yield Write(["acquire", self.name, hold.joined, self._value, *permits])
            yield from self._await_turn(hold, give_up_at)
        except NotFound:
            raise self._expired() from None
        hold.granted = True
        hold.blocks += hold.scoped
        if lost_lease.get() is holder and not (hold.scoped or holder.scoped or holder.successor):
            holder.successor = hold
        self._granted = self._latest = hold
        # A Deferred's callbacks run in the context that fires it, not in the one that asked.
        for caller in (hold.caller, Caller.this()):
            caller.holds[self] = hold
        while self._on_lost:
            hold.on_lost(self._on_lost.pop(0))

    def _await_turn(self, hold: _Hold, give_up_at: float) -> Steps[None]:
        held = False
        while not (hold.lost or hold.dropped):
            if held and admit(hold, self._inside, self.permits):
                return
            left_s = give_up_at - self._runner._now()
            if left_s <= 0:
                if held or not (held := (yield from self._has_turn(hold))):
                    raise Conflict(f"the lock {self.name!r} is held by another", key=self.name)
            elif held:  # Another user of this object lost the lock, but has not let go of it.
                yield Sleep(SHARED_POLL_S)
            else:  # In an outage, the session decides when to give up.
                turn = ["turn", self.name, hold.token]
                held = yield from await_true(self._runner, hold, turn, left_s)
        raise self._expired()

    def _has_turn(self, hold: _Hold) -> Steps[bool]:
        """It does not wait."""
        holder = yield Read(["holder", self.name])
        return bool(holder and holder[0] == hold.token)

    def _expired(self) -> LockLost:
        return LockLost(f"the session ended while waiting for the lock {self.name!r}")

    def _drop(self, scoped: bool) -> _Hold | None:
        """The caller's own hold comes first. One without may let go for another."""
        own, holder = self._own(), self._holder
        if own and (own.blocks or not (scoped or own.scoped or own.released)):
            hold = own
        elif holder.holding and (own is None or holder.scoped == scoped):
            hold = holder
        else:
            return None
        hold.drop()
        hold.released, hold.blocks = True, max(0, hold.blocks - scoped)
        return hold


class Semaphore(Lock):
    """A lock that the first `permits` in its queue hold at once. Each has a token of its own."""

    def __init__(
        self, runner: LeaseOwner, name: str, permits: int, ttl: float, wait: float | None
    ) -> None:
        if type(permits) is not int or permits < 1:
            raise InvalidRequest(f"permits is a whole number from 1, not {permits!r:.40}")
        super().__init__(runner, name, ttl, wait, NO_VALUE)
        self.permits = permits

    @property
    def _holder(self) -> _Hold:
        """Of several, the one that the caller acts for, or else the oldest."""
        lost = lost_lease.get()
        if isinstance(lost, _Hold) and lost.rivals is self._inside and not lost.successor:
            return lost
        if (own := self._own()) and own.holding:
            return own
        holding = [hold for hold in self._inside.copy() if hold.holding]
        return min(holding, key=lambda hold: (hold.scoped, hold.token), default=self._granted)

    def _has_turn(self, hold: _Hold) -> Steps[bool]:
        if (yield from super()._has_turn(hold)):
            return True
        try:  # `holder` names only the first, so the others try their tokens as fences.
            yield Write(["transact", {}, [], {"fence": [self.name, hold.token]}])
        except LockLost:
            return False
        return True


class Leader(NamedTuple):
    """The holder of a lock, and the value that it shows."""

    token: int
    value: Any


class Coordination(LeaseOwner):
    """A client's methods for sessions, locks, semaphores and elections."""

    def session(self, ttl: float = 10.0, *, prefix: str = "") -> Session:
        """A session, not yet open, that outlives its client by about `ttl` seconds.

        Its documents must lie under `prefix`, which a confined certificate has to give.
        """
        return Session(self, Lease(self, ttl, prefix))

    def lock(self, name: str, ttl: float = 10.0, *, wait: float | None = None) -> Lock:
        """A lock, not yet taken. Taking it raises `Conflict` after `wait` seconds in the queue."""
        return Lock(self, name, ttl, wait, NO_VALUE)

    def semaphore(
        self, name: str, permits: int, ttl: float = 10.0, *, wait: float | None = None
    ) -> Semaphore:
        """A lock with up to `permits` holders at once. All who use it must give that number."""
        return Semaphore(self, name, permits, ttl, wait)

    def elect(
        self, name: str, value: object, ttl: float = 10.0, *, wait: float | None = None
    ) -> Lock:
        """A lock whose holder shows `value`, its address for instance, to `leader`."""
        return Lock(self, name, ttl, wait, self._codec.encode(value))

    @operation
    def leader(self, name: str) -> Steps[Leader | None]:
        """Who holds a lock now."""
        return _leader(self._codec, (yield Read(["holder", name])))

    @stream
    def leaders(self, name: str, *, _place: Any = None) -> StreamSteps[Leader | None]:
        """The holder now, and again after each change. A very brief one may be skipped."""
        if _place is None:
            holder = yield Read(["holder", name])
            yield Emit([_leader(self._codec, holder)], _place := [holder])
        while True:
            [seen] = _place
            holder = yield Read(["holder", name, seen[0] if seen else 0], patient=True)
            news = [] if holder == seen else [_leader(self._codec, holder)]
            yield Emit(news, _place := [holder])


def _leader(codec: Codec, holder: list[Any] | None) -> Leader | None:
    if holder is None:
        return None
    token, _, value = holder
    return Leader(token, None if value in (None, NO_VALUE) else codec.decode(value))
