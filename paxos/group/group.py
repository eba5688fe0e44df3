"""All that a front may ask of a group."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from paxos.errors import InvalidRequest, PaxosError, Unavailable, no_space
from paxos.formats.client import CHANGING_VERBS
from paxos.group.caller import Done, Gate, Meter
from paxos.group.feed import Feed
from paxos.group.maintenance import AdminVerb, Maintenance
from paxos.group.reads import Polls, ReadGate
from paxos.group.ticker import Ticker
from paxos.group.writes import WritesInFlight
from paxos.machine.base import StateMachine
from paxos.machine.failures import failure
from paxos.replica import Replica
from paxos.storage.folder import Identity

# A request that has got nowhere after this many times `retry_s` is better off elsewhere.
PATIENCES = 8
STALLED_DISK_S = 2.0


class Group:
    """One replicated state machine, as this node serves it to any `Caller`."""

    def __init__(self, replica: Replica, identity: Identity) -> None:
        self._replica, self.clock = replica, replica.clock
        self.machine = replica.executor.machine  # For checks. A witness has none.
        # A witness refuses every read, so its stand-in is never asked.
        machine = StateMachine() if self.machine is None else self.machine
        self.ticker = ticker = Ticker(replica.clock)
        self._writes = WritesInFlight(replica, self._trouble, ticker)
        reads = ReadGate(replica, machine, self._trouble, ticker)
        self._polls = Polls(replica, machine, self._trouble, ticker)
        feed = Feed(replica, self._trouble, ticker)
        ticker.on_tick += [self._writes.tick, reads.tick, self._polls.tick, feed.tick]
        self._verbs: dict[str, AdminVerb] = {
            "status": self._answer_status,
            **{verb: partial(self._change_membership, verb) for verb in CHANGING_VERBS},
            **Maintenance(replica, identity).verbs,
            **feed.verbs,
        }
        self.status = replica.status
        self.on_read: Meter = lambda took_s, count: None  # Fronts answer reads, so they call it.
        self.space_gate: Gate | None = None  # While a disk is full, each command must pass this.
        self.warning = replica.space.warning
        replica.space.on_refusal = self._refuse_growth

        # The busy paths are the parts' own methods, since a wrapper would cost a call per frame.
        self.admit, self.write = self._writes.admit, self._writes.start
        self.read, self.query = reads.start, machine.query  # Query only once a read is cleared.
        self.wait, self.stop_waiting = self._polls.add, self._polls.remove

    def admin(self, verb: str, argument: object, done: Done) -> None:
        """`done` may be called at once. Unavailable means that another node should be asked."""
        absence = self._replica.absence
        # A witness has no data, but as a member its view of the cluster is as good as any.
        if absence and not (verb == "status" and self._is_witness()):
            done(Unavailable(absence), None)
        elif verb not in self._verbs:
            done(InvalidRequest(f"the admin verbs are {', '.join(self._verbs)}"), None)
        else:
            try:
                self._verbs[verb](argument, done)
            except PaxosError as error:
                done(error, None)

    def version_gate(self) -> Gate | None:
        """While the cluster's version is below this release's, each request must pass this."""
        paxos = self._replica.paxos
        version = paxos.membership.version
        if version == self._replica.executor.newest or self.machine is None:
            return None
        # Only a linearizable read of the version shows that no other node has taken the request.
        current = paxos.reads.leased() and not paxos.reads.blocker([])
        return partial(_gate, self.machine, version, InvalidRequest if current else Unavailable)

    def refusal(self) -> str | None:
        """Why this node serves no data, if it does not."""
        return self._replica.refusal

    def other_addresses(self) -> list[str]:
        """Only a witness sends its clients to addresses that they were not given."""
        members = self._replica.paxos.membership.members if self.machine is None else ()
        return [each.address for each in members if each.type == "full"]

    def health(self) -> str | None:
        """Why this node cannot do its job, or None if it can."""
        replica = self._replica
        if trouble := replica.divergence.trouble or replica.admission.hazard():
            return trouble
        # A witness refuses clients even when all is well.
        witnessing = self._is_witness() and not replica.stopping and replica.state.checked
        if replica.refusal and not witnessing:
            return replica.refusal
        if not replica.paxos.detector.in_touch(replica.paxos.membership.voters):
            return "this node is not in touch with a majority of the cluster"
        if self.status()["leader"] is None:
            return "the cluster has no leader"
        if replica.log.stalled_s() > STALLED_DISK_S:
            return f"this node's disk has been syncing for {replica.log.stalled_s():.0f} s"
        return None

    def counts(self) -> Counter[str]:
        """The replica's counters, the last slot that it applied, and the number of long polls."""
        gauges = {"applied_slot": self._replica.executor.applied, "watchers": len(self._polls)}
        return Counter({**self._replica.counters, **gauges})

    def measure(self, write: Meter, read: Meter, sync: Callable[[float], object]) -> None:
        """Report from now on how long writes, reads and syncs of the log take."""
        self._writes.on_answered, self.on_read, self._replica.log.on_sync = write, read, sync

    def _trouble(self, waited_s: float = 0.0) -> str | None:
        """Why a request that needs a majority should go to another node, if it should."""
        replica = self._replica
        if refusal := replica.refusal:
            return refusal
        if not replica.paxos.detector.in_touch(replica.paxos.membership.voters):
            return "it is not in touch with a majority of the cluster"
        if waited_s and waited_s > PATIENCES * replica.paxos.timing.retry_s:
            return "the cluster is making no progress"
        return None

    def _refuse_growth(self, reason: str) -> None:
        machine = self.machine
        self.space_gate = (
            partial(_room, machine, reason) if reason and machine is not None else None
        )

    def _is_witness(self) -> bool:
        return self.machine is None and self._replica.paxos.member is not None

    def _answer_status(self, argument: object, done: Done) -> None:
        """The date of a restore tells a client that this cluster replaces the one it knew."""
        done(None, self.status() | {"restored_at": self._replica.origin.restored_at})

    def _change_membership(self, verb: str, name: object, done: Done) -> None:
        if not isinstance(name, str):
            raise InvalidRequest(f"{verb} takes a member's name")
        self._replica.admission.request(verb, name, lambda error: done(error, None))


def _room(machine: StateMachine, reason: str, command: Any) -> PaxosError | None:
    try:
        if not machine.grows(command):
            return None
    except Exception as error:
        failure(error)  # Raises if the node must stop.
    return no_space(reason)


def _gate(
    machine: StateMachine, version: int, kind: type[PaxosError], request: Any
) -> PaxosError | None:
    if (needed := machine.version_needed(request)) <= version:
        return None
    return kind(
        f"this needs cluster version {needed}, and the cluster is at {version}: the version rises "
        "once every member runs a release that supports it, which `paxos status` shows"
    )
