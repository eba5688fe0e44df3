from collections.abc import Iterator

from attrs import define

from paxos.documents.history import History
from paxos.documents.labels import LabelIndex
from paxos.documents.page import Page
from paxos.documents.past import Past
from paxos.documents.ranges import Range
from paxos.documents.row import Row
from paxos.documents.selectors import Selector
from paxos.documents.versions import Versions

Candidate = tuple[bytes, Row | None]  # A key, and its last version unless it is ruled out.


@define
class Candidates:
    """The keys of a range that may have matched a selector at some revision, or since then."""

    _versions: Versions
    _past: Past
    _history: History
    _index: LabelIndex

    def since(
        self, at: int, keys: Range, selector: Selector, page: Page, reverse: bool = False
    ) -> Iterator[Candidate]:
        """In key order. Raises Compacted only if one of them may have vanished without trace."""
        versions, history = self._versions, self._history
        indexed = [each for each in selector.requirements if not each.negated]
        if at < history.compacted:
            indexed = [each for each in indexed if self._index.forgotten(each, keys) <= at]
            if not indexed and history.forgotten_in(keys) > at and not self._unchanged(keys, at):
                history.require(at)
        if not indexed:
            for key, stored in self._past.keys_since(at, keys, reverse):
                yield key, versions.seen(key, stored, page)
            return
        for key, work, likely in self._index.search(indexed, keys, at, reverse):
            if not likely:
                page.passed(work + 1)
            yield key, versions.latest(key, page) if likely else None

    def _unchanged(self, keys: Range, at: int) -> bool:
        """Whether the range is one key, whose versions since `at` are all kept."""
        head = self._versions.latest(keys.start) if keys.end == keys.start + b"\0" else None
        return self._past.around(at, head, Page())[0] is not None
