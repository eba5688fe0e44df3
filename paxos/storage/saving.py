"""Writing one checkpoint on the worker, a slice at a time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import chain, islice, starmap

from paxos.host import Worker
from paxos.storage.backend import Backend, Sizes, View, Writer
from paxos.storage.long_keys import has_long_keys, lay_out, tree_of
from paxos.storage.reserve import is_no_room
from paxos.storage.rewrite import Rewrite
from paxos.storage.stored import Change, Checkpoint, write
from paxos.storage.sums import Sums
from paxos.storage.table import Table
from paxos.tuning import Tuning

# py-lmdb gives up the GIL at every put, and a busy event loop would keep it for 5 ms each time.
# So the loop stands aside while the worker writes a slice, but no longer than this.
SLICE_WAIT_S = 0.01

Saved = Callable[[tuple[View, Sizes] | None], object]  # None if the disk is full.


class Saving:
    """Writes the tables' frozen layers. `seal` commits a writer with the checkpoint's header."""

    def __init__(
        self,
        backend: Backend,
        worker: Worker,
        tuning: Tuning,
        tables: Mapping[str, Table],
        sums: Sums,
        seal: Callable[[Writer], None],
    ) -> None:
        self._backend, self._worker, self._tuning = backend, worker, tuning
        self._tables, self._sums, self._seal = tables, sums, seal
        self._frozen = [(table.prefix, table.frozen.rows) for table in tables.values()]
        self._sums_before: Sums | None = None
        self._failed = False

    def start(self, rewrite: Rewrite | None, churn_bytes: int, done: Saved) -> None:
        self._rewrite, self._churn_bytes, self._done = rewrite, churn_bytes, done
        if any(has_long_keys(rows) for _, rows in self._frozen):
            self._worker.run(self._lay_out, lambda _: self._begin())
        else:
            self._begin()

    def _lay_out(self) -> None:
        """Move the changes to long keys into their tables' trees."""
        tables = {}
        with closing(self._backend.view()) as view:
            for prefix, rows in self._frozen:
                tree = tree_of(prefix)
                stored = partial(Checkpoint(view).scan, tree, values=False)
                tables[prefix], tables[tree] = lay_out(rows.items(), stored)
        self._frozen = sorted(tables.items())

    def _begin(self) -> None:
        self._write_slice(self._changes(), sum(len(rows) for _, rows in self._frozen), 0)

    def _changes(self) -> Iterator[Change]:
        return chain.from_iterable(starmap(in_order, self._frozen))

    def _write_slice(self, changes: Iterator[Change], left: int, seen: int) -> None:
        if self._failed:
            self._done(None)
        elif left <= 0:
            self._worker.run(self._commit, self._committed)
        else:
            # Outpace the writers, however much they do in one turn of the loop.
            fresh = sum(len(table.fresh.rows) for table in self._tables.values())
            count = self._tuning.slice_rows + 2 * (fresh - seen)
            job = partial(write, self._backend, islice(changes, count), self._sums)
            following = partial(self._write_slice, changes, left - count, fresh)
            self._worker.run(
                partial(self._attempt, job), lambda _: self._after_a_turn(following), SLICE_WAIT_S
            )

    def _after_a_turn(self, step: Callable[[], object]) -> None:
        """An empty job in between gives the loop its turn."""
        self._worker.run(lambda: None, lambda _: step())

    def _attempt(self, job: Callable[[], object]) -> None:
        """A failed transaction changes no page of the last commit, so it can be tried again."""
        self._sums_before = self._sums_before or self._sums.copy()
        try:
            job()
        except OSError as error:
            if not is_no_room(error):
                raise
            self._failed = True
            self._sums.restore(self._sums_before)
            self._backend.roll_back()
            if self._rewrite:
                self._rewrite.fail(error)

    def _commit(self) -> tuple[View, Sizes] | None:
        self._attempt(partial(self._seal, self._backend))
        return None if self._failed or self._rewrite else self._stored()

    def _committed(self, stored: tuple[View, Sizes] | None) -> None:
        if self._failed or not self._rewrite:
            self._done(stored)
        else:
            # Enough to outpace the old file's growth, but the next checkpoint cannot wait long.
            unit = self._tuning.checkpoint_bytes
            quota = min(unit + 2 * self._churn_bytes, 4 * unit)
            self._copy_slice(self._rewrite.stretch(self._changes(), quota, self._sums, self._seal))

    def _copy_slice(self, slices: Iterator[bool]) -> None:
        def copied(more: bool) -> None:
            if more:
                self._after_a_turn(partial(self._copy_slice, slices))
            else:
                self._worker.run(self._stored, self._done)

        self._worker.run(partial(next, slices, False), copied, SLICE_WAIT_S)

    def _stored(self) -> tuple[View, Sizes]:
        return self._backend.view(), self._backend.sizes()


def in_order(prefix: bytes, rows: dict[bytes, bytes | None]) -> Iterator[Change]:
    keys = sorted(rows)
    return zip(map(prefix.__add__, keys), map(rows.__getitem__, keys), strict=True)
