"""A node's name, and its HOST:PORT, with an IPv6 host in brackets."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from paxos.limits import MAX_NAME_CHARS

DEFAULT_NODES = "127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403"

MAX_HOST_CHARS = 254  # what DNS allows, with the final dot

_LABEL = r"[\w-]{1,63}"
_ADDRESS = re.compile(
    rf"(?:\[([0-9a-fA-F:.]+(?:%[\w.-]+)?)\]|({_LABEL}(?:\.{_LABEL})*\.?)):(\d{{1,5}})", re.ASCII
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_name(name: str) -> bool:
    """Whether a node may be called this."""
    return len(name) <= MAX_NAME_CHARS and bool(re.fullmatch(r"\w[\w.-]*", name, re.ASCII))


def parse_address(text: str) -> Address:
    host, _, port = text.strip().rpartition(":")
    if not host.isascii() and len(host) <= MAX_HOST_CHARS:
        with suppress(UnicodeError):
            host = host.encode("idna").decode()  # as DNS and certificates spell it
    match = _ADDRESS.fullmatch(f"{host}:{port}") if len(host) <= MAX_HOST_CHARS else None
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"{text!r} is not an address: write HOST:PORT, or [IPV6]:PORT")
    return Address(match[1] or match[2], int(match[3]))


def parse_addresses(nodes: str | Iterable[str]) -> list[Address]:
    """From a comma-separated string, or one string for each."""
    texts = nodes.split(",") if isinstance(nodes, str) else list(nodes)
    if not texts:
        raise ValueError("no address was given: write HOST:PORT,...")
    return [parse_address(text) for text in texts]
