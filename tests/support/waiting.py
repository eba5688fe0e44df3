"""Tests wait on conditions, never for a fixed time."""

import time

import pytest

from paxos import OutcomeUnknown, Unavailable


def wait_until(condition, what="the condition", timeout_s=30.0):
    """Poll until `condition()` is true, and return its value. An outage counts as "not yet"."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if last := condition():
                return last
        except (Unavailable, OutcomeUnknown) as error:
            last = error
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout_s} s for {what}; last saw {last!r}")
        time.sleep(0.02)
