"""Applying an archive's log as far as a moment, which may lie in the middle of a slot.

The state at revision R is the one just after the command that took R. The slot's later commands
are refused, as if they had come too late. The state at a date has every slot dated no later.
"""

import contextlib
import copy
from collections.abc import Callable, Generator, Iterator
from datetime import datetime
from math import inf
from typing import Any, NamedTuple

from paxos.archive.file import ArchiveError
from paxos.archive.moments import Moment, checked, describe, in_utc, is_later, name_of
from paxos.archive.objects import Unusable, slot_of
from paxos.archive.past import ArchiveSource, Start
from paxos.archive.source import executor_for, faults_named, machine_for, unpacked
from paxos.consensus.membership import is_membership
from paxos.documents.revision import revision_of
from paxos.documents.store import DocumentStore
from paxos.errors import InvalidRequest, PaxosError, from_wire
from paxos.formats.entries import Date, read_batch
from paxos.limits import MIB
from paxos.machine.base import StateMachine
from paxos.machine.executor import Executor
from paxos.machine.failures import failure

UNSAVED_BYTES = 16 * MIB  # Past this, the state goes to disk.


class Applied(NamedTuple):
    """A command as the cluster ran it. One that a client sent again appears only once."""

    slot: int
    before: int  # The revision.
    after: int
    date: float
    command: Any
    error: PaxosError | None
    result: Any


class Playback:
    """The executor must stand at the checkpoint, on a state that may be written to."""

    def __init__(self, start: Start, executor: Executor, until: Moment | None) -> None:
        self._start, self._executor = start, executor
        self._until = until = None if until is None else checked(until)
        self._revision = until if isinstance(until, int) else inf
        self._date = until if isinstance(until, datetime) else None
        self._before = 0  # The revision before the last command.
        self._seen: list[Applied] = []

    def run(self, progress: Callable[[int], object] = lambda size_bytes: None) -> None:
        cutting = self._revision < inf and isinstance(self._executor.machine, DocumentStore)
        with self._intercepted(self._cut) if cutting else contextlib.nullcontext():
            for size_bytes in self._slots():
                progress(size_bytes)

    def commands(self) -> Iterator[Applied]:
        with self._intercepted(self._record):
            for _ in self._slots():
                yield from self._seen
                self._seen.clear()

    def _slots(self) -> Iterator[int]:
        executor = self._executor
        late = self._date and is_later(executor.date, self._date)
        if late or revision_of(executor) > self._revision:
            raise ArchiveError(f"that checkpoint is of {self._position()}, which is too late")
        if revision_of(executor) < self._revision and not (yield from self._follow()):
            self._require_end()
        if revision_of(executor) > self._revision:
            raise ArchiveError(
                f"one command took revisions {self._before + 1} to {revision_of(executor)}, so "
                f"there is no state at {self._revision}; give {self._before} to stop before it"
            )
        if self._date and not executor.date:
            raise ArchiveError(
                "the log has no date as early as that, since a cluster at version 1 records "
                "none; give a revision"
            )

    def _follow(self) -> Generator[int, None, bool]:
        """Returns whether it came to the moment."""
        executor, state = self._executor, self._executor.state
        with contextlib.closing(self._start.segments()) as segments:
            while True:
                try:
                    where, span, segment = next(segments)
                except StopIteration:
                    return False
                except Unusable as error:
                    raise self._blocked(str(error)) from error
                for value in segment.values[executor.applied + 1 - span.first :]:
                    if self._date and is_later(date_of(value, executor), self._date):
                        return True
                    executor.apply(executor.applied + 1, value)
                    yield len(value)
                    if revision_of(executor) >= self._revision:
                        return True
                    if state.dirty_bytes > UNSAVED_BYTES:
                        executor.flush()
                        state.checkpoint(executor.applied, lambda: None)
                lineage = executor.lineage.at(executor.applied)
                if executor.applied != span.last or segment.lineage not in (None, lineage):
                    raise ArchiveError(f"{where} does not follow from the log before it")

    def _require_end(self) -> None:
        """The log has run out, which must be because there was no more to archive."""
        end, until = self._start.end(self._executor.applied), self._until
        if self._date and self._date.timestamp() <= end.complete_at:
            return
        if end.fault:
            raise self._blocked(end.fault)
        if until is not None:
            known = f", and is complete until {in_utc(end.complete_at)}" * bool(end.complete_at)
            raise ArchiveError(
                f"{self._start.path} ends at {self._position()}{known}, which is before "
                f"{name_of(until)}; leave out --until to take all that it has"
            )

    def _blocked(self, fault: str) -> ArchiveError:
        return ArchiveError(f"{fault}; the last moment before that is {self._position()}")

    def _position(self) -> str:
        return describe(revision_of(self._executor), self._executor.date)

    @contextlib.contextmanager
    def _intercepted(self, apply: Callable[[Any], Any]) -> Iterator[None]:
        machine: Any = self._executor.machine
        self._apply, machine.apply = machine.apply, apply
        try:
            yield
        finally:
            del machine.apply

    def _cut(self, command: Any) -> Any:
        if (revision := revision_of(self._executor)) >= self._revision:
            raise InvalidRequest("it came after the moment that was asked for")
        self._before = revision
        return self._apply(command)

    def _record(self, command: Any) -> Any:
        executor, body = self._executor, copy.deepcopy(command)  # A machine may take it apart.
        counted = isinstance(executor.machine, DocumentStore)
        before = revision_of(executor) if counted else executor.applied - 1
        if before >= self._revision:
            return self._cut(command)

        def note(error: PaxosError | None, result: Any) -> None:
            after, date = revision_of(executor), executor.date
            self._seen.append(Applied(executor.applied, before, after, date, body, error, result))

        self._before = before
        try:
            result = self._apply(command)
        except Exception as error:
            note(from_wire(*failure(error)), None)
            raise
        note(None, result)
        return result


def date_of(value: bytes, executor: Executor) -> float:
    """What `executor.date` would be if this slot were applied next."""
    if not value or is_membership(value):
        return executor.date
    batch, entries = read_batch(value)
    if entries and isinstance(entries[0], Date):
        return entries[0].date
    if executor.epoch is None or batch.after != executor.stamp:
        return executor.date
    return executor.epoch + max(executor.stamp, batch.stamp)


def commands_in(
    url: str, machine: StateMachine | None, since: Moment | None, until: Moment | None
) -> Iterator[Applied]:
    """The commands that followed one moment, or the oldest, as far as another."""
    source = ArchiveSource(url)
    name = source.start_for(since) if since is not None else None
    start = source.begin(None, slot_of(name or source.checkpoints[0]))
    machine = machine_for(start.header, machine)
    with faults_named(url), unpacked(start.chunks()) as state:
        for each in Playback(start, executor_for(state, start.header, machine), until).commands():
            if isinstance(since, int):
                wanted = each.before >= since
            else:
                wanted = since is None or is_later(each.date, since)
            if wanted:
                yield each
