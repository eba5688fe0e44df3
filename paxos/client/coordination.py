"""Sessions, locks and leader election, once for all three clients.

A session counts its time to live from when it *sent* its last successful renewal, less a margin
for drift, and the cluster counts from no earlier. So a holder that is running learns of a loss
before anyone else can get the lock. One that is paused cannot, which is what tokens are for.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Self

from paxos.client.documents import decode_value, encode_value
from paxos.client.operation import (
    Emit,
    Front,
    Read,
    Sleep,
    Steps,
    StreamSteps,
    Write,
    operation,
    stream,
)
from paxos.errors import (
    Conflict,
    InvalidRequest,
    LockLost,
    NotFound,
    OutcomeUnknown,
    PaxosError,
    Unavailable,
)
from paxos.limits import LONG_POLL_S

TRUSTED_SHARE = 0.95  # of a time to live: clocks may run at slightly different rates
RENEWALS_PER_TTL = 3


class _Held:
    """Use it in `with` for a `Client`, and in `async with` for the other two."""

    _front: Front

    def _begin(self) -> Steps[Self]:
        raise NotImplementedError

    def _end(self) -> Steps[None]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        if not self._front._blocks:
            raise TypeError("this client does not block: use `async with`")
        self._front._run(self._begin())
        return self

    def __exit__(self, *error: object) -> None:
        self._front._run(self._end())

    async def __aenter__(self) -> Self:
        if self._front._blocks:
            raise TypeError("this client blocks: use a plain `with`")
        await self._front._run(self._begin())
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._front._run(self._end())


class Session(_Held):
    """Renewed in the background while open. Documents saved with `session=` end with it."""

    id: int

    def __init__(self, front: Front, ttl: float, prefix: str) -> None:
        self._front = front
        self.prefix = prefix
        self.ttl = ttl
        self._state = "new"  # then "open", then "closed" or "lost"
        self._trusted_until = math.inf
        self._on_lost: list[Callable[[], object]] = []

    def open(self) -> Any:
        """Like `close`, this blocks or gives something to await, according to the client."""
        return self._front._run(self._begin())

    def close(self) -> Any:
        return self._front._run(self._end())

    @property
    def lost(self) -> bool:
        """True, for good, once the cluster may have ended the session against our will."""
        if self._state == "open" and (
            self._front._closed or self._front._now() >= self._trusted_until
        ):
            self._state = "lost"
        return self._state == "lost"

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Call `callback` once on loss. A `Client` calls it on a background thread."""
        self._on_lost.append(callback)
        self._tell()

    def _tell(self) -> None:
        while self.lost:
            try:
                callback = self._on_lost.pop(0)
            except IndexError:
                return
            callback()

    def _begin(self) -> Steps[Self]:
        if self._state != "new":
            raise InvalidRequest("a session opens only once: ask the client for another")
        sent_at = self._front._now()
        self.id = yield Write(["open_session", self.ttl, self.prefix])
        if self._front._now() - sent_at > self.ttl / RENEWALS_PER_TTL:
            # Opening waited out an election, say. Nothing depends on the session yet.
            sent_at = self._front._now()
            yield Write(["renew", self.id, self.prefix])
        self._trusted_until = sent_at + self.ttl * TRUSTED_SHARE
        self._state = "open"
        self._stop_renewing = self._front._spawn(self._keep_alive(sent_at))
        return self

    def _keep_alive(self, sent_at: float) -> Steps[None]:
        now = self._front._now
        try:
            while True:
                yield Sleep(max(0, sent_at + self.ttl / RENEWALS_PER_TTL - now()))
                if self.lost or self._state != "open":
                    return
                sent_at = now()
                yield Write(
                    ["renew", self.id, self.prefix], max(self._trusted_until - sent_at, 1e-3)
                )
                self._trusted_until = sent_at + self.ttl * TRUSTED_SHARE
        except PaxosError:
            pass
        finally:
            if self._state == "open":
                self._state = "lost"
            self._tell()

    def _end(self) -> Steps[None]:
        if self._state in ("new", "closed"):
            return
        if not self.lost:
            self._state = "closed"
            self._stop_renewing()
        with suppress(Unavailable, OutcomeUnknown):  # unrenewed, it ends anyway
            yield Write(["close_session", self.id, self.prefix])


