"""Keeps a forked child off the connections that its parent's event loop uses.

The two share each socket, and the kernel's list of what the loop waits for. Were the child to
read one, shut it down or take it off that list, as a loop does when it ends, the parent's calls
would go unanswered. So in the child, an unconnected socket takes the place of each.
"""

import os
import socket
from typing import Any, Protocol
from weakref import WeakSet


class Inheritable(Protocol):
    """Something that a forked child must give up."""

    def _leave_parent(self) -> None:
        """It runs in the child, inside `fork`, so it must not call the program or the loop."""


_inheritable: WeakSet[Inheritable] = WeakSet()


def on_fork(*things: Inheritable) -> None:
    _inheritable.update(things)


def blank_out(inherited: Any) -> None:
    if (descriptor := inherited.fileno()) >= 0:
        with socket.socket() as blank:
            blank.setblocking(False)
            os.dup2(blank.fileno(), descriptor, inheritable=False)


def _forked() -> None:
    for thing in list(_inheritable):
        thing._leave_parent()
    _inheritable.clear()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_forked)
