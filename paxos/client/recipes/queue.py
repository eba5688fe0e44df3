"""A work queue. A job is a document, and a worker claims it by holding the lock of the same name.

Each job is claimed by a session of its own. Whatever goes wrong, ending that session returns the
job, even one whose claim was never answered.

Idle workers line up on one more lock. Only the first waits for a job, so a `put` wakes only it.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from queue import Empty
from typing import Any

from paxos.client.coordination import await_true, patience
from paxos.client.held import HeldOnce, or_end
from paxos.client.operation import Read, Steps, Write
from paxos.client.options import Fence, given
from paxos.client.recipes.keeper import Succession
from paxos.client.renewal import Callback, Lease, LeaseOwner
from paxos.errors import InvalidRequest, NotFound, OutcomeUnknown, Unavailable
from paxos.limits import MAX_KEY_BYTES

MARK = "/~"  # It ends a queue's name in a key. No name holds it, so no queue lies within another.
DIGITS = 20  # of the revision that ends a job's key
MAX_NAME_BYTES = MAX_KEY_BYTES - len(MARK) - DIGITS


class Queue:
    """Jobs are taken oldest first. Threads and tasks may share the object."""

    def __init__(self, runner: LeaseOwner, name: str) -> None:
        if not isinstance(name, str) or not name or MARK in name:
            raise InvalidRequest(f"a queue's name is some text without {MARK!r}, not {name!r:.80}")
        if (size := len(name.encode(errors="replace"))) > MAX_NAME_BYTES:
            raise InvalidRequest(f"a queue's name is at most {MAX_NAME_BYTES} bytes, not {size}")
        self._runner = runner
        self.name = name
        self.prefix = name + MARK  # of its jobs' keys

    def put(
        self,
        value: object,
        *,
        ttl: float | None = None,
        labels: Mapping[str, str] | None = None,
        fence: Fence | None = None,
    ) -> Any:
        """Add a job, and return its key. This blocks or is to be awaited."""

        def steps() -> Steps[str]:
            encoded = self._runner._codec.encode(value)
            options = given(fence, ttl=ttl, labels=labels)
            revision = yield Write(("enqueue", self.prefix, encoded, options))
            return f"{self.prefix}{revision:0{DIGITS}}"

        return self._runner._run(steps())

    def take(self, *, ttl: float = 10.0, wait: float | None = None) -> "Job":
        """The next job, to be used in `with`. It returns about `ttl` seconds after its worker dies.

        Entering the block raises `queue.Empty` if no job has come in `wait` seconds.
        """
        return Job(self._runner, self.prefix, ttl, patience(wait))


class Job(HeldOnce[Succession]):
    """The end of its block finishes it. An exception, or `close`, returns it to the queue."""

    _lease: Lease  # that has claimed it
    _token: int
    _entry: list[Any]
    _finished = False

    def __init__(self, runner: LeaseOwner, prefix: str, ttl: float, wait_s: float) -> None:
        self._prefix, self._ttl, self._wait_s = prefix, ttl, wait_s
        super().__init__(runner)

    @property
    def key(self) -> str:
        self._require_opened()
        return str(self._entry[0])

    name = key  # of its lock, for `fence=job`

    @property
    def token(self) -> int:
        self._require_opened()
        return self._token

    @cached_property
    def value(self) -> Any:
        """Decoded only now, so that a worker can still finish a job that it cannot read."""
        self._require_opened()
        return self._runner._codec.decode(self._entry[1])

    @property
    def labels(self) -> dict[str, str]:
        self._require_opened()
        return self._entry[5] or {}

    @property
    def lost(self) -> bool:
        """True once another worker may have the job, though we did not give it back."""
        return self._opened and self._lease.lost

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Call `callback` once on loss. A `Client` calls it on a background thread."""
        self._require_opened()
        self._lease.on_lost(Callback.of(callback))

    def finish(self) -> Any:
        """Delete the job, or raise `LockLost`. This blocks or is to be awaited."""
        self._require_opened()
        return self._runner._run(self._finishing())

    def _finishing(self) -> Steps[None]:
        yield from or_end(self._tenure, self._delete())
        yield from self._tenure.end(briefly=True)

    def _delete(self) -> Steps[None]:
        if not self._finished:  # Or it would seem to have passed to another worker.
            yield Write(("finish", self.key, self.token))
            self._finished = True

    def _end_block(self, failed: bool) -> Any:
        if failed or self._tenure.dropped or self._tenure.inherited:
            return self._leave(scoped=True)
        return self.finish()

    def _new(self, scoped: bool) -> Succession:
        return Succession(self._runner, self._ttl, self._prefix)

    def _open(self, sessions: Succession) -> Steps[None]:
        give_up_at = self._runner._now() + self._wait_s
        # Only this first request may fail for want of a cluster, so a wrong address shows.
        yield from sessions.current()
        while True:
            sessions.require_active()
            try:
                lease = yield from sessions.current()
                yield from sessions.retire_before(lease)
                if (yield from self._claim(lease, give_up_at)):
                    return
                if self._runner._now() >= give_up_at:
                    raise Unavailable(f"its session could not be kept up with ttl={self._ttl:g}")
            except (NotFound, OutcomeUnknown, Unavailable) as error:
                # The session may hold a job that we have not heard of, or may yet.
                sessions.leases[-1].drop()
                sessions.require_active()
                if self._runner._now() >= give_up_at:
                    raise Unavailable(f"no job could be taken in time: {error}") from error
                yield sessions.pause()

    def _claim(self, lease: Lease, give_up_at: float) -> Steps[bool]:
        """False if the session has ended first."""
        runner, line = self._runner, self._prefix
        place, first = 0, False
        # Those further back also try after each long poll, in case the first has died.
        while not (claimed := (yield Write(("claim", self._prefix, lease.joined)))):
            if give_up_at <= runner._now():
                raise Empty(f"no job came to {self._prefix!r} in {self._wait_s:g} s")
            place = place or (yield Write(("acquire", line, lease.joined)))
            first = first or (yield from self._poll(lease, ("turn", line, place), give_up_at))
            if first:
                yield from self._poll(lease, ("unclaimed", self._prefix), give_up_at)
            if lease.lost or lease.dropped:
                return False
        if place:
            yield Write(("release", line, place))
        token, entry = claimed
        if entry[1] is None:  # A large value does not come with the claim.
            entry = [entry[0], *(yield Read(("read", entry[0])))]
        self._lease, self._token, self._entry = lease, token, entry
        return not (lease.lost or lease.dropped)

    def _poll(self, lease: Lease, query: object, give_up_at: float) -> Steps[bool]:
        left_s = give_up_at - self._runner._now()
        return left_s > 0 and (yield from await_true(self._runner, lease, query, left_s))
