"""The applied state: tables that are written in memory and checkpointed in the background."""

import errno
from collections.abc import Callable, Collection
from functools import partial
from operator import attrgetter

from paxos.host import Worker
from paxos.limits import MIB
from paxos.storage.backend import Backend, Sizes, View, Writer
from paxos.storage.disk import Damage
from paxos.storage.layer import Layer
from paxos.storage.long_keys import TREE, Changes, lay_out, tree_of
from paxos.storage.reserve import is_no_room
from paxos.storage.rewrite import Rewrite
from paxos.storage.saving import SLICE_WAIT_S, Saving, in_order
from paxos.storage.scrub import check_paths, count_rows, scrub
from paxos.storage.snapshot import BadSnapshot, Chunk, Snapshot, Tables, next_chunk
from paxos.storage.stored import MISCOUNTED, Checkpoint, Provenance, commit, write
from paxos.storage.sums import Sums
from paxos.storage.table import Table
from paxos.tuning import PRODUCTION, Tuning

__all__ = ["Backend", "BadSnapshot", "Install", "NoRoom", "Snapshot", "State", "Table"]

MAX_TABLES = TREE - 1
_INSTALL_COMMIT_BYTES = 16 << 20
_PAGE_BYTES = 4096

Done = Callable[[], object]
_dirty_bytes = attrgetter("dirty_bytes")


