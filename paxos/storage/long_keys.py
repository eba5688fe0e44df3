"""Keys that are too long for LMDB, laid out as a tree of short ones that keeps their order.

Such a key is cut into pieces. Each piece is a row, whose key is a hash of all that comes before the
piece, then the piece. So pieces with the same beginning lie together, in order. The last piece's
row holds the value. Any other is a branch: it is empty, and one byte longer than a piece can be.

A table's tree is stored as a table of its own, so its rows are checked like any others.
"""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256

MAX_KEY_BYTES = 1100
SHORT_KEY_BYTES = 510  # With its table's number, the most that LMDB takes.
END = b"\xff" * (MAX_KEY_BYTES + 1)  # Above every key.
TREE = 128  # Added to a table's number, it gives that of its tree.

_HASH_BYTES = 32
_PIECE_BYTES = SHORT_KEY_BYTES - _HASH_BYTES - 1

Rows = Iterator[tuple[bytes, bytes]]
Scan = Callable[[bytes, bytes], Rows]  # From a start to a stop.
Changes = dict[bytes, bytes | None]  # None deletes.


def has_long_keys(keys: Iterable[bytes]) -> bool:
    return max(map(len, keys), default=0) > SHORT_KEY_BYTES


def tree_of(prefix: bytes) -> bytes:
    return bytes([prefix[0] + TREE])


def leaf(key: bytes) -> bytes:
    """The key of the row that holds the value."""
    cut = (len(key) - 1) // _PIECE_BYTES * _PIECE_BYTES
    return _under(key[:cut]) + key[cut:]


def walk(scan: Scan, start: bytes, stop: bytes, head: bytes = b"") -> Rows:
    """The long keys from `start` to `stop` that go on from `head`, in the order of `scan`."""
    low = start[len(head) :] if start.startswith(head) else b""
    high = stop[len(head) :] if stop.startswith(head) else END
    if len(low) > _PIECE_BYTES:
        low = low[:_PIECE_BYTES] + b"\0"  # The branch that it lies in.
    under = _under(head)
    for row_key, value in scan(under + low, under + high):
        if len(row_key) == SHORT_KEY_BYTES:
            yield from walk(scan, start, stop, head + row_key[_HASH_BYTES:-1])
        else:
            yield head + row_key[_HASH_BYTES:], value


def lay_out(changes: Iterable[tuple[bytes, bytes | None]], scan: Scan) -> tuple[Changes, Changes]:
    """The changes to short keys, and what the others do to the tree that `scan` reads."""
    short: Changes = {}
    rows: Changes = {}
    thinned: set[bytes] = set()
    for key, value in changes:
        if len(key) <= SHORT_KEY_BYTES:
            short[key] = value
            continue
        rows[leaf(key)] = value
        heads = [key[:cut] for cut in range(_PIECE_BYTES, len(key), _PIECE_BYTES)]
        if value is None:
            thinned.update(heads)
        else:
            rows.update(dict.fromkeys(map(_branch, heads), b""))
    for head in sorted(thinned, key=len, reverse=True):  # A branch goes with its last row.
        branch, under = _branch(head), _under(head)
        stored = scan(under, under + END)
        if branch not in rows and all(rows.get(key, b"") is None for key, _ in stored):
            rows[branch] = None
    return short, rows


def _under(head: bytes) -> bytes:
    return sha256(head).digest()


def _branch(head: bytes) -> bytes:
    return leaf(head) + b"\0"
