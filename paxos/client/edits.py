"""Saves that depend on what is there: read, change or merge, and save if nobody came between."""

from collections.abc import Callable
from typing import Any

from paxos import limits
from paxos.client.operation import Read, Runner, Sleep, Steps, Write
from paxos.client.stored import PLAIN, Codec, Document, decode_value, encode_value
from paxos.errors import Compacted, Conflict, InvalidRequest, NotFound

_FIRST_PAUSE_S = 0.002
LONGEST_PAUSE_S = 0.25

Merge = Callable[[Any, Any, Any], object]  # Of the base, ours and theirs.


def read_or_none(key: str, codec: Codec = PLAIN) -> Steps[Document | None]:
    try:
        return codec.document(key, *(yield Read(("read", key))))
    except NotFound:
        return None


def retried(runner: Runner, attempt: Callable[[], Steps[int]]) -> Steps[int]:
    """Repeat a conditional save while it loses races, until the client's time-out."""
    deadline = runner._now() + runner.timeout
    pause_s = _FIRST_PAUSE_S
    while not (revision := (yield from attempt())):
        if runner._now() >= deadline:
            raise Conflict(f"others kept changing the document for {runner.timeout:g} seconds")
        yield Sleep(runner.random.uniform(0, pause_s))
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
    return revision


def replace(key: str, old: Document | None, value: bytes, options: dict[str, object]) -> Steps[int]:
    """Save over `old`, keeping its session and deadline. Returns 0 if someone else saved first."""
    options = {"if_revision": old.revision if old else 0, **options}
    if old:
        options["keep_session"] = True
    try:
        revision: int = yield Write(("save", key, value, options))
    except Conflict as conflict:
        if type(conflict) is not Conflict:  # A lost lock is not a race.
            raise
        return 0
    return revision


def merged_save(
    codec: Codec,
    key: str,
    ours: bytes,
    base: Document | int,
    merge: Merge | None,
    options: dict[str, object],
) -> Steps[int]:
    """One attempt. Returns a revision that stands for `ours`, or 0 if it lost a race."""
    since = _revision_of(key, base)
    current = yield from read_or_none(key, codec)
    if (current.revision if current else 0) == since:
        return (yield from replace(key, current, ours, options))
    if current is None:
        message = f"{key!r} was deleted after revision {since}"
        raise Conflict(message, key=key, revision=0, ours=codec.decode(ours))
    theirs = codec.as_read(current)
    # A repeated save needs no base. But to a merge that adds, two equal edits are still two.
    if merge is None and _same(ours, theirs):
        return (yield from replace(key, current, ours, options))

    def conflict(message: str, **others: bytes) -> Conflict:
        encoded = {"ours": ours, "theirs": theirs, **others}
        sides = {name: codec.decode(side) for name, side in encoded.items()}
        return Conflict(message, key=key, revision=current.revision, **sides)

    if current.created > since:
        raise conflict(f"{key!r} was created anew after revision {since}")
    try:
        original = yield from _value_of(codec, key, base)
    except (Compacted, NotFound):
        raise conflict(f"{key!r} has changed, and revision {since} is gone") from None
    try:
        merged = _merged(codec, merge, original, ours, theirs)
    except Conflict as overlap:
        raise conflict(f"{key!r}: {overlap}", base=original) from None
    if _same(merged, ours):
        return (yield from replace(key, current, ours, options))
    # The caller has not seen the merged version. Given its revision, the caller's next save would
    # seem to undo the others' edits. So it gets the next revision, which names its own draft.
    draft = ours if len(merged) + len(ours) <= limits.MAX_ENCODED_BYTES else None
    revision = yield from replace(key, current, merged, {**options, "draft": draft})
    return revision and revision + 1


def _same(left: bytes, right: bytes) -> bool:
    from paxos.documents.merge import same  # Slow to import, and most programs never merge.

    return left == right or same(decode_value(left), decode_value(right))


def _merged(codec: Codec, own: Merge | None, base: bytes, ours: bytes, theirs: bytes) -> bytes:
    from paxos.documents.merge import merge

    sides = base, ours, theirs
    if own is not None:
        return codec.encode(own(*map(codec.decode, sides)))
    stored = [decode_value(side) for side in sides]
    if codec is PLAIN or all(isinstance(side, dict) for side in stored):
        return encode_value(merge(*stored))
    if base in (ours, theirs):
        return theirs if base == ours else ours
    # What `encode` made may be JSON or cipher text, whose lines must not be mixed.
    values = [codec.decode(side) for side in sides]
    try:
        for value in values:
            encode_value(value)
    except InvalidRequest:
        raise Conflict("both sides changed a value that only `merge=` can merge") from None
    return codec.encode(merge(*values))


def _revision_of(key: str, base: object) -> int:
    if isinstance(base, Document):
        if base.key != key:
            raise InvalidRequest(f"the base is a version of {base.key!r}, not of {key!r}")
        return 0 if base.deleted else base.revision
    if isinstance(base, bool) or not isinstance(base, int) or base < 0:
        raise InvalidRequest(f"base takes a Document or a revision, not {base!r:.40}")
    return base


def _value_of(codec: Codec, key: str, base: Document | int) -> Steps[bytes]:
    if isinstance(base, Document):
        if read := codec.as_read(base):
            return read
        base = base.revision
    encoded: bytes = (yield Read(("draft", key, base))) or (yield Read(("read", key, base)))[0]
    return encoded
