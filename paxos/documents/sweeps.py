"""Deleting any number of documents at one revision. `hidden` says how a large deletion works."""

from itertools import islice
from typing import Any

from paxos import limits
from paxos.documents.hidden import Hidden
from paxos.documents.history import History
from paxos.documents.moment import Moment
from paxos.documents.news import SWEPT, News
from paxos.documents.ranges import Range, range_of
from paxos.documents.row import VERSION
from paxos.documents.versions import Versions
from paxos.errors import InvalidRequest, NotFound
from paxos.machine.base import NotYet
from paxos.machine.encoding import ordinal, packer, unpack
from paxos.storage.state import State


class Sweeps:
    def __init__(
        self,
        state: State,
        versions: Versions,
        history: History,
        hidden: Hidden,
        moment: Moment,
        news: News,
    ) -> None:
        self._heads = state.table("heads")
        self._swept = state.table("swept")  # id -> [start, end, count]
        self._versions, self._hidden, self._news = versions, hidden, news
        self._history, self._moment = history, moment
        self.step_keys = state.tuning.bulk_keys
        self._pack = packer()

    def require_room(self, more: int = 1) -> None:
        if len(self._hidden.ranges) + more > limits.MAX_SWEEPS:
            raise InvalidRequest(
                f"{limits.MAX_SWEEPS} large deletions are still being cleared; wait for one to end"
            )

    def few(self, keys: Range) -> list[bytes] | None:
        """The documents in a range, or None if there may be too many for one command."""
        rows = list(islice(self._heads.scan(*keys), self.step_keys + 1))
        if len(rows) > self.step_keys:
            return None
        return [key for key, stored in rows if self._versions.seen(key, stored)[VERSION]]

    def begin(self, keys: Range, session: int = 0) -> int:
        """Delete a range, or a session's part of it, at the current revision. Returns an id."""
        # It ends at the last key, or it might never catch up with a program that adds more.
        last, _ = next(self._heads.scan(*keys, reverse=True), (keys.start, None))
        revision, date_ms = self._versions.revision, self._moment.date_ms
        sweep = self._hidden.begin(revision, date_ms, keys.start, last + b"\0", session)
        self._versions.announce(sweep)
        return sweep.id

    def step(self) -> None:
        if not (sweep := self._hidden.next_in_turn()):
            return
        enough = self._history.work + self.step_keys
        for count, (key, stored) in enumerate(self._heads.scan(sweep.at, sweep.end)):
            if count == self.step_keys or self._history.work >= enough:
                sweep.at = key
                return
            self._versions.clear(key, stored)
        self._hidden.end(sweep)
        self._swept.put(ordinal(sweep.id), self._pack((sweep.start, sweep.end, sweep.count)))
        if sweep.id > limits.MAX_SWEEPS_REMEMBERED:
            self._swept.delete(ordinal(sweep.id - limits.MAX_SWEEPS_REMEMBERED))
        self._news.tell(SWEPT, ordinal(sweep.id))

    def swept(self, prefix: str, sweep_id: int) -> Any:
        keys = range_of(prefix)
        for sweep in self._hidden.sweeps:
            if sweep.id == sweep_id and keys.covers(sweep.start, sweep.end):
                raise NotYet(None)
        if stored := self._swept.get(ordinal(sweep_id)):
            start, end, count = unpack(stored)
            if keys.covers(start, end):
                return count
        raise NotFound(f"there is no record of the deletion {sweep_id} under {prefix!r}")

    def beyond(self, keys: Range) -> Range:
        """The part of a range that lies past every sweep which reaches into it."""
        ends = [each.end for each in self._hidden.sweeps if keys.holds(each.end)]
        return Range(max(ends, default=keys.end), keys.end)
