"""The applied state: tables that are written in memory and checkpointed in the background."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain, islice, starmap
from operator import attrgetter

from paxos.host import Worker
from paxos.storage.backend import Backend, View, Writer
from paxos.storage.disk import Damage
from paxos.storage.scrub import check_paths, count_rows, scrub
from paxos.storage.snapshot import BadSnapshot, Chunk, Snapshot, Tables, next_chunk
from paxos.storage.stored import MISCOUNTED, Change, Checkpoint, Provenance, commit, write
from paxos.storage.sums import Sums
from paxos.storage.table import Layer, Table
from paxos.tuning import PRODUCTION, Tuning

__all__ = ["Backend", "BadSnapshot", "Install", "Snapshot", "State", "Table"]

MAX_TABLES = 255
# py-lmdb gives up the GIL at every put, and a busy event loop would keep it for 5 ms each time.
# So the loop stands aside while the worker writes a slice, but no longer than this.
_SLICE_WAIT_S = 0.01
_INSTALL_COMMIT_BYTES = 16 << 20

Done = Callable[[], object]
_dirty_bytes = attrgetter("dirty_bytes")


class State:
    """What is stored is checked as it is opened, or by `check` if that would take long."""

    def __init__(self, backend: Backend, worker: Worker, tuning: Tuning = PRODUCTION) -> None:
        self.tuning = tuning
        self.checkpointing = False  # Also while an install is taking over.
        self._backend = backend
        self._worker = worker
        self._checkpoint = Checkpoint(backend.view())
        self._tables: dict[str, Table] = {}
        self._install: Install | None = None
        self._after_checkpoint: Done | None = None
        self._sums = Sums()  # The worker's.
        self._header_due = False
        self.effects: list[bytes] = []  # Each key and value written, until somebody clears it.
        self.copied, self.audits, self.disputes = self._checkpoint.provenance
        self.checked = False  # Until then, nothing may be built on it or served from it.
        for name in self._checkpoint.names:
            self.table(name)
        if backend.checked:
            self._counted(lambda: None, count_rows(backend))

    def check(self, done: Done = lambda: None) -> None:
        """Reads need only the rows to add up. Checkpoints queue behind the check of the pages."""
        if self.checked:
            done()
        else:
            self._worker.run(partial(count_rows, self._backend), partial(self._counted, done))

    @property
    def header_due(self) -> bool:
        """Whether a checkpoint would record something, even with no slot applied."""
        return self._header_due or self._provenance != self._checkpoint.provenance

    @property
    def _provenance(self) -> Provenance:
        return Provenance(self.copied, self.audits, self.disputes)

    @property
    def checkpointed(self) -> int:
        """The slot that the state on disk stands at."""
        return self._checkpoint.slot

    @property
    def dirty_bytes(self) -> int:
        """About how much was written since the last checkpoint began."""
        return sum(map(_dirty_bytes, self._tables.values()))

    def table(self, name: str) -> Table:
        if name not in self._tables:
            if len(self._tables) == MAX_TABLES:
                raise ValueError(f"a state has at most {MAX_TABLES} tables")
            prefix = bytes([len(self._tables) + 1])
            self._tables[name] = Table(prefix, self._checkpoint, self.effects)
        return self._tables[name]

    def checkpoint(self, applied: int, done: Done) -> None:
        """Make the tables as they are now durable. Reads and writes go on meanwhile."""
        if self.checkpointing:
            raise RuntimeError("a checkpoint is already under way")
        self.checkpointing = True
        for table in self._tables.values():
            table.frozen, table.fresh, table.dirty_bytes = table.fresh, Layer(), 0
        frozen = [(table.prefix, table.frozen.rows) for table in self._tables.values()]
        self.effects.clear()
        self._header_due = False
        changes = chain.from_iterable(starmap(_in_order, frozen))
        count = sum(len(rows) for _, rows in frozen)
        job = partial(self._commit, applied, list(self._tables), self._provenance)
        self._write_slice(
            changes, count, 0, partial(self._worker.run, job, partial(self._committed, done))
        )

    def scrub(self, done: Callable[[bool], object]) -> None:
        """Check a few more of the stored rows. `done` is told whether that ended a pass."""
        if self.checkpointing:
            done(False)
        else:
            self._worker.run(
                lambda: scrub(self._backend, self._sums, self.tuning.scrub_rows),
                done,
                _SLICE_WAIT_S,
            )

    def snapshot(self, tables: Collection[str] | None = None) -> Snapshot:
        """Of the last checkpoint."""
        rows = {
            name: self._checkpoint.scan(table.prefix, b"")
            for name, table in self._tables.items()
            if tables is None or name in tables
        }
        return self._lend(self.checkpointed, rows)

    def snapshot_now(self, applied: int) -> Snapshot:
        """Of the tables as they are, checkpointed or not."""
        return self._lend(applied, {name: table.rows_now() for name, table in self._tables.items()})

    def install(self) -> "Install":
        """Begin to take in a snapshot, abandoning any other."""
        if self._install is not None:
            self._install.abandon()
        if self._install is not None:
            raise RuntimeError("another snapshot is taking over")
        self._install = Install(self)
        return self._install

    def _counted(self, done: Done, sums: Sums) -> None:
        if self._checkpoint.sums is None:
            self._checkpoint.sums, self._header_due = sums.tables.copy(), True
        if sums.tables != self._checkpoint.sums:
            raise Damage(MISCOUNTED)
        self._sums, self.checked = sums, True
        if self._backend.checked:
            self._check_for_writing()
        else:
            self._worker.run(self._check_for_writing, lambda _: None)
        done()

    def _check_for_writing(self) -> None:
        self._backend.check()
        check_paths(self._backend, self._sums)

    def _lend(self, slot: int, tables: Tables) -> Snapshot:
        self._checkpoint.users += 1
        return Snapshot(
            slot, tables, self.tuning.chunk_rows, partial(self._let_go, self._checkpoint)
        )

    def _write_slice(self, changes: Iterator[Change], left: int, seen: int, done: Done) -> None:
        if left <= 0:
            done()
            return
        # Outpace the writers, however much they do in one turn of the loop.
        fresh = sum(len(table.fresh.rows) for table in self._tables.values())
        count = self.tuning.slice_rows + 2 * (fresh - seen)
        self._worker.run(
            partial(write, self._backend, islice(changes, count), self._sums),
            # An empty job in between gives the loop its turn.
            lambda _: self._worker.run(
                lambda: None, lambda _: self._write_slice(changes, left - count, fresh, done)
            ),
            _SLICE_WAIT_S,
        )

    def _commit(self, slot: int, names: list[str], provenance: Provenance) -> View:
        commit(self._backend, slot, names, self._sums, provenance)
        return self._backend.view()

    def _committed(self, done: Done, view: View) -> None:
        old, self._checkpoint = self._checkpoint, Checkpoint(view)
        for table in self._tables.values():
            table.rest_on(self._checkpoint)
        self._let_go(old)
        following, self._after_checkpoint = self._after_checkpoint, None
        self.checkpointing = following is not None
        done()
        if following is not None:
            following()

    def _take_over(self, job: Callable[[], View], done: Done) -> None:
        def adopted(view: View) -> None:
            self._install, self.copied, self.audits, self.disputes = None, True, (), ()
            for table in self._tables.values():
                table.fresh, table.frozen, table.dirty_bytes = Layer(), Layer(), 0
            self._committed(done, view)

        if self.checkpointing:
            self._after_checkpoint = partial(self._worker.run, job, adopted)
        else:
            self.checkpointing = True
            self._worker.run(job, adopted)

    def _let_go(self, checkpoint: Checkpoint) -> None:
        checkpoint.users -= 1
        if not checkpoint.users:  # On the worker, since it may free a whole replaced file.
            self._worker.run(checkpoint.view.close, lambda _: None)


def _in_order(prefix: bytes, rows: dict[bytes, bytes | None]) -> Iterator[Change]:
    keys = sorted(rows)
    return zip(map(prefix.__add__, keys), map(rows.__getitem__, keys), strict=True)


class Install:
    """Builds a snapshot beside the state, which serves as before until `finish` is done."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._open = True
        self._chunk: Chunk | None = None
        self._writer: Writer | None = None
        self._uncommitted_bytes = 0
        self._sums = Sums()

    def add(self, chunk: bytes, done: Done) -> None:
        """Raises BadSnapshot, at once, if this is not the next chunk."""
        self._check_open()
        self._chunk = next_chunk(chunk, self._chunk)
        tables = [
            (self._state.table(name).prefix, rows) for name, rows in self._chunk.tables.items()
        ]

        def job() -> None:
            writer = self._staged()
            for prefix, rows in tables:
                write(writer, ((prefix + key, value) for key, value in rows), self._sums)
            self._uncommitted_bytes += len(chunk)
            if self._uncommitted_bytes >= _INSTALL_COMMIT_BYTES:
                self._uncommitted_bytes = 0
                writer.commit()

        self._state._worker.run(job, lambda _: done(), _SLICE_WAIT_S)

    def finish(self, done: Done) -> None:
        """Replace everything, unsaved writes included. From here there is no abandoning it."""
        self._check_open()
        if self._chunk is None or not self._chunk.last:
            raise BadSnapshot("the snapshot is cut short")
        self._open = False
        slot, names = self._chunk.slot, list(self._state._tables)

        def job() -> View:
            commit(self._staged(), slot, names, self._sums, Provenance(copied=True))
            self._state._backend.adopt()
            self._state._sums = self._sums
            return self._state._backend.view()

        self._state._take_over(job, done)

    def abandon(self) -> None:
        if self._open:
            self._open = False
            self._state._install = None
            self._state._worker.run(self._state._backend.unstage, lambda _: None)

    def _staged(self) -> Writer:
        if self._writer is None:
            self._writer = self._state._backend.stage()
        return self._writer

    def _check_open(self) -> None:
        if not self._open:
            raise RuntimeError("the install is over")
