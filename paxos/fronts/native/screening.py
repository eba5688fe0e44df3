"""Everything that can be decided about a frame from its text alone, so on any thread."""

from collections.abc import Callable
from functools import partial
from typing import Any

from attrs import define

from paxos import limits
from paxos.errors import Forbidden, PaxosError
from paxos.formats.client import REGISTRATION, parse_request
from paxos.formats.frames import FrameError, pack
from paxos.fronts.permissions import check_admin, check_command, check_query, check_writer
from paxos.group.caller import Gate, Submission
from paxos.machine.base import StateMachine
from paxos.machine.failures import failure
from paxos.tls import UNRESTRICTED, Permit


@define
class Screened:
    """A frame, sorted into what may go on to the group and what is answered at once."""

    kind: str  # "read", "write" (registrations too), "admin" or "malformed".
    head: Any  # The read mode, the client id, the verb, or what is malformed.
    passed: list[Any]  # A write's entries, otherwise [number, body] for each request.
    rejected: list[Any]  # Rows of results.


class Screen:
    """Checks the frames of one connection, for their form and against its permit."""

    def __init__(self, machine: StateMachine | None, permit: Permit) -> None:
        self._permit = permit
        if machine is None:  # A witness is about to refuse every read and write, so all may pass.
            machine, permit = StateMachine(), UNRESTRICTED
        self._check_query = check_query(machine, permit)
        self._check_command = check_command(machine, permit)
        self._weight = machine.weight

    def check(self, payload: bytes, gate: Gate | None = None, room: Gate | None = None) -> Screened:
        """Every request must pass `gate`, and every command `room` too."""
        try:
            message = parse_request(payload)
        except FrameError as error:
            return Screened("malformed", str(error), [], [])
        kind, head = message[0], message[1]
        if kind == "read":
            return _sift(kind, head, message[2], self._check_query, gate)
        if kind == "write":
            gate = partial(_both, gate, room) if gate and room else gate or room
            screened = _sift(kind, head, message[3], self._check_command, gate)
            screened.passed = entries = self._divide(payload, screened.passed)
            if entries and (screened.rejected or len(entries) > 1):
                # Parsed again, since a check may have changed the commands in `message`.
                sent = dict(parse_request(payload)[3])
                try:
                    for entry in entries:
                        entry.payload = pack([*message[:3], [(n, sent[n]) for n in entry.numbers]])
                except ValueError:  # msgpack reads one level more than it writes
                    return Screened("malformed", "a command is nested too deeply", [], [])
            return screened
        number = REGISTRATION if kind == "register" else head
        try:
            if kind == "register":
                check_writer(self._permit)
                return Screened("write", head, [Submission(payload, [number], 0)], [])
            check_admin(self._permit, message[2])
            return Screened(kind, message[2], [[number, message[3]]], [])
        except Forbidden as error:
            return Screened(kind, None, [], [[number, error.code, error.detail]])

    def _divide(self, payload: bytes, requests: list[Any]) -> list[Submission]:
        """Entries that each fit a slot. Each starts out with the whole frame's payload.

        A short command can change a great deal, so bytes alone do not bound the work in a slot.
        """
        entries = []
        run: list[int] = []
        total, weigh = 0, self._weight
        for number, command in requests:
            try:
                if weight := weigh(command):  # The leader needs a small whole number.
                    weight = min(max(int(weight), 0), limits.MAX_SLOT_WEIGHT)
            except Exception as error:
                failure(error)  # Raises if the node must stop.
                weight = 0
            if weight:
                if run and total + weight > limits.MAX_SLOT_WEIGHT:
                    entries.append(Submission(payload, run, total))
                    run, total = [], 0
                total += weight
            run.append(number)
        if run:
            entries.append(Submission(payload, run, total))
        return entries


def _both(first: Gate, second: Gate, request: Any) -> PaxosError | None:
    return first(request) or second(request)


def _sift(
    kind: str, head: Any, requests: list[Any], check: Callable[[Any], object], gate: Gate | None
) -> Screened:
    passed, rejected = [], []
    for request in requests:
        try:
            check(request[1])
        except Exception as error:
            rejected.append([request[0], *failure(error)])
        else:
            if gate and (refusal := gate(request[1])):
                rejected.append([request[0], refusal.code, refusal.detail])
            else:
                passed.append(request)
    return Screened(kind, head, passed, rejected)
