"""Registrations, semaphores and queues."""

import json
import os
import re
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from queue import Empty

import pytest
from click.testing import CliRunner
from client.test_mishaps import at_every_line, struck

from paxos import Client, Conflict, Forbidden, InvalidRequest, LockLost, OutcomeUnknown
from paxos.cli.certs import certs
from paxos.launch import spawn
from support.waiting import wait_until

WORKER = """
import sys, paxos
with paxos.Client(sys.argv[1], timeout=20).queue("dying").take(ttl=1.0) as job:
    print(job.value, flush=True)
    input()
"""


@pytest.mark.parametrize("front", ["asyncio", "twisted"])
def test_the_clients_that_do_not_block(lone, front):
    command = [sys.executable, "-m", "support.recipe_stories", front, lone.addresses]
    tests = Path(__file__).parents[1]
    done = subprocess.run(command, cwd=tests, capture_output=True, text=True, timeout=110)
    assert (done.stdout, done.stderr) == ("the end\n", ""), done.stderr


def test_all_work_under_a_confined_certificate_and_a_codec(make_cluster, tmp_path):
    for options in ([], ["--client=app=writer:app/"]):
        assert CliRunner().invoke(certs, [str(tmp_path), *options]).exit_code == 0
    tls = {
        "options": ["--tls-dir", tmp_path / "a"],
        "client_options": {"tls_dir": tmp_path / "admin"},
    }
    cluster = make_cluster(1, **tls)
    db = cluster.client(tls_dir=tmp_path / "app", encode=json.dumps, decode=json.loads)
    with db.mirror("app/") as mirror, db.register("app/web", [1]) as web:
        mirror.wait_for(web.update([2]))
        assert mirror == {"app/web": [2]} and cluster.client().read("app/web").value == "[2]"
    with db.semaphore("app/gpus", 2, wait=0), db.semaphore("app/gpus", 2, wait=0):
        assert db.leader("app/gpus").value is None
    with db.elect("app/boss", None), db.elect("app/deputy", [3]):
        assert (db.leader("app/boss").value, db.leader("app/deputy").value) == (None, [3])
    jobs = db.queue("app/jobs")
    with pytest.raises(Empty):
        jobs.take(wait=0.05).open()
    cluster.client().queue("app/jobs").put("not JSON")
    assert cluster.client().read(jobs.put([4])).value == "[4]"
    with jobs.take() as job, pytest.raises(ValueError, match="Expecting value"):
        print(job.value)
    with jobs.take() as job:
        assert job.value == [4]
    for outside in (db.mirror("ap"), db.register("ap", 1), db.queue("ap").take()):
        with pytest.raises(Forbidden):
            outside.open()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_a_registration_and_a_job_to_its_parent(lone):
    db = lone.client()
    jobs = db.queue("forked")
    jobs.put(1)
    with db.register("forked", 1) as registration, jobs.take() as job:
        if not (child := os.fork()):
            failed = True
            try:
                with pytest.raises(InvalidRequest, match="parent of a fork"):
                    registration.update(2)
                job.__exit__(None, None, None)
                registration.__exit__(None, None, None)
                db.close()
                failed = registration.registered or not job.lost
            finally:
                os._exit(failed)
        assert os.waitpid(child, 0)[1] == 0
        assert db.read("forked").value == db.read(job.key).value == 1
        db.save("forked/result", 1, fence=job)


@pytest.mark.parametrize("kind", ["registration", "job"])
def test_nothing_stays_held_wherever_a_signal_strikes(lone, kind):
    db, names = lone.client(), []

    def use(name):
        with db.queue(name).take(ttl=600) if kind == "job" else db.register(name, 1, ttl=600):
            pass

    def trial(step):
        name = f"{kind}/{step}"
        names.append(db.queue(name).put(1) if kind == "job" else name)
        return struck(lambda: use(name), step)

    at_every_line(trial)
    held = db.leader if kind == "job" else lambda name: db.read_many([name])
    wait_until(lambda: not any(map(held, names)), "their end")


# Registrations


def test_a_registration_comes_back_with_its_latest_value_and_goes_at_once(lone):
    db = lone.client()
    changes = db.watch("web/1", after=db.revision())
    with db.register("web/1", "old", ttl=1.5, labels={"tier": "web"}) as web:
        assert web.registered and web.update("new")
        with pytest.raises(InvalidRequest, match="read back"):
            web.update({(1, 2): 3})
        assert [next(changes).value for _ in range(2)] == ["old", "new"]
        for remove in (
            lambda: db.execute(["close_session", db.read("web/1").session, "web/1"]),
            lambda: db.delete("web/1"),
        ):
            remove()
            assert next(changes).deleted
            back = next(changes)
            assert (back.value, back.labels) == ("new", {"tier": "web"}) and back.session
    assert not db.read_many(["web/1"]) and not web.registered
    with pytest.raises(InvalidRequest, match="closed"):
        web.update("late")


