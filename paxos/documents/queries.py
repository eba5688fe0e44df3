from collections.abc import Iterator
from typing import Any

from paxos import limits
from paxos.documents import selectors
from paxos.documents.history import History
from paxos.documents.labels import LabelIndex
from paxos.documents.page import Page
from paxos.documents.row import LABELS, OLD_LABELS, REVISION, VALUE, Row
from paxos.documents.versions import Versions, decode
from paxos.errors import InvalidRequest, NotFound, Unavailable
from paxos.machine.base import NotYet

Options = dict[str, Any]
NO_OPTIONS: Options = {}


class Queries:
    """Reads documents: now, in the past, and as they change. Long answers come in pages."""

    def __init__(self, versions: Versions, history: History, index: LabelIndex) -> None:
        self._versions = versions
        self._document = versions.document
        self._history = history
        self._index = index

    def read(self, name: str, at: int | None = None) -> Row:
        key = name.encode()
        if at is None:
            row = self._versions.latest(key)
        # A version can outlive the history around it, and a merge needs no more than that.
        elif not (row := self._versions.exactly(key, at, Page())):
            row = self._versions.as_of(self._versions.latest(key), self._kept(at), Page())
        if row is None or row[VALUE] is None:
            when = "" if at is None else f" at revision {at}"
            raise NotFound(f"no document {name!r}{when}", key=name)
        return self._document(row)

    def read_many(self, names: list[str], at: int | None = None) -> list[Any]:
        at = self._kept(at)
        page = Page()
        found: list[Row | None] = []
        for name in names:
            if page.full:
                break
            row = self._versions.as_of(self._versions.latest(name.encode(), page), at, page)
            found.append(self._document(row, page) if row and row[VALUE] else None)
        return [at, found]

    def listing(self, prefix: str, options: Options = NO_OPTIONS) -> list[Any]:
        selector = selectors.parse(options.get("selector", ""))
        indexed = [each for each in selector.requirements if not each.negated]
        at, start = options.get("at"), options.get("start", "").encode()
        if start and at is not None and at > self._versions.revision:
            raise Unavailable(f"this replica has not reached revision {at}, which is being listed")
        # Writes to other keys should not end a long listing. It can go on past the kept history
        # as long as no key has vanished without trace, and each version that it needs is there.
        if not start or at is None or indexed or at < self._history.forgotten:
            at = self._kept(at)
        page, limit = Page(), options.get("limit", limits.PAGE_ITEMS)
        candidates: Iterator[tuple[bytes, int, bytes | None]]
        if indexed:
            search = self._index.search(indexed, prefix.encode(), start, at)
            head = self._versions.head
            candidates = (
                (key, work, head(key) if likely else None) for key, work, likely in search
            )
        else:
            candidates = (
                (key, 0, row) for key, row in self._versions.heads(prefix.encode(), start)
            )
        found: list[Row] = []
        for key, work, stored in candidates:
            if page.full or len(found) == limit:
                return [at, found, key.decode()]
            row = decode(stored, page)
            if row and row[REVISION] > at:
                row = self._versions.as_of(row, at, page)
            if row is None:
                page.passed(work + 1)
            elif row[VALUE] is not None and selector.matches(row[LABELS]):
                found.append([key.decode(), *self._document(row, page)])
        return [at, found, None]

    def history(self, name: str, at: int | None = None) -> list[Any]:
        key, page = name.encode(), Page()
        if at is None:
            row = self._versions.latest(key, page)
            if row is None:
                raise NotFound(f"no document {name!r}, now or in the kept history", key=name)
        else:
            row = self._versions.exactly(key, at, Page())
        found = []
        while row:
            found.append(self._document(row, page))
            full, row = page.full, self._versions.before(row, page)
            if full and row:
                return [found, row[REVISION]]
        return [found, None]

    def watch(self, prefix: str, after: int | None, options: Options = NO_OPTIONS) -> list[Any]:
        through = self._versions.revision
        if after is None:
            return [through, []]
        self._history.require(after)
        if after >= through:
            raise NotYet([after, []])
        wanted, exact = prefix.encode(), options.get("exact")
        selector = selectors.parse(options["selector"]) if "selector" in options else None
        page = Page()
        found: list[Row] = []
        for revision, key, stored in self._versions.since(after):
            # A page ends between revisions, so that a transaction is never seen in part.
            if page.full and revision > after:
                return [after, found]
            after = revision
            if not (key == wanted if exact else key.startswith(wanted)):
                page.passed(1, len(stored))
                continue
            row: Any = decode(stored, page)
            if selector is None or _selected(row[LABELS], selector):
                found.append([key.decode(), *self._document(row, page)])
            elif _selected(row[OLD_LABELS], selector):
                # It has left the selection, which to this watcher is a deletion.
                found.append([key.decode(), None, row[REVISION], 0, 0, None, 0])
        if not found:
            raise NotYet([through, []])
        return [through, found]

    def retention(self) -> dict[str, int]:
        return {"revision": self._versions.revision, **self._history.describe()}

    def _kept(self, at: int | None) -> int:
        latest = self._versions.revision
        if at is None:
            return latest
        if at > latest:
            raise InvalidRequest(f"revision {at} is in the future; the latest is {latest}")
        self._history.require(at)
        return at


def _selected(labels: dict[str, str] | None, selector: selectors.Selector) -> bool:
    return labels is not None and selector.matches(labels)
