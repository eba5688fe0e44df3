import os
import sys
import threading
import time
from contextlib import closing

import pytest

from paxos import Client, Compacted, InvalidRequest, Unavailable
from paxos.client.recipes.contents import Contents
from paxos.client.stored import decode_value, encode_value
from support.waiting import wait_until


class Meddled(Client):
    """Each query goes through `meddle(query, ask)`, which returns an error and a result."""

    meddle = staticmethod(lambda query, ask: ask())

    def _perform(self, step, *rest):
        perform = super()._perform
        query = getattr(step, "body", None)
        return self.meddle(query or ["sleep"], lambda: perform(step, *rest))


@pytest.fixture
def meddled(lone):
    with Meddled(lone.addresses, timeout=20) as db:
        yield db


def test_it_is_complete_on_entering_and_follows_changes(lone):
    db, told = lone.client(), []
    for first in range(0, 2400, 800):
        db.transact(save={f"many/{n:04}": n for n in range(first, first + 800)})
    db.save("many0", "outside")
    with db.mirror("many/") as mirror:
        assert list(mirror.values()) == list(range(2400)) and len(mirror) == 2400
        mirror.on_change(lambda keys: 1 / 0)
        mirror.on_change(told.append)
        mirror.wait_for(db.transact(save={"many/!": None, "many/0001": 1}, delete=["many/0000"]))
        assert mirror["many/!"] is None and "many/0000" not in mirror
        assert next(iter(mirror)) == "many/!"
        mirror.wait_for(elsewhere := db.save("many0", "again"))
        assert mirror.revision >= elsewhere and told == [{"many/!", "many/0000"}]
        db.delete_prefix("many/")
        sizes = set()
        wait_until(lambda: sizes.add(len(mirror)) or not mirror, "the deletion")
        assert sizes <= {2400, 0}


def test_a_selector_lets_documents_in_and_out(lone):
    db = lone.client()
    db.transact(save={"tiers/a": [1], "tiers/b": [2]}, labels={"tiers/a": {"tier": "web"}})
    with db.mirror("tiers/", selector="tier=web") as web:
        web["tiers/a"].append("a reader's own")
        assert web == {"tiers/a": [1]}
        db.save("tiers/a", [1], labels={})
        web.wait_for(db.save("tiers/b", [2], labels={"tier": "web"}))
        assert web == {"tiers/b": [2]}


def test_readers_never_see_part_of_a_change(pool):
    contents, stop, one = Contents(decode_value), threading.Event(), encode_value(1)
    sides = [[f"{side}{n}" for n in range(50)] for side in "ab"]
    contents._change(dict.fromkeys(sides[0], one))

    def swap():
        while not stop.is_set():
            for old, new in (sides, sides[::-1]):
                contents._change(dict.fromkeys(old) | dict.fromkeys(new, one))

    def merge(mapping):
        return {**mapping}

    interval, seen = sys.getswitchinterval(), set()
    sys.setswitchinterval(1e-5)
    swapping = pool.submit(swap)
    try:
        rounds = 0
        while (rounds := rounds + 1) < 300 or len(seen) < 2:
            for read in (list, dict, merge, Contents.snapshot, lambda each: dict(each.items())):
                seen.add(frozenset(read(contents)))
            assert len(contents) == 50
    finally:
        stop.set()
        sys.setswitchinterval(interval)
    swapping.result()
    assert seen == set(map(frozenset, sides))


def test_a_look_up_after_keys_is_of_the_present():
    contents = Contents(decode_value)
    contents._change({"k": encode_value("old")})
    [key] = contents.keys()
    contents._change({"k": encode_value("new")})
    assert contents[key] == "new"


def test_it_rebuilds_after_compacted_and_never_looks_empty(lone, meddled):
    db, told, while_listing = lone.client(), [], []

    def meddle(query, ask):
        if query[0] == "list":
            while_listing.append(set(mirror._encoded))
        answer = ask()
        if query[0] == "watch" and query[2] == start and answer[1] and answer[1][1]:
            return Compacted("injected"), None
        return answer

    start = db.transact(save={"rebuilt/kept": 1, "rebuilt/gone": 2})
    mirror, meddled.meddle = meddled.mirror("rebuilt/"), meddle
    with mirror:
        mirror.on_change(told.append)
        revision = db.transact(save={"rebuilt/new": 3}, delete=["rebuilt/gone"])
        mirror.wait_for(revision)
        assert mirror == {"rebuilt/kept": 1, "rebuilt/new": 3}
        assert while_listing == [set(), {"rebuilt/kept", "rebuilt/gone"}]
        mirror.wait_for(db.save("rebuilt/new", 4))
        wait_until(lambda: told == [{"rebuilt/gone", "rebuilt/new"}, {"rebuilt/new"}])


