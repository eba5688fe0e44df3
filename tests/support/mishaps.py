"""Stories for the two clients that do not block, with a mishap at every step.

Usage: mishaps.py asyncio|twisted STORY NODES. It is a program because a reactor runs only once.
"""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys

import pytest

import paxos
from paxos import Conflict, InvalidRequest, LockLost, OutcomeUnknown, Unavailable
from paxos.client.core import Core

MISHAPS = ("cancel before", "cancel meanwhile", "cancel after", "unavailable", "unknown")


class Front:
    def __init__(self, name, nodes):
        self.name, self.nodes = name, nodes
        if name == "asyncio":
            self.kind, self.cancelled = paxos.AsyncClient, asyncio.CancelledError
            self.start, self.turn = asyncio.ensure_future, lambda: asyncio.sleep(0)
            self.soon = lambda work: asyncio.get_running_loop().call_soon(work)
            self.run = asyncio.run
        else:
            from twisted.internet import defer, reactor, task

            self.kind, self.cancelled = paxos.TwistedClient, defer.CancelledError
            self.start, self.turn = defer.ensureDeferred, lambda: task.deferLater(reactor, 0)
            self.soon = lambda work: reactor.callLater(0, work)
            self.run = lambda story: task.react(lambda _: story)

    def client(self):
        return self.kind(self.nodes, timeout=20)

    async def all(self, *jobs):
        return [await each for each in [self.start(job) for job in jobs]]

    async def struck(self, job, mishap, step):
        """Run `job` with a mishap at its request number `step`. False if it had too few."""
        submit, steps, hit = Core.submit, itertools.count(), []

        def faulty(core, call, done):
            if next(steps) != step:
                return submit(core, call, done)
            hit.append(call)

            def answered(error, result):
                if mishap == "cancel meanwhile":
                    running.cancel()
                done(OutcomeUnknown("injected") if mishap == "unknown" else error, result)
                if mishap == "cancel after":
                    running.cancel()

            if mishap == "unavailable":
                raise Unavailable("injected")
            if mishap == "cancel before":
                self.soon(lambda: running.cancel())
            return submit(core, call, answered)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Core, "submit", faulty)
            running = self.start(job)
            with contextlib.suppress(self.cancelled, Unavailable, OutcomeUnknown):
                await running
        return bool(hit)

    async def at_every_step(self, trial, least):
        for mishap in MISHAPS:
            step = 0
            while await trial(f"{self.name}/{mishap}/{step}", mishap, step):
                step += 1
            assert step >= least, (mishap, step)


async def streams(front, db):
    """The test has filled "s/", "h" and "log" with 0 to 2,000: three pages each."""
    numbers = list(range(2001))

    async def take(stream, seen, count):
        while len(seen) < count:
            seen.append((await anext(stream)).value)

    async def gather(stream, seen, count):
        seen += [each.value for each in await stream]

    async def check(make, expected, taker):
        async def trial(name, mishap, step):
            stream, seen = make(), []
            hit = await front.struck(taker(stream, seen, len(expected)), mishap, step)
            await taker(stream, seen, len(expected))
            assert seen == expected, name
            return hit

        await front.at_every_step(trial, least=3)

    await check(lambda: db.list("s/"), numbers, gather)
    await check(lambda: db.history("h"), numbers[::-1], take)
    await check(lambda: db.records("log", follow=True), numbers, take)
    await check(lambda: db.watch("s/", after=0), numbers, take)

    # A watch starts when it is first asked, though that caller does not wait for the answer.
    changes = db.watch(front.name)
    await front.struck(anext(changes), "cancel before", 0)
    await db.save(front.name, "seen")
    assert (await anext(changes)).value == "seen"
    waiting = front.start(anext(changes))
    await db.status()
    await changes.aclose()
    with pytest.raises(StopAsyncIteration):
        await waiting


