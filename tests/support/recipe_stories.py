"""The recipes in the clients that do not block. Usage: -m ... asyncio|twisted NODES

It is a program because a reactor runs only once in a process.
"""

import sys
from contextlib import suppress
from queue import Empty

import pytest

from paxos import Conflict, NotFound
from support.mishaps import Front


async def until(db, condition):
    while not condition():
        await db.status()


async def mirroring(front, db, at):
    await db.save(f"{at}/a", 1)
    told = []

    async def on_change(keys):
        told.append(keys)

    async with db.mirror(f"{at}/") as mirror:
        mirror.on_change(on_change)
        assert mirror == {f"{at}/a": 1}
        await mirror.wait_for(await db.transact(save={f"{at}/b": 2}, delete=[f"{at}/a"]))
        await mirror.wait_for(await db.save("elsewhere", 0))
        await until(db, lambda: told)
        assert mirror == {f"{at}/b": 2} and told == [{f"{at}/a", f"{at}/b"}]


async def registering(front, db, at):
    async with db.register(at, "old", ttl=1.5) as registration:
        await registration.update("new")
        first = await db.read(at)
        await db.execute(["close_session", first.session, at])
        changes = db.watch(at, after=first.revision)
        assert [(await anext(changes)).value for _ in range(2)] == [None, "new"]
    with pytest.raises(NotFound):
        await db.read(at)


async def sharing(front, db, at):
    semaphore, inside, peaks = db.semaphore(at, 2), set(), []

    async def work():
        async with semaphore:
            inside.add(token := semaphore.token)
            await until(db, lambda: len(inside) > 1 or 2 in peaks)
            peaks.append(len(inside))
            await db.save(at, 1, fence=semaphore)
            inside.remove(token)

    await front.all(*(work() for _ in range(6)))
    assert max(peaks) == 2
    async with db.semaphore(at, 2, wait=0), db.semaphore(at, 2, wait=0):
        with pytest.raises(Conflict):
            await db.semaphore(at, 2, wait=0).acquire()


async def working(front, db, at):
    """Whatever strikes a worker, its job is either done or can be taken long before its ttl."""

    async def trial(name, mishap, step):
        jobs, done = db.queue(name), []
        await jobs.put("job")

        async def work():
            async with jobs.take(ttl=600) as job:
                done.append(job.value)

        struck = await front.struck(work(), mishap, step)
        while await db.count(jobs.prefix):
            with suppress(Empty):
                async with jobs.take(wait=0) as job:
                    done.append(job.value)
        assert set(done) == {"job"}
        return struck

    await front.at_every_step(trial, 4)
    jobs = db.queue(at)
    with pytest.raises(Empty):
        await jobs.take(wait=0.05).open()
    # A worker that is cancelled while first in line does not hold up the next.
    first = front.start(jobs.take(ttl=600).open())
    while not await db.leader(jobs.prefix):
        pass
    second = front.start(jobs.take(ttl=600).open())
    first.cancel()
    with pytest.raises(front.cancelled):
        await first
    await jobs.put("late")
    assert (await second).value == "late"


def main(name, nodes):
    async def tell():
        async with front.client() as db:
            for story in (mirroring, registering, sharing, working):
                await story(front, db, f"{name}/{story.__name__}")
            await db.mirror("left open/").open()
            await db.register(f"{name}/left open", 1, ttl=600).open()
        async with front.client() as db:
            assert not await db.list(f"{name}/left open")
        print("the end")

    front = Front(name, nodes)
    front.run(tell())


if __name__ == "__main__":
    main(*sys.argv[1:])