class NoRoom(OSError):
    """A snapshot does not fit beside the state, which is unharmed."""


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
        self._rewrite: Rewrite | None = None
        self._rewritten: Callable[[OSError | None], object] = lambda error: None
        self._saving_bytes = 0
        self.sizes = backend.sizes()
        self.churn_bytes = 0  # About how much of the file the last checkpoint wrote anew.
        self.starved = False  # The last checkpoint found the disk full.
        self.unfit_bytes = 0  # Set to how much of a snapshot had come when it filled the disk.
        # The open snapshots, each with the file's size at its start; None if it has an older file.
        self.lent: dict[Snapshot, int | None] = {}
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
        return self._header_due or self.rewriting or self._provenance != self._checkpoint.provenance

    @property
    def _provenance(self) -> Provenance:
        return Provenance(self.copied, self.audits, self.disputes)

    @property
    def rewriting(self) -> bool:
        return self._rewrite is not None

    @property
    def unsaved_bytes(self) -> int:
        return self.dirty_bytes + self._saving_bytes

    @property
    def pinned_bytes(self) -> int:
        """How much the file has grown while a snapshot kept its pages from being reused."""
        sizes = [size for size in self.lent.values() if size is not None]
        return self.sizes.file - min(sizes, default=self.sizes.file)

    @property
    def reusable_bytes(self) -> int:
        """A file that grows under a snapshot has used up the free pages that it may use."""
        return 0 if self.pinned_bytes else self.sizes.file - self.sizes.used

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
        """Make the tables as they are now durable. Reads and writes go on meanwhile.

        If the disk is full, the changes stay in memory and `starved` is set.
        """
        if self.checkpointing:
            raise RuntimeError("a checkpoint is already under way")
        self.checkpointing = True
        dirty = {table: table.dirty_bytes for table in self._tables.values()}
        for table in dirty:
            table.frozen, table.fresh, table.dirty_bytes = table.fresh, Layer(), 0
        self.effects.clear()
        self._header_due = False
        self._saving_bytes = sum(dirty.values())
        # Each changed row may be on a page of its own, and LMDB writes whole pages anew.
        pages = _PAGE_BYTES * sum(len(table.frozen.rows) for table in dirty)
        self.churn_bytes = self._saving_bytes + min(pages, self.sizes.used)
        if self.starved:  # Not sooner, or whoever filled the volume would take this too.
            self.in_background(partial(self._backend.make_room, self.churn_bytes + MIB))
        seal = partial(
            commit,
            slot=applied,
            names=list(self._tables),
            sums=self._sums,
            provenance=self._provenance,
        )
        saving = Saving(self._backend, self._worker, self.tuning, self._tables, self._sums, seal)
        saving.start(self._rewrite, self.churn_bytes, partial(self._saved, dirty, done))

    def rewrite(self, done: Callable[[OSError | None], object]) -> None:
        """Move to a new file with no free pages, in the course of the next checkpoints.

        A snapshot that is installed does the same, so it takes a rewrite's place without `done`.
        """
        if self._install is None and self._rewrite is None:
            self._rewrite, self._rewritten = Rewrite(self._backend, self.tuning.slice_rows), done
            self.in_background(partial(self._backend.make_room, self.sizes.used * 9 // 8 + MIB))

    def in_background(self, job: Callable[[], object], done: Done = lambda: None) -> None:
        self._worker.run(job, lambda _: done())

    def scrub(self, done: Callable[[bool], object]) -> None:
        """Check a few more of the stored rows. `done` is told whether that ended a pass."""
        if self.checkpointing:
            done(False)
        else:
            self._worker.run(
                lambda: scrub(self._backend, self._sums, self.tuning.scrub_rows),
                done,
                SLICE_WAIT_S,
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
        if self._rewrite is not None:
            self._rewrite.stop()
            self._rewrite = None
            self.in_background(self._backend.unstage)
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
        checkpoint = self._checkpoint
        checkpoint.users += 1

        def let_go() -> None:
            del self.lent[snapshot]
            self._let_go(checkpoint)

        snapshot = Snapshot(slot, tables, self.tuning.chunk_rows, let_go)
        self.lent[snapshot] = self.sizes.file
        return snapshot

    def _saved(
        self, dirty: dict[Table, int], done: Done, stored: tuple[View, Sizes] | None
    ) -> None:
        self._saving_bytes = 0
        if stored is None:
            self.starved = self._header_due = True
            for table, size in dirty.items():
                table.thaw(size)
        else:
            self._rest_on(*stored)
        if (rewrite := self._rewrite) and rewrite.over:
            self._rewrite = None
            if not rewrite.error:
                self.lent = dict.fromkeys(self.lent)
            self._rewritten(rewrite.error)
        self._carry_on(done)

    def _rest_on(self, view: View, sizes: Sizes) -> None:
        old, self._checkpoint = self._checkpoint, Checkpoint(view)
        self.sizes, self.starved = sizes, False
        for table in self._tables.values():
            table.rest_on(self._checkpoint)
        self._let_go(old)

    def _carry_on(self, done: Done) -> None:
        following, self._after_checkpoint = self._after_checkpoint, None
        self.checkpointing = following is not None
        done()
        if following is not None:
            following()

    def _take_over(
        self, job: Callable[[], tuple[View, Sizes] | None], done: Done, failed: Done
    ) -> None:
        def adopted(stored: tuple[View, Sizes] | None) -> None:
            if stored is None:
                self._install = None
                self._carry_on(failed)
                return
            self.lent = dict.fromkeys(self.lent)
            self._install, self.copied, self.audits, self.disputes = None, True, (), ()
            for table in self._tables.values():
                table.fresh, table.frozen, table.dirty_bytes = Layer(), Layer(), 0
            self._rest_on(*stored)
            self._carry_on(done)

        if self.checkpointing:
            self._after_checkpoint = partial(self._worker.run, job, adopted)
        else:
            self.checkpointing = True
            self._worker.run(job, adopted)

    def _let_go(self, checkpoint: Checkpoint) -> None:
        checkpoint.users -= 1
        if not checkpoint.users:  # On the worker, since it may free a whole replaced file.
            self._worker.run(checkpoint.view.close, lambda _: None)


class Install:
    """Builds a snapshot beside the state, which serves as before until `finish` is done."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._open = True
        self._chunk: Chunk | None = None
        self._writer: Writer | None = None
        self._uncommitted_bytes = self._bytes = 0
        self._unfit = False
        self._trees: dict[bytes, Changes] = {}
        self._sums = Sums()

    def add(self, chunk: bytes, done: Done) -> None:
        """Raises BadSnapshot, at once, if this is not the next chunk; NoRoom if one did not fit."""
        self._check_open()
        self._chunk = next_chunk(chunk, self._chunk)
        tables = [
            (self._state.table(name).prefix, rows) for name, rows in self._chunk.tables.items()
        ]

        last = self._chunk.last
        self._bytes += len(chunk)

        def store() -> None:
            writer = self._staged()
            for prefix, rows in tables:
                short, tree = lay_out(rows, lambda start, stop: iter(()))
                write(writer, in_order(prefix, short), self._sums)
                if tree:  # It may share its first branches with the chunk before.
                    new = {
                        key: tree[key] for key in tree.keys() - self._trees.get(prefix, {}).keys()
                    }
                    write(writer, in_order(tree_of(prefix), new), self._sums)
                    self._trees[prefix] = tree
            self._uncommitted_bytes += len(chunk)
            if self._uncommitted_bytes >= _INSTALL_COMMIT_BYTES or last:
                self._uncommitted_bytes = 0
                writer.commit()

        self._state._worker.run(partial(self._attempt, store), lambda _: done(), SLICE_WAIT_S)

    def finish(self, done: Done, no_room: Done | None = None) -> None:
        """Replace everything, unsaved writes included. From here there is no abandoning it.

        If the last of it does not fit, nothing is replaced, and `no_room` is called instead.
        """
        self._check_open()
        if self._chunk is None or not self._chunk.last:
            raise BadSnapshot("the snapshot is cut short")
        self._open = False
        slot, names = self._chunk.slot, list(self._state._tables)

        def job() -> tuple[View, Sizes] | None:
            origin = Provenance(copied=True)
            self._attempt(lambda: commit(self._staged(), slot, names, self._sums, origin))
            if self._unfit:
                return None
            self._state._backend.adopt()
            self._state._sums = self._sums
            return self._state._backend.view(), self._state._backend.sizes()

        self._state._take_over(job, done, no_room or self._check_room)

    def abandon(self) -> None:
        if self._open:
            self._open = False
            self._state._install = None
            self._state._worker.run(self._state._backend.unstage, lambda _: None)

    def _attempt(self, job: Callable[[], object]) -> None:
        try:
            if not self._unfit:
                job()
        except OSError as error:
            if not is_no_room(error):
                raise
            self._unfit, self._state.unfit_bytes = True, self._bytes
            self._state._backend.unstage()

    def _staged(self) -> Writer:
        if self._writer is None:
            self._writer = self._state._backend.stage()
        return self._writer

    def _check_open(self) -> None:
        if not self._open:
            raise RuntimeError("the install is over")
        self._check_room()

    def _check_room(self) -> None:
        if self._unfit:
            raise NoRoom(errno.ENOSPC, "the disk has no room for the snapshot")
