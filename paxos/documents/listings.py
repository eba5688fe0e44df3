"""Listing and counting a range, a page at a time, all as of one revision."""

from collections.abc import Iterator
from typing import Any

from msgpack import unpackb

from paxos import limits
from paxos.documents import selectors
from paxos.documents.candidates import Candidates
from paxos.documents.hidden import Hidden
from paxos.documents.history import History
from paxos.documents.page import Page
from paxos.documents.past import Past
from paxos.documents.ranges import NO_OPTIONS, Options, Range, range_of
from paxos.documents.recent import Recent
from paxos.documents.row import LABELS, REVISION, VALUE, VERSION, Row
from paxos.documents.versions import Versions
from paxos.errors import Unavailable
from paxos.storage.state import State

_COUNTED_PER_ITEM = 16  # Counting a key without its row costs this much less than returning one.


class Listings:
    def __init__(
        self,
        state: State,
        versions: Versions,
        past: Past,
        history: History,
        hidden: Hidden,
        candidates: Candidates,
        recent: Recent,
    ) -> None:
        self._heads = state.table("heads")
        self._versions, self._past, self._history = versions, past, history
        self._hidden, self._candidates, self._recent = hidden, candidates, recent

    def listing(self, prefix: str, options: Options = NO_OPTIONS) -> list[Any]:
        at, page = self._revision(options), Page()
        limit, reverse = options.get("limit", limits.PAGE_ITEMS), options.get("reverse", False)
        keys_only, dated = options.get("keys_only"), options.get("dated", False)
        found: list[Row] = []
        for key, row in self._matches(at, range_of(prefix, options), options, page, reverse):
            if row is None or len(found) == limit:
                return [at, found, f"{key.decode()}\0" if reverse else key.decode()]
            if keys_only:
                row[VALUE] = None
            found.append([key.decode(), *self._versions.document(row, page, dated)])
        return [at, found, None]

    def count(self, prefix: str, options: Options = NO_OPTIONS) -> list[Any]:
        at, keys = self._revision(options), range_of(prefix, options)
        if not options.get("selector") and (quick := self._count_keys(at, keys)):
            return quick
        count = 0
        for key, row in self._matches(at, keys, options, Page(), reverse=False):
            if row is None:
                return [at, count, key.decode()]
            count += 1
        return [at, count, None]

    def _revision(self, options: Options) -> int:
        at: int | None = options.get("at")
        if at is None or not options.get("more", bool(options.get("start"))):
            return self._past.kept(at)
        if at > self._versions.revision:
            raise Unavailable(f"this replica has not reached revision {at}, which is being listed")
        # Writes to other keys should not end a long listing. It can go on past the kept history
        # as long as no key has vanished without trace, and each version that it needs is there.
        return at

    def _matches(
        self, at: int, keys: Range, options: Options, page: Page, reverse: bool
    ) -> Iterator[tuple[bytes, Row | None]]:
        """Each document in turn. Once the page is full, the next key to look at, with no row."""
        selector, full = selectors.parse(options.get("selector", "")), False
        for key, row in self._candidates.since(at, keys, selector, page, reverse):
            if full:
                yield key, None
            if row and row[REVISION] > at:
                row = self._past.as_of(row, at, page, whole=True)
            if row and row[VERSION] and selector.matches(row[LABELS]):
                yield key, row
            full = page.full

    def _count_keys(self, at: int, keys: Range) -> list[Any] | None:
        """Count the present keys without their rows, then undo the few changes since `at`."""
        hidden, history = self._hidden, self._history
        if hidden.sweeps or history.unburied or at < max(hidden.last_revision, history.compacted):
            return None
        count, following = self._heads.count(*keys, limits.PAGE_ITEMS * _COUNTED_PER_ITEM)
        counted, page = Range(keys.start, following or keys.end), Page()
        if at < self._versions.revision:
            for _, _, key, stored in self._recent.changes(at, counted, page):
                if page.full:
                    return None
                if key and counted.holds(key):
                    page.decoded(len(stored))
                    version = unpackb(stored)[VERSION]
                    count += (version == 0) - (version == 1)
        return [at, count, following and following.decode()]
