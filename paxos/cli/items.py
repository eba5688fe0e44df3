"""Parses what `paxos import` is given: an export's JSON Lines, or etcd's keys."""

import base64
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from datetime import datetime
from json import JSONDecodeError
from typing import Any, BinaryIO, NamedTuple

from paxos import InvalidRequest
from paxos.client import values
from paxos.limits import MAX_IMPORT_LINE_BYTES, MAX_KEY_TTL_S, MIB

# What `list --json` adds to a record. The cluster assigns these, so they are not imported.
ASSIGNED = {"revision", "created", "version", "saved_at", "ends_revision"}
ETCD_ANSWER = {"header", "kvs", "more", "count"}
ETCD_PAIR = {"key", "value", "create_revision", "mod_revision", "version", "lease"}


class Item(NamedTuple):
    """One document to import."""

    place: str  # where it is in the input, such as "line 7"
    key: str
    value: Any
    labels: dict[str, str]
    size_bytes: int
    expires_at: float | None = None  # in seconds since 1970
    leased: bool = False  # in etcd


class BadInput(Exception):
    """A fault in the input, and where it is."""

    def __init__(self, place: str, reason: object) -> None:
        super().__init__(str(reason))
        self.place = place


def read_items(file: BinaryIO, allow_empty: bool, empty_values: bool) -> Iterator[Item]:
    empty = True
    for number, line in enumerate(iter(lambda: file.readline(MAX_IMPORT_LINE_BYTES + 1), b""), 1):
        place = f"line {number}"
        try:
            if len(line) > MAX_IMPORT_LINE_BYTES:
                raise InvalidRequest(f"it is over {MAX_IMPORT_LINE_BYTES // MIB} MiB")
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            empty = False
            if text in ("{", "[") or text.startswith("[{"):
                raise InvalidRequest("expected one whole object per line, as `jq -c` writes")
            record = _parse(text, ended=line.endswith(b"\n"))
            if isinstance(record, dict) and "header" in record and "key" not in record:
                yield from _from_etcd(place, record, empty_values)
            else:
                yield _from_record(place, record, len(line))
        except UnicodeDecodeError as error:
            raise BadInput(place, f"byte {error.start + 1} is not UTF-8") from error
        except RecursionError as error:
            raise BadInput(place, "the value is nested too deeply") from error
        except InvalidRequest as error:
            raise BadInput(place, error) from error
    if empty and not allow_empty:
        raise BadInput(
            "line 1",
            "the input is empty, as when the command that makes it fails; "
            "if there may be no documents, add --allow-empty",
        )


def _parse(text: str, ended: bool) -> Any:
    try:
        return values.parse_json(text)
    except InvalidRequest as error:
        cause = error.__cause__
        unfinished = isinstance(cause, JSONDecodeError) and cause.msg != "Extra data"
        if unfinished and not ended and text.startswith("{"):
            raise InvalidRequest(f"{error}; the input may have been cut short") from error
        raise


def _refuse_unknown(fields: Set[str], known: Set[str], hint: str = "") -> None:
    if unknown := fields - known:
        raise InvalidRequest(f"unknown field {min(unknown)!r}{hint}")


def _from_record(place: str, record: Any, size_bytes: int) -> Item:
    match record:
        case {"key": str(key), "value": value, **rest}:
            labels = rest.pop("labels", {})
            expires_at = _deadline(rest.pop("expires_at", None))
            _refuse_unknown({*map(str, rest)}, ASSIGNED)
            if not isinstance(labels, dict):
                raise InvalidRequest('"labels" must be an object')
            return Item(place, key, values.untag(value), labels, size_bytes, expires_at)
    raise InvalidRequest('expected one object per line, as in {"key": "name", "value": 1}')


def _deadline(text: Any) -> float | None:
    if text is None:
        return None
    with suppress(TypeError, ValueError):
        if (date := datetime.fromisoformat(text)).tzinfo:
            if date.timestamp() > time.time() + MAX_KEY_TTL_S:
                far = f"over {MAX_KEY_TTL_S // 86400:.0f} days away"
                raise InvalidRequest(f'"expires_at" is {far}; leave it out to keep the document')
            return date.timestamp()
    raise InvalidRequest('"expires_at" must be a date with a zone, as in "2030-01-31T12:00:00Z"')


def _from_etcd(line: str, answer: dict[str, Any], empty_values: bool) -> Iterator[Item]:
    """etcd leaves out whatever is empty, and writes keys and values in base64."""
    hint = "; expected the output of `etcdctl get -w json`"
    _refuse_unknown(answer.keys(), ETCD_ANSWER, hint)
    pairs = answer.get("kvs", [])
    if not isinstance(pairs, list) or not all(isinstance(pair, dict) for pair in pairs):
        raise InvalidRequest('"kvs" must be a list of objects, with keys and values in base64')
    fields = {name for pair in pairs for name in pair}
    _refuse_unknown(fields, ETCD_PAIR, hint)
    if answer.get("more"):
        raise InvalidRequest("etcd gave only some of its keys; run etcdctl without --limit")
    if not pairs and answer.get("count", 0) not in (0, "0"):  # Its HTTP gateway quotes numbers.
        raise InvalidRequest("etcd gave only a count of its keys; ask it for the keys and values")
    # Keys whose values are all empty look just the same, so only the user can tell.
    if pairs and "value" not in fields and not empty_values:
        raise InvalidRequest(
            "etcd gave no values; run etcdctl without --keys-only, "
            "or add --empty-values if they really are all empty"
        )
    for number, pair in enumerate(pairs, 1):
        place = f"{line}, key {number}"
        try:
            key = base64.b64decode(pair["key"], validate=True).decode()
            value = base64.b64decode(pair.get("value", ""), validate=True)
        except UnicodeDecodeError as error:
            raise BadInput(place, f"the key {error.object!r} is not UTF-8") from error
        except (KeyError, TypeError, ValueError) as error:
            raise BadInput(place, "expected a key and a value in base64") from error
        leased = pair.get("lease", 0) not in (0, "0")
        yield Item(place, key, values.from_bytes(value), {}, len(key) + len(value), leased=leased)
