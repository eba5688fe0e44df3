"""What the state needs of a sorted store. Only `View` is used on the event loop."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

Stored = bytes | memoryview  # Valid until the view is closed.
Row = tuple[Stored, Stored]


def tails_of(values: Iterable[Stored]) -> list[int]:
    """The last four bytes of each value, where a row keeps its checksum."""
    return [int.from_bytes(value[-4:], "little") for value in values]


class Sizes(NamedTuple):
    file: int
    used: int  # The rest is free pages.


class View(Protocol):
    """One commit, which stays as it is whatever is committed or adopted later."""

    def get(self, key: bytes) -> Stored | None: ...

    def around(self, key: bytes) -> tuple[Row | None, Row | None]:
        """The last row below `key`, and the first row at or above it."""

    def scan(self, start: bytes) -> Iterator[Row]:
        """All rows from `start` on, in key order."""

    def scan_back(self, stop: bytes) -> Iterator[Row]:
        """All rows below `stop`, the highest first."""

    def keys(self, start: bytes) -> Iterator[Stored]:
        """The keys from `start` on."""

    def tails(self, keys: Iterable[bytes]) -> list[int]:
        """`tails_of` these keys' values, with 0 for a key that is absent."""

    def close(self) -> None: ...


class Writer(Protocol):
    def tails(self, keys: Iterable[bytes]) -> list[int]:
        """As a view's, for keys that the open transaction has yet to write."""

    def write(self, rows: Iterable[tuple[bytes, bytes]], deleted: Iterable[bytes] = ()) -> None:
        """Add to the open transaction, beginning one if need be. No key may come twice."""

    def commit(self) -> None:
        """Make it durable, all or nothing."""


class Backend(Writer, Protocol):
    checked: bool  # Whether `check` has been done, as it is on opening a small store.

    def check(self) -> None:
        """Raise Damage if the store's own structure is broken. Nothing may be written meanwhile."""

    def view(self) -> View:
        """The latest commit."""

    def sizes(self) -> Sizes:
        """In bytes, as of the latest commit."""

    def roll_back(self) -> None:
        """Forget the open transaction, which found the disk full."""

    def make_room(self, size: int) -> None:
        """Draw on the reserve, as far as it goes, until this much of the volume is free."""

    def stage(self) -> Writer:
        """Begin an empty store on the side. A crash discards it."""

    def adopt(self) -> None:
        """Put what was committed on the side in this store's place, atomically and durably."""

    def unstage(self) -> None:
        """Discard the store on the side, if there is one."""
