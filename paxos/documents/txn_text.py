"""What can be told of a `txn` from its text alone: its form, and the keys that it concerns."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from operator import ne
from typing import Any

from paxos import limits
from paxos.documents import checks as arg
from paxos.documents.ranges import Range
from paxos.documents.txn import FIELDS, RELATIONS, Target, keys_of
from paxos.errors import InvalidRequest
from paxos.machine.base import Scope

_SAVES = ("save", "update")
_VALUES_WEIGHT = 100  # A short txn may read stored values of many megabytes.


def check_compares(compares: Any) -> None:
    if type(compares) is not list or len(compares) > limits.MAX_TXN_ITEMS:
        raise InvalidRequest(f"the compares must be a list of at most {limits.MAX_TXN_ITEMS:,}")
    for compare in compares:
        match compare:
            case [target, str(field), str(relation), operand] if (
                field in FIELDS
                and relation in RELATIONS
                and type(operand) is (bytes if field == "value" else int)
            ):
                _target(target)
            case _:
                raise InvalidRequest(
                    f"a compare is [target, field, relation, operand], with one of "
                    f"{', '.join(FIELDS)}; one of {' '.join(RELATIONS)}; and a number, "
                    "or bytes for a value"
                )


def check_branch(steps: Any) -> None:
    _Branches().check(steps, 1)


class _Branches:
    """Checks one branch and those within it, which share the limit on items."""

    def __init__(self) -> None:
        self._items = 0

    def check(self, steps: Any, depth: int) -> tuple[list[bytes], list[Range]]:
        """Returns the keys that the branch may save, and the ranges that it may delete."""
        if type(steps) is not list:
            raise InvalidRequest("a branch is a list of steps")
        self._count(steps, depth)
        saved: dict[bytes, int] = {}  # The step that saves each.
        deleted: list[tuple[Range, int]] = []
        for index, step in enumerate(steps):
            arg.check_request(step, _STEPS, "step")
            keys: list[bytes] = []
            if step[0] in _SAVES:
                keys = [step[1].encode()]
            elif step[0] == "delete":
                deleted.append((keys_of(step[1]), index))
            elif step[0] == "txn":  # Only one of its branches will run, so they cannot clash.
                self._count(step[1], depth)
                for branch in step[2:]:
                    more, ranges = self.check(branch, depth + 1)
                    keys += more
                    deleted += [(each, index) for each in ranges]
            for key in keys:
                if saved.setdefault(key, index) != index:
                    raise _twice(key)
        in_order = sorted(saved)
        savers = [saved[key] for key in in_order]
        # Neighbours that one step saves share a number, so a range is judged by its two ends.
        runs = list(accumulate(map(ne, savers, savers[1:]), initial=0))
        for (start, end), index in deleted if saved else ():
            low, high = bisect_left(in_order, start), bisect_left(in_order, end)
            # A step's own saves are not in its way, but they might hide another's.
            if low < high and (savers[low] != index or runs[low] != runs[high - 1]):
                raise _twice(in_order[low])
        return in_order, [each for each, _ in deleted]

    def _count(self, items: list[Any], depth: int) -> None:
        self._items += len(items)
        if self._items > limits.MAX_TXN_ITEMS or depth > limits.MAX_TXN_DEPTH:
            raise InvalidRequest(
                f"a branch has at most {limits.MAX_TXN_ITEMS:,} steps and compares, "
                f"nested at most {limits.MAX_TXN_DEPTH} deep"
            )


def _twice(key: bytes) -> InvalidRequest:
    message = f"a txn cannot save a key twice, or both save and delete it: {key.decode()!r}"
    return InvalidRequest(message, cause="duplicate")


def _some_of(check: arg.Check, *names: str) -> arg.Check:
    def narrowed(options: Any) -> None:
        if type(options) is not dict or options.keys() - names:
            raise InvalidRequest(f"the options are a map with any of: {', '.join(names)}")
        check(options)

    return narrowed


def _target(target: Any) -> None:
    if type(target) is list and len(target) == 2:
        arg.prefix(target[0])
        _bounds(target[1])
    else:
        arg.key(target)


def _later(branch: Any) -> None:
    """A nested branch is checked by `_Branches`, which knows how deep it lies."""


_bounds = _some_of(arg.range_deleting, "start", "end")
_saving = _some_of(arg.saving, "labels", "session", "keep_session", "ttl")
_STEPS: dict[str, arg.Shape] = {
    "save": (2, [arg.key, arg.value, _saving]),
    "update": (2, [arg.key, lambda value: value is None or arg.value(value), _saving]),
    "delete": (1, [_target]),
    "kept": (1, [arg.revision]),
    "txn": (3, [check_compares, _later, _later]),
}


def _items(compares: list[Any], then: list[Any], otherwise: list[Any]) -> Iterator[list[Any]]:
    """Every step that names a target, in any branch. A compare appears as one too."""
    for compare in compares:
        yield ["compare", *compare[:2]]
    for step in (*then, *otherwise):
        if step[0] == "txn":
            yield from _items(*step[1:])
        elif step[0] != "kept":
            yield step


def touches(*txn: Any) -> list[str] | None:
    targets: list[Any] = [item[1] for item in _items(*txn) if item[0] != "compare"]
    return targets if all(type(each) is str for each in targets) else None


def reach(*txn: Any) -> Scope:
    parts: list[Any] = []
    for item in _items(*txn):
        target: Target = item[1]
        parts.append(target if isinstance(target, str) else (target[0],))
        if len(item) > 3 and (session := item[3].get("session")):
            parts.append("" if type(session) is int else session[1])
    return parts


def weight(*txn: Any) -> int:
    items = list(_items(*txn))
    if any(type(item[1]) is list for item in items):
        return len(items) + limits.MAX_BULK_ITEMS
    return len(items) + _VALUES_WEIGHT * any(map(_reads_value, items))


def _reads_value(item: list[Any]) -> bool:
    return (item[0], *item[2:3]) in (("compare", "value"), ("update", None))


def grows(*txn: Any) -> bool:
    return any(item[0] in _SAVES for item in _items(*txn))
