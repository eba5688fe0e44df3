"""Parses what `paxos import` is given: an export's JSON Lines, or etcd's keys."""

import base64
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from paxos import InvalidRequest
from paxos.client import values
from paxos.limits import MAX_IMPORT_LINE_BYTES, MIB

# What `list --json` adds to a record. The cluster assigns these, so they are not imported.
ASSIGNED = {"revision", "created", "version"}


class Item(NamedTuple):
    place: str  # where it is in the input, such as "line 7"
    key: str
    value: Any
    labels: dict[str, str]
    size_bytes: int


class BadInput(Exception):
    def __init__(self, place: str, reason: object) -> None:
        super().__init__(str(reason))
        self.place = place


def read_items(file: BinaryIO) -> Iterator[Item]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_IMPORT_LINE_BYTES + 1), b""), 1):
        place = f"line {number}"
        try:
            if len(line) > MAX_IMPORT_LINE_BYTES:
                raise InvalidRequest(f"it is over {MAX_IMPORT_LINE_BYTES // MIB} MiB")
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            if text in ("{", "[") or text.startswith("[{"):
                raise InvalidRequest("expected one whole object per line, as `jq -c` writes")
            record = values.parse_json(text)
            if isinstance(record, dict) and "header" in record:
                yield from _from_etcd(place, record)
            else:
                yield _from_record(place, record, len(line))
        except UnicodeDecodeError as error:
            raise BadInput(place, f"byte {error.start + 1} is not UTF-8") from error
        except RecursionError as error:
            raise BadInput(place, "the value is nested too deeply") from error
        except InvalidRequest as error:
            raise BadInput(place, error) from error


def _from_record(place: str, record: Any, size_bytes: int) -> Item:
    match record:
        case {"key": str(key), "value": value, **rest}:
            labels = rest.pop("labels", {})
            if unknown := rest.keys() - ASSIGNED:
                raise InvalidRequest(f"unknown field {min(map(str, unknown))!r}")
            if not isinstance(labels, dict):
                raise InvalidRequest('"labels" must be an object')
            return Item(place, key, values.untag(value), labels, size_bytes)
    raise InvalidRequest('expected one object per line, as in {"key": "name", "value": 1}')


def _from_etcd(line: str, answer: dict[str, Any]) -> Iterator[Item]:
    """etcd leaves out whatever is empty, and writes keys and values in base64."""
    pairs = answer.get("kvs", [])
    if not isinstance(pairs, list):
        raise InvalidRequest('"kvs" must be a list')
    if answer.get("more"):
        raise InvalidRequest("etcd gave only some of its keys; run etcdctl without --limit")
    for number, pair in enumerate(pairs, 1):
        place = f"{line}, key {number}"
        try:
            key = base64.b64decode(pair["key"], validate=True).decode()
            value = base64.b64decode(pair.get("value", ""), validate=True)
        except UnicodeDecodeError as error:
            raise BadInput(place, f"the key {error.object!r} is not UTF-8") from error
        except (KeyError, TypeError, ValueError) as error:
            raise BadInput(place, "expected a key and a value in base64") from error
        yield Item(place, key, values.from_bytes(value), {}, len(key) + len(value))
