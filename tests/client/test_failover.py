"""The client's faults, against real daemons."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from msgpack import packb

from paxos import AsyncClient, Unavailable
from support.raw import RawClient
from support.waiting import wait_until


def test_a_lost_reply_is_repeated_by_a_node_that_was_rebuilt_from_nothing(cluster):
    leader, (rebuilt, _) = cluster.leader(), cluster.followers()
    db = cluster.client()
    with RawClient(leader.address) as raw:
        write = ["write", raw.register(), 1, [[1, ["save", "k", packb(1), {"if_revision": 0}]]]]
        raw.send(write)
    revision = next(db.watch("k", after=0)).revision
    rebuilt.wipe()
    for _ in range(25):  # enough for the others to trim the log
        db.save("filler", bytes(8_000_000))
    cluster.start()
    assert "snapshot" in rebuilt.log
    leader.kill()
    db.save("after", 1)
    with RawClient(rebuilt.address) as raw:
        raw.send(write)
        assert raw.results(1) == {1: (0, revision)}
    assert db.read("k").version == 1


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_pipelined_writes_count_once_when_their_node_fails(cluster, fault):
    leader = cluster.leader()

    async def main():
        nodes = [node.address for node in (leader, *cluster.followers())]
        async with AsyncClient(nodes, timeout=30) as db:

            async def append(writer):
                for n in range(30):
                    await db.append("log", [writer, n])
                    if (writer, n) == (0, 10):
                        getattr(leader, fault)()

            await asyncio.gather(*map(append, range(100)))
            return [record.value for record in await db.records("log")]

    assert sorted(asyncio.run(main())) == [[writer, n] for writer in range(100) for n in range(30)]


def test_a_watch_and_writes_move_off_a_node_that_is_cut_off(make_cluster):
    cluster = make_cluster(proxied=True)
    cut, other = cluster.followers()
    db, stranded = cluster.client(cut, other), cluster.client(cut, timeout=0.5)
    writer = cluster.client(other)
    changes = db.watch("w/", after=wait_until(lambda: stranded.save("w/0", 0)) - 1)
    assert next(changes).value == 0
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(lambda: [change.value for change in islice(changes, 20)])
        for n in range(1, 21):
            writer.save(f"w/{n}", n)
            if n == 5:
                cluster.links.isolate(cut.name)
        assert seen.result() == list(range(1, 21))
    assert cluster.client(cut, other).save("moved", 1)
    with pytest.raises(Unavailable, match="not in touch"):
        stranded.save("refused", 1)
    cluster.links.heal()
    cluster.settle()
    assert cluster.client(cut).read_many(["moved", "refused"]).keys() == {"moved"}


def test_500_watchers_that_are_dropped_at_once_all_resume(cluster):
    first, second = cluster.followers()

    async def main():
        clients = [AsyncClient([first.address, second.address], timeout=30) for _ in range(500)]
        async with AsyncClient(second.address, timeout=30) as db:
            start = await db.save("w/0", 0)
            watches = [client.watch("w/", after=start - 1) for client in clients]

            async def take(watch, count):
                return [(await anext(watch)).value for _ in range(count)]

            assert await asyncio.gather(*(take(each, 1) for each in watches)) == [[0]] * 500
            taking = asyncio.gather(*(take(each, 5) for each in watches))
            await db.save("w/1", 1)
            first.kill()
            for n in range(2, 6):
                await db.save(f"w/{n}", n)
            assert await taking == [[1, 2, 3, 4, 5]] * 500
        await asyncio.gather(*(client.close() for client in clients))

    asyncio.run(main())


def test_a_witness_alone_is_address_enough(make_cluster):
    cluster = make_cluster(1)
    db = cluster.client(cluster.join("w", type="witness"))
    assert db.save("k", 1) == db.read("k").revision
