"""Checks decoded msgpack against a type annotation, so that no handler meets a wrong type."""

from collections.abc import Callable
from math import isfinite
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

Reader = Callable[[Any], Any]  # Returns the value as its type, or raises ValueError or TypeError.

_PLAIN = (bool, bytes, str, int)
_INT_END = 2**63  # So that adding to one cannot overflow msgpack.


def reader(annotation: Any) -> Reader:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _SIMPLE:
        return _SIMPLE[annotation]
    if origin in (Union, UnionType):  # Always with None, which comes second.
        inner = reader(arguments[0])
        return lambda value: None if value is None else inner(value)
    if origin is tuple and arguments[-1] is ...:
        inner = reader(arguments[0])
        return lambda value: tuple(map(inner, _sequence(value)))
    if origin is tuple:
        return _record(lambda *fields: fields, arguments, exact=True)
    hints = get_type_hints(annotation)
    return _record(annotation, [hints[name] for name in annotation.__match_args__], exact=False)


def _record(make: Callable[..., Any], annotations: Any, exact: bool) -> Reader:
    """Unless `exact`, extra fields are ignored and missing ones take their defaults."""
    # Nearly every field is one of these, and is passed without a call.
    plan = [(each if each in _PLAIN else None, reader(each)) for each in annotations]

    def read(value: Any) -> Any:
        if type(value) is not tuple or (exact and len(value) != len(plan)):
            raise ValueError("expected a record")
        fields = list(value[: len(plan)])
        for index, field in enumerate(fields):
            kind, each = plan[index]
            if type(field) is not kind or (kind is int and not 0 <= field < _INT_END):
                fields[index] = each(field)
        return make(*fields)

    return read


def _exactly(kind: type, fits: Callable[[Any], bool] | None = None) -> Reader:
    def read(value: Any) -> Any:
        if type(value) is not kind or (fits and not fits(value)):
            raise ValueError(f"expected {kind.__name__}")
        return value

    return read


_sequence = _exactly(tuple)
_SIMPLE = {
    bool: _exactly(bool),
    bytes: _exactly(bytes),
    str: _exactly(str),
    int: _exactly(int, range(_INT_END).__contains__),
    float: _exactly(float, isfinite),
}
