"""Saves that depend on what is there: read, change or merge, and save if nobody came between."""

from collections.abc import Callable
from typing import Any

from paxos import limits
from paxos.client.operation import Read, Runner, Sleep, Steps, Write
from paxos.client.stored import Document, decode_document, decode_value, encode_value, value_as_read
from paxos.errors import Compacted, Conflict, InvalidRequest, NotFound

_FIRST_PAUSE_S = 0.002
LONGEST_PAUSE_S = 0.25


def read_or_none(key: str) -> Steps[Document | None]:
    try:
        return decode_document(key, *(yield Read(("read", key))))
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
    """Save over `old`, in its session. Returns 0 if someone else saved first."""
    options = {"if_revision": old.revision if old else 0, **options}
    if old and old.session:
        options["keep_session"] = True
    try:
        revision: int = yield Write(("save", key, value, options))
    except Conflict as conflict:
        if type(conflict) is not Conflict:  # A lost lock is not a race.
            raise
        return 0
    return revision


def merged_save(
    key: str, encoded: bytes, base: Document | int, options: dict[str, object]
) -> Steps[int]:
    """One attempt. Returns a revision that stands for `encoded`, or 0 if it lost a race."""
    since = _revision_of(key, base)
    current = yield from read_or_none(key)
    if (current.revision if current else 0) == since:
        return (yield from replace(key, current, encoded, options))
    ours = decode_value(encoded)  # As the other sides will be: with lists for tuples.
    if current is None:
        message = f"{key!r} was deleted after revision {since}"
        raise Conflict(message, key=key, revision=0, ours=ours)

    from paxos.documents.merge import merge, same  # Slow to import, and most programs never merge.

    if same(ours, current.value):  # A repeated save needs no base.
        return (yield from replace(key, current, encoded, options))
    sides = {"key": key, "revision": current.revision, "ours": ours, "theirs": current.value}
    if current.created > since:
        raise Conflict(f"{key!r} was created anew after revision {since}", **sides)
    try:
        original = yield from _value_of(key, base)
    except (Compacted, NotFound):
        raise Conflict(f"{key!r} has changed, and revision {since} is gone", **sides) from None
    try:
        merged = merge(original, ours, current.value)
    except Conflict as overlap:
        raise Conflict(f"{key!r}: {overlap}", base=original, **sides) from None
    if same(merged, ours):
        return (yield from replace(key, current, encoded, options))
    # The caller has not seen the merged version. Given its revision, the caller's next save would
    # seem to undo the others' edits. So it gets the next revision, which names its own draft.
    value = encode_value(merged)
    draft = encoded if len(value) + len(encoded) <= limits.MAX_ENCODED_BYTES else None
    revision = yield from replace(key, current, value, {**options, "draft": draft})
    return revision and revision + 1


def _revision_of(key: str, base: object) -> int:
    if isinstance(base, Document):
        if base.key != key:
            raise InvalidRequest(f"the base is a version of {base.key!r}, not of {key!r}")
        return 0 if base.deleted else base.revision
    if isinstance(base, bool) or not isinstance(base, int) or base < 0:
        raise InvalidRequest(f"base takes a Document or a revision, not {base!r:.40}")
    return base


def _value_of(key: str, base: Document | int) -> Steps[Any]:
    if isinstance(base, Document):
        return value_as_read(base)
    if draft := (yield Read(("draft", key, base))):
        return decode_value(draft)
    return decode_document(key, *(yield Read(("read", key, base)))).value
