"""An archive as a source: the checkpoint for a moment, and the log that follows it."""

import contextlib
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from typing import NamedTuple, TypeVar

from paxos.archive.file import ArchiveError, Header
from paxos.archive.moments import Moment, checked, describe, is_later, name_of
from paxos.archive.objects import (
    GAPS,
    HEAD,
    LABEL,
    LOG,
    Archive,
    Checkpoint,
    Gap,
    Head,
    Label,
    Part,
    Segment,
    Span,
    Unusable,
    checkpoint_of,
    part_name,
    slot_of,
)

T = TypeVar("T")
U = TypeVar("U")

READ_AHEAD = 8  # objects, since a bucket is slow to answer and quick to deliver


class Stretch(NamedTuple):
    """Slots that a checkpoint and the log lead through."""

    checkpoint: str
    last: int
    end: "End"


class End(NamedTuple):
    """Why the log goes no further."""

    complete_at: float  # It holds every write acknowledged before this date.
    fault: str = ""  # Empty if the archive ends here.


class ArchiveSource:
    def __init__(self, url: str) -> None:
        self.path, self._archive = url, Archive(url)
        self.checkpoint = cache(partial(self._archive.read, kind=Checkpoint))
        # Before any listing, so that all that it promises is listed.
        self._head: Head | Unusable
        try:
            self._head = self._archive.read(HEAD, Head)
        except Unusable as error:
            self._head = error
        self.checkpoints = self._archive.checkpoints()
        if not self.checkpoints:
            self._require_newest()
            if self._archive.find(LABEL, Label):
                raise ArchiveError(f"{url} has no checkpoint yet; let `paxos archive` run on")
            raise ArchiveError(f"{url} holds no archive")

    def start_for(self, moment: Moment | None) -> str | None:
        """The checkpoint from which to reach a moment, or the end. None if all are later."""
        names = self.checkpoints
        if moment is None:
            self._require_newest()
            return names[-1]
        if isinstance(moment := checked(moment), int):
            at = bisect_left(names, moment, key=lambda name: self.checkpoint(name).revision)
            # One that has this very revision may lie some slots after it was reached. The log
            # gives a state that does not depend on which checkpoints there are.
            exact = at < len(names) and self.checkpoint(names[at]).revision == moment
            if exact and not (at and self._leads(names[at - 1], slot_of(names[at]))):
                return names[at]
        else:
            date = moment
            at = bisect_left(
                names, True, key=lambda name: is_later(self.checkpoint(name).date, date)
            )
        return names[at - 1] if at else None

    def begin(self, moment: Moment | None, slot: int | None = None) -> "Start":
        """From the best checkpoint for a moment, unless one is chosen by its `slot`."""
        if slot is not None:
            name = next((each for each in self.checkpoints if slot_of(each) == slot), None)
            if name is None:
                raise ArchiveError(f"{self.path} has no checkpoint of slot {slot}")
        elif (name := self.start_for(moment)) is None:
            raise self._too_early(moment)
        return Start(self, self._archive, name)

    def end(self, slot: int) -> End:
        """Explain why no segment follows on from this slot."""
        archive, head = self._archive, self._head
        gaps = [span for span in archive.gaps() if span.last > slot]
        if gaps and gaps[0].first <= slot + 1:
            resumed = "no checkpoint follows it yet"
            if later := [name for name in self.checkpoints if slot_of(name) > slot]:
                resumed = f"the archive goes on from {describe(*self.checkpoint(later[0])[:2])}"
            return End(
                archive.read(gaps[0].name(GAPS), Gap).complete_at,
                f"{self.path} has a gap, where the archiver fell behind the log, and {resumed}",
            )
        following = [span.first - 1 for span in (*gaps[:1], *_first(archive.segments(slot)))]
        if not following and isinstance(head, Head) and head.slot > slot:
            following = [head.slot]
        if following and min(following) > slot:
            return End(0.0, str(archive.missing(Span(slot + 1, min(following)).name(LOG))))
        if isinstance(head, Unusable):
            return End(0.0, f"{head}, so it is not known where the archive ends")
        return End(head.complete_at)

    def stretches(self) -> Iterator[Stretch]:
        """Judged by the names alone."""
        last = -1
        for name in self.checkpoints:
            if slot_of(name) > last:
                last = self._archive.reach(name)
                yield Stretch(name, last, self.end(last))

    def _leads(self, name: str, slot: int) -> bool:
        return any(span.last >= slot for span in self._archive.spans(slot_of(name)))

    def _require_newest(self) -> None:
        head = self._head
        if isinstance(head, Head) and head.checkpoint > max(self.checkpoints, default=""):
            raise self._archive.missing(head.checkpoint)

    def _too_early(self, moment: Moment | None) -> ArchiveError:
        oldest = self.checkpoints[0]
        text = f"the oldest moment in {self.path} is {describe(*self.checkpoint(oldest)[:2])}"
        if moment is not None:
            text += f", after {name_of(moment)}"
        for earlier in map(checkpoint_of, _first(self._archive.parts())):
            if earlier < oldest:
                text += f"; {self._archive.missing(earlier)}, or was never finished"
        return ArchiveError(text)


class Start:
    """One checkpoint of an archive, and what follows it."""

    def __init__(self, source: ArchiveSource, archive: Archive, name: str) -> None:
        self._archive, self._name = archive, name
        self.path, self.end = source.path, source.end
        found = self._checkpoint = source.checkpoint(name)
        self.header = Header(slot_of(name), archive.cluster_id, found.machine, found.restored_at)
        self.size_bytes = found.size_bytes

    def chunks(self) -> Iterator[bytes]:
        names = (part_name(self._name, number) for number in range(self._checkpoint.parts))
        with _read_ahead(partial(self._archive.read, kind=Part), names) as parts:
            for _, part in parts:
                yield from part.chunks

    def segments(self) -> Generator[tuple[str, Span, Segment], None, None]:
        """Each with its URL. A bad one raises only when it is reached."""

        def read(span: Span) -> Segment:
            return self._archive.read(span.name(LOG), Segment)

        with _read_ahead(read, self._archive.spans(self.header.slot)) as segments:
            for span, segment in segments:
                yield self._archive.where(span.name(LOG)), span, segment


def _first(items: Iterator[T]) -> list[T]:
    return list(islice(items, 1))


@contextlib.contextmanager
def _read_ahead(read: Callable[[T], U], items: Iterable[T]) -> Iterator[Iterator[tuple[T, U]]]:
    def results() -> Iterator[tuple[T, U]]:
        pending: deque[tuple[T, Future[U]]] = deque()
        for item in items:
            pending.append((item, pool.submit(read, item)))
            if len(pending) == READ_AHEAD:
                yield pending[0][0], pending.popleft()[1].result()
        while pending:
            yield pending[0][0], pending.popleft()[1].result()

    pool = ThreadPoolExecutor(READ_AHEAD, "paxos-read")
    try:
        yield results()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
