"""Watches: one page of changes at a time, and the streams that a program iterates."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, ParamSpec, Self, overload

from paxos.client.edits import LONGEST_PAUSE_S
from paxos.client.operation import (
    NEVER,
    AsyncioRunner,
    BlockingRunner,
    Emit,
    Flag,
    Read,
    Runner,
    Sleep,
    Steps,
    StreamSteps,
    TwistedRunner,
)
from paxos.client.options import given
from paxos.client.stored import Document
from paxos.client.stream import AsyncStream, BlockingStream, Stream, stream
from paxos.errors import InvalidRequest, Unavailable
from paxos.limits import LONG_POLL_S

P = ParamSpec("P")


class Place(NamedTuple):
    """How far a watch has come. `Place(revision)` is just after that revision."""

    cursor: Any  # A revision, or within a long one, a list that only a node understands.
    held: tuple[Any, ...] = ()  # A change that may or may not be the last of its revision.

    @property
    def revision(self) -> int:
        """Every change up to this revision has been given."""
        revision: int = self.cursor if isinstance(self.cursor, int) else self.cursor[0]
        return revision


def watch_page(
    runner: Runner,
    prefix: str,
    place: Place,
    *,
    selector: str | None = None,
    exact: bool = False,
    wait_s: float = math.inf,
    until: Flag = NEVER,
) -> Steps[tuple[list[Document], Place]]:
    """One request: the next changes, perhaps none, and the place after them.

    A node holds it for a few seconds if nothing has changed, or answers at once if `wait_s` is 0.
    It raises Unavailable in an outage, after `wait_s`, or in a `Client` once `until` is set.
    """
    options = given(
        selector=selector, exact=exact or None, dated=True, wait=None if wait_s else False
    )
    patient = wait_s > runner.timeout + LONG_POLL_S
    ask = Read(("watch", prefix, place.cursor, options), "current", patient)
    ask.timeout_s, ask.until = None if patient else wait_s or None, until
    cursor, rows = yield ask
    rows, place = [*place.held, *rows], Place(cursor)
    changes = [runner._codec.document(*row) for row in rows]
    for change, following in pairwise(changes):
        if change.revision == following.revision:
            change.ends_revision = False
    if changes and changes[-1].revision > place.revision:
        return changes[:-1], Place(cursor, (rows[-1],))
    return changes, place


def pause(runner: Runner, outage: Unavailable, most_s: float = math.inf) -> Steps[None]:
    """Before a long poll is tried again. It can outlast any outage, since it knows its place."""
    if runner._closed:
        raise outage
    yield Sleep(max(0, min(most_s, runner.random.uniform(0, 2 * LONGEST_PAUSE_S))))


class _Watching(Stream[Document]):
    """What a watch adds to a stream. Its steps end at a time-out, and are begun again."""

    _place: Place | None
    _resumes = True
    _closed_at: int | None = None

    @property
    def revision(self) -> int | None:
        """It has given every change up to here, so this is the `after` for a later watch.

        It moves on even if nothing under the prefix changes. It is None until the watch starts.
        """
        if self._closing.is_set:
            return self._closed_at
        place = self._place
        for waiting in self._in_hand():
            return waiting.revision - 1
        return place.revision if place else None

    def close(self) -> None:
        """End the watch. Whoever is waiting for a change sees the iteration end."""
        self._closed_at = self.revision
        super().close()


class Watch(_Watching, BlockingStream[Document]):
    """An iterator of changes. In `with`, it starts on entry. Any thread may close it."""

    def __enter__(self) -> Self:
        if self._place is None:
            self._runner._run(self._turn_page())
        return self


class AsyncWatch(_Watching, AsyncStream[Document]):
    """Changes, for `async for`. In `async with`, it starts on entry."""

    async def __aenter__(self) -> Self:
        if self._place is None:
            await self._runner._run(self._await_page())
        return self


class _watch(stream[P, Document]):
    """A method that returns a `Watch` or an `AsyncWatch`, according to its client."""

    kinds = Watch, AsyncWatch

    @overload
    def __get__(self, runner: None, _: type) -> Self: ...
    @overload
    def __get__(self, runner: BlockingRunner, _: type) -> Callable[P, Watch]: ...
    @overload
    def __get__(
        self, runner: AsyncioRunner | TwistedRunner, _: type
    ) -> Callable[P, AsyncWatch]: ...
    def __get__(self, runner: Any, _: type) -> Any:
        return self._bound(runner)


class Watches(Runner):
    """A client's method for following changes."""

    @_watch
    def watch(
        self,
        prefix: str = "",
        *,
        after: int | None = None,
        selector: str | None = None,
        exact: bool = False,
        timeout: float | None = None,
        _place: Place | None = None,
    ) -> StreamSteps[Document]:
        """Every change after a revision, in order. `exact` watches just one key.

        With `timeout`, the iteration ends once it has waited that many seconds for a change, and
        can be begun again. A change's `ends_revision` is false until the last of a transaction.
        """
        quiet_s = math.inf if timeout is None else timeout
        if isinstance(quiet_s, bool) or not (isinstance(quiet_s, int | float) and quiet_s >= 0):
            raise InvalidRequest(f"timeout is a number of seconds or None, not {timeout!r}")
        if after is not None and (type(after) is not int or after < 0):
            raise InvalidRequest(f"after takes a revision, not {after!r:.40}")
        if (place := _place) is None:
            # Unlike the polls, this fails for want of a cluster, so a wrong address shows.
            latest, _ = yield Read(("watch", prefix, None, given(selector=selector, exact=exact)))
            yield Emit([], place := Place(latest if after is None else after))
        deadline = self._now() + quiet_s
        while True:
            # Once time is up a node is asked once more, so that an outage is not taken for quiet.
            wait_s = max(0, deadline - self._now())
            try:
                changes, place = yield from watch_page(
                    self, prefix, place, selector=selector, exact=exact, wait_s=wait_s
                )
            except Unavailable as outage:
                if not wait_s:
                    raise
                yield from pause(self, outage, deadline - self._now())
                continue
            yield Emit(changes, place)
            if changes:
                deadline = self._now() + quiet_s
            elif not wait_s and isinstance(place.cursor, int):
                return
