"""The parameters of a URL, as the store's arguments. The store checks their bounds."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from paxos.errors import InvalidRequest

Given = Mapping[str, str]


def number(text: str, name: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise InvalidRequest(f"{name} is a whole number, not {text[:40]!r}")
    return int(text)


def _signed(text: str, name: str) -> int:
    if not re.fullmatch("-?[0-9]{1,20}", text):
        raise InvalidRequest(f"{name} is a whole number of 64 bits, not {text[:40]!r}")
    return int(text)


def _seconds(text: str, name: str) -> float:
    if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})?", text):
        raise InvalidRequest(f"{name} is a number of seconds, such as 1.5, not {text[:40]!r}")
    return float(text)


def _flag(text: str, name: str) -> bool:
    if text not in ("", "true", "false"):
        raise InvalidRequest(f"{name} stands alone, or is true or false, not {text[:40]!r}")
    return text != "false"


def _labels(text: str, name: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",") if text]
    if not all(sign for _, sign, _ in pairs):
        raise InvalidRequest("labels are written as NAME=VALUE,NAME=VALUE")
    return {label: value for label, _, value in pairs}


_PARSERS: dict[str, Callable[[str, str], object]] = {
    **dict.fromkeys(("at", "limit", "max_size"), number),
    **dict.fromkeys(("ttl", "timeout"), _seconds),
    **dict.fromkeys(("reverse", "keys_only", "more"), _flag),
    "by": _signed,
    "labels": _labels,
}


def parsed(given: Given, *names: str) -> dict[str, Any]:
    """Those of the named parameters that were given, each as its type."""
    return {
        name: _PARSERS[name](given[name], name) if name in _PARSERS else given[name]
        for name in names
        if name in given
    }


def consistency(given: Given) -> str:
    return given.get("consistency", "current")
