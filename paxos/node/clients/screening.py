"""Everything that can be decided about a frame from its text alone, so on any thread."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from paxos import limits
from paxos.errors import Forbidden
from paxos.machine.base import StateMachine
from paxos.machine.failures import failure
from paxos.machine.weight import weigh
from paxos.node.clients.permissions import check_admin, check_command, check_query, check_writer
from paxos.tls import Permit
from paxos.wire.client import REGISTRATION, parse_request
from paxos.wire.frames import FrameError, pack


class Screened(NamedTuple):
    kind: str  # "read", "write" (registrations too), "admin" or "malformed"
    entries: list[tuple[bytes, list[int]]]  # for the log, each with its numbers
    head: Any  # the read mode, client id, verb, or what is malformed
    requests: list[Any]  # that passed: a write's number, otherwise [number, body]
    rejected: list[Any]  # rows of results


def screen(payload: bytes, machine: StateMachine | None, permit: Permit) -> Screened:
    try:
        message = parse_request(payload)
    except FrameError as error:
        return Screened("malformed", [], str(error), [], [])
    kind, head = message[:2]
    rejected: list[Any]
    if kind == "read":
        requests, rejected = message[2], []
        if machine is not None:  # a witness is about to refuse them all
            requests, rejected = _sift(requests, check_query(machine, permit))
        return Screened(kind, [], head, requests, rejected)
    if kind == "write":
        requests, rejected = message[3], []
        if machine is not None:
            requests, rejected = _sift(requests, check_command(machine, permit))
        numbers = [number for number, _ in requests]
        entries = [(payload, numbers)]
        if machine is not None and (len(requests) > 1 or (requests and rejected)):
            parts = list(_divide(requests, machine))
            if rejected or len(parts) > 1:
                # Not from `message`: a check may have changed the commands that it was shown.
                sent = dict(parse_request(payload)[3])
                try:
                    entries = [
                        (pack([*message[:3], [(n, sent[n]) for n in ns]]), ns) for ns in parts
                    ]
                except ValueError:  # msgpack reads one level more than it writes
                    return Screened("malformed", [], "a command is nested too deeply", [], [])
        return Screened(kind, entries, head, numbers, rejected)
    number = REGISTRATION if kind == "register" else head
    try:
        if kind == "register":
            check_writer(permit)
            return Screened("write", [(payload, [number])], head, [number], [])
        check_admin(permit, message[2])
        return Screened(kind, [], message[2], [[number, message[3]]], [])
    except Forbidden as error:
        return Screened(kind, [], None, [], [[number, error.code, error.detail]])


def _divide(requests: list[Any], machine: StateMachine) -> Iterator[list[int]]:
    """The requests' numbers, in runs that each fit a slot."""
    run: list[int] = []
    total = 0
    for number, command in requests:
        weight = weigh(machine, command)
        if run and total + weight > limits.MAX_SLOT_WEIGHT:
            yield run
            run, total = [], 0
        run.append(number)
        total += weight
    yield run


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
