"""What `--machine MODULE:CLASS` names."""

import os
import pkgutil
import sys

from paxos.machine.base import StateMachine


def load_machine(path: str) -> StateMachine:
    """Looks in the current folder too. Raises ValueError, whatever went wrong."""
    sys.path.append(os.getcwd())
    try:
        kind = pkgutil.resolve_name(path)
        if not (isinstance(kind, type) and issubclass(kind, StateMachine)):
            raise TypeError("expected module:Class, naming a subclass of paxos.StateMachine")
        return kind()
    except Exception as error:
        raise ValueError(f"{path}: {error}") from None
