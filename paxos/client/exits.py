"""Notices the end of a `with` block even if its `__exit__` never gets to run.

A signal's exception can strike at a function's first instruction, where no `try` guards it. But
the statement looks `__exit__` up just before it calls `__enter__`, and lets go of what it got when
the block is over. So each look-up gives an object of its own, and its death is the sign.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import ref

_latest = threading.local()


class watched_exit:
    """A decorator for `__exit__`."""

    def __init__(self, method: Callable[..., None]) -> None:
        self._method = method

    def __get__(self, manager: Any, owner: type | None = None) -> Callable[..., None]:
        if manager is None:
            return self._method
        bound = partial(self._method, manager)  # it has no frame for a traceback to keep
        _latest.exit = ref(bound)
        return bound


def after_block(manager: object, callback: Callable[[], object]) -> object:
    """Call this from `__enter__`, and keep the result. Without a `with` it does nothing."""
    latest, _latest.exit = getattr(_latest, "exit", None), None
    bound = latest and latest()
    if bound is None or bound.args[0] is not manager:
        return None
    return ref(bound, lambda _: callback())