def test_a_successor_takes_the_key_and_the_two_do_not_fight(lone):
    db = lone.client()
    with db.register("web/2", "first", ttl=1.5) as first:
        with db.register("web/2", "second", ttl=1.5):
            taken = db.read("web/2")
            wait_until(lambda: not first.registered)
            assert db.read("web/2") == taken
        wait_until(lambda: first.registered)
        assert db.read("web/2").value == "first"


def test_a_registration_outlasts_an_outage(make_cluster):
    cluster = make_cluster(1)
    db = cluster.client(timeout=1.0)
    web = wait_until(db.register("web", "old", ttl=1.0).open)
    cluster["a"].kill()
    wait_until(lambda: not web.registered)
    with pytest.raises(OutcomeUnknown, match="once the cluster answers"):
        web.update("new")
    cluster.start()
    other = cluster.client()
    wait_until(lambda: web.registered and [doc.value for doc in other.list("web")] == ["new"])
    db.close()
    wait_until(lambda: not other.read_many(["web"]))


# Semaphores


def test_permits_go_in_order_and_each_is_fenced(lone, pool):
    db = lone.client()
    first, second, third, fourth = (db.semaphore("gpus", 2, wait=wait) for wait in (0, 0, 60, 60))
    first.acquire(), second.acquire()
    with pytest.raises(Conflict, match="held by"):
        db.semaphore("gpus", 2, wait=0).acquire()
    for other in (db.lock("gpus"), db.semaphore("gpus", 3)):
        with pytest.raises(InvalidRequest):
            other.acquire()
    waiting = []
    for each in (third, fourth):
        waiting.append(pool.submit(each.acquire))
        wait_until(lambda each=each: hasattr(each, "token"), "a place in the queue")
    second.release()
    waiting[0].result()
    for holder in (first, third):
        db.save("gpus", 1, fence=holder)
    for outsider in (second, fourth):
        with pytest.raises(LockLost):
            db.save("gpus", 2, fence=outsider)
    first.release()
    assert waiting[1].result().token > third.token


def test_threads_that_share_a_semaphore_fill_it_and_no_more(lone, pool):
    db, inside, peaks, full = lone.client(), set(), [], threading.Barrier(3, timeout=30)
    semaphore = db.semaphore("shared", 3)

    def work(n):
        with semaphore:
            inside.add(n)
            full.wait()
            with pytest.raises(InvalidRequest, match="already holds"):
                semaphore.acquire()
            db.save("shared", n, fence=semaphore)
            peaks.append(len(inside))
            inside.remove(n)
            return semaphore.token

    assert len(set(pool.map(work, range(24)))) == 24 and max(peaks) == 3
    assert db.leader("shared") is None


def test_a_permit_that_on_lost_takes_is_its_own_holders_next(lone, pool):
    db, taken = lone.client(), threading.Event()
    semaphore = db.semaphore("again", 2, ttl=1.5).acquire()
    semaphore.on_lost(lambda: (semaphore.acquire(), taken.set()))
    other = pool.submit(lambda: semaphore.acquire().token).result()
    db.execute(["close_session", semaphore.session.id, "again"])
    assert taken.wait(20) and not semaphore.lost and semaphore.token > other
    semaphore.release()
    assert db.leader("again").token == other


# Queues


def test_jobs_come_in_order_and_return_when_their_worker_raises(lone):
    db = lone.client()
    jobs = db.queue("order")
    keys = [jobs.put(n, labels={"n": str(n)}) for n in range(3)]
    with pytest.raises(ZeroDivisionError), jobs.take() as failing, jobs.take() as second:
        assert (failing.key, second.value, second.labels) == (keys[0], 1, {"n": "1"})
        second.finish()
        print(1 / 0)
    with jobs.take(wait=0) as job:
        assert job.value == 0 and job.token > failing.token
        job.close()
    for n in (0, 2):
        with jobs.take(wait=0) as job:
            assert job.value == n
    with pytest.raises(Empty):
        jobs.take(wait=0).open()
    assert db.count(jobs.prefix) == 0 and db.leader(jobs.prefix) is None


def test_a_large_job(lone):
    jobs, value = lone.client().queue("large"), os.urandom(1 << 20)
    jobs.put(value)
    with jobs.take() as job:
        assert job.value == value


def test_queues_do_not_see_each_others_jobs(lone):
    db, names = lone.client(), ("jobs/x", "jobs2", "jobs/", "jobs/0", "jobs")
    db.save("jobs/00000000000000000001", "not a job")
    for name in names:
        db.queue(name).put(name)
    for name in reversed(names):
        with db.queue(name).take(wait=0) as job, pytest.raises(Empty):
            assert job.value == name
            db.queue(name).take(wait=0).open()


def test_a_dead_workers_job_returns(lone):
    jobs = lone.client().queue("dying")
    jobs.put("precious")
    command = [sys.executable, "-c", WORKER, lone.addresses]
    with spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        assert worker.stdout.readline() == "precious\n"
        worker.kill()
    with jobs.take(wait=30) as job:
        assert job.value == "precious"


