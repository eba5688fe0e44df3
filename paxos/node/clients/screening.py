"""Everything that can be decided about a frame from its text alone, so on any thread."""

from collections.abc import Callable
from typing import Any, NamedTuple

from paxos.errors import Forbidden
from paxos.machine.base import StateMachine
from paxos.machine.failures import failure
from paxos.node.clients.permissions import check_admin, check_command, check_query, check_writer
from paxos.tls import Permit
from paxos.wire.client import REGISTRATION, parse_request
from paxos.wire.frames import FrameError, pack


class Screened(NamedTuple):
    kind: str  # "read", "write" (registrations too), "admin" or "malformed"
    entry: bytes  # for the log
    head: Any  # the read mode, client id, verb, or what is malformed
    requests: list[Any]  # that passed: a write's number, otherwise [number, body]
    rejected: list[Any]  # rows of results


def screen(payload: bytes, machine: StateMachine | None, permit: Permit) -> Screened:
    try:
        message = parse_request(payload)
    except FrameError as error:
        return Screened("malformed", b"", str(error), [], [])
    kind, head = message[:2]
    rejected: list[Any]
    if kind == "read":
        requests, rejected = message[2], []
        if machine is not None:  # a witness is about to refuse them all
            requests, rejected = _sift(requests, check_query(machine, permit))
        return Screened(kind, b"", head, requests, rejected)
    if kind == "write":
        requests, rejected = message[3], []
        if machine is not None:
            requests, rejected = _sift(requests, check_command(machine, permit))
        if rejected and requests:
            # Not from `message`: a check may have changed the commands that it was shown.
            passed = {number for number, _ in requests}
            kept = [each for each in parse_request(payload)[3] if each[0] in passed]
            payload = pack([*message[:3], kept])
        return Screened(kind, payload, head, [number for number, _ in requests], rejected)
    number = REGISTRATION if kind == "register" else head
    try:
        if kind == "register":
            check_writer(permit)
            return Screened("write", payload, head, [number], [])
        check_admin(permit, message[2])
        return Screened(kind, b"", message[2], [[number, message[3]]], [])
    except Forbidden as error:
        return Screened(kind, b"", None, [], [[number, error.code, error.detail]])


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
