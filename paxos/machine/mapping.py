"""`self.state` of a state machine: a dict on disk, which a failed command leaves unchanged."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from paxos import limits
from paxos.errors import InvalidRequest
from paxos.machine.encoding import packer, unpack
from paxos.machine.keys import check_key, end_of
from paxos.storage.state import Table

_DELETED = object()


class StateMapping(MutableMapping[str, Any]):
    """Text keys, in order, and msgpack values.

    A command works on decoded copies, which are written back when it returns, so changing a
    value in place works as it does in a dict.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._pack = packer()
        self.writable = False
        self.key_bytes = limits.MAX_KEY_BYTES
        self.staged: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key in self.staged:
            value = self.staged[key]
            if value is _DELETED:
                raise KeyError(key)
            return value
        check_key(key, most=self.key_bytes)
        stored = self._table.get(key.encode())
        if stored is None:
            raise KeyError(key)
        value = unpack(stored)
        if self.writable:
            self.staged[key] = value
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        if not self.writable:
            raise InvalidRequest("only a command may change the state")
        check_key(key, most=self.key_bytes)
        self.staged[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = _DELETED

    def __iter__(self) -> Iterator[str]:
        return iter(self.under(""))

    def __len__(self) -> int:
        return len(self.under(""))

    def under(self, prefix: str) -> list[str]:
        """The keys that start with `prefix`, in order."""
        start = prefix.encode()
        keys = {key.decode() for key, _ in self._table.scan(start, end_of(start))}
        keys.update(key for key in self.staged if key.startswith(prefix))
        return sorted(key for key in keys if self.staged.get(key) is not _DELETED)

    def encode(self, value: object) -> bytes:
        encoded = self._pack(value)
        if len(encoded) > limits.MAX_VALUE_BYTES:
            raise InvalidRequest(f"a value is at most {limits.MAX_VALUE_BYTES} bytes, encoded")
        unpack(encoded)  # msgpack packs some things that it cannot read back.
        return encoded

    def commit(self) -> None:
        # Encoding can fail, so all of it comes before the first write.
        changes = [
            (key.encode(), None if value is _DELETED else self.encode(value))
            for key, value in self.staged.items()
        ]
        self.staged.clear()
        for key, encoded in sorted(changes):  # Replicas may have walked a set in another order.
            if encoded is None:
                self._table.delete(key)
            elif encoded != self._table.get(key):
                self._table.put(key, encoded)
