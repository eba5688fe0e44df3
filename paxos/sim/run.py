"""One seed's run: faults under load, then a majority is healed, then everything is."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from attrs import evolve

from paxos.consensus.membership import Membership, MemberType, is_majority, is_membership
from paxos.errors import Compacted, NoSpace, OutcomeUnknown
from paxos.sim.client import Task
from paxos.sim.cluster import ROOMY, TINY, Cluster
from paxos.sim.faults import Faults
from paxos.sim.host import Host
from paxos.sim.judge import DRAFT
from paxos.sim.registers import READS
from paxos.sim.scheduler import Violation
from paxos.sim.workload import Workload
from paxos.tuning import PRODUCTION

PROGRESS_S = 10.0  # For a healed majority to serve again.
CONVERGENCE_S = 20.0  # For a healed cluster to bring every member up to date.


class Outcome(NamedTuple):
    digest: int  # Of all the traffic and its timing.
    counters: Counter[str]


def run_seed(seed: int, trace: Callable[[str], object] | None = None) -> Outcome:
    """Raises Violation."""
    random = Random(f"shape {seed}")
    size = random.choices((1, 2, 3, 4, 5, 7), (12, 4, 52, 6, 23, 3))[0]
    grow_to = random.choice((0, 3, 3, 4)) + 2 * (size - 1) if size < 3 else 0
    types: dict[str, MemberType] = {}
    if size > 2 and random.random() < 0.25:
        types = dict.fromkeys("ce"[: (size - 1) // 2], "witness")
    sizes = random.choices((TINY, ROOMY, PRODUCTION), (70, 28, 2))[0]
    real = sizes is PRODUCTION
    features = random.random() < 0.4
    if features and not real:
        sizes = sizes._replace(bulk_keys=random.choice((1, 2)))
    with Cluster(size, seed, types, sizes, trace) as cluster:
        cluster.note(f"{size} founders; witnesses: {', '.join(types) or 'none'}")
        cluster.counters["production_sizes"] += real
        workload = Workload(cluster, ballast=real, features=features)
        faults = Faults(cluster, workload, grow_to)
        faults.start()
        if features and random.random() < 0.25:
            _found_at_version_1(cluster, faults)
        for host in cluster.hosts.values():
            host.start()
        cluster.scheduler.after(0.5, workload.start)
        cluster.run(random.choice((2.0, 2.0, 3.0, 3.0, 6.0)))
        faults.stop()
        if random.random() < 0.1:  # The cluster falls idle, so no write will mend what is stuck.
            workload.running = False
            cluster.run(3.0)
            faults.plots.lose_vote()
        try:
            _heal_a_majority(cluster, faults)
            workload.running = False
            _heal_all(cluster, faults)
            workload.finish(CONVERGENCE_S)
        finally:
            for host in cluster.hosts.values():
                cluster.note(_describe(host))
        _checkpoint_all(cluster)
    return Outcome(cluster.network.digest, _tally(cluster))


def _found_at_version_1(cluster: Cluster, faults: Faults) -> None:
    """The founders are upgraded under load, so that later commands meet the old stored forms."""
    for host in cluster.hosts.values():
        host.config = evolve(host.config, newest=1)
        cluster.scheduler.after(cluster.random.uniform(1.0, 1.5), partial(faults.upgrade, host))


def _tally(cluster: Cluster) -> Counter[str]:
    """What the run got as far as doing. A run in which nothing happens proves nothing."""
    counters, log, history = cluster.counters, cluster.audit.log, cluster.history
    for host in cluster.hosts.values():
        if host.serving:
            counters.update(host.replica.counters)
    counters.update(slots=len(log), membership_changes=sum(map(is_membership, log)))
    counters["version_rises"] = cluster.audit.membership.version - cluster.audit.founded_version
    counters.update(f"done_{each.body[0]}" for each in history if each.result)
    asked = [each.body for each in history if each.result]
    counters["selections"] = sum(body[0] == "list" and "selector" in body[-1] for body in asked)
    past = [body[1] for body in asked if body[0] in READS and len(body) == 3]
    counters.update("merges" if key == DRAFT else "past_reads" for key in past)
    counters["reverse_pages"] = sum(
        each.options.get("reverse", 0) for each in history if each.result
    )
    counters["sweeps"] = sum(
        bool(each.result[2]) for each in history if each.body[0] == "delete_range" and each.result
    )
    counters["compacted"] = sum(isinstance(each.error, Compacted) for each in history)
    counters["outcomes_unknown"] = sum(isinstance(each.error, OutcomeUnknown) for each in history)
    return counters


def _repair(cluster: Cluster, names: list[str]) -> None:
    network = cluster.network
    network.set_cuts({link for link in network.cuts if not set(link) <= set(names)})
    network.slow = {link: s for link, s in network.slow.items() if not set(link) <= set(names)}
    for name in names:
        host = cluster[name]
        host.folder.disk.full, host.sync_s, host.life.stall_s = False, 0.001, 0.0
        host.spare_disk()
        host.resume()
        host.start()
        for delay_s in (0.5, 1.0, 2.0, 4.0, 7.0):  # It may be in the middle of a hand-over.
            cluster.scheduler.after(delay_s, host.start)


def _heal_a_majority(cluster: Cluster, faults: Faults) -> None:
    """The rest stay as broken as they are, or are killed. Reads and writes must go on."""
    random, audit, operator = cluster.random, cluster.audit, faults.operator
    if not audit.log:  # It takes every founder to form a cluster.
        _repair(cluster, list(cluster.hosts))
        cluster.wait(lambda: audit.log or cluster.leader(), PROGRESS_S, "the cluster to form")
    order = random.sample(list(cluster.hosts), len(cluster.hosts))
    healed: list[str] = []

    def heal(membership: Membership) -> None:
        sound = {each.name: each for each in membership.members if each.id not in operator.lost}
        for name in order:
            members = [sound[each] for each in healed if each in sound]
            enough = is_majority([member.id for member in members], membership.voters)
            if enough and any(member.may_lead for member in members):
                return
            if name in sound and sound[name].voting and name not in healed:
                healed.append(name)
                cluster.note(f"healing {name}")
                _repair(cluster, healed)

    heal(audit.membership)
    for name in order:
        if name not in healed and random.random() < 0.5:
            cluster[name].kill()
    client = cluster.client(timeout_s=PROGRESS_S)

    def attempt(call: Callable[[], Task]) -> Exception | None:
        task, deadline = call(), cluster.scheduler.now + PROGRESS_S
        while not task.done:
            cluster.run(0.02)
            heal(audit.membership)  # A change that was in flight may call for one more.
            # This refusal comes at once, and the news of a mended disk may still be on its way.
            if isinstance(task.error, NoSpace) and cluster.scheduler.now < deadline:
                cluster.counters["refused_for_a_mended_disk"] += 1
                task = call()
        return task.error

    def read_at(name: str) -> Task:
        # One that the operator is removing may rightly refuse.
        nodes = None if operator.removes(cluster[name]) else [name]
        task: Task = cluster.client(nodes, PROGRESS_S).read_many(["healed"])
        return task

    # A read at each node comes first, since a write can unblock what it should not have needed.
    reads = [partial(read_at, name) for name in healed if cluster[name].config.type == "full"]
    for call in (*reads, partial(client.save, "healed", True), partial(client.read, "healed")):
        error = attempt(call)
        for _ in healed:  # A wrong replica may have been copied, and then each copy must go.
            if error and _in_dispute(cluster):
                faults.losses.arbitrate()
                error = attempt(call)
        if error and (leader := _out_of_reach(cluster, healed)):
            cluster.counters["excused_slots_only_at_the_leader"] += 1
            leader.kill()
            error = attempt(call)
        if error and operator.confirmed != audit.membership.voters:
            # Nobody has been told that the last change is done. The cluster may still depend on
            # a majority of the old voters.
            cluster.counters["excused_stall_in_mid_change"] += 1
            for known in _known_memberships(cluster, healed):
                heal(known)
                if not (error := attempt(call)):
                    break
        if error:
            raise Violation(f"the majority {', '.join(healed)} made no progress: {error}")


def _out_of_reach(cluster: Cluster, healed: list[str]) -> Host | None:
    """A leader that was left broken, if a healed replica needs slots that no healed witness has.

    Only an election can recover those from the witness's votes, and none comes while it leads.
    """
    leader, hosts = cluster.leader(), [cluster[name] for name in healed if cluster[name].serving]
    reached = max([host.paxos.applied for host in hosts if host.config.type == "full"], default=0)
    logs = [host.replica.log for host in hosts if host.config.type == "witness"]
    skipped = logs and all(log.first > reached + 1 for log in logs)
    return leader if leader and leader.name not in healed and skipped else None


def _in_dispute(cluster: Cluster) -> bool:
    return any(host.serving and host.replica.divergence.trouble for host in cluster.hosts.values())


def _known_memberships(cluster: Cluster, names: list[str]) -> list[Membership]:
    """The latest first. If only a witness knows of that one, no leader can come from it."""
    replicas = [cluster[name].replica for name in names if cluster[name].serving]
    replicas.sort(key=lambda replica: -replica.executor.applied)
    return list(dict.fromkeys(replica.paxos.membership for replica in replicas))


def _heal_all(cluster: Cluster, faults: Faults) -> None:
    """With no new write to prompt it, every member catches up and every newcomer gets its vote."""
    cluster.note("healing all")
    _repair(cluster, list(cluster.hosts))
    deadline = cluster.scheduler.now + CONVERGENCE_S
    patience = cluster.scheduler.now + CONVERGENCE_S / 4
    while waiting := [host.name for host in cluster.hosts.values() if not _settled(cluster, host)]:
        if cluster.scheduler.now > patience and _in_dispute(cluster):
            patience += CONVERGENCE_S / 4
            faults.losses.arbitrate()
        if cluster.scheduler.now > deadline:
            raise Violation(f"{', '.join(waiting)} did not catch up in a healed cluster")
        cluster.run(0.02)
    cluster.counters["excused_difference_with_no_jury"] += _all_strayed(cluster)


def _settled(cluster: Cluster, host: Host) -> bool:
    if host.scrapped or host.identity in cluster.audit.membership.retired:
        return True
    if not host.serving or (host.replica.refusal and host.config.type != "witness"):
        return False
    replica, membership = host.replica, cluster.audit.membership
    if host.strayed and not _all_strayed(cluster):
        return False
    member = membership.get(replica.id)
    admitted = member is not None and (member.voting or member.type == "read-only")
    return admitted and replica.executor.applied == len(cluster.audit.log)


def _all_strayed(cluster: Cluster) -> bool:
    """Every other replica copied the one that differed, so that none is left to show it."""
    members = cluster.audit.membership.members
    return all(cluster[member.name].strayed for member in members if member.may_lead)


def _checkpoint_all(cluster: Cluster) -> None:
    """So that the judge sees every replica's final state."""
    for host in cluster.hosts.values():
        if host.serving and not host.damaged:
            host.checkpoint()
            host.show_checkpoint()


def _describe(host: Host) -> str:
    if not host.serving:
        return f"{host.name}: {'has found no cluster' if host.up else 'down'}"
    replica, acceptor = host.replica, host.paxos.acceptor
    role = type(host.paxos.role).__name__.lower()
    members = " ".join(m.name + ("" if m.voting else "?") for m in replica.paxos.membership.members)
    return (
        f"{host.name}: {replica.me.type}, {role}, promised round "
        f"{acceptor.promised.round}, log {replica.log.first}-{acceptor.released}, votes "
        f"{sorted(acceptor.votes)}, members {members}"
    )
