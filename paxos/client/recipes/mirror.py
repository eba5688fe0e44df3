"""A live local copy of the documents under a prefix.

Two tasks keep it. One waits for changes. A node holds that request for seconds, so silence says
little. The other task therefore asks for the latest revision at short intervals. Once the copy has
reached that revision, it is at least as new as the cluster was when the question was *sent*.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from paxos.client.coordination import patience
from paxos.client.held import HeldOnce, admit
from paxos.client.operation import BlockingRunner, Flag, Read, Sleep, Steps
from paxos.client.options import given
from paxos.client.recipes.contents import Changes, Contents
from paxos.client.recipes.keeper import Keeper, note
from paxos.client.renewal import Callback, LeaseOwner
from paxos.errors import Compacted, InvalidRequest, Unavailable

CONFIRM_S = 0.5


class Mirror(HeldOnce[Keeper], Contents):
    """A read-only mapping of full keys to values. Reading it never waits for the cluster."""

    def __init__(self, runner: LeaseOwner, prefix: str, selector: str | None) -> None:
        HeldOnce.__init__(self, runner)
        Contents.__init__(self, runner._codec.decode)
        self.prefix = prefix
        self._options = given(selector=selector)
        self._revision = 0
        self._confirmed_at = -math.inf
        self._progress = Flag()  # set, and replaced, when either of those two moves
        self._on_change: list[Callback] = []

    def __repr__(self) -> str:
        return f"<Mirror of {self.prefix!r}: {self._size} keys at revision {self._revision}>"

    @property
    def revision(self) -> int:
        """It shows every change up to this one."""
        self._before_reading()
        return self._revision

    @property
    def staleness(self) -> float:
        """It shows every write that was acknowledged more than this many seconds ago."""
        self._before_reading()
        confirmed_at = self._confirmed_at
        return self._runner._now() - confirmed_at

    def on_change(self, callback: Callable[[set[str]], object]) -> None:
        """Call `callback(keys)` after each later change. A `Client` calls it on another thread."""
        self._on_change.append(Callback.of(callback, "on_change"))

    def wait_for(self, revision: int, *, wait: float | None = None) -> Any:
        """Until it shows the write that returned `revision`. This blocks or is to be awaited.

        Raises `Unavailable` after `wait` seconds, which is the client's time-out by default.
        """
        if type(revision) is not int:
            raise InvalidRequest(f"wait_for takes a revision, not {revision!r:.40}")
        wait_s = self._runner.timeout if wait is None else patience(wait)
        self._before_reading()
        return self._runner._run(self._await(lambda: self._revision >= revision, wait_s))

    def _await(self, condition: Callable[[], bool], wait_s: float) -> Steps[None]:
        give_up_at = self._runner._now() + wait_s
        progress = self._progress
        if not condition():
            self._tenure.wake()  # A write to another prefix would not end the long poll.
        while not condition():
            self._tenure.require_active()
            if (left_s := give_up_at - self._runner._now()) <= 0:
                raise Unavailable(f"{self!r} did not catch up in {wait_s:g} s")
            yield Sleep(min(left_s, CONFIRM_S), progress)
            progress = self._progress

    def _before_reading(self) -> None:
        self._require_opened()
        if self._tenure.inherited and not self._tenure.dropped:
            self._resume_in_child()

    def _resume_in_child(self) -> None:
        """Threads do not survive a fork, and a copy that had silently stopped would mislead."""
        runner, began_at = self._runner, self._runner._now()
        if not isinstance(runner, BlockingRunner):
            self._tenure.require_active()
        if admit(keeper := Keeper(runner), self._openers):
            self._tenure, self._progress = keeper, Flag()
            self._prepare()
            self._start()
        with suppress(Unavailable, InvalidRequest):  # `staleness` tells the rest
            runner._run(self._await(lambda: self._confirmed_at >= began_at, runner.timeout))

    def _new(self, scoped: bool) -> Keeper:
        return Keeper(self._runner)

    def _open(self, keeper: Keeper) -> Steps[None]:
        self._prepare()
        yield from self._load()
        keeper.require_active()
        self._start()

    def _prepare(self) -> None:
        self._changing = threading.Lock()  # between the two tasks
        self._loading = False

    def _start(self) -> None:
        self._tenure.repeat(lambda: self._advance(wait=True), 0, f"follow {self.prefix!r}")
        self._tenure.repeat(self._confirm, CONFIRM_S, f"confirm the mirror of {self.prefix!r}")

    def _confirm(self) -> Steps[None]:
        sent_at, known = self._runner._now(), self._revision
        latest, _ = yield Read(("watch", self.prefix, None))
        if latest < known:  # A new cluster has taken the place of the old.
            yield from self._reload(known)
            return
        while self._revision < latest and self._tenure.active:
            yield from self._advance(wait=False)
        with self._changing:
            self._note_confirmed(latest, sent_at)

    def _advance(self, wait: bool) -> Steps[None]:
        """Fetch changes as far as the end of a revision, and show them all at once."""
        after = self._revision
        place: Any = after
        options = self._options if wait else self._options | {"wait": False}
        changes: Changes = {}
        try:
            while True:
                poll = Read(("watch", self.prefix, place, options), patient=wait)
                poll.until = self._tenure.stopped
                place, rows = yield poll
                changes.update((row[0], row[1]) for row in rows)
                if isinstance(place, int):
                    break
        except Compacted:
            yield from self._reload(after)
            return
        with self._changing:
            if after <= self._revision < place:  # The other task may have been quicker.
                self._show(place, changes)

    def _reload(self, stuck_at: int) -> Steps[None]:
        if self._loading:
            yield self._tenure.pause()
        elif self._revision == stuck_at:
            note("The mirror of %r cannot go on, so it lists anew", self.prefix)
            yield from self._load()

    def _load(self) -> Steps[None]:
        """The old contents stay until the new are complete."""
        sent_at, known = self._runner._now(), self._revision
        options: dict[str, object] = dict(self._options)
        listed: Changes = {}
        self._loading = True
        try:
            while True:
                at, rows, start = yield Read(("list", self.prefix, options))
                listed.update((row[0], row[1]) for row in rows)
                if start is None:
                    break
                options = options | {"at": at, "start": start, "more": True}
            with self._changing:
                if not known <= at < self._revision:  # else the other task has gone further
                    self._show(at, dict.fromkeys(self._encoded) | listed)
                self._note_confirmed(at, sent_at)
        finally:
            self._loading = False

    def _show(self, revision: int, changes: Changes) -> None:
        if not self._tenure.active:
            return
        different = self._change(changes)
        self._revision = revision
        self._announce()
        if different and self._opened:
            for callback in self._on_change.copy():
                callback.run(self._runner, set(different))

    def _note_confirmed(self, latest: int, sent_at: float) -> None:
        if self._revision >= latest:
            self._confirmed_at = max(self._confirmed_at, sent_at)
            self._announce()

    def _announce(self) -> None:
        progress, self._progress = self._progress, Flag()
        progress.set()