class Lock(_Held):
    """A fair lock. `token` rises from holder to holder; `fence=lock` makes a write depend on it."""

    token: int
    session: Session

    def __init__(
        self, front: Front, name: str, ttl: float, wait: float | None, value: bytes
    ) -> None:
        if wait is not None and not (isinstance(wait, int | float) and wait >= 0):
            raise InvalidRequest(f"wait is a number of seconds or None, not {wait!r}")
        self._front = front
        self.name = name
        self.session = Session(front, ttl, name)
        self._wait_s = math.inf if wait is None else wait
        self._value = value

    def acquire(self) -> Any:
        """Like `release`, this blocks or gives something to await, according to the client."""
        return self._front._run(self._begin())

    def release(self) -> Any:
        return self._front._run(self._end())

    @property
    def lost(self) -> bool:
        """True once someone else may hold the lock, though we did not release it."""
        return self.session.lost

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Call `callback` once if this hold is lost. A `Client` calls it on another thread."""
        self.session.on_lost(callback)

    def _begin(self) -> Steps[Self]:
        if self.session._state != "new":
            if self.session._state == "open" and not self.lost:
                raise InvalidRequest(f"this object already holds the lock {self.name!r}")
            self.session = Session(self._front, self.session.ttl, self.name)
        give_up_at = self._front._now() + self._wait_s
        try:
            yield from self.session._begin()
            joined = [self.session.id, self.session.prefix]
            self.token = yield Write(["acquire", self.name, joined, self._value])
            yield from self._await_turn(give_up_at)
        except GeneratorExit:
            raise
        except BaseException as error:  # a cancelled waiter must not keep its place either
            yield from self._end()
            if isinstance(error, NotFound):
                raise self._expired() from None
            raise
        return self

    def _await_turn(self, give_up_at: float) -> Steps[None]:
        turn = ["turn", self.name, self.token]
        held = False
        while not held and not self.lost:
            left_s = give_up_at - self._front._now()
            if left_s <= 0:
                holder = yield Read(["holder", self.name])
                if not (held := bool(holder) and holder[0] == self.token):
                    raise Conflict(f"the lock {self.name!r} is held by another", key=self.name)
            else:
                patient = left_s > self._front.timeout + LONG_POLL_S
                with suppress(Unavailable):  # the session decides when to give up
                    held = yield Read(turn, patient=patient, timeout_s=None if patient else left_s)
        if self.lost:
            raise self._expired()

    def _expired(self) -> LockLost:
        return LockLost(f"the session ended while waiting for the lock {self.name!r}")

    def _end(self) -> Steps[None]:
        return self.session._end()


class Leader(NamedTuple):
    token: int
    value: Any


class Coordination(Front):
    def session(self, ttl: float = 10.0, *, prefix: str = "") -> Session:
        """A session, not yet open, that outlives its client by about `ttl` seconds.

        Its documents must lie under `prefix`, which a confined certificate has to give.
        """
        return Session(self, ttl, prefix)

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
    def leaders(self, name: str) -> StreamSteps[Leader | None]:
        """The holder now, and again after each change. A very brief one may be skipped."""
        holder = yield Read(["holder", name])
        while True:
            yield Emit([_leader(holder)])
            seen = holder
            while holder == seen:
                holder = yield Read(["holder", name, seen[0] if seen else 0], patient=True)


def _leader(holder: list[Any] | None) -> Leader | None:
    if holder is None:
        return None
    token, _, value = holder
    return Leader(token, None if value is None else decode_value(value))
