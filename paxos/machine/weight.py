"""A short command can change a great deal, so bytes alone do not bound the work in a slot."""

from typing import Any

from paxos.machine.base import StateMachine
from paxos.machine.failures import failure


def weigh(machine: StateMachine, command: Any) -> int:
    try:
        return machine.weight(command)
    except Exception as error:
        failure(error)  # Raises if the node must stop.
        return 0
