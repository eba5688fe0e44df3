"""What each role may ask. A request that does not say which keys it reaches needs them all."""

from collections.abc import Callable
from typing import Any

from paxos.errors import Forbidden
from paxos.machine.base import Scope, StateMachine
from paxos.tls import Permit

ADMINS = ("node", "admin")
OPEN_VERBS = ("status",)


def check_admin(permit: Permit, verb: str) -> None:
    if verb not in OPEN_VERBS and permit.role not in ADMINS:
        raise _admins_only(permit)


def check_writer(permit: Permit) -> None:
    if permit.role == "reader":
        raise Forbidden("a reader's certificate does not allow writing")


def check_command(machine: StateMachine, permit: Permit) -> Callable[[Any], None]:
    """A function that raises unless a command is both well formed and allowed."""
    if permit.role in ADMINS:
        return machine.check

    def check(command: Any) -> None:
        check_writer(permit)
        machine.check(command)
        reach = machine.reach(command)
        if reach is None:
            raise _admins_only(permit)
        _confine(reach, permit.prefix)

    return check


def check_query(machine: StateMachine, permit: Permit) -> Callable[[Any], None]:
    if not permit.prefix:
        return machine.check_query

    def check(query: Any) -> None:
        machine.check_query(query)
        _confine(machine.reach(query), permit.prefix)

    return check


def _admins_only(permit: Permit) -> Forbidden:
    return Forbidden(f"this needs an admin's certificate, not a {permit.role}'s")


def _confine(reach: Scope, prefix: str) -> None:
    for part in reach if isinstance(reach, list) else [reach]:
        if part is None or not (part if isinstance(part, str) else part[0]).startswith(prefix):
            raise Forbidden(f"this certificate is confined to keys that begin with {prefix!r}")
