"""Sessions, locks and leader election, once for all three clients."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Self, TypeVar

from paxos.client.caller import Caller
from paxos.client.exits import after_block, watched_exit
from paxos.client.operation import (
    BlockingRunner,
    Emit,
    Read,
    Sleep,
    Steps,
    StreamSteps,
    TwistedRunner,
    Write,
    operation,
)
from paxos.client.renewal import Callback, Lease, LeaseOwner, lost_lease
from paxos.client.stored import decode_value, encode_value
from paxos.client.stream import stream
from paxos.errors import Conflict, InvalidRequest, LockLost, NotFound, PaxosError, Unavailable
from paxos.limits import LONG_POLL_S

SHARED_POLL_S = 0.01

L = TypeVar("L", bound=Lease)


class _Held(Generic[L]):
    """A session or a lock. Use it in `with` for a `Client`, and otherwise in `async with`.

    Below, `scoped` says that the call comes from such a block.
    """

    _runner: LeaseOwner

    def _new(self, scoped: bool) -> L:
        raise NotImplementedError

    def _begin(self, lease: L) -> Steps[None]:
        raise NotImplementedError

    def _drop(self, scoped: bool) -> L | None:
        """Drop the lease that the caller means, if any, and return it."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        if not isinstance(self._runner, BlockingRunner):
            raise TypeError("this client does not block: use `async with`")
        return self._take(scoped=True)  # type: ignore[no-any-return]

    @watched_exit
    def __exit__(self, *error: object) -> None:
        self._leave(scoped=True)

    async def __aenter__(self) -> Self:
        if isinstance(self._runner, BlockingRunner):
            raise TypeError("this client blocks: use a plain `with`")
        return await self._take(scoped=True)  # type: ignore[no-any-return]

    async def __aexit__(self, *error: object) -> None:
        await self._leave(scoped=True)

    def _take(self, scoped: bool) -> Any:
        lease = self._new(scoped)
        if scoped:
            lease.guard = after_block(self, lease.drop)
        try:
            return self._runner._run(self._taking(lease))
        except BaseException:  # a signal can strike between the steps, or after the last
            lease.drop()
            raise

    def _taking(self, lease: L) -> Steps[Self]:
        try:
            yield from self._begin(lease)
        except GeneratorExit:
            lease.drop()
            raise
        except BaseException:
            with suppress(PaxosError):
                yield from lease.end(briefly=True)
            raise
        return self

    def _leave(self, scoped: bool) -> Any:
        try:
            lease = self._drop(scoped)
        except BaseException:  # from a signal, which must not leave it held
            self._drop(scoped)
            raise
        return self._runner._run(_leaving(lease))


def _leaving(lease: Lease | None) -> Steps[None]:
    if lease is not None:
        yield from lease.end()


