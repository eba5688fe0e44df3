"""The changes to a range, in order, a page at a time.

A watcher's place is a revision, or else a `Place`. A page ends between revisions, so that a
transaction is never seen in part, unless one revision has more changes than a reply can hold.
"""

from typing import Any, NamedTuple

from attrs import Factory, define
from msgpack import unpackb

from paxos.documents import selectors
from paxos.documents.candidates import Candidates
from paxos.documents.changes import RANGE_KEY
from paxos.documents.history import History
from paxos.documents.page import Page
from paxos.documents.past import Past
from paxos.documents.ranges import NO_OPTIONS, Options, Range, range_of
from paxos.documents.recent import Recent
from paxos.documents.row import LABELS, OLD_LABELS, REVISION, SAVED_AT, VERSION, Row, sweep_of
from paxos.documents.selectors import Selector
from paxos.documents.versions import Versions
from paxos.machine.base import NotYet


class Place(NamedTuple):
    after: int  # The last revision that is complete.
    number: int = 0  # The change at which to go on, within the next revision.
    key: bytes = b""  # The key at which to go on, within a sweep or a check.
    quiet: int = 0  # In a check: the keys below `key` had no change from `after` through this.


@define
class _Watch:
    """One request, and the page that is being filled for it."""

    keys: Range
    selector: Selector
    options: Options
    page: Page = Factory(Page)
    found: list[Row] = Factory(list)


@define
class Watches:
    _versions: Versions
    _past: Past
    _history: History
    _candidates: Candidates
    _recent: Recent

    def watch(self, prefix: str, given: Any, options: Options = NO_OPTIONS) -> list[Any]:
        latest = self._versions.revision
        if given is None:
            return [latest, []]
        place = Place(given) if type(given) is int else Place(*given)
        through, found = latest if place.after < latest else given, []
        if place.after < latest:
            selector = selectors.parse(options.get("selector", ""))
            watch = _Watch(range_of(prefix, options), selector, options)
            if place.quiet or place.after < self._history.compacted:
                place = self._check(watch, place)
                if place.quiet:
                    return [list(place), []]
            if (stopped := self._fill(watch, place)) is not None:
                return [list(stopped) if stopped.number else stopped.after, watch.found]
            found = watch.found
        # A watcher that is inside a revision is waiting to hear that it has ended.
        if (
            found
            or (type(given) is not int and through is not given)
            or not options.get("wait", True)
        ):
            return [through, found]
        raise NotYet([through, []])

    def _check(self, watch: _Watch, place: Place) -> Place:
        """Move past history that is gone, if the documents show that none of it was of concern."""
        after, history, page = place.after, self._history, watch.page
        if place.number:
            history.require(after)
        quiet, full = min(place.quiet or self._versions.revision, self._versions.revision), False
        rest = watch.keys.within(place.key, watch.keys.end)
        for key, row in self._candidates.since(after, rest, watch.selector, page):
            if full:
                return Place(after, 0, key, quiet)
            if later := self._past.around(after, row, page)[1]:
                quiet = min(quiet, later[REVISION] - 1)
                history.require(quiet)
                if quiet == after:
                    break
            full = page.full
        # A long check can itself be overtaken by the trimming. Then another follows.
        overtaken = quiet < history.compacted
        return Place(quiet, quiet=self._versions.revision if overtaken else 0)

    def _fill(self, watch: _Watch, place: Place) -> Place | None:
        """Returns where it stopped, or None if it reached the latest revision."""
        (first, end), page, begun = watch.keys, watch.page, place.after + 1
        wanted = [each for each in watch.selector.requirements if not each.negated]
        for number, revision, key, stored in self._recent.changes(
            place.after, watch.keys, page, wanted, place.number
        ):
            if page.full:
                if revision > begun:
                    return Place(revision - 1)
                if page.overfull or not key:
                    return Place(revision - 1, number)
            begun = revision
            if key == RANGE_KEY:
                start = place.key if number == place.number else b""
                if stopped_at := self._sweep(watch, revision, stored, start):
                    return Place(revision - 1, number, stopped_at)
            elif key and first <= key < end:
                page.decoded(len(stored))
                self._add(watch, key, unpackb(stored))
            else:
                page.passed()
        return None

    def _sweep(self, watch: _Watch, revision: int, stored: bytes, start: bytes) -> bytes | None:
        """Add a sweep's deletions. Returns the key at which to go on, if the page fills."""
        sweep, first, end = unpackb(stored)
        keys, page, full = watch.keys.within(max(first, start), end), watch.page, False
        for key, row in self._candidates.since(revision - 1, keys, watch.selector, page):
            if full:
                return key
            row, _ = self._past.around(revision, row, page)
            if row and sweep_of(row) == sweep:
                self._add(watch, key, row)
            full = page.full
        return None

    def _add(self, watch: _Watch, key: bytes, row: Row) -> None:
        selector, page, dated = watch.selector, watch.page, watch.options.get("dated", False)
        if not selector.requirements or _selected(row[LABELS], selector):
            entry = [key.decode(), *self._versions.document(row, page, dated)]
        elif _selected(row[OLD_LABELS], selector):
            # It has left the selection, which to this watcher is a deletion.
            entry = [key.decode(), None, row[REVISION], 0, 0, None, 0]
            if dated:
                entry += row[SAVED_AT] if len(row) > SAVED_AT else 0, 0
        else:
            return
        if watch.options.get("previous"):
            old = self._past.before(row, page) if row[VERSION] != 1 else None
            entry.append(old and self._versions.document(old, page, dated))
        watch.found.append(entry)


def _selected(labels: dict[str, str] | None, selector: Selector) -> bool:
    return labels is not None and selector.matches(labels)
