"""The clients' history as operations on registers, one for each document.

This uses nothing but calls, answers and their times.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgpack
from attrs import evolve

from paxos.consensus.timing import DRIFT_MARGIN
from paxos.errors import Conflict, NotFound
from paxos.sim.client import Record
from paxos.sim.linearizability import Operation, Register
from paxos.sim.model import NO_OPTIONS, Options, in_range, session_in

READS = ("read", "get")


class Document(Register):
    """A register of encoded values that also has ("add", n) -> the new number."""

    def step(self, state: Any, command: tuple[Any, ...]) -> tuple[Any, Any]:
        if command[0] != "add":
            return super().step(state, command)
        total = command[1] + (msgpack.unpackb(state) if state else 0)
        return msgpack.packb(total), total


class Registers:
    def __init__(self, history: list[Record]) -> None:
        self._reads = [each for each in history if each.body[0] in READS and len(each.body) == 2]
        self._writes = [
            each for each in history if each.mode == "write" and (each.answered or each.in_doubt)
        ]
        self._claims = [each for each in self._writes if each.body[0] == "claim" and each.result]
        self._values = {(r.body[1], r.result[1]): r.result[0] for r in self._reads if r.result}
        self._keys: list[str] = []  # that a range may hold
        self._saves = Counter(
            (key, value) for each in self._writes for key, value, _ in self._changes(each)
        )
        counted = {each.body[1] for each in self._writes if each.body[0] == "increment"}
        self._keys = sorted(counted | {key for key, _ in self._saves})

    def operations(self) -> Iterator[Operation]:
        for each in self._reads:
            if each.answered and each.mode != "stale":
                value = each.result and each.result[0]
                yield Operation(each.body[1], ("read",), each.called, each.returned, value)
        for each in self._claims:
            key, value, *_ = each.result[1]
            yield Operation(key, ("read",), each.called, each.returned, value)
        for each in self._writes:
            yield from self._effects(each)

    def _changes(self, write: Record) -> list[tuple[str, bytes | None, Options]]:
        """What a command saves and deletes if it succeeds. For a `txn` in doubt, what it may."""
        verb, *arguments = write.body
        options = write.options
        if verb == "save" or (verb == "update" and arguments[1]):
            return [(arguments[0], arguments[1], options)]
        if verb in ("delete", "finish") and isinstance(arguments[0], str):
            return [(arguments[0], None, options)]
        if verb in ("delete", "delete_range"):
            keys = arguments[0] if verb == "delete" else (arguments[0], options)
            return [(key, None, NO_OPTIONS) for key in self._keys if in_range(key, *keys)]
        if verb in ("transact", "txn"):
            told = write.result[2] if verb == "txn" and write.result else []
            decisions = (each for each in told if isinstance(each, bool))
            parts = arguments[1] if verb == "transact" else _steps(write.body, decisions)
            return [change for part in parts for change in self._changes(evolve(write, body=part))]
        if verb == "enqueue" and write.result:
            return [(f"{arguments[0]}{write.result:020}", arguments[1], options)]
        if verb == "enqueue":  # Its key is known only if somebody claimed it.
            seen = {each.result[1][0] for each in self._claims if each.result[1][1] == arguments[1]}
            return [(key, arguments[1], options) for key in seen]
        return []

    def _effects(self, write: Record) -> Iterator[Operation]:
        verb, called = write.body[0], write.called
        returned = write.returned if write.answered else math.inf
        refused = write.answered and write.error is not None
        options = write.options
        if verb == "increment" and not refused:
            yield Operation(write.body[1], ("add", write.body[2]), called, returned, write.result)
            if "ttl" in options:
                yield Operation(write.body[1], ("write", None), _not_before(write, options["ttl"]))
        for key, value, options in self._changes(write):
            old = self._values.get((key, options.get("if_revision")))
            # A value that was saved twice does not stand for one revision.
            lost_race = type(write.error) is Conflict and self._saves[key, old] == 1
            if old and (not refused or lost_race):
                yield Operation(key, ("cas", old, value), called, returned, not refused)
            elif not refused:
                yield Operation(key, ("write", value), called, returned)
            elif verb == "delete" and isinstance(write.error, NotFound):
                yield Operation(key, ("read",), called, returned)
            if not refused and (expiry := self._earliest_expiry(write, options)) < math.inf:
                yield Operation(key, ("cas", value, None), expiry)

    def _earliest_expiry(self, write: Record, options: Options) -> float:
        """From then on the value may vanish, as if by a call whose outcome is unknown."""
        ends = [_not_before(write, options.get("ttl", math.inf))]
        if "session" in options:
            session, ttl_s, safe_until = session_in(options["session"]), 0.0, 0.0
            for each in self._writes:
                verb, first, *rest = each.body
                if verb in ("open_session", "grant") and each.result == session:
                    ttl_s = rest[0] if verb == "grant" else first
                    safe_until = _not_before(each, ttl_s)
                elif verb == "renew" and first == session and each.answered and not each.error:
                    safe_until = _not_before(each, ttl_s)
                elif verb == "close_session" and first == session:
                    ends.append(each.called)
            ends.append(safe_until)
        return min(ends)


def _steps(txn: Any, decisions: Iterator[bool]) -> Iterator[Any]:
    """The steps that ran. With no decisions to go by, those of both branches."""
    _, _, then, otherwise = txn
    for step in {True: then, False: otherwise, None: [*then, *otherwise]}[next(decisions, None)]:
        yield from _steps(step, decisions) if step[0] == "txn" else [step]


def _not_before(write: Record, ttl_s: float) -> float:
    return write.called + ttl_s / (1 + DRIFT_MARGIN)
