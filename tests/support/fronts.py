"""One story for the two clients that do not block. Usage: fronts.py asyncio|twisted NODES [TLS]

It is a program because a reactor runs only once in a process.
"""

import asyncio
import sys

import pytest

from paxos import AsyncClient, Conflict, LockLost, NotFound, Unavailable


async def story(db, at, start, gather, cancelled):
    async with db:
        revisions = await gather([start(db.save(f"{at}/{n:04}", n)) for n in range(2500)])
        assert len(set(revisions)) == 2500
        assert [doc.value for doc in await db.list(f"{at}/")] == list(range(2500))
        assert [doc.value async for doc in db.list(f"{at}/000")] == list(range(10))
        with pytest.raises(NotFound):
            await db.read(f"{at}/absent")
        large = bytes(range(256)) * 20_000
        revision = await db.save(f"{at}/large", large)
        assert (await db.read(f"{at}/large", consistency="quorum")).value == large
        await gather([start(db.update(f"{at}/n", lambda n: n + 1, default=0)) for _ in range(5)])
        changes = db.watch(f"{at}/", after=revision)
        assert [(await anext(changes)).value for _ in range(5)] == [1, 2, 3, 4, 5]

        page, log = f"{at}/page", f"{at}/log"
        base = await db.transact(
            expect={page: 0}, save={page: {"a": 0}}, delete=[f"{at}/n"], labels={page: {"on": "y"}}
        )
        with pytest.raises(Conflict):
            await db.transact(expect={page: 0}, delete=[page])
        await gather([start(db.save(page, {"a": 0, field: 1}, base=base)) for field in "bc"])
        merged = {"a": 0, "b": 1, "c": 1}
        assert [doc.value for doc in await db.list(f"{at}/", selector="on=y")] == [merged]
        assert [doc.version async for doc in db.history(page)] == [3, 2, 1]
        typed = await db.save(page, {"a": 1}, base=base)
        await db.save(page, {"a": 2}, base=typed)
        assert (await db.read(page)).value == merged | {"a": 2}
        position = await db.append(log, "one", "two")
        assert await db.records(log) == [(position, "one"), (position + 1, "two")]
        following = start(anext(db.records(log, start=position + 2, follow=True)))
        await db.append(log, "three")
        assert (await following).value == "three"

        counter = f"{at}/counted/n"
        async with db.watch(f"{at}/counted/", timeout=0.05) as changes:
            assert await changes == []
            sums = await gather([start(db.increment(counter, ttl=600)) for _ in range(3)])
            assert sorted(sums) == [change.value async for change in changes] == [1, 2, 3]
            assert changes.revision >= (await db.read(counter)).revision
        async with db.watch(f"{at}/counted/") as changes:
            ending = start(changes.collect())
            await db.status()
        assert await ending == []
        [last] = await db.list(f"{at}/0", reverse=True, limit=1, keys_only=True)
        assert (last.key, last.value, last.expires_at) == (f"{at}/0999", None, None)
        assert await db.count(f"{at}/0") == await db.delete_prefix(f"{at}/0") == 1000

        name = f"{at}/lock"
        async with db.elect(name, "first", ttl=30) as first:
            with pytest.raises(Conflict):
                await db.lock(name, wait=0.05).acquire()
            quitter = db.lock(name, ttl=600)
            waiting = start(quitter.acquire())
            while not hasattr(quitter, "token"):
                await db.status()
            waiting.cancel()
            with pytest.raises(cancelled):
                await waiting
            second = db.elect(name, "second", ttl=30)
            waiting = start(second.acquire())
            assert await db.leader(name) == (first.token, "first")
        await waiting
        assert await db.leader(name) == (second.token, "second")
        with pytest.raises(LockLost):
            await db.save(f"{at}/fenced", 1, fence=first)
        async with db.session(ttl=0.6) as session:
            await db.save(f"{at}/here", 1, session=session)
        with pytest.raises(NotFound):
            await db.read(f"{at}/here")
        waiting = start(anext(db.watch(f"{at}/quiet")))
        await db.status()
    with pytest.raises(Unavailable, match="closed"):
        await waiting
    assert second.lost
    print("the end")


def main(front, nodes, tls_dir=None):
    if front == "asyncio":
        db = AsyncClient(nodes, timeout=20, tls_dir=tls_dir)
        gather = lambda tasks: asyncio.gather(*tasks)  # noqa: E731
        asyncio.run(story(db, front, asyncio.create_task, gather, asyncio.CancelledError))
    else:
        from twisted.internet import defer, task

        from paxos import TwistedClient

        db = TwistedClient(nodes, timeout=20, tls_dir=tls_dir)
        tools = defer.ensureDeferred, defer.gatherResults, defer.CancelledError
        task.react(lambda reactor: story(db, front, *tools))


def run_story(*arguments):
    import subprocess

    # -P: the modules beside this one must not hide the standard library's.
    command = [sys.executable, "-P", __file__, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (result.stdout, result.stderr, result.returncode) == ("the end\n", "", 0), result.stderr


if __name__ == "__main__":
    main(*sys.argv[1:])