async def holds(front, db):
    async def use(held, key):
        async with held:
            await db.save(key, 1, session=getattr(held, "session", held))

    async def freed(name):
        async with db.lock(name, wait=10):
            while await db.read_many([name]):
                pass

    async def lock_trial(name, mishap, step):
        lock = db.lock(name, ttl=600)
        hit = await front.struck(use(lock, name), mishap, step)
        await freed(name)
        await use(lock, name)
        return hit

    async def session_trial(name, mishap, step):
        hit = await front.struck(use(db.session(ttl=600), name), mishap, step)
        await freed(name)
        return hit

    async def waiter_trial(name, mishap, step):
        async def give_up():
            with pytest.raises(Conflict):
                await db.lock(name, ttl=600, wait=0.02).acquire()

        async with db.lock(name):
            hit = await front.struck(give_up(), mishap, step)
        await freed(name)
        return hit

    await front.at_every_step(lock_trial, least=5)
    await front.at_every_step(session_trial, least=3)
    await front.at_every_step(waiter_trial, least=4)


async def sharing(front, db):
    lock, inside, tokens = db.lock(f"{front.name}/shared"), [], []

    async def turn():
        inside.append(1)
        await db.save(lock.name, 1, fence=lock)
        tokens.append(lock.token)
        assert inside == [1]
        inside.pop()

    async def in_block():
        async with lock:
            await turn()

    async def by_hand():
        await lock.acquire()
        await turn()
        await lock.release()

    await front.all(*(job() for job in (in_block, by_hand) * 4))
    assert len(tokens) == 8 and tokens == sorted(set(tokens))

    async with lock:
        with pytest.raises(InvalidRequest, match="already holds"):
            await lock.acquire()
        child = front.start(in_block())
        await front.all(turn())  # a helper that the holder starts
    await child

    async def late_comer():
        await lock.acquire()

    await front.all(late_comer())
    with pytest.raises(LockLost):
        await db.save(lock.name, "my turn is over", fence=lock)
    await lock.session.close()
    assert await db.leader(lock.name)

    if front.name == "twisted":
        lock = db.lock("callbacks")
        await lock.acquire()
        chains = [
            lock.acquire()
            .addCallback(lambda _: front.start(turn()))
            .addCallback(lambda _: lock.release())
            for _ in range(3)
        ]
        await lock.release()
        await front.all(*chains)
        assert tokens == sorted(tokens) and len(set(tokens[-3:])) == 3


async def closing(front, db):
    name, leaving, told = f"{front.name}/closing", front.client(), []

    async def on_lost():
        await front.turn()
        told.append(lock.lost)
        await leaving.close()

    lock = await leaving.lock(name, ttl=600).acquire()
    lock.on_lost(on_lost)
    await leaving.save(name, 1, session=await leaving.session(ttl=600).open())
    await leaving.close()
    assert await db.leader(name) is None and not await db.read_many([name])
    while not told:
        await front.turn()
    assert told == [True]


async def forking(front, db):
    name = f"{front.name}/forking"
    changes = db.watch(name, after=await db.revision())
    waiting = front.start(anext(changes))
    async with db.lock(name, ttl=600) as lock:
        link = db._core._link
        if not (child := os.fork()):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # no event loop ends quietly there
            print("the child has lost it:", lock.lost, flush=True)
            sys.exit()  # through both blocks, and the end of the event loop
        os.waitpid(child, 0)
        await db.save(name, "still mine", fence=lock)
        assert (await waiting).value == "still mine"
        assert not lock.lost and db._core._link is link


def main(name, story, nodes):
    async def tell():
        async with front.client() as db:
            await globals()[story](front, db)
        print("the end", flush=True)
        if story == "forking":
            os._exit(0)  # the child's reactor has undone what ours would undo as it stops

    front = Front(name, nodes)
    front.run(tell())


def run(*arguments):
    # -P: the modules beside this one must not hide the standard library's.
    command = [sys.executable, "-P", "-W", "ignore::DeprecationWarning", __file__, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (result.stderr, result.returncode) == ("", 0), result.stderr
    return result.stdout.splitlines()


if __name__ == "__main__":
    main(*sys.argv[1:])
