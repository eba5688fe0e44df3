"""The store's features through real daemons, and through their failures."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from paxos import AsyncClient, Client, Compacted, Conflict, NotFound, Unavailable, limits
from support.waiting import wait_until


@pytest.fixture
def pool(cluster):
    threads = ThreadPoolExecutor(8)
    yield threads
    cluster.close()  # Ends whatever a failed test left waiting.
    threads.shutdown()


def take(stream, count):
    return list(itertools.islice(stream, count))


def test_transfers_keep_their_sum_and_watchers_see_each_once_across_a_failover(cluster, pool):
    db, accounts = cluster.client(), [f"bank/{n}" for n in range(4)]
    start = db.transact(save=dict.fromkeys(accounts, 100))

    def transfer(payer, payee):
        while True:
            docs = db.read_many(accounts)
            assert sum(doc.value for doc in docs.values()) == 400
            try:
                return db.transact(
                    expect={key: docs[key].revision for key in (payer, payee)},
                    save={payer: docs[payer].value - 1, payee: docs[payee].value + 1},
                )
            except Conflict:
                continue

    leader, pairs = cluster.leader(), list(itertools.permutations(accounts, 2)) * 5
    watchers = [
        pool.submit(take, cluster.client(*nodes).watch("bank/", after=start), 4 * len(pairs))
        for nodes in ([leader, *cluster.followers()], cluster.followers()[:1])
    ]
    transfers = [pool.submit(transfer, *pair) for pair in pairs * 2]
    transfers[len(pairs) // 2].result(30)
    leader.kill()
    revisions = sorted(each.result(30) for each in transfers)
    for watcher in watchers:
        assert [change.revision for change in watcher.result(30)] == sorted(revisions * 2)
    assert [doc.value for doc in db.list("bank/")] == [100] * 4


def test_updates_merges_and_appends_all_count_across_a_failover(cluster, pool):
    db = cluster.client()
    base = db.save("notebook", {})
    follower = pool.submit(take, db.records("events", follow=True), 60)

    def work(n):
        db.update("counter", lambda count: count + 1, default=0)
        db.save("notebook", {f"field {n}": n}, base=base)
        return db.append("events", n), n

    jobs = [pool.submit(work, n) for n in range(60)]
    jobs[15].result(30)
    cluster.leader().kill()
    assert sorted(job.result(30) for job in jobs) == follower.result(30)
    assert db.read("counter").value == 60
    assert db.read("notebook").value == {f"field {n}": n for n in range(60)}


def test_everything_survives_the_loss_of_all_nodes_and_of_one_disk(cluster):
    db = cluster.client()
    first = db.save("doc", 1, labels={"env": "test"})
    db.save("doc", 2, labels={"env": "prod"})
    db.set_retention(versions=50)
    db.append("log", "a", "b")
    db.trim("log", 2)
    session = db.execute(["open_session", 600])
    token = db.execute(["acquire", "lock", session])
    db.save("ephemeral", 1, session=session)
    for node in cluster:
        node.kill()
    cluster.start()
    cluster["c"].wipe()
    cluster.start()
    db = cluster.client(cluster["c"])
    assert [doc.value for doc in db.history("doc")] == [2, 1]
    assert [doc.value for doc in db.list(selector="env=test", at=first)] == [1]
    assert db.retention()["versions"] == 50
    assert list(db.records("log")) == [(2, "b")]
    assert db.leader("lock").token == token
    db.execute(["close_session", session])
    assert (db.leader("lock"), list(db.list("ephemeral"))) == (None, [])


def test_an_idle_watch_outlives_the_history_of_other_keys(cluster, pool):
    db = cluster.client()
    db.set_retention(versions=200)
    start = db.save("busy", 0)
    watcher = pool.submit(take, db.watch("quiet", after=start), 1)
    for n in range(600):
        db.save("busy", n)
    revision = db.save("quiet", 1)
    assert watcher.result(30)[0].revision == revision
    assert next(db.watch("quiet", after=start)).revision == revision
    with pytest.raises(Compacted):
        next(db.watch("busy", after=start))


def test_closing_the_client_ends_a_watch(shared_cluster):
    db = Client(shared_cluster.addresses)
    watch = db.watch("closing", after=db.save("closing", 1) - 1)
    assert next(watch).value == 1
    db.close()
    with pytest.raises(Unavailable, match="closed"):
        next(watch)


def test_a_document_vanishes_when_its_session_is_left_to_expire(shared_cluster):
    db = shared_cluster.client()
    revision = db.save("service/a", "here", session=db.execute(["open_session", 1.0]))
    assert next(db.watch("service/", after=revision)).deleted
    with pytest.raises(NotFound):
        db.read("service/a")


def test_the_largest_values_pass_through_every_kind_of_read(shared_cluster):
    db, keys = shared_cluster.client(), [f"large/{n}" for n in range(5)]
    value = bytes(limits.MAX_VALUE_BYTES)
    start = db.revision()
    for key in keys:
        db.save(key, value)
    for docs in (db.list("large/"), db.read_many(keys).values(), db.watch("large/", after=start)):
        assert [(doc.key, doc.value == value) for doc in take(docs, 5)] == [(k, True) for k in keys]


def test_a_long_listing_then_a_watch_misses_nothing(shared_cluster):
    async def run():
        async with AsyncClient(shared_cluster.addresses, timeout=20) as db:
            keys = [f"many/{n:04}" for n in range(2500)]
            await asyncio.gather(*(db.save(key, 0, labels={"n": key[-1]}) for key in keys))
            at = await db.revision()
            await db.save(keys[7], 1, labels={})
            assert [doc.key for doc in await db.list("many/", at=at)] == keys
            assert [doc.key async for doc in db.list(selector="n=7", at=at)] == keys[7::10]
            change = await anext(db.watch("many/", after=at, selector="n=7"))
            assert (change.key, change.deleted) == (keys[7], True)

    asyncio.run(run())


def test_history_shrinks_to_a_lower_retention_unaided(cluster):
    db, keys = cluster.client(), [str(n) for n in range(1000)]
    for n in range(8):
        db.transact(save=dict.fromkeys(keys, n))
    db.set_retention(versions=1000)
    wait_until(lambda: db.retention()["kept_versions"] == 1000, "history to be trimmed")
    assert [doc.value for doc in db.history("7")] == [7, 6]
