from typing import Any

from paxos import limits
from paxos.documents.history import History
from paxos.documents.news import LOGS, News
from paxos.documents.page import Page
from paxos.documents.ranges import NO_OPTIONS, Options
from paxos.documents.versions import Versions
from paxos.errors import Compacted
from paxos.machine.base import NotYet
from paxos.machine.encoding import packer, unpack
from paxos.machine.keys import numbered
from paxos.storage.state import State


class Logs:
    """Named append-only logs. Positions start at 1, have no gaps, and are never used twice."""

    def __init__(self, state: State, versions: Versions, history: History, news: News) -> None:
        self._news = news
        self._bounds = state.table("logs")  # name -> [first position kept, next position]
        self._records = state.table("records")  # name + position -> value
        self._versions = versions
        self._history = history
        self._pack = packer()

    def append(self, name: str, values: list[bytes]) -> int:
        first, end = self._span(name)
        for position, value in enumerate(values, end):
            self._records.put(numbered(name, position), value)
        self._bounds.put(name.encode(), self._pack((first, end + len(values))))
        self._versions.next_revision()
        self._news.tell(LOGS, name.encode())
        return end

    def trim(self, name: str, before: int) -> int:
        """Take one bounded step toward `before`, and return the first position still kept."""
        first, end = self._span(name)
        kept = max(first, min(before, end, first + limits.TRIM_STEP_VERSIONS))
        if kept > first:
            for position in range(first, kept):
                self._records.delete(numbered(name, position))
            self._bounds.put(name.encode(), self._pack((kept, end)))
            self._news.tell(LOGS, name.encode())
        return kept

    def records(self, name: str, start: int | None, options: Options = NO_OPTIONS) -> list[Any]:
        first, end = self._span(name)
        if options.get("seen", self._history.floor) < self._history.floor:
            message = f"the cluster was restored from a backup, so positions in {name!r} may differ"
            raise Compacted(message, oldest=first)
        start = start or first
        if start < first:
            message = f"the log {name!r} was trimmed past position {start}; the oldest is {first}"
            raise Compacted(message, oldest=first)
        page = Page()
        values: list[bytes] = []
        answer = [self._versions.revision, start, values, end]
        if start < end:
            for _, value in self._records.scan(numbered(name, start), numbered(name, end)):
                values.append(value)
                page.decoded(len(value))
                if page.full:
                    break
        elif options.get("wait"):
            raise NotYet(answer)
        return answer

    def _span(self, name: str) -> list[int]:
        stored = self._bounds.get(name.encode())
        return unpack(stored) if stored else [1, 1]
