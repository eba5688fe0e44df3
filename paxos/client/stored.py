"""Values and documents, to and from the form in which they are stored."""

from typing import Any, NamedTuple, Self

import msgpack

from paxos import limits
from paxos.errors import InvalidRequest
from paxos.formats.frames import pack

_MUTABLE = frozenset({dict, list})


class _Fields(NamedTuple):
    """A document's fields. A NamedTuple takes no other attribute, so `Document` subclasses it."""

    key: str
    value: Any
    revision: int
    created: int
    version: int  # How many times it has been saved since it was created.
    labels: dict[str, str]
    session: int  # The session that it will vanish with, or 0.


class Document(_Fields):
    """One version of a document. In a watch or a history, it may be a deletion."""

    _encoded: bytes | None = None  # Of a value that its reader can edit in place.

    @property
    def deleted(self) -> bool:
        return not self.version

    def _replace(self, /, **fields: Any) -> Self:
        """As a base, the copy still stands for the value that was read."""
        copy = super()._replace(**fields)
        if copy.revision == self.revision:
            copy._encoded = self._encoded or encode_value(self.value)
        return copy


def encode_value(value: object) -> bytes:
    try:
        encoded = pack(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequest(f"the value cannot be stored as msgpack: {error}") from None
    if len(encoded) > limits.MAX_ENCODED_BYTES:
        most = limits.MAX_ENCODED_BYTES
        raise InvalidRequest(f"a value is at most {most:,} bytes encoded, not {len(encoded):,}")
    return encoded


def decode_value(encoded: bytes) -> Any:
    return msgpack.unpackb(encoded, strict_map_key=False)


def decode_document(
    key: str,
    value: bytes | None,
    revision: int,
    created: int,
    version: int,
    labels: dict[str, str] | None,
    session: int,
) -> Document:
    decoded = value and msgpack.unpackb(value, strict_map_key=False)
    # The generated constructor takes as long as the rest of this function.
    document = tuple.__new__(
        Document, (key, decoded, revision, created, version, labels or {}, session)
    )
    if type(decoded) in _MUTABLE:
        document._encoded = value
    return document


def value_as_read(document: Document) -> Any:
    """Whatever has been done to `document.value` since."""
    return decode_value(document._encoded or encode_value(document.value))
