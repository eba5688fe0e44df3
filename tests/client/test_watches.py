"""Where a transaction ends, a watch's place, its time-out, and closing it."""

import asyncio
import signal

import pytest

from paxos import AsyncClient, Unavailable
from paxos.client.watches import Place, watch_page
from support.pages import blocks
from support.waiting import wait_until


@pytest.fixture(scope="module")
def db(lone):
    return lone.client()


def test_the_examples_run_as_written(db):
    exec("\n".join(blocks("docs/watches.md", "python")), {"db": db})
    assert db.read("jobs/2").value == "new"


def test_the_end_of_a_revision_may_be_known_only_from_a_later_page(db):
    def row(key, revision):
        return [key, None, revision, 0, 0, None, 0, 0, 0]

    place, seen = Place(4), []
    for answer in (
        [[5, 1], [row("a", 5), row("b", 6), row("c", 6)]],
        [[5, 2], []],
        [[5, 3], [row("d", 6)]],
        [6, []],
    ):
        steps = watch_page(db, "", place)
        assert next(steps).body[2] == place.cursor
        with pytest.raises(StopIteration) as end:
            steps.send(answer)
        changes, place = end.value.value
        seen.append(([(each.key, each.ends_revision) for each in changes], place.revision))
    assert seen == [
        ([("a", True), ("b", False)], 5),
        ([], 5),
        ([("c", False)], 5),
        ([("d", True)], 6),
    ]


def test_the_revision_is_always_safe_to_resume_from(db):
    start = db.revision()
    first = db.transact(save={"place/a": 1, "place/b": 2})
    db.save("elsewhere", 0)
    second = db.save("place/c", 3)
    changes = db.watch("place/", after=start, timeout=0)
    assert changes.revision is None
    assert (next(changes).key, changes.revision) == ("place/a", start)
    assert next(changes).key == "place/b" and first <= changes.revision < second
    changes.close()
    assert list(changes) == [] and first <= changes.revision < second


def test_a_quiet_watch_moves_on_and_can_be_iterated_again(db):
    with db.watch("quiet/", timeout=0.05) as changes:
        for _ in range(2):
            elsewhere = db.save("elsewhere", 0)
            assert list(changes) == [] and changes.revision == elsewhere
        db.save("quiet/a", 1)
        assert [change.key for change in changes] == ["quiet/a"]
    db.save("quiet/b", 1)
    assert list(changes) == []


def test_a_change_ends_the_wait(db, pool):
    with db.watch("awaited", timeout=3600) as changes:
        waiting = pool.submit(next, changes)
        wait_until(lambda: db._busy)
        db.save("awaited", 1)
        assert waiting.result(30).value == 1


def test_another_thread_closes_a_watch_that_a_node_is_holding(db, pool):
    with db.watch("held/") as changes:
        place = changes.revision
        db.save("elsewhere", 0)
        waiting = pool.submit(list, changes)
        [channel] = wait_until(db._busy.copy)
        [poll] = wait_until(lambda: list(channel.core._asking.values()))
    assert waiting.result(30) == [] and changes.revision == place
    assert poll.deadline < 0, "it waited for the node's answer"
    assert db.save("held/a", 1) == db.read("held/a").revision


def test_a_signal_handler_closes_a_watch(db):
    changes = db.watch("signalled/")
    usual = signal.signal(signal.SIGVTALRM, lambda *_: changes.close())
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
        assert list(changes) == []
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


def test_an_outage_is_not_taken_for_quiet_and_does_not_hold_up_closing(make_cluster, pool):
    cluster = make_cluster(1)
    db = cluster.client(timeout=1.0)
    timed, endless = (db.watch("k", timeout=each) for each in (0.1, None))
    wait_until(timed.__enter__), wait_until(endless.__enter__)
    waiting = pool.submit(list, endless)
    cluster["a"].kill()
    with pytest.raises(Unavailable):
        next(timed)
    endless.close()
    assert waiting.result(30) == []
    cluster.start().client().save("k", 1)
    assert wait_until(lambda: next(timed)).value == 1


def test_a_collection_that_was_cut_short_does_not_move_the_revision(lone):
    async def main():
        async with AsyncClient(lone.addresses, timeout=20) as db, db.watch("cut/") as changes:
            revision = await db.save("cut/a", 1)
            collecting = asyncio.ensure_future(changes.collect())
            while not changes._gathered:
                await db.status()
            collecting.cancel()
            assert changes.revision == revision - 1
            assert (await anext(changes)).revision == revision == changes.revision

    asyncio.run(main())
