"""Listing, counting and deleting the keys under a prefix."""

from __future__ import annotations

from typing import Any

from paxos.client.operation import Emit, Read, Runner, Steps, StreamSteps, Write, operation
from paxos.client.options import Fence, given
from paxos.client.stored import Document
from paxos.client.stream import stream
from paxos.errors import OutcomeUnknown, PaxosError


def _rest(options: dict[str, Any], at: int, bound: str | bytes | None) -> dict[str, Any] | None:
    """The options that ask for the next page, if there is one."""
    if bound is None:
        return None
    return {**options, "at": at, "more": True, "end" if options.get("reverse") else "start": bound}


class Ranges(Runner):
    """A client's methods for many keys at once. `start` and `end` narrow the prefix."""

    @operation
    def count(
        self,
        prefix: str = "",
        *,
        selector: str | None = None,
        at: int | None = None,
        start: str | None = None,
        end: str | None = None,
        consistency: str = "current",
    ) -> Steps[int]:
        """How many documents `list` would give, without fetching them."""
        total = 0
        options: dict[str, Any] | None = given(
            selector=selector, at=at, start=start, end=end, more=False
        )
        while options is not None:
            revision, found, bound = yield Read(("count", prefix, options), consistency)
            total += found
            options = _rest(options, revision, bound)
        return total

    @operation
    def delete_prefix(
        self,
        prefix: str,
        *,
        start: str | None = None,
        end: str | None = None,
        fence: Fence | None = None,
    ) -> Steps[int]:
        """Delete every document under a prefix, all at one revision, and return how many."""
        count: int | None
        options = given(fence, start=start, end=end)
        revision, count, sweep = yield Write(("delete_range", prefix, options))
        try:
            while count is None:
                count = yield Read(("swept", prefix, sweep), patient=True)
        except PaxosError as error:
            # The error speaks only for this question, and would deny the deletion.
            message = f"the keys were deleted at revision {revision}, but their number is unknown"
            raise OutcomeUnknown(f"{message}: {error}", revision=revision) from error
        return count

    # Last, because from here on it hides the built-in of the same name.
    @stream
    def list(
        self,
        prefix: str = "",
        *,
        selector: str | None = None,
        at: int | None = None,
        start: str | None = None,
        end: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
        keys_only: bool = False,
        consistency: str = "current",
        _place: Any = None,
    ) -> StreamSteps[Document]:
        """The documents under a prefix, in key order, all as of one revision.

        `start` is the lowest key and `end` is just past the highest, even with `reverse`. With
        `keys_only`, each document's value is None.
        """
        options = _place or given(
            selector=selector,
            at=at,
            start=start,
            end=end,
            limit=limit,
            reverse=reverse or None,
            keys_only=keys_only or None,
            dated=True,
            more=False,
        )
        document = self._codec.document
        while options is not None:
            revision, rows, bound = yield Read(("list", prefix, options), consistency)
            options = _rest(options, revision, bound)
            if options and limit is not None:
                left = options["limit"] - len(rows)
                options = {**options, "limit": left} if left else None
            if rows:
                yield Emit([document(*row) for row in rows], options)
