"""A document that is kept in a session, and saved again whenever it has gone.

Every save is conditional on what was just read. So one that was given up for lost cannot arrive
late, and undo a newer one.
"""

from collections.abc import Mapping
from copy import copy
from typing import Any

from paxos.client.edits import retried
from paxos.client.held import HeldOnce
from paxos.client.operation import Read, Steps, Write
from paxos.client.recipes.keeper import Succession, note
from paxos.client.renewal import RENEWALS_PER_TTL, LeaseOwner
from paxos.errors import Conflict, InvalidRequest, NotFound, OutcomeUnknown, Unavailable

CHECK_S = 5.0  # the longest time between two looks at the document


class Registration(HeldOnce[Succession]):
    """While this is open, the document is there whenever the process is in touch."""

    def __init__(
        self,
        runner: LeaseOwner,
        key: str,
        value: object,
        ttl: float,
        labels: Mapping[str, str] | None,
    ) -> None:
        self.key, self.ttl = key, ttl
        super().__init__(runner)
        self._value = runner._codec.encode(value)
        self._labels = {} if labels is None else copy(labels)
        self._session = 0  # that the document was last seen in

    @property
    def registered(self) -> bool:
        """False once it may have expired, or another has taken its key, until it is back."""
        leases = self._tenure.leases.copy()
        live = [lease.id for lease in leases if not (lease.lost or lease.dropped)]
        return self._session in live

    def update(self, value: object) -> Any:
        """Show a new value, and return its revision. This blocks or is to be awaited.

        If the cluster does not answer, this raises `OutcomeUnknown`, and goes on trying behind it.
        """
        return self._runner._run(self._update(value))

    def _update(self, value: object) -> Steps[int]:
        self._require_opened()
        self._tenure.require_active()
        old, self._value = self._value, self._runner._codec.encode(value)
        try:
            return (yield from retried(self._runner, lambda: self._save(take_over=True)))
        except InvalidRequest:
            self._value = old
            raise
        except Unavailable as error:
            message = f"{self.key!r} will get its new value once the cluster answers: {error}"
            raise OutcomeUnknown(message) from error

    def _new(self, scoped: bool) -> Succession:
        return Succession(self._runner, self.ttl, self.key)

    def _open(self, sessions: Succession) -> Steps[None]:
        yield from retried(self._runner, lambda: self._save(take_over=True))
        rest_s = min(self.ttl / RENEWALS_PER_TTL, CHECK_S)
        sessions.repeat(self._check, rest_s, f"keep {self.key!r} registered")

    def _check(self) -> Steps[None]:
        lease = yield from self._tenure.current()
        if (yield from self._save(take_over=False)):
            # Only now, so that a document that never expired is never seen to go.
            yield from self._tenure.retire_before(lease)

    def _save(self, take_over: bool) -> Steps[int]:
        """The document's revision, or 0 if this lost a race. It may leave another's in place."""
        sessions = self._tenure
        try:
            value, revision, *_, session = yield Read(("read", self.key))
        except NotFound:
            value, revision, session = None, 0, 0
        self._session = session
        lease = yield from sessions.current()
        ours = session in [each.id for each in sessions.leases.copy()]
        if (session, value) == (lease.id, self._value) or (revision and not (ours or take_over)):
            return int(revision)
        options = {"if_revision": revision, "session": lease.joined, "labels": self._labels}
        try:
            saved: int = yield Write(("save", self.key, self._value, options))
        except NotFound:
            lease.lose()
            return 0
        except Conflict:
            sessions.wake()
            return 0
        self._session = lease.id
        if not (take_over or ours):
            note("%r had gone, and is registered again", self.key)
        return saved
