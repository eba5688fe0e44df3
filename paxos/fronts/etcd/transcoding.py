"""Protobuf messages as etcd's gateway spells them in JSON.

protobuf's own `json_format` skips stray characters in base64 and misspelt names of enums, which
would turn a mistaken request into another.
"""

import json
import re
from base64 import b64decode, b64encode
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from paxos import limits
from paxos.fronts.etcd.calls import CallError, Code

_WHOLE = re.compile(r"-?[0-9]{1,20}")
_SPACE = re.compile(r"[ \t\r\n]*")
_QUOTED = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)  # JavaScript would round them.
_DECODER = json.JSONDecoder()


def count_items(body: bytes) -> int:
    """At least as many as the JSON has, and so a bound on the work of parsing it."""
    return sum(map(body.count, (b"{", b"[", b",")))


def decode(kind: Any, body: bytes) -> list[Any]:
    """The messages in a body, one after another. Raises CallError."""
    messages = []
    try:
        text, at = body.decode(), 0
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            fields, at = _DECODER.raw_decode(text, at)
            messages.append(kind())
            _fill(messages[-1], fields, "the request", limits.MAX_ETCD_DEPTH)
    except RecursionError:
        raise CallError(Code.INVALID_ARGUMENT, "the JSON is nested too deeply") from None
    except ValueError as error:
        raise CallError(Code.INVALID_ARGUMENT, f"the JSON is malformed: {error}") from None
    return messages


def _fill(message: Any, fields: Any, name: str, depth: int) -> None:
    if not isinstance(fields, dict):
        raise ValueError(f"{name} must be an object")
    if depth < 0:
        raise RecursionError
    message.SetInParent()
    known = message.DESCRIPTOR
    for name, value in fields.items():
        if not name.isascii() or value is None:
            continue
        field = known.fields_by_name.get(name) or known.fields_by_camelcase_name.get(name)
        if field is None:
            continue
        if field.containing_oneof and (rival := message.WhichOneof(field.containing_oneof.name)):
            raise ValueError(f"give {rival} or {name}, not both")
        if field.is_repeated:
            if not isinstance(value, list):
                raise ValueError(f"{name} must be a list")
            for item in value:
                if field.message_type:
                    _fill(getattr(message, field.name).add(), item, name, depth - 1)
                else:
                    getattr(message, field.name).append(_scalar(field, item))
        elif field.message_type:
            _fill(getattr(message, field.name), value, name, depth - 1)
        else:
            setattr(message, field.name, _scalar(field, value))


def _scalar(field: Any, value: Any) -> Any:
    if field.type == Field.TYPE_BYTES:
        try:
            text = value.replace("\n", "")
            return b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
        except (ValueError, AttributeError):
            raise ValueError(f"{field.name} must be base64") from None
    if field.type in (Field.TYPE_BOOL, Field.TYPE_STRING):
        is_flag = field.type == Field.TYPE_BOOL
        if not isinstance(value, bool if is_flag else str):
            raise ValueError(f"{field.name} must be {'true or false' if is_flag else 'a string'}")
        return value
    is_exact = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    if is_exact or type(value) is int or (isinstance(value, str) and _WHOLE.fullmatch(value)):
        return int(value)
    if field.enum_type is None:
        raise ValueError(f"{field.name} must be a whole number")
    numbers = {each.name: each.number for each in field.enum_type.values}
    if not isinstance(value, str) or value not in numbers:
        raise ValueError(f"{field.name} must be one of {', '.join(numbers)}")
    return numbers[value]


def encode(message: Any) -> str:
    """Fields that have their defaults are left out."""
    parts = []
    for field, value in message.ListFields():
        if field.is_repeated:
            parts.append(f'"{field.name}":[{",".join([_text(field, each) for each in value])}]')
        else:
            parts.append(f'"{field.name}":{_text(field, value)}')
    return f"{{{','.join(parts)}}}"


def _text(field: Any, value: Any) -> str:
    if field.cpp_type in _QUOTED:
        return f'"{value}"'
    if field.type == Field.TYPE_BYTES:
        return f'"{b64encode(value).decode()}"'
    if field.message_type:
        return encode(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        value = field.enum_type.values_by_number[value].name
    return json.dumps(value)
