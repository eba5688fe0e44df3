"""Copying the state into a new file, which gives back the free pages of the old one.

The copy is made in key order, a stretch after each checkpoint, so no view stays open for long.
A checkpoint's changes to the rows already copied are repeated in the copy. Until the rename at the
end the old file is the state, and by then the two hold the same checkpoint.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice, takewhile

from paxos.storage.backend import Backend, Writer, tails_of
from paxos.storage.disk import Damage
from paxos.storage.scrub import SLICE_BYTES
from paxos.storage.stored import MISCOUNTED, OUT_OF_ORDER, Change, check_row, write
from paxos.storage.sums import FIRST_KEY, Sums
from paxos.storage.table import ROW_OVERHEAD_BYTES


class Rewrite:
    """All but `stop` runs on the state's worker."""

    def __init__(self, backend: Backend, slice_rows: int) -> None:
        self._backend, self._slice_rows = backend, slice_rows
        self._at = FIRST_KEY  # The rows below this key have been copied.
        self._ended = False
        self._sums = Sums()
        self._writer: Writer | None = None
        self.over = False
        self.error: OSError | None = None

    def stop(self) -> None:
        """No later slice touches the staged file, so a snapshot may have it."""
        self.over = True

    def fail(self, error: OSError) -> None:
        if not self.over:
            self.over, self.error = True, error
            self._backend.unstage()

    def stretch(
        self, changes: Iterator[Change], quota: int, sums: Sums, seal: Callable[[Writer], None]
    ) -> Iterator[bool]:
        """Follow a checkpoint, then copy `quota` bytes more. It yields True between slices.

        `sums` are the checkpoint's, and `seal` commits a writer with the checkpoint's header.
        """
        try:
            for _ in self._slices(changes, quota, sums, seal):
                yield True
        except OSError as error:  # The state itself is unharmed.
            self.fail(error)
        if self._ended and not self.over:
            self._backend.adopt()
            self.over = True

    def _slices(
        self, changes: Iterator[Change], quota: int, sums: Sums, seal: Callable[[Writer], None]
    ) -> Iterator[None]:
        if self.over:
            return
        writer = self._writer = self._writer or self._backend.stage()
        behind = takewhile(lambda change: change[0] < self._at, changes)
        while not self.over and (some := list(islice(behind, self._slice_rows))):
            write(writer, some, self._sums)
            yield
        while not self.over and quota > 0 and not self._ended:
            quota -= self._copy(writer)
            yield
        if self.over:
            return
        if not self._ended:
            writer.commit()
        elif self._sums.tables != sums.tables:
            raise Damage(MISCOUNTED)
        else:
            seal(writer)

    def _copy(self, writer: Writer) -> int:
        keys: list[bytes] = []
        values: list[bytes] = []
        size = 0
        with closing(self._backend.view()) as view:
            for found, stored in view.scan(self._at):
                if len(keys) == self._slice_rows or size >= SLICE_BYTES:
                    break
                key = bytes(found)
                check_row(key, stored)
                if key < self._at:
                    raise Damage(OUT_OF_ORDER)
                keys.append(key)
                values.append(bytes(stored))
                size += len(key) + len(stored) + ROW_OVERHEAD_BYTES
                self._at = key + b"\0"
            else:
                self._ended = True
        writer.write(zip(keys, values, strict=True))
        self._sums.add(keys, tails_of(values))
        return size
