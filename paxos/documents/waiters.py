"""The store's waiting queries, indexed so that a write costs nothing for those it is not about."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

from paxos.documents.news import DOCUMENTS, News
from paxos.documents.selectors import NO_LABEL, Label, Selector, labels_in
from paxos.documents.verbs import QUERIES
from paxos.machine.waiters import KeyIndex, Part

_UNINDEXED: list[Label] = [NO_LABEL]  # For a selector that only rules labels out.


class StoreWaiters:
    """Each waits on some channels of `news`, for a key or a prefix."""

    def __init__(self, news: News, revision: Callable[[], int]) -> None:
        self._news, self._revision = news, revision
        self._interests: dict[Hashable, list[tuple[Any, Part[bytes]]]] = {}
        self._channels: dict[Any, KeyIndex[bytes]] = {}
        # A selector is filed under the labels of just one requirement, since it needs them all.
        self._filed: dict[Selector, list[Label]] = {}
        self._selectors: dict[Label, dict[Selector, None]] = {}

    def add(self, waiter: Hashable, query: Any) -> None:
        interests = self._interests[waiter] = QUERIES[query[0]].awaits(*query[1:])
        for channel, part in interests:
            if channel not in self._channels:
                self._channels[channel] = KeyIndex()
                if isinstance(channel, Selector):
                    self._file(channel)
            self._channels[channel].add(waiter, part)

    def remove(self, waiter: Hashable) -> None:
        for channel, part in self._interests.pop(waiter):
            self._channels[channel].remove(waiter, part)
            if not self._channels[channel]:
                del self._channels[channel]
                for label in self._filed.pop(channel, ()):
                    del self._selectors[label][channel]
                    if not self._selectors[label]:
                        del self._selectors[label]

    def touched_by(self, keys: set[str]) -> Iterable[Any]:
        """The news says what was really changed, so `keys` is of no use."""
        news, channels = self._news, self._channels
        found: dict[Hashable, None] = {}
        for channel, changed in chain([(DOCUMENTS, news.keys)], news.others.items(), self._picks()):
            if changed and channel in channels:
                found |= channels[channel].touched_by(set(changed))
        for start, end in news.ranges:
            for channel in DOCUMENTS, *self._filed:
                if channel in channels:
                    found |= channels[channel].overlapping(start, end)
        return found

    def resume(self, query: Any, touched: bool) -> Any:
        resume = QUERIES[query[0]].resume
        unchanged = self._news.after if touched else self._revision()
        return [query[0], *resume(unchanged, *query[1:])] if resume else query

    def _file(self, selector: Selector) -> None:
        """The labels that the fewest others wait for are likely to be the rarest."""
        choices = [each.labels for each in selector.requirements if not each.negated]
        labels = self._filed[selector] = min(choices, key=self._crowding, default=_UNINDEXED)
        for label in labels:
            self._selectors.setdefault(label, {})[selector] = None

    def _crowding(self, labels: list[Label]) -> int:
        return sum(len(self._selectors.get(label, ())) for label in labels)

    def _picks(self) -> Iterator[tuple[Selector, list[bytes]]]:
        """Each selector, with keys that matched it before or after their write."""
        news, selectors = self._news, self._selectors
        if not selectors:
            return
        alike: dict[tuple[tuple[str, str], ...], list[bytes]] = {}
        if NO_LABEL in selectors:
            alike[()] = [key for at, key in enumerate(news.keys) if at not in news.labelled]
        for at, (old, new) in news.labelled.items():
            for labels in (new,) if old == new else (old, new):
                if labels is not None:
                    alike.setdefault(tuple(labels.items()), []).append(news.keys[at])
        for items, keys in alike.items():
            labels = dict(items)
            for label in chain(_UNINDEXED, labels_in(labels)) if keys else ():
                for selector in selectors.get(label, ()):
                    if selector.matches(labels):
                        yield selector, keys