def test_a_worker_that_lost_its_job_cannot_finish_it(lone):
    db, told = lone.client(), threading.Event()
    jobs = db.queue("fenced")
    key = jobs.put(1)
    with pytest.raises(LockLost), jobs.take(ttl=1.5) as stale:
        stale.on_lost(told.set)
        db.execute(["close_session", db.query(["holder", key])[1], jobs.prefix])
        successor = jobs.take(wait=0).open()
        with pytest.raises(LockLost):
            db.save("fenced/result", "stale", fence=stale)
        assert told.wait(20) and stale.lost
    assert db.read(key).value == 1
    successor.finish()
    assert not db.read_many([key])


def test_only_the_first_idle_worker_waits_for_a_job(lone, pool):
    waiting, lock = Counter(), threading.Lock()

    class Counted(Client):
        def _perform(self, step, *rest):
            verb = getattr(step, "body", [""])[0]
            with lock:
                waiting[verb] += 1
                assert waiting["unclaimed"] <= 1
            try:
                return super()._perform(step, *rest)
            finally:
                with lock:
                    waiting[verb] -= 1

    def work():
        with jobs.take() as job:
            return job.value

    with Counted(lone.addresses, timeout=20) as db:
        jobs = db.queue("idle")
        workers = [pool.submit(work) for _ in range(6)]
        wait_until(lambda: (waiting["unclaimed"], waiting["turn"]) == (1, 5), "the line to form")
        for n in range(6):
            jobs.put(n)
        assert sorted(worker.result() for worker in workers) == list(range(6))


def test_an_idle_worker_outlasts_its_session_and_ends_with_its_client(lone, pool):
    db, other = lone.client(), lone.client()
    jobs = db.queue("patient")
    waiting = pool.submit(jobs.take(ttl=1.5).open)
    _, session, _ = wait_until(lambda: other.query(["holder", jobs.prefix]))
    other.execute(["close_session", session, jobs.prefix])
    key = jobs.put(1)
    assert waiting.result().key == key
    waiting = pool.submit(jobs.take(ttl=600).open)
    wait_until(lambda: other.leader(jobs.prefix))
    db.close()
    assert "closed" in str(waiting.exception())
    with other.queue("patient").take(wait=0) as job:
        assert job.key == key


def test_bad_arguments(lone):
    db = lone.client()
    for wrong, why in (
        (lambda: db.queue("a/~b"), "without '/~'"),
        (lambda: db.queue(""), "name"),
        (lambda: db.queue("q").put(object()), "msgpack"),
        (lambda: db.queue("q").take(wait=-1), "wait"),
        (lambda: db.queue("q").take(ttl=0).open(), "ttl"),
        (lambda: db.queue("q").take().value, "not open"),
        (lambda: db.register("k", 1, ttl="long").open(), "ttl"),
        (lambda: db.register("", 1).open(), "key"),
        (lambda: db.register("k", 1).update(2), "not open"),
        (lambda: db.semaphore("s", 0), "permits"),
        (lambda: db.semaphore("s", 1 << 40).acquire(), "permits"),
    ):
        with pytest.raises(InvalidRequest, match=why):
            wrong()


def test_the_examples_in_the_docs_run(make_cluster):
    cluster = make_cluster(1)
    page = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
    program = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(re.sub(r'(?<=nodes = ").*(?=")', cluster.addresses, program), {})
    assert cluster.client().read("done/cat.png").value


def test_finishing_a_job_twice_is_not_a_loss(lone):
    db = lone.client()
    jobs = db.queue("twice")
    jobs.put("done"), jobs.put("given back")
    with jobs.take() as job:
        job.finish()
        job.finish()
    job = jobs.take().open()
    job.close()
    with pytest.raises(LockLost):
        job.finish()
    assert [doc.value for doc in db.list(jobs.prefix)] == ["given back"]


def test_a_name_leaves_room_for_the_keys_of_its_jobs(lone):
    db = lone.client()
    jobs = db.queue("é" * 501)
    key = jobs.put(1)
    with jobs.take(wait=0) as job:
        assert job.key == key and len(key.encode()) == 1024
    with pytest.raises(InvalidRequest, match="a queue's name is at most 1002 bytes, not 1003"):
        db.queue("é" * 501 + "x")


def test_a_registration_comes_back_with_the_labels_that_it_was_given(lone):
    db, labels = lone.client(), {"zone": "a"}
    with db.register("labelled", 1, ttl=1.0, labels=labels):
        labels["zone"] = "b"  # as in a loop that registers several
        db.delete_prefix("labelled")
        found = wait_until(lambda: list(db.list("labelled")), "its return")
        assert found[0].labels == {"zone": "a"}


def test_a_loss_is_told_to_all_though_one_callback_exits(lone):
    db, told = lone.client(), threading.Event()
    session = db.session(ttl=5.0).open()
    session.on_lost(sys.exit)
    session.on_lost(told.set)
    db.close()
    wait_until(told.is_set, "the second callback")
