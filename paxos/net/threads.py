"""Starts threads for work that may block, and that nobody waits for at exit."""

import sys
import threading
from collections.abc import Callable


def in_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    thread, handling = threading.Thread(target=work, name=name, daemon=True), sys.exception()
    try:
        thread.start()
    except RuntimeError as error:
        # A signal's exception can upset the mutex inside `start`, whose complaint then hides it.
        cause = error.__context__
        raise error if cause is None or cause is handling else cause from None
    return thread
