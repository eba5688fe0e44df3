"""Looking for damage in the state before a read meets it. This runs on the state's worker."""

from contextlib import closing
from itertools import islice
from operator import lt

from paxos.storage.backend import Backend, View, tails_of
from paxos.storage.disk import Damage
from paxos.storage.stored import MISCOUNTED, OUT_OF_ORDER, check_row
from paxos.storage.sums import FIRST_KEY, Sums

SLICE_ROWS = 1000
SLICE_BYTES = 2 << 20


def count_rows(backend: Backend) -> Sums:
    """Add up the whole state. A start waits for this, so it reads only each row's checksum."""
    sums = Sums()
    with closing(backend.view()) as view:
        all_rows = view.scan(FIRST_KEY)
        while rows := list(islice(all_rows, SLICE_ROWS)):
            keys, values = zip(*rows, strict=True)
            if not all(keys):
                raise Damage(OUT_OF_ORDER)
            if keys[0][0] == keys[-1][0]:
                sums.tables[keys[0][0]] += sum(tails_of(values))
            else:
                sums.add(list(map(bytes, keys)), tails_of(values))
    return sums


def check_paths(backend: Backend, sums: Sums) -> None:
    """See that each key is found where it lies. A read notices if not, but a write does not."""
    total = 0
    with closing(backend.view()) as view:
        all_keys = view.keys(FIRST_KEY)
        while keys := list(map(bytes, islice(all_keys, SLICE_ROWS))):
            total += sum(_look_up(view, keys))
    if total != sums.tables.total():
        raise Damage(OUT_OF_ORDER)


def scrub(backend: Backend, sums: Sums, rows: int) -> bool:
    """Check the next rows in full. Returns whether that ends a pass."""
    keys: list[bytes] = []
    size, following = 0, b""
    with closing(backend.view()) as view:
        for key, stored in view.scan(sums.scrub_at):
            if len(keys) == rows or size >= SLICE_BYTES:
                following = bytes(key)
                break
            keys.append(bytes(key))
            check_row(keys[-1], stored)
            size += len(stored)
        if keys and keys[0] < sums.scrub_at:
            raise Damage(OUT_OF_ORDER)
        sums.scrubbed += sum(_look_up(view, keys))
    if following:
        sums.scrub_at = following
        return False
    if sums.scrubbed != sums.tables.total():
        raise Damage(MISCOUNTED)
    sums.scrub_at, sums.scrubbed = FIRST_KEY, 0
    return True


def _look_up(view: View, keys: list[bytes]) -> list[int]:
    """A scan follows only the leaves. A look-up tests the pages above, and a miss adds nothing."""
    if not all(map(lt, [b"", *keys], keys)):
        raise Damage(OUT_OF_ORDER)
    return view.tails(keys)
