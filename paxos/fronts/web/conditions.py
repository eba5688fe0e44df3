"""Conditional requests and ranges, as in sections 13 and 14 of RFC 9110."""

import re
from collections.abc import Callable

from paxos.errors import InvalidRequest
from paxos.fronts.web.syntax import Refusal

Header = Callable[[str], str | None]  # a request's header, by name

# One element of a list, which may be empty. Quotes are optional around a revision.
_TAG = re.compile(r'[ \t]*(?:(?:(W/)?"([^"]*)"|([0-9]+|\*))[ \t]*)?(?:,|\Z)')
_RANGE = re.compile(r"bytes=[ \t,]*([0-9]{0,30})-([0-9]{0,30})[ \t,]*", re.IGNORECASE)


def is_unchanged(header: Header, revision: int | None) -> bool:
    """Whether a read gets 304. Raises 412. `revision` is None for what has no ETag."""
    if _matches(header, "If-Match", revision) is False:
        raise _failed(revision)
    return _lists_any(header("If-None-Match")) and bool(_matches(header, "If-None-Match", revision))


def require_for_write(header: Header, revision: int) -> None:
    """`revision` is 0 if there is no document."""
    wanted, unwanted = (_matches(header, name, revision) for name in ("If-Match", "If-None-Match"))
    if wanted is False or unwanted:
        raise _failed(revision)


def wanted_range(header: Header, revision: int, size: int) -> range | None:
    """The bytes to send, or None for all. A server may ignore a Range, as we do several at once."""
    asked = _RANGE.fullmatch(header("Range") or "")
    if not asked or not size or header("If-Range") not in (None, f'"{revision}"'):
        return None
    first, last = asked.groups()
    if not (first or last) or (first and last and int(last) < int(first)):
        return None
    if first:
        part = range(int(first), min(size, int(last or size) + 1))
    else:
        part = range(max(0, size - int(last)), size)
    if not part:
        raise Refusal(416, f"the value has {size:,} bytes", {"Content-Range": f"bytes */{size}"})
    return part


def _lists_any(text: str | None) -> bool:
    return bool(text and text.strip(" \t,"))


def _matches(header: Header, name: str, revision: int | None) -> bool | None:
    """Whether a header names this revision, or None without it."""
    if (text := header(name)) is None:
        return None
    found, at = False, 0
    while at < len(text) and (tag := _TAG.match(text, at)):
        weak, quoted, bare = tag.groups()
        named = bare == "*" or (revision is not None and str(revision) in (quoted, bare))
        found |= named and not (weak and name == "If-Match")
        at = tag.end()
    # An unset shell variable must not turn a conditional write into a plain one.
    if at < len(text) or not _lists_any(text):
        raise InvalidRequest(f'{name} takes revisions such as "42", or *')
    return found and revision != 0


def _failed(revision: int | None) -> Refusal:
    if revision is None:
        return Refusal(412, "only a document has an ETag")
    if not revision:
        return Refusal(412, "the document does not exist")
    return Refusal(412, f"the document is at revision {revision}", {"ETag": f'"{revision}"'})
