from paxos import limits

_KEYS_PER_ITEM = 4  # Passing over a key costs about a quarter as much as returning a document.
_KEYS_PER_SEARCH = 16  # A step into the past may decode a whole run of changes.


class Page:
    """The bound on one query's work and reply."""

    def __init__(self) -> None:
        self._steps = limits.PAGE_ITEMS * _KEYS_PER_ITEM
        self._bytes = limits.PAGE_BYTES

    @property
    def full(self) -> bool:
        return self._steps <= 0 or self._bytes <= 0

    @property
    def overfull(self) -> bool:
        """Even what belongs together must now be split, or the reply might be too large."""
        return self._bytes <= -limits.MAX_REPLY_BYTES // 3

    def passed(self, keys: int = 1, size: int = 0) -> None:
        self._steps -= keys
        self._bytes -= size

    def searched(self) -> None:
        self._steps -= _KEYS_PER_SEARCH

    def decoded(self, size: int) -> None:
        self._steps -= _KEYS_PER_ITEM
        self._bytes -= size
