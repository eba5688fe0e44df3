"""The faults that cost a node what it had stored, openly or in silence."""

from collections.abc import Callable, Iterable
from functools import partial

from paxos.sim.cluster import Cluster
from paxos.sim.host import Host
from paxos.sim.operator import Operator
from paxos.storage.groups import SECTOR_BYTES
from paxos.storage.segments import Segments


def stray(host: Host) -> None:
    """Have the next batch write a row on this replica alone. No client can see that row."""
    machine, table = host.replica.executor.machine, host.replica.state.table("machine")
    if machine is None:
        raise RuntimeError("a witness has no state")
    end_batch = machine.end_batch

    def end_batch_amiss() -> Iterable[str]:
        host.world.counters["differences_made"] += not host.damaged
        host.damaged = True
        table.put(b"stray", b"\xc0")
        return end_batch()

    host.world.audit.differences_expected = True
    machine.end_batch = end_batch_amiss  # type: ignore[method-assign]


class Losses:
    def __init__(
        self, cluster: Cluster, operator: Operator, mend: Callable[[Callable[[], object]], object]
    ) -> None:
        """`mend` runs a repair after a while."""
        self._cluster, self._operator, self._mend = cluster, operator, mend
        self._random = cluster.random
        self.kinds = (self.wipe, self.flip_bit, self.cut_log, self.hide_row, self.diverge)

    def wipe(self, host: Host) -> None:
        if self._lose(host):
            host.wipe()
            if self._random.random() < 0.5:  # It starts with nobody in reach to tell it more.
                self._cut_off(host)
                host.start()
            self._mend(host.start)

    def flip_bit(self, host: Host) -> None:
        """In any row or any group, with the node running or stopped."""
        if not self._lose(host):
            return
        host.damaged = True
        if self._random.random() < 0.5:
            self._stop(host)
        disk, backend = host.folder.disk, host.folder.backend
        if backend.rows and self._random.random() < 0.5:
            key = self._random.choice(list(backend.rows))
            stored = backend.rows[key]
            backend.rows = backend.rows | {key: bytes([stored[0] ^ 1]) + stored[1:]}
        elif groups := self._groups(host):
            name, offset = self._random.choice([*groups[-2:], self._random.choice(groups)])
            # On a full disk, a group's trailing zeros may never have been written.
            disk.flip_bit(name, min(offset + self._random.randrange(29), disk.size(name) - 1))

    def cut_log(self, host: Host) -> None:
        if self._lose(host):
            host.damaged = True
            self._stop(host)
            if self._random.random() < 0.5:
                host.cut_power()
            if groups := self._groups(host):
                name, offset = self._random.choice(groups[-8:])
                host.folder.disk.cut(name, offset + self._random.choice((0, 20, SECTOR_BYTES)))

    def hide_row(self, host: Host) -> None:
        """As a bad page does: every row that is left passes its checksum."""
        if self._lose(host):
            host.damaged = True
            self._stop(host)
            if rows := dict(host.folder.backend.rows):
                del rows[self._random.choice(list(rows))]
                host.folder.backend.rows = rows

    def diverge(self, host: Host) -> None:
        if host.serving and host.config.type == "full" and self._lose(host):
            stray(host)

    def arbitrate(self) -> None:
        """Where no majority can show who is right, the operator empties a wrong one's folder."""
        cluster = self._cluster
        voters = [member for member in cluster.audit.membership.members if member.may_lead]
        hosts = [cluster[voter.name] for voter in voters]
        jury = [
            host
            for host in hosts
            if host.serving and not host.damaged and not host.replica.state.copied
            if host.replica.executor.applied >= len(cluster.audit.log) - 2
        ]
        wrong = [host for host in hosts if host.strayed or (host.damaged and not host.up)]
        wrong.sort(key=lambda host: host.damaged)  # The cause goes before those that copied it.
        if wrong and 2 * len(jury) <= len(voters):
            cluster.counters["excused_difference_with_no_jury"] += 1
            cluster.heal()
            if len(cluster.audit.membership.voters) < 3:  # Its loss would leave no majority.
                self._operator.remove(wrong[-1])
                return
            self._operator.lost.add(wrong[-1].identity)
            wrong[-1].wipe()
            wrong[-1].start()

    def _lose(self, host: Host) -> bool:
        if allowed := self._operator.may_lose(host):
            self._operator.lost.add(host.identity)
        return allowed

    def _stop(self, host: Host) -> None:
        host.kill()
        self._mend(host.start)

    def _cut_off(self, host: Host) -> None:
        network = self._cluster.network
        before = network.cuts
        self._cluster.isolate(host.name)
        repair = partial(self._uncut, network.cuts - before)
        self._cluster.scheduler.after(0.5, lambda: self._mend(repair))

    def _uncut(self, links: set[tuple[str, str]]) -> None:
        self._cluster.network.set_cuts(self._cluster.network.cuts - links)

    def _groups(self, host: Host) -> list[tuple[str, int]]:
        scan = Segments(host.folder.disk, host.identity.encode()).scan()
        return [(f"log-{at.segment:010}", at.offset) for at, _ in scan]
