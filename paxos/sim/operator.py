"""An operator in a hurry, who acts the moment that a command returns or the status allows."""

from collections.abc import Callable

from paxos.client.operation import Admin, Sleep, Steps
from paxos.consensus.membership import MemberType
from paxos.errors import OutcomeUnknown, PaxosError, Unavailable
from paxos.sim.cluster import Cluster
from paxos.sim.host import Host
from paxos.sim.workload import Workload

MAX_HOSTS = 8
LOOK_S = 0.02


class Operator:
    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self._cluster, self._workload = cluster, workload
        self._client = workload.roaming_client(1.0)
        self._removing: set[str] = set()
        self.lost: set[str] = set()  # Identities whose storage was wiped or damaged.
        self.confirmed: tuple[str, ...] = ()  # The last voters that a command or a status bore out.
        self.on_change: Callable[[], object] = lambda: None  # Told just as it is confirmed.
        cluster.scheduler.after(LOOK_S, self._look)

    def join(self, host: Host) -> None:
        cluster = self._cluster
        if len(cluster.hosts) < MAX_HOSTS and cluster.audit.log:
            types: tuple[MemberType, ...] = ("full", "full", "full", "witness", "read-only")
            self._workload.welcome(cluster.join(cluster.random.choice(types)))

    def transfer(self, host: Host) -> None:
        self._client.call(Admin("transfer", host.name))

    def remove(self, host: Host) -> None:
        member = self._cluster.audit.membership.named(host.name)
        if member and host.name not in self._removing and not self._unreplaced():
            self._removing.add(host.name)
            self._client.run(self._remove(host, member.id))

    def removes(self, host: Host) -> bool:
        return host.scrapped or host.name in self._removing

    def _remove(self, host: Host, identity: str) -> Steps[None]:
        cluster = self._cluster
        while True:
            try:
                yield Admin("remove", host.name)
                break
            except (OutcomeUnknown, Unavailable):
                yield Sleep(LOOK_S)
            except PaxosError as error:
                if "no member is named" not in str(error):
                    return  # An earlier try may yet take effect, so it stays among `_removing`.
                break
        self._removing.remove(host.name)
        self.confirmed = tuple(voter for voter in self.confirmed if voter != identity)
        cluster.counters["removals_obeyed"] += 1
        host.scrap()
        self.on_change()

    def _look(self) -> None:
        cluster = self._cluster
        cluster.scheduler.after(LOOK_S, self._look)
        for host in cluster.hosts.values():
            if not host.serving or host.life.paused or host.life.stepping:
                continue
            if host.replica.admission.must_rejoin:
                cluster.counters["founders_rejoined"] += 1
                host.restart_joining()
            elif self.confirmed != (voters := cluster.audit.membership.voters):
                status = host.replica.status()
                shown = tuple(row["id"] for row in status["members"] if row["voting"])
                # One that has missed both a promotion and its undoing shows the same voters.
                current = host.paxos.applied >= cluster.audit.voters_changed_at
                if shown == voters and current and status["settled"] and not host.replica.absence:
                    self.confirmed = voters
                    self.on_change()

    def _unreplaced(self) -> bool:
        return not self.lost.issubset(self._cluster.audit.membership.retired)

    def may_lose(self, host: Host) -> bool:
        """One disk at a time, and only where the operator has been told that it may be lost."""
        membership, identity = self._cluster.audit.membership, host.identity
        if not membership.get(identity) or self._unreplaced() or not self._cluster.audit.log:
            return False
        copies = [member for member in membership.members if member.may_lead]
        if len(membership.voters) < 3 or len(copies) < 2:
            return False
        if self._removing or self.confirmed != membership.voters:
            self._cluster.counters["excused_loss_in_mid_change"] += 1
            return False
        return True
