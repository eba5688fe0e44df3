"""Seeded clients for what needs cluster version 2: expiry, counters, ranges and the recipes."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from queue import Empty
from typing import Any

from paxos.client.coordination import Semaphore
from paxos.client.documents import Documents
from paxos.client.operation import Read, Sleep, Steps, Write
from paxos.client.options import given
from paxos.client.recipes.mirror import Mirror
from paxos.client.recipes.queue import Job
from paxos.client.recipes.registration import Registration
from paxos.errors import Compacted, OutcomeUnknown, Unavailable
from paxos.sim.client import Client, result_of
from paxos.sim.cluster import Cluster
from paxos.sim.scheduler import Violation

SET = "set/"
KEYS = [f"{SET}{letter}" for letter in "abcdefgh"]
COUNTERS = {"tally": None, "tally/brief": 0.3, f"{SET}e/tally": None}  # With the ttl of each.
LABELS: tuple[Any, ...] = (None, None, {}, {"tier": "web"}, {"tier": "db"})
SELECTORS = ("tier=web", "tier in (web,db)", "tier!=db")
SESSION_S = 1.0
PERMITS = 2
QUEUE = "jobs"

Act = Callable[[Client], Steps[None]]


class Features:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._serial = count(1)
        self._permits: list[Semaphore] = []
        self._jobs: list[Job] = []
        self._mirrors: dict[Client, tuple[Mirror, str | None]] = {}
        self._registrations: dict[Client, Registration] = {}
        self._places: dict[Client, tuple[Any, dict[str, Any]]] = {}

    def acts(self) -> list[Act]:
        random = self._cluster.random
        acts: list[Act] = [self._fill, self._delete_range, self._survey, self._follow]
        extras: list[list[Act]] = [
            [self._expire],
            [self._own],
            [self._txn],
            [self._increment] * 2,
            [self._mirror],
            [self._register],
            [self._hold_permit] * 3,
            [self._put, self._work, self._work],
        ]
        return acts + [act for extra in random.sample(extras, 4) for act in extra]

    # Keys. The judge checks every answer, so these need only ask.

    def _fill(self, client: Client) -> Steps[None]:
        random = client.random
        keys = random.sample(KEYS, random.choice((1, 2, 4, 8)))
        yield from Documents.transact.steps(
            client,
            save={key: next(self._serial) for key in keys},
            labels={key: labels for key in keys if (labels := random.choice(LABELS)) is not None},
            ttl=random.choice((None, None, 0.1, 0.5)),
        )

    def _range(self, client: Client) -> dict[str, Any]:
        start, end = sorted(client.random.sample(KEYS, 2))
        return given(
            start=client.random.choice((None, start)), end=client.random.choice((None, end))
        )

    def _delete_range(self, client: Client) -> Steps[None]:
        yield Sleep(client.random.uniform(0, 0.2))
        yield from Documents.delete_prefix.steps(client, SET, **self._range(client))

    def _survey(self, client: Client) -> Steps[None]:
        """Slowly, so that the later pages are of a revision that has passed."""
        random = client.random
        mode = random.choice(("current", "current", "quorum", "stale"))
        options = self._range(client) | given(selector=random.choice((None, None, *SELECTORS)))
        at, _, _ = yield Read(("count", SET, options), mode)
        reverse = random.random() < 0.5
        options |= {"reverse": reverse, "keys_only": random.random() < 0.2}
        options["limit"] = random.choice((1, 3, 100))
        while True:
            at, _, following = yield Read(("list", SET, options), mode)
            if following is None:
                break
            options = options | {"at": at, "more": True, "end" if reverse else "start": following}
            yield Sleep(random.uniform(0, 0.05))
        yield Read(("count", SET, {"at": at}))
        yield Read(("get", random.choice(KEYS)), mode)

    def _follow(self, client: Client) -> Steps[None]:
        """One page of a watch. Each client keeps its place, unless that is compacted."""
        random = client.random
        if client not in self._places:
            options = self._range(client) | given(selector=random.choice((None, *SELECTORS)))
            self._places[client] = None, options
        place, options = self._places[client]
        try:
            place, _ = yield Read(("watch", SET, place, options), patient=True)
        except Compacted:
            del self._places[client]
            raise
        self._places[client] = place, options
        yield Sleep(random.choice((0, 0, 0.5)))

    def _expire(self, client: Client) -> Steps[None]:
        """It looks at the key until it is gone, so that the judge sees how soon that was."""
        key = f"brief/{next(self._serial)}"
        yield from Documents.save.steps(client, key, key, ttl=client.random.choice((0.1, 0.3, 1)))
        for _ in range(20):
            yield Read(("get", key))
            yield Sleep(client.random.uniform(0, 0.1))

    def _own(self, client: Client) -> Steps[None]:
        """Some sessions are closed, and some are left to expire."""
        random = client.random
        session = yield Write(("open_session", random.choice((0.2, SESSION_S))))
        values = {key: next(self._serial) for key in random.sample(KEYS, random.choice((1, 3, 6)))}
        yield from Documents.transact.steps(client, save=values, session=session)
        if random.random() < 0.5:
            yield Write(("close_session", session))

    def _txn(self, client: Client) -> Steps[None]:
        random = client.random
        low, saved, high = KEYS[0], *sorted(random.sample(KEYS[1:], 2))
        value, other = (client._codec.encode(next(self._serial)) for _ in range(2))
        target = random.choice((saved, [SET, self._range(client)]))
        compare = [target, "version", random.choice(("=", "!=", "<", ">")), random.randint(0, 2)]
        nested = [
            "txn",
            [[low, "created", ">", 0]],
            [["update", low, None]],
            [["save", low, other]],
        ]
        then = [["delete", [SET, {"start": high}]], ["save", saved, value], nested]
        otherwise = [["delete", saved], ["delete", [SET, {"end": high}]], ["delete", [SET, {}]]]
        yield Write(("txn", [compare], then, otherwise[: random.randint(0, 3)]))

    def _increment(self, client: Client) -> Steps[None]:
        key = client.random.choice(list(COUNTERS))
        yield from Documents.increment.steps(client, key, ttl=COUNTERS[key])

    # Recipes, as the real clients run them

    def _hold_permit(self, client: Client) -> Steps[None]:
        permit = client.semaphore("permits", PERMITS, SESSION_S, wait=client.random.choice((0, 2)))
        yield from result_of(permit.acquire())
        self._permits.append(permit)
        try:
            if sum(not each.lost for each in self._permits) > PERMITS:
                raise Violation(f"a semaphore has more than {PERMITS} holders")
            yield Sleep(client.random.choice((0, 0.05, 0.3)))
            yield from Documents.save.steps(client, "permitted", permit.token, fence=permit)
        finally:
            self._permits.remove(permit)
            permit.release()

    def _put(self, client: Client) -> Steps[None]:
        yield from result_of(client.queue(QUEUE).put(next(self._serial)))
        yield Sleep(client.random.uniform(0, 0.3))

    def _work(self, client: Client) -> Steps[None]:
        """Some workers die with a job in hand, and some give it back."""
        random, queue = client.random, client.queue(QUEUE)
        if random.random() < 0.1:
            yield Write(("claim", queue.prefix, (yield Write(("open_session", SESSION_S)))))
        with suppress(Empty):
            job = yield from result_of(queue.take(ttl=SESSION_S, wait=1.0).open())
            rivals = [each for each in self._jobs if each.key == job.key and not each.lost]
            if rivals and not job.lost:
                raise Violation(f"two workers have the job {job.key}")
            self._jobs.append(job)
            yield Sleep(random.choice((0, 0, 0.1)))
            self._jobs.remove(job)
            yield from result_of(job.finish() if random.random() < 0.8 else job.close())

    def _register(self, client: Client) -> Steps[None]:
        if client not in self._registrations:
            opening = client.register(f"services/{client.name}", 0, 2 * SESSION_S).open()
            self._registrations[client] = yield from result_of(opening)
        yield Sleep(client.random.uniform(0, 0.5))
        yield from result_of(self._registrations[client].update(next(self._serial)))

    def _mirror(self, client: Client) -> Steps[None]:
        if client not in self._mirrors:
            selector = client.random.choice((None, None, *SELECTORS))
            opening = client.mirror(SET, selector=selector).open()
            self._mirrors[client] = (yield from result_of(opening)), selector
        mirror, selector = self._mirrors[client]
        revision, shown, history = mirror.revision, dict(mirror), self._cluster.history
        fresh_at = client.process.now() - mirror.staleness
        for each in history:
            acknowledged = each.body[0] in ("save", "transact") and each.returned < fresh_at
            if acknowledged and (each.result or 0) > revision:
                raise Violation(f"a mirror at revision {revision} is staler than it says: {each}")
        _, rows, _ = yield Read(("list", SET, given(at=revision, selector=selector)))
        if shown != {row[0]: client._codec.decode(row[1]) for row in rows}:
            raise Violation(f"a mirror showed {shown} as revision {revision}")

    def finish(self, client: Any, limit_s: float) -> None:
        """On a healed cluster: what is due to go or come back does so, and every job is done."""
        cluster = self._cluster
        for registration in self._registrations.values():
            cluster.wait(partial(getattr, registration, "registered"), limit_s, "a registration")
            registration.close()
        cluster.finish(client.run(self._drain(client)), 3 * limit_s)
        latest = cluster.finish(client.revision())
        for mirror, _ in self._mirrors.values():
            cluster.finish(mirror.wait_for(latest, wait=limit_s))
            mirror.close()

    def _drain(self, client: Client) -> Steps[None]:
        jobs, left = client.queue(QUEUE), math.inf
        while left:
            with suppress(Empty, OutcomeUnknown, Unavailable):
                _, rows, _ = yield Read(("list", "", {"keys_only": True, "dated": True}))
                left = sum(bool(row[0].startswith(jobs.prefix) or row[6] or row[8]) for row in rows)
                while left:
                    job = yield from result_of(jobs.take(wait=0.3).open())
                    yield from result_of(job.finish())
