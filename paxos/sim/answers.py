"""Holds what clients were told of documents against the model, whatever the mode of the read."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import msgpack

from paxos.sim.client import Record
from paxos.sim.model import Model, Options, Version, in_range
from paxos.sim.registers import READS
from paxos.sim.scheduler import Violation


def check_answers(history: list[Record], model: Model) -> None:
    versions = {(new.key, new.revision): new for new, _ in model.changes}
    begun: dict[bytes, tuple[int, list[Any]]] = {}  # By the place at which a watch's page ended.
    for record in history:
        verb, *arguments = record.body
        if record.mode in ("write", "admin") or record.result is None:
            continue
        options = record.options
        if verb in READS:
            version = versions.get((arguments[0], record.result[1]))
            if not version or list(version[1:7]) != record.result[:6]:
                raise Violation(f"a read returned a version that never was: {record}")
        elif verb in ("list", "count") and not _is_page(record, options, model):
            raise Violation(f"a page is not that of its revision: {record}")
        elif verb == "swept" and record.result != model.swept[arguments[1]]:
            raise Violation(f"a deletion was miscounted: {record}")
        elif verb == "watch" and (after := arguments[1]) is not None:
            place, rows = record.result
            if not isinstance(after, int):
                after, earlier = begun[msgpack.packb([record.client, arguments[0], after])]
                rows = earlier + rows
            if not isinstance(place, int):
                begun[msgpack.packb([record.client, arguments[0], place])] = after, rows
            elif _by_key(rows) != _due(model, arguments[0], options, after, place):
                raise Violation(f"a watch missed, repeated or invented a change: {record}")


def _by_key(rows: list[Any]) -> list[Any]:
    """The changes of a `txn` come in the order of its steps. This sorts within each revision."""
    revisions = groupby(rows, key=itemgetter(2))
    return [row[:7] for _, same in revisions for row in sorted(same, key=itemgetter(0))]


def _is_page(record: Record, options: Options, model: Model) -> bool:
    """It has exactly the documents that come before its `next`."""
    (verb, prefix, *_), (revision, found, following) = record.body, record.result
    reverse = options.get("reverse", False)
    if following is not None:
        options = options | {"start" if reverse else "end": following}
    due = [
        [each.key, None if options.get("keys_only") else each.value, *each[2:7]]
        for _, each in sorted(model.at(revision).items(), reverse=reverse)
        if in_range(each.key, prefix, options) and each.selected(options)
    ]
    if revision != options.get("at", revision):
        return False
    if verb == "count":
        return bool(found == len(due))
    return [row[:7] for row in found] == due and len(due) <= options.get("limit", len(due))


def _due(model: Model, prefix: str, options: Options, after: int, through: int) -> list[list[Any]]:
    """A document that leaves the selection is, to that watcher, deleted."""
    due = [
        new if new.selected(options) else Version(new.key, None, new.revision)
        for new, old in model.changes
        if after < new.revision <= through
        and in_range(new.key, prefix, options)
        and (new.selected(options) or (old and old.selected(options)))
    ]
    return [list(each[:7]) for each in sorted(due, key=lambda each: (each.revision, each.key))]
