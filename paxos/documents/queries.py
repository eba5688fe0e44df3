from typing import Any

from attrs import define

from paxos.documents.history import History
from paxos.documents.page import Page
from paxos.documents.past import Past
from paxos.documents.row import REVISION, VALUE, Row
from paxos.documents.versions import Versions
from paxos.errors import NotFound


@define
class Queries:
    """Reads documents by key, now and in the past. Long answers come in pages."""

    _versions: Versions
    _past: Past
    _history: History

    def read(self, name: str, at: int | None = None) -> Row:
        return self._versions.document(self._find(name, at))

    def get(self, name: str, at: int | None = None) -> Row:
        row = self._versions.current(name.encode()) if at is None else None
        return self._versions.document(row or self._find(name, at), None, True)

    def _find(self, name: str, at: int | None) -> Row:
        key, past = name.encode(), self._past
        if at is None:
            row = self._versions.current(key)
        # A version can outlive the history around it, and a merge needs no more than that.
        elif not (row := past.exactly(key, at, Page())):
            row = past.as_of(self._versions.latest(key), past.kept(at), Page())
        if row is None or row[VALUE] is None:
            when = "" if at is None else f" at revision {at}"
            raise NotFound(f"no document {name!r}{when}", key=name)
        return row

    def read_many(self, names: list[str], at: int | None = None, dated: bool = False) -> list[Any]:
        at = self._past.kept(at)
        page = Page()
        found: list[Row | None] = []
        for name in names:
            if page.full:
                break
            row = self._past.as_of(self._versions.latest(name.encode(), page), at, page)
            found.append(self._versions.document(row, page, dated) if row and row[VALUE] else None)
        return [at, found]

    def history(self, name: str, at: int | None = None, dated: bool = False) -> list[Any]:
        key, page = name.encode(), Page()
        if at is None:
            row = self._versions.latest(key, page)
            if row is None:
                raise NotFound(f"no document {name!r}, now or in the kept history", key=name)
        else:
            row = self._past.exactly(key, at, Page())
        found = []
        while row:
            found.append(self._versions.document(row, page, dated))
            full, row = page.full, self._past.before(row, page)
            if full and row:
                return [found, row[REVISION]]
        return [found, None]

    def retention(self) -> dict[str, float]:
        return {"revision": self._versions.revision, **self._history.describe()}
