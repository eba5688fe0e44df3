"""Everything that can be decided about a frame from its text alone, so on any thread."""

from collections.abc import Callable
from typing import Any

from paxos import limits
from paxos.errors import Forbidden
from paxos.formats.client import REGISTRATION, parse_request
from paxos.formats.frames import FrameError, pack
from paxos.fronts.permissions import check_admin, check_command, check_query, check_writer
from paxos.machine.base import StateMachine
from paxos.machine.failures import failure
from paxos.tls import Permit

# For the log: an encoded frame, the numbers of its writes, and their weight.
Entry = tuple[bytes, list[int], int]
# The kind: "read", "write" (registrations too), "admin" or "malformed".
# The read mode, client id, verb, or what is malformed.
# What passed: a write's entries, otherwise [number, body] for each request.
# Rows of results, for what did not.
Screened = tuple[str, Any, list[Any], list[Any]]


class Screen:
    def __init__(self, machine: StateMachine | None, permit: Permit) -> None:
        """A witness has no machine, and is about to refuse every read and write."""
        self._permit = permit
        self._check_query = check_query(machine, permit) if machine is not None else _anything
        self._check_command = check_command(machine, permit) if machine is not None else _anything
        self._weight = machine.weight if machine is not None else _anything

    def __call__(self, payload: bytes) -> Screened:
        try:
            message = parse_request(payload)
        except FrameError as error:
            return "malformed", str(error), [], []
        kind, head = message[0], message[1]
        if kind == "read":
            return kind, head, *_sift(message[2], self._check_query)
        if kind == "write":
            passed, rejected = _sift(message[3], self._check_command)
            runs = self._divide(passed)
            if not rejected and len(runs) == 1:
                return kind, head, [(payload, *runs[0])], rejected
            # Not from `message`: a check may have changed the commands that it was shown.
            sent = dict(parse_request(payload)[3]) if runs else {}
            try:
                entries = [
                    (pack([*message[:3], [(n, sent[n]) for n in numbers]]), numbers, weight)
                    for numbers, weight in runs
                ]
            except ValueError:  # msgpack reads one level more than it writes
                return "malformed", "a command is nested too deeply", [], []
            return kind, head, entries, rejected
        number = REGISTRATION if kind == "register" else head
        try:
            if kind == "register":
                check_writer(self._permit)
                return "write", head, [(payload, [number], 0)], []
            check_admin(self._permit, message[2])
            return kind, message[2], [[number, message[3]]], []
        except Forbidden as error:
            return kind, None, [], [[number, error.code, error.detail]]

    def _divide(self, requests: list[Any]) -> list[tuple[list[int], int]]:
        """Runs of numbers that each fit a slot, with their weights.

        A short command can change a great deal, so bytes alone do not bound the work in a slot.
        """
        runs = []
        run: list[int] = []
        total, weigh = 0, self._weight
        for number, command in requests:
            try:
                if weight := weigh(command):  # It must be fit to send to the leader.
                    weight = min(max(int(weight), 0), limits.MAX_SLOT_WEIGHT)
            except Exception as error:
                failure(error)  # Raises if the node must stop.
                weight = 0
            if weight:
                if run and total + weight > limits.MAX_SLOT_WEIGHT:
                    runs.append((run, total))
                    run, total = [], 0
                total += weight
            run.append(number)
        if run:
            runs.append((run, total))
        return runs


def _anything(request: object) -> int:
    return 0


def _sift(requests: list[Any], check: Callable[[Any], object]) -> tuple[list[Any], list[Any]]:
    passed, rejected = [], []
    for request in requests:
        try:
            check(request[1])
        except Exception as error:
            rejected.append([request[0], *failure(error)])
        else:
            passed.append(request)
    return passed, rejected
