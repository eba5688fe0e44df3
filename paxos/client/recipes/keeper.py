"""What recipes do in the background: tasks that outlast outages, and sessions that are replaced."""

from collections.abc import Callable

from paxos.client.core import CLOSED
from paxos.client.log import INFO, WARNING, say
from paxos.client.operation import Flag, Sleep, Steps
from paxos.client.renewal import Callback, Lease, LeaseOwner, Tenure
from paxos.errors import InvalidRequest, PaxosError, Unavailable

RETRY_S = 0.25  # on average


def note(line: str, *facts: object) -> None:
    say(INFO, line, *facts)


class Keeper(Tenure):
    """Repeats tasks until it is dropped or its client closes."""

    def __init__(self, runner: LeaseOwner) -> None:
        super().__init__()
        self._runner = runner
        self._alarm = Flag()

    @property
    def active(self) -> bool:
        return not (self.dropped or self.inherited or self._runner._closing)

    def require_active(self) -> None:
        if self._runner._closing:
            raise Unavailable(CLOSED)
        if self.inherited:
            raise InvalidRequest("this stays with the parent of a fork: open another in the child")
        if self.dropped:
            raise InvalidRequest("this has been closed: ask the client for another")

    def wake(self) -> None:
        """Cut short the rest between two rounds."""
        self._alarm.set()

    def drop(self) -> None:
        self.dropped = True
        if not self.inherited:
            self.stopped.set()
            self.wake()
        self.guard = None

    def repeat(self, task: Callable[[], Steps[None]], rest_s: float, duty: str) -> None:
        """Only one task may rest. `duty` completes "Cannot ..." in the log."""
        self._runner._spawn(self._repeating(task, rest_s, duty))

    def _repeating(self, task: Callable[[], Steps[None]], rest_s: float, duty: str) -> Steps[None]:
        failing = False
        while self.active:
            try:
                if failing:
                    yield self.pause()
                elif rest_s:
                    yield Sleep(rest_s, self._alarm)
                    self._alarm = Flag()
                if self.active:
                    yield from task()
            except PaxosError as error:
                if self.active and not failing:
                    say(WARNING, "Cannot %s, and will keep trying: %r", duty, error)
                failing = True
            else:
                if self.active and failing:
                    note("Can %s again", duty)
                failing = False

    def pause(self) -> Sleep:
        """Before trying again. It varies, so that clients do not all come back at once."""
        return Sleep(self._runner.random.uniform(0, 2 * RETRY_S))


class Succession(Keeper):
    """One session after another. A lost one is remembered, since the cluster may still have it."""

    def __init__(self, runner: LeaseOwner, ttl: float, prefix: str) -> None:
        super().__init__(runner)
        self._ttl, self._prefix = ttl, prefix
        self.leases: list[Lease] = []  # oldest first

    def current(self) -> Steps[Lease]:
        """The latest session, or a new one if that is over."""
        for lease in self.leases[-1:]:
            if not (lease.lost or lease.dropped):
                return lease
        lease = Lease(self._runner, self._ttl, self._prefix)
        try:
            yield from lease.open()
            self.leases.append(lease)
            self.require_active()  # `drop`, on another thread, may have missed this one
        except BaseException:
            lease.drop()
            raise
        lease.on_lost(Callback.of(self.wake))
        return lease

    def retire_before(self, lease: Lease) -> Steps[None]:
        while self.leases[0] is not lease and (yield from self.leases[0].end()):
            del self.leases[0]

    def drop(self) -> None:
        super().drop()
        for lease in self.leases.copy():
            lease.drop()

    def end(self, *, briefly: bool = False) -> Steps[bool]:
        self.drop()
        for lease in self.leases[::-1]:
            if not (yield from lease.end(briefly=briefly)):
                return False
        return True
