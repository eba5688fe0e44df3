"""Seeded clients: readers, writers, editors, a bank, a log, a watcher and rivals for a lock."""

from contextlib import suppress
from functools import partial
from itertools import count, pairwise
from types import SimpleNamespace
from typing import Any

from paxos.client.documents import Documents
from paxos.client.operation import Read, Sleep, Steps, Write, until_emit
from paxos.consensus.timing import DRIFT_MARGIN
from paxos.errors import Compacted, Conflict, LockLost, NotFound, OutcomeUnknown, Unavailable
from paxos.limits import MIB
from paxos.sim.client import Client, Task
from paxos.sim.cluster import Cluster
from paxos.sim.features import LABELS, SELECTORS, SESSION_S, Act, Features
from paxos.sim.host import Host
from paxos.sim.judge import DRAFT
from paxos.sim.scheduler import Violation

ACCOUNTS = ("bank/x", "bank/y", "bank/z")
BALLAST_SAVES = 20
WATCHED = "doc/"


class Workload:
    def __init__(self, cluster: Cluster, ballast: bool = False, features: bool = False) -> None:
        """`ballast` adds values large enough to roll and trim a log of the real size.

        `features` adds the clients that need cluster version 2, and perhaps a short history.
        """
        self.running = True
        self._ballast = ballast
        self._cluster, self._random = cluster, cluster.random
        self._keys = [f"{WATCHED}{number}" for number in range(self._random.randint(1, 4))]
        self._pause_s = self._random.choice((0.015, 0.04, 0.1))
        self._mode_weights = self._random.choice(((10, 1, 1), (3, 6, 1)))
        self._serial = count(1)
        self._roaming: list[Client] = []
        self._loops: list[Task] = []
        self._watches: list[Task] = []
        self._counted: set[int] = set()
        self._features = Features(cluster) if features else None
        self._forgetful = features and self._random.random() < 0.5
        self._expected: tuple[type[Exception], ...] = (
            Conflict,
            NotFound,
            OutcomeUnknown,
            Unavailable,
        )
        if self._forgetful:
            self._expected += (Compacted,)

    def start(self) -> None:
        random = self._random
        for name in self._cluster.hosts:
            self._read_through(name)
        acts: list[Act] = [self._write, self._write]
        pairs = [[act] * 2 for act in (self._transfer, self._edit, self._count_under_lock)]
        for extra in (*pairs, [self._append], [self._look_back]):
            if random.random() < 0.3:
                acts += extra
        if self._ballast:
            self._loops.append((client := self.roaming_client(3.0)).run(self._weigh_down(client)))
        for act in acts:
            client = self.roaming_client(random.choice((0.3, 1.0, 3.0)))
            for _ in range(random.choice((1, 1, 2))):
                self._loops.append(client.run(self._repeat(client, act)))
        if self._forgetful:
            self._loops.append(
                (client := self.roaming_client(3.0)).run(self._repeat(client, self._forget))
            )
        elif random.random() < 0.3:
            self._watches.append(self.roaming_client(60).watch(WATCHED, after=0))
        for act in self._features.acts() if self._features else ():
            client = self.roaming_client(random.choice((0.3, 1.0, 3.0)))
            self._loops.append(client.run(self._repeat(client, act, since=2)))

    def roaming_client(self, timeout_s: float) -> Any:
        """A client that knows every node, and is told of newcomers."""
        self._roaming.append(self._cluster.client(timeout_s=timeout_s))
        return self._roaming[-1]

    def welcome(self, host: Host) -> None:
        self._read_through(host.name)
        for client in self._roaming:
            client.tell(host.config.address)

    def _read_through(self, name: str) -> None:
        """A reader that knows one node, and so stays with it when it is cut off or frozen."""
        if self._cluster[name].config.type != "witness":
            client = self._cluster.client(name, timeout_s=1.0)
            self._loops.append(client.run(self._repeat(client, self._read)))

    def finish(self, limit_s: float) -> None:
        """On a healed cluster: every loop ends, and each watcher sees all that was acknowledged."""
        cluster = self._cluster
        self.running = False
        saved = {
            record.result
            for record in cluster.history
            if record.body[0] == "save" and record.body[1].startswith(WATCHED) and record.result
        }
        for watch in self._watches:
            cluster.wait(partial(_has_seen, watch, max(saved, default=0)), limit_s, "a watcher")
            revisions = [change.revision for change in watch.items]
            if saved - set(revisions) or any(a >= b for a, b in pairwise(revisions)):
                raise Violation(f"a watcher saw revisions {revisions}; {sorted(saved)} were saved")
        if self._features and cluster.audit.membership.version > 1:
            cluster.wait(lambda: all(loop.done for loop in self._loops), limit_s, "the clients")
            self._features.finish(self.roaming_client(limit_s), limit_s)
        for loop in self._loops:
            if loop.error:
                raise Violation(f"a client got {loop.error!r}")

    def _repeat(self, client: Client, act: Act, since: int = 1) -> Steps[None]:
        while self.running:
            if self._cluster.audit.membership.version >= since:
                with suppress(*self._expected):
                    yield from act(client)
            yield Sleep(client.random.expovariate(1 / self._pause_s))

    def _read(self, client: Client) -> Steps[None]:
        mode = client.random.choices(("current", "quorum", "stale"), self._mode_weights)[0]
        if client.random.random() < 0.8:
            yield from Documents.read.steps(
                client, client.random.choice(self._keys), consistency=mode
            )
        elif client.random.random() < 0.35:
            yield Read(("list", WATCHED), mode)
        elif client.random.random() < 0.5:
            yield Read(("list", WATCHED, {"selector": client.random.choice(SELECTORS)}), mode)
        else:
            accounts = yield from until_emit(
                Documents.list.steps(client, "bank/", consistency=mode)
            )
            if sum(account.value[0] for account in accounts or ()):
                raise Violation(f"a listing shows part of a transaction: {accounts}")

    def _write(self, client: Client) -> Steps[None]:
        random = client.random
        key, choice = random.choice(self._keys), random.random()
        # No two values are alike, and some span several sectors.
        value = [next(self._serial), "x" * random.choice((0, 0, 0, 100, 1500))]
        if choice < 0.7:
            labels = random.choice(LABELS)
            yield from Documents.save.steps(client, key, value, labels=labels)
        elif choice < 0.9:
            old = yield from Documents.read.steps(client, key)
            yield from Documents.save.steps(client, key, value, if_revision=old.revision)
        else:
            yield from Documents.delete.steps(client, key)

    def _forget(self, client: Client) -> Steps[None]:
        """Keep so little history that listings, watches and mirrors fall behind it."""
        random, versions = client.random, client.random.choice((0, 2, 10))
        if self._cluster.audit.membership.version == 1 or (choice := random.random()) < 0.6:
            yield Write(("retain", versions, None))
        elif choice < 0.8:
            yield Write(("retain", versions, random.choice((None, 2000)), 0.3))
        else:
            yield Write(("compact", (yield from Documents.revision.steps(client))))
        yield Sleep(random.uniform(0, 2))

    def _weigh_down(self, client: Client) -> Steps[None]:
        for _ in range(BALLAST_SAVES):
            size = client.random.choice((1, 2, 8)) * MIB - 100
            with suppress(OutcomeUnknown, Unavailable):
                yield from Documents.save.steps(
                    client, "ballast", [next(self._serial), bytes(size)]
                )
            yield Sleep(0.05)

    def _look_back(self, client: Client) -> Steps[None]:
        random = client.random
        key = random.choice(self._keys)
        if versions := (yield from until_emit(Documents.history.steps(client, key))):
            at = random.choice(list(versions)).revision
            yield Read(("list", WATCHED, {"selector": random.choice(SELECTORS), "at": at}))
            yield from Documents.read.steps(client, random.choice(self._keys), at=at)

    def _edit(self, client: Client) -> Steps[None]:
        """Each editor raises a field of its own, and takes long enough to need a merge.

        It then saves again without reading, as an autosave does.
        """
        try:
            old = yield from Documents.read.steps(client, DRAFT)
            fields, base = old.value, old.revision
        except NotFound:
            fields, base = {}, 0
        for _ in range(2):
            edited = fields | {client.name: next(self._serial)}
            yield Sleep(client.random.uniform(0, self._pause_s))
            base = yield from Documents.save.steps(client, DRAFT, edited, base=base)

    def _transfer(self, client: Client) -> Steps[None]:
        """The accounts always add up to zero."""
        keys = client.random.sample(ACCOUNTS, 2)
        found = yield from Documents.read_many.steps(client, keys)
        yield from Documents.transact.steps(
            client,
            expect={key: found[key].revision if key in found else 0 for key in keys},
            save={
                key: [(found[key].value[0] if key in found else 0) + amount, next(self._serial)]
                for key, amount in zip(keys, (-1, 1), strict=True)
            },
        )

    def _append(self, client: Client) -> Steps[None]:
        position = yield from Documents.append.steps(client, "journal", next(self._serial))
        yield Read(("records", "journal", position))

    def _count_under_lock(self, client: Client) -> Steps[None]:
        """Increments with no condition but the fence. Some holders dawdle, and some vanish."""
        random, now = client.random, client.process.now
        safe_until = now() + SESSION_S / (1 + DRIFT_MARGIN)
        session = yield Write(("open_session", SESSION_S))
        try:
            token = yield Write(("acquire", "lock", session))
            while not (yield Read(("turn", "lock", token), patient=True)):
                pass
            found = yield from Documents.read_many.steps(client, ["counter"])
            number = found["counter"].value[0] + 1 if found else 1
            yield Sleep(random.choice((0, 0, 0, 0.05, 1.2 * SESSION_S)))
            fence: Any = SimpleNamespace(name="lock", token=token)
            yield from Documents.save.steps(client, "counter", [number, token], fence=fence)
        except (NotFound, LockLost):
            if now() < safe_until:
                raise Violation(f"session {session} expired early") from None
            raise
        if number in self._counted:
            raise Violation(f"two holders of one lock both counted to {number}")
        self._counted.add(number)
        if random.random() < 0.9:
            yield Write(("close_session", session))


def _has_seen(watch: Task, revision: int) -> bool:
    if watch.error:
        raise Violation(f"a watch ended with {watch.error!r}")
    return not revision or bool(watch.items and watch.items[-1].revision >= revision)
