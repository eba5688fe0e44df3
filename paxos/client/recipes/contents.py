"""A mapping that one thread changes while others read it, with no mutex for the readers.

It relies on this: for keys of text, `dict.update` and `dict.copy` each run as one step.
"""

import sys
import threading
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

Changes = dict[str, bytes | None]  # None is a deletion.


class Contents(Mapping[str, Any]):
    """Values are kept encoded, so no reader can change what another will get."""

    def __init__(self, decode: Callable[[bytes], Any]) -> None:
        self._decode = decode
        self._encoded: Changes = {}
        self._size = 0
        self._listed = threading.local()  # what `keys` last gave this thread, and where

    def _before_reading(self) -> None:
        """A subclass may raise here, or make ready."""

    def _change(self, changes: Changes) -> set[str]:
        """Readers see all of them or none. Returns the keys that are now different."""
        encoded = self._encoded
        different = {key for key, value in changes.items() if value != encoded.get(key)}
        encoded.update(changes)
        for key, value in changes.items():
            if value is None:
                del encoded[key]
        self._size = len(encoded)
        return different

    def _copy(self) -> dict[str, bytes]:
        self._before_reading()
        copy = self._encoded.copy()
        return {key: value for key in sorted(copy) if (value := copy[key]) is not None}

    def snapshot(self) -> dict[str, Any]:
        """A plain dict, in key order, of one revision. Use it to read several keys together."""
        return {key: self._decode(value) for key, value in self._copy().items()}

    def __getitem__(self, key: str) -> Any:
        self._before_reading()
        place, listed = getattr(self._listed, "keys", (None, None))
        if listed and key in listed and place == _place_of_caller():
            return self._decode(listed.pop(key))
        if (value := self._encoded.get(key)) is None:
            raise KeyError(key)
        return self._decode(value)

    def __contains__(self, key: Any) -> bool:
        self._before_reading()
        return self._encoded.get(key) is not None

    def __len__(self) -> int:
        self._before_reading()
        return self._size

    def __iter__(self) -> Iterator[str]:
        return iter(self._copy())

    def keys(self) -> KeysView[str]:
        # `dict(mirror)` and `**mirror` call this, and then look up each key. Those look-ups come
        # from the same instruction as this call, and must see the same revision.
        copy = self._copy()
        self._listed.keys = _place_of_caller(), copy.copy()
        return copy.keys()

    def values(self) -> ValuesView[Any]:
        return self.snapshot().values()

    def items(self) -> ItemsView[str, Any]:
        return self.snapshot().items()


def _place_of_caller() -> object:
    frame = sys._getframe(1).f_back
    return frame and (frame.f_code, frame.f_lasti)
