"""Values and documents, to and from the form in which they are stored."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

from msgpack import unpackb

from paxos import limits
from paxos.errors import InvalidRequest
from paxos.formats.frames import pack

_MUTABLE = frozenset({dict, list})
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_new = tuple.__new__  # The generated constructor takes as long as decoding does.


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

    # These are not fields, so a document unpacks and compares as seven items.
    ends_revision = True  # In a watch: no further change has the same revision.
    _saved_ms = _expires_ms = 0
    _encoded: bytes | None = None  # Of a value that its reader can edit. Empty if none was read.
    _original: "Document | None" = None  # Of a copy.

    @property
    def deleted(self) -> bool:
        return not self.version

    @property
    def saved_at(self) -> datetime | None:
        """When it was saved, by the leader's clock. None if the cluster kept no dates then."""
        return _date(self._saved_ms)

    @property
    def expires_at(self) -> datetime | None:
        """When its time to live runs out, if it has one."""
        return _date(self._expires_ms)

    def _replace(self, /, **fields: Any) -> Self:
        """As a base, the copy still stands for the value that was read."""
        copy = super()._replace(**fields)
        if copy.revision == self.revision:
            copy.__dict__.update(self.__dict__, _original=self._original or self)
        return copy


def _date(milliseconds: int) -> datetime | None:
    return _EPOCH + timedelta(milliseconds=milliseconds) if milliseconds else None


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
    return unpackb(encoded, strict_map_key=False)


def decode_document(
    key: str,
    value: bytes | None,
    revision: int,
    created: int,
    version: int,
    labels: dict[str, str] | None,
    session: int,
    saved_ms: int = 0,
    expires_ms: int = 0,
) -> Document:
    decoded = value and unpackb(value, strict_map_key=False)
    document = _new(Document, (key, decoded, revision, created, version, labels or {}, session))
    document._saved_ms = saved_ms
    if expires_ms:
        document._expires_ms = expires_ms
    if type(decoded) in _MUTABLE or not value:
        document._encoded = value or b""
    return document


class Codec:
    """How a client turns a program's values into bytes, and back. This one is plain msgpack."""

    def __init__(self) -> None:
        self.encode: Callable[[object], bytes] = encode_value
        self.decode: Callable[[bytes], Any] = decode_value
        self.document: Callable[..., Document] = decode_document

    def as_read(self, document: Document) -> bytes:
        """Its stored value, whatever has been done to it since. Empty if only its key was read."""
        original = document._original or document
        return self.encode(original.value) if original._encoded is None else original._encoded


class OwnCodec(Codec):
    """A program's own functions, which stand between its values and msgpack."""

    def __init__(
        self, encode: Callable[[Any], object] | None, decode: Callable[[Any], object] | None
    ) -> None:
        super().__init__()
        for name, function in ("encode", encode), ("decode", decode):
            if function is not None and not callable(function):
                raise InvalidRequest(f"{name} takes a function, not {function!r:.40}")
        if encode is not None:
            self.encode = lambda value: encode_value(encode(value))
        if decode is not None:
            self.decode = lambda encoded: decode(decode_value(encoded))
        self.document = self._document

    def _document(self, key: str, value: bytes | None, *facts: Any) -> Document:
        bare = decode_document(key, None, *facts)
        if not value:
            return bare
        document = _new(Document, (key, self.decode(value), *bare[2:]))
        document.__dict__.update(bare.__dict__, _encoded=value)
        return document


PLAIN = Codec()
