"""Checks for the arguments of the store's verbs. What fails one never reaches the log."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack
from attrs import frozen

from paxos import limits
from paxos.documents import selectors
from paxos.documents.ranges import bound
from paxos.errors import InvalidRequest
from paxos.formats.frames import HARMLESS_BYTES, proved
from paxos.machine.keys import VERSION_1_KEY_BYTES, check_key

Check = Callable[[Any], object]
Shape = tuple[int, list[Check]]  # How many arguments are required, and a check for each possible.

_LABEL = re.compile(r"[^\s,()=!<>\x00-\x1f\x7f-\x9f]*")
_SMALL_BYTES = 4 * limits.KIB
_CHUNK_BYTES = 64 * limits.KIB
_FLAT = frozenset(b"\xc4\xc5\xc6\xd9\xda\xdb")  # How bytes and text begin in msgpack.
_LIST: list[Any] = []
_MAP: dict[Any, Any] = {}


def check_value(value: Any, max_bytes: int = limits.MAX_ENCODED_BYTES) -> None:
    """msgpack packs some things that it cannot read back, so only decoding is proof."""
    if type(value) is not bytes:
        raise InvalidRequest("a value must be sent as bytes that hold its msgpack encoding")
    if len(value) > max_bytes:
        raise InvalidRequest(f"a value is at most {max_bytes:,} bytes encoded, not {len(value):,}")
    try:
        if len(value) < HARMLESS_BYTES or value[0] in _FLAT:
            msgpack.unpackb(value, strict_map_key=False)
        elif len(value) <= _SMALL_BYTES:
            msgpack.unpackb(proved(value), strict_map_key=False)
        else:
            # Skipping comes first: it proves the lengths true before memory is set aside for them.
            _decode_in_chunks(value, msgpack.Unpacker.skip)
            _decode_in_chunks(value, msgpack.Unpacker.unpack)
    except (ValueError, TypeError, OverflowError) as error:
        cause = str(error)[:200] or type(error).__name__
        raise InvalidRequest(f"the value could not be read back from msgpack: {cause}") from None


def _decode_in_chunks(value: bytes, decode: Callable[[Any], object]) -> None:
    """Other threads can run between chunks, and the hooks drop each container once it is read."""
    unpacker = msgpack.Unpacker(
        strict_map_key=False, list_hook=lambda _: _LIST, object_hook=lambda _: _MAP
    )
    for start in range(0, len(value), _CHUNK_BYTES):
        unpacker.feed(value[start : start + _CHUNK_BYTES])
        try:
            decode(unpacker)
        except msgpack.OutOfData:
            continue
        if unpacker.tell() != len(value):
            raise ValueError("extra bytes after the value")
        return
    raise ValueError("incomplete input")


def check_request(request: Any, shapes: dict[str, Shape], kind: str) -> None:
    verb = request[0] if type(request) is list and request else None
    if type(verb) is not str or verb not in shapes:
        raise InvalidRequest(f"a {kind} is a list that starts with one of: {', '.join(shapes)}")
    required, checks = shapes[verb]
    if not required < len(request) <= len(checks) + 1:
        count = required if required == len(checks) else f"{required} to {len(checks)}"
        raise InvalidRequest(f"{verb} takes {count} arguments, not {len(request) - 1}")
    for check, argument in zip(checks, request[1:], strict=False):
        check(argument)


@frozen
class Versioned:
    """A check that also says which cluster version its argument needs, or raises KeyError."""

    check: Check
    needs: Callable[[Any], int]

    def __call__(self, given: Any) -> object:
        return self.check(given)


def since(version: int, check: Check) -> Check:
    """For an argument or an option that was added after its verb."""
    return Versioned(check, lambda given: max(version, _needs(check, given)))


def arguments_need(request: list[Any], checks: list[Check]) -> int:
    if len(request) > len(checks) + 1:
        raise KeyError("more arguments")
    return max(map(_needs, checks, request[1:]), default=1)


def _needs(check: Check, given: Any) -> int:
    return check.needs(given) if type(check) is Versioned else 1


def key_needs(given: Any) -> int:
    short = type(given) is not str or len(given) <= VERSION_1_KEY_BYTES // 4
    return 1 if short or len(given.encode()) <= VERSION_1_KEY_BYTES else 2


def _number(what: str, least: int = 0, most: int = (1 << 63) - 1) -> Check:
    def check(number: Any) -> None:
        if type(number) is not int or not least <= number <= most:
            raise InvalidRequest(f"{what} must be a whole number from {least} to {most}")

    return check


def _seconds(what: str, least: float, most: float) -> Check:
    def check(given: Any) -> None:
        if type(given) not in (int, float) or not least <= given <= most:
            raise InvalidRequest(f"{what} must be {least:g} to {most:.0f} seconds")

    return check


def _bound(given: Any) -> None:
    if type(given) not in (str, bytes) or len(bound(given)) > limits.MAX_KEY_BYTES + 1:
        raise InvalidRequest(f"start and end are text of at most {limits.MAX_KEY_BYTES} bytes")


def _range(**others: Check) -> Check:
    """The options of a request about a range."""
    options: Any = _options(start=_bound, end=_bound, exact=_flag, **others)

    def check(given: Any) -> None:
        options(given)
        if "start" in given and "end" in given and bound(given["start"]) > bound(given["end"]):
            raise InvalidRequest("the range is reversed: start must not come after end")

    return Versioned(check, options.needs)


def place(given: Any) -> None:
    match given:
        case [after, number, bytes(key), quiet]:
            _bound(key)
            for each in after, number, quiet:
                revision(each)
        case _:
            at(given)


def _optional(check: Check) -> Check:
    return lambda argument: argument is None or check(argument)


def _many(what: str, check: Check, least: int = 0, kind: type = list) -> Check:
    def check_all(items: Any) -> None:
        if type(items) is not kind or not least <= len(items) <= limits.MAX_BULK_ITEMS:  # type: ignore[arg-type]
            most = limits.MAX_BULK_ITEMS
            raise InvalidRequest(f"{what} must be a {kind.__name__} of {least} to {most} items")
        for item in items:  # type: ignore[attr-defined]
            check(item)

    return check_all


def _options(**checks: Check) -> Check:
    def check(options: Any) -> None:
        if type(options) is not dict or not options.keys() <= checks.keys():
            raise InvalidRequest(f"the options are a map with any of: {', '.join(checks)}")
        for option, given in options.items():
            checks[option](given)

    def needs(options: Any) -> int:
        return max([_needs(checks[each], options[each]) for each in options], default=1)

    return Versioned(check, needs)


def _flag(flag: Any) -> None:
    if type(flag) is not bool:
        raise InvalidRequest(f"expected true or false, not {type(flag).__name__}")


def _labels(labels: Any) -> None:
    if type(labels) is not dict or len(labels) > limits.MAX_LABELS:
        raise InvalidRequest(f"labels must be a map of at most {limits.MAX_LABELS} names to text")
    if "" in labels:
        raise InvalidRequest("a label's name cannot be empty")
    for text in (*labels, *labels.values()):
        if type(text) is not str or len(text) > limits.MAX_LABEL_LENGTH:
            most = limits.MAX_LABEL_LENGTH
            raise InvalidRequest(f"a label's name and value are text of at most {most} characters")
        if not _LABEL.fullmatch(text):
            raise InvalidRequest(f"a label cannot hold spaces, controls or any of ,()=!<> {text!r}")
    if len("".join((*labels, *labels.values())).encode()) > limits.MAX_LABEL_BYTES:
        raise InvalidRequest(f"a document's labels are at most {limits.MAX_LABEL_BYTES:,} bytes")


def _joined(given: Any) -> None:
    if type(given) is not list:
        session(given)
    elif len(given) != 2:
        raise InvalidRequest("a session is given as its id, or as its id and its prefix")
    else:
        session(given[0])
        prefix(given[1])


def _fence(fence: Any) -> None:
    if type(fence) is not list or len(fence) != 2:
        raise InvalidRequest("a fence is a lock's name and its token")
    name(fence[0])
    token(fence[1])


def _conditions(given: Any) -> None:
    _many("the conditions", check_key, kind=dict)(given)
    for expected in given.values():
        revision(expected)


def _changes(given: Any) -> None:
    _many("the changes", lambda change: check_request(change, _CHANGES, "change"))(given)
    if len({change[1] for change in given}) < len(given):
        raise InvalidRequest("a transaction can change each key only once")


def _changes_need(given: Any) -> int:
    return max(
        [
            key_needs(each[1])
            if len(each) == 3 and each[0] == "save"
            else arguments_need(each, _CHANGES[each[0]][1])
            for each in given
        ],
        default=1,
    )


def _session_needs(given: Any) -> int:
    return 2 if type(given) is int and given >> 63 > 0 else 1


def _joined_needs(given: Any) -> int:
    if type(given) is list:
        return max(_session_needs(given[0]), key_needs(given[1]))
    return _session_needs(given)


changes = Versioned(_changes, _changes_need)
conditions = Versioned(_conditions, lambda given: max(map(key_needs, given), default=1))
joined = Versioned(_joined, _joined_needs)
fence = Versioned(_fence, lambda given: key_needs(given[0]))
key = Versioned(check_key, key_needs)
name = Versioned(partial(check_key, what="a name"), key_needs)
prefix = Versioned(partial(check_key, what="a prefix", least=0), key_needs)
any_start = _optional(prefix)
value = check_value
lock_value = partial(check_value, max_bytes=limits.MAX_LOCK_VALUE_BYTES)
revision = _number("a revision")
at = _optional(revision)
session = Versioned(_number("a session id", 1, (1 << 64) - 1), _session_needs)
any_session = _number("a session id", 0, (1 << 64) - 1)
token = _number("a token")
position = _number("a position", 1)
start = _optional(position)
amount = _number("an increment", -(1 << 63))
permits = since(2, _number("the permits", 1, limits.MAX_PERMITS))
sweep = _number("a deletion's id", 1)
flag = _flag
keys = _many("the keys", check_key)
values = _many("the records", value, 1)
ttl = _seconds("ttl", limits.MIN_TTL_S, limits.MAX_TTL_S)
granted_ttl = _seconds("ttl", limits.MIN_TTL_S, limits.MAX_GRANT_TTL_S)
key_ttl = since(2, _seconds("ttl", limits.MIN_TTL_S, limits.MAX_KEY_TTL_S))
versions = _optional(_number("versions"))
size = _optional(_number("a size"))
age = since(2, _optional(_seconds("an age", 0, limits.MAX_KEY_TTL_S)))
fenced = _options(fence=fence)
deleting = _options(if_revision=revision, fence=fence)
saving = _options(
    if_revision=revision,
    labels=_labels,
    session=joined,
    keep_session=_flag,
    fence=fence,
    draft=_optional(value),
    ttl=key_ttl,
)
incrementing = _options(ttl=key_ttl, fence=fence)
enqueueing = _options(labels=_labels, ttl=key_ttl, fence=fence)
range_deleting = _range(fence=fence)
_PAGED: dict[str, Check] = {"at": revision, "selector": selectors.parse, "more": _flag}
counting = _range(**_PAGED)
listing = _range(**_PAGED, limit=_number("limit", 1), reverse=_flag, keys_only=_flag, dated=_flag)
watching = _range(selector=selectors.parse, dated=_flag, previous=_flag, wait=_flag)
tail = _options(wait=_flag, seen=revision)

_CHANGES: dict[str, Shape] = {
    "save": (2, [key, value, _options(labels=_labels, session=joined, ttl=key_ttl)]),
    "delete": (1, [key]),
}