def test_staleness_counts_from_the_question_and_not_from_the_answer(meddled):
    answered, deliver, questions = threading.Event(), threading.Semaphore(0), []

    def meddle(query, ask):
        answer = ask()
        if query[0] == "watch" and query[2] is None:
            questions.append(time.monotonic())
            answered.set()
            deliver.acquire()
        return answer

    with meddled.mirror("slow/") as mirror:
        meddled.meddle = meddle
        assert answered.wait(20)
        wait_until(lambda: time.monotonic() > questions[0] + 0.2, "the answer to age")
        deliver.release()
        wait_until(lambda: len(questions) > 1, "the answer to be taken")
        assert time.monotonic() - questions[0] <= mirror.staleness
    deliver.release()


def test_it_tells_of_an_outage_and_outlasts_it(make_cluster, caplog):
    cluster = make_cluster(1)
    db = cluster.client(timeout=0.5)
    cluster.client().save("flags/on", True)
    with closing(wait_until(lambda: db.mirror("flags/").open())) as flags:
        opened_at = time.monotonic()
        wait_until(lambda: time.monotonic() - flags.staleness > opened_at + 0.1, "a confirmation")
        cluster["a"].kill()
        killed_at = time.monotonic()
        wait_until(lambda: "Cannot confirm the mirror of 'flags/'" in caplog.text)
        assert time.monotonic() - killed_at <= flags.staleness and flags == {"flags/on": True}
        with pytest.raises(Unavailable, match="did not catch up"):
            flags.wait_for(flags.revision + 1, wait=0.05)
        cluster.start()
        flags.wait_for(cluster.client().save("flags/on", False), wait=30)
        assert flags == {"flags/on": False}
        wait_until(lambda: time.monotonic() - flags.staleness > killed_at, "a confirmation")


def test_closing_it_or_its_client_ends_its_threads(lone):
    db, before = lone.client(), set(threading.enumerate())
    db.save("closed/k", 1)
    with db.mirror("closed/") as closed:
        assert set(threading.enumerate()) - before
    left_open = db.mirror("closed/").open()
    revision = db.save("closed/k", 2)
    with pytest.raises(InvalidRequest, match="closed"):
        closed.wait_for(revision)
    db.close()
    with pytest.raises(Unavailable, match="closed"):
        left_open.wait_for(revision + 1)
    wait_until(lambda: set(threading.enumerate()) <= before, "the threads to end")
    assert closed == {"closed/k": 1}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_goes_on_in_a_forked_child(lone):
    db = lone.client()
    with db.mirror("forked/") as mirror:
        if not (child := os.fork()):
            failed = True
            try:
                db.save("forked/k", 1)
                first = mirror["forked/k"]
                mirror.wait_for(db.save("forked/k", 2))
                failed = (first, mirror["forked/k"]) != (1, 2)
            finally:
                os._exit(failed)
        assert os.waitpid(child, 0)[1] == 0
        wait_until(lambda: mirror == {"forked/k": 2})


def test_bad_use(lone):
    db = lone.client()
    mirror = db.mirror("bad/")
    for wrong, why in (
        (lambda: mirror.get("bad/k"), "not open"),
        (lambda: db.mirror(7).open(), "prefix"),
        (lambda: db.mirror("bad/", selector="a in (").open(), "selector"),
        (lambda: mirror.on_change(None), "on_change takes a function"),
        (lambda: mirror.wait_for(None), "takes a revision"),
        (lambda: mirror.open().open(), "only once"),
    ):
        with pytest.raises(InvalidRequest, match=why):
            wrong()
    with pytest.raises(TypeError):
        mirror["bad/k"] = 1
    mirror.close()


def test_it_outlives_a_callback_that_exits(lone, caplog):
    db, told = lone.client(timeout=20), []
    with db.mirror("exits/") as mirror:
        mirror.on_change(sys.exit)
        mirror.on_change(told.append)
        for n in range(3):  # more than it has threads
            mirror.wait_for(db.save("exits/a", n))
        wait_until(lambda: len(told) == 3, "the other callback")
    assert caplog.text.count("The callback <built-in function exit> failed") == 3