class Session(_Held[Lease]):
    """Renewed in the background while open. Documents saved with `session=` end with it."""

    def __init__(self, runner: LeaseOwner, lease: Lease) -> None:
        self._runner = runner
        self.prefix = lease.prefix
        self.ttl = lease.ttl
        self._lease = lease
        self._opened = lease.state != "new"
        self._openers: set[Lease] = set()
        self._on_lost: list[Callback] = []  # given before it opened

    @property
    def id(self) -> int:
        return self._lease.id

    def open(self) -> Any:
        """Like `close`, this blocks or gives something to await, according to the client."""
        return self._take(scoped=False)

    def close(self) -> Any:
        return self._leave(scoped=False)

    @property
    def lost(self) -> bool:
        """True, for good, once the cluster may have ended the session against our will."""
        return self._lease.lost

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Call `callback` once on loss. A `Client` calls it on a background thread."""
        (self._lease.on_lost if self._opened else self._on_lost.append)(Callback.of(callback))

    def _new(self, scoped: bool) -> Lease:
        return Lease(self._runner, self.ttl, self.prefix)

    def _begin(self, lease: Lease) -> Steps[None]:
        if self._opened or not _admit(lease, self._openers):
            raise InvalidRequest("a session opens only once: ask the client for another")
        self._lease = lease
        yield from lease.open()
        self._opened = True
        while self._on_lost:
            lease.on_lost(self._on_lost.pop(0))

    def _drop(self, scoped: bool) -> Lease:
        self._lease.drop()
        return self._lease


def _admit(lease: L, inside: set[L]) -> bool:
    """Add `lease` if no live one is inside. A mutex could be left held by a signal or a fork."""
    inside.add(lease)
    for other in inside - {lease}:
        if not (other.dropped or other.inherited):
            inside.discard(lease)
            return False
        inside.discard(other)
    return True


class _Hold(Lease):
    """One request for a lock. Each has its own session, and its own place in the queue."""

    token: int
    caller: Caller
    scoped = False
    granted = False
    released = False
    successor: "_Hold | None" = None  # the turn that its `on_lost` took in its place
    blocks = 0  # how many `with` blocks on this lock its caller is in

    @property
    def holding(self) -> bool:
        return self.granted and not (self.dropped or self.inherited)


class Lock(_Held[_Hold]):
    """A fair lock. `token` rises from holder to holder; `fence=lock` makes a write depend on it.

    Threads or tasks that share the object take turns. To each, `token` and `lost` tell of its own
    latest turn, and to one that has had none, of the present holder's.
    """

    def __init__(
        self, runner: LeaseOwner, name: str, ttl: float, wait: float | None, value: bytes
    ) -> None:
        if wait is not None and not (isinstance(wait, int | float) and wait >= 0):
            raise InvalidRequest(f"wait is a number of seconds or None, not {wait!r}")
        self._runner = runner
        self.name = name
        self._wait_s = math.inf if wait is None else wait
        self._value = value
        self._holder = self._latest = _Hold(runner, ttl, name)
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
        hold.caller, hold.scoped = Caller.this(), scoped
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
            hold.token = yield Write(["acquire", self.name, [hold.id, self.name], self._value])
            yield from self._await_turn(hold, give_up_at)
        except NotFound:
            raise self._expired() from None
        hold.granted = True
        hold.blocks += hold.scoped
        if lost_lease.get() is holder and not (hold.scoped or holder.scoped or holder.successor):
            holder.successor = hold
        self._holder = self._latest = hold
        # A Deferred's callbacks run in the context that fires it, not in the one that asked.
        for caller in (hold.caller, Caller.this()):
            caller.holds[self] = hold
        while self._on_lost:
            hold.on_lost(self._on_lost.pop(0))

    def _await_turn(self, hold: _Hold, give_up_at: float) -> Steps[None]:
        turn = ["turn", self.name, hold.token]
        held = False
        while not (hold.lost or hold.dropped):
            if held and _admit(hold, self._inside):
                return
            left_s = give_up_at - self._runner._now()
            if left_s <= 0:
                holder = None if held else (yield Read(["holder", self.name]))
                if not (held := bool(holder and holder[0] == hold.token)):
                    raise Conflict(f"the lock {self.name!r} is held by another", key=self.name)
            elif held:  # Another user of this object lost the lock, but has not let go of it.
                yield Sleep(SHARED_POLL_S)
            else:
                patient = left_s > self._runner.timeout + LONG_POLL_S
                with suppress(Unavailable):  # the session decides when to give up
                    held = yield Read(turn, patient=patient, timeout_s=None if patient else left_s)
        raise self._expired()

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


class Leader(NamedTuple):
    """The holder of a lock, and the value that it shows."""

    token: int
    value: Any


class Coordination(LeaseOwner):
    """A client's methods for sessions, locks and elections."""

    def session(self, ttl: float = 10.0, *, prefix: str = "") -> Session:
        """A session, not yet open, that outlives its client by about `ttl` seconds.

        Its documents must lie under `prefix`, which a confined certificate has to give.
        """
        return Session(self, Lease(self, ttl, prefix))

    def lock(self, name: str, ttl: float = 10.0, *, wait: float | None = None) -> Lock:
        """A lock, not yet taken. Taking it raises `Conflict` after `wait` seconds in the queue."""
        return self.elect(name, None, ttl, wait=wait)

    def elect(
        self, name: str, value: object, ttl: float = 10.0, *, wait: float | None = None
    ) -> Lock:
        """A lock whose holder shows `value`, its address for instance, to `leader`."""
        return Lock(self, name, ttl, wait, encode_value(value))

    @operation
    def leader(self, name: str) -> Steps[Leader | None]:
        """Who holds a lock now."""
        return _leader((yield Read(["holder", name])))

    @stream
    def leaders(self, name: str, *, _place: Any = None) -> StreamSteps[Leader | None]:
        """The holder now, and again after each change. A very brief one may be skipped."""
        if _place is None:
            holder = yield Read(["holder", name])
            yield Emit([_leader(holder)], _place := [holder])
        while True:
            [seen] = _place
            holder = yield Read(["holder", name, seen[0] if seen else 0], patient=True)
            yield Emit([] if holder == seen else [_leader(holder)], _place := [holder])


def _leader(holder: list[Any] | None) -> Leader | None:
    if holder is None:
        return None
    token, _, value = holder
    return Leader(token, None if value is None else decode_value(value))
