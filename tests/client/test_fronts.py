import asyncio
import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from paxos import AsyncClient, Client, InvalidRequest, TwistedClient, Unavailable, limits
from support.fronts import run_story
from support.ports import free_address


@pytest.mark.parametrize("front", ["asyncio", "twisted"])
def test_the_clients_that_do_not_block(shared_cluster, front):
    run_story(front, f"{free_address()},{shared_cluster.addresses}")


def test_all_clients_have_the_same_methods():
    public = [
        {name for name in dir(front) if not name.startswith("_")}
        for front in (Client, AsyncClient, TwistedClient)
    ]
    assert public[0] == public[1] == public[2] >= {"save", "watch", "lock", "close"}
    assert inspect.iscoroutinefunction(AsyncClient().save)
    assert "if_revision" in inspect.signature(Client().save).parameters


def test_a_blocking_client_imports_no_event_loop():
    code = "import sys, paxos; paxos.Client(); print({'twisted','asyncio','ssl'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"


def test_threads_share_a_client(shared_cluster):
    db = shared_cluster.client()
    with ThreadPoolExecutor(8) as pool:
        revisions = list(pool.map(lambda n: db.save(f"threads/{n:03}", n), range(200)))
    assert [(doc.value, doc.revision) for doc in db.list("threads/")] == list(enumerate(revisions))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parent_and_child_both_write_after_a_fork(shared_cluster):
    db = shared_cluster.client()
    db.save("fork/before", 0)
    child, failed = os.fork(), True
    try:
        for n in range(30):
            db.save(f"fork/{bool(child)}/{n}", n)
        failed = False
    finally:
        if not child:
            os._exit(failed)
    assert os.waitpid(child, 0)[1] == 0
    assert len(list(db.list("fork/"))) == 61


def test_an_async_client_can_move_to_another_loop(shared_cluster):
    db = AsyncClient(shared_cluster.addresses)
    revision = asyncio.run(db.save("loops", 1))
    assert asyncio.run(db.read("loops")).revision == revision


def test_closing_ends_another_threads_watch(shared_cluster):
    db = shared_cluster.client()
    changes = db.watch("closing/", after=db.save("closing/a", 1) - 1)
    next(changes)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, changes)
        db.close()
        with pytest.raises(Unavailable, match="closed"):
            waiting.result(20)


def test_the_largest_value_makes_the_round_trip(shared_cluster):
    value = os.urandom(limits.MAX_VALUE_BYTES - 5)
    shared_cluster.client(shared_cluster["a"]).save("largest", value)
    assert shared_cluster.client(shared_cluster["b"]).read("largest").value == value


@pytest.mark.parametrize(
    "options",
    [{"nodes": "nowhere"}, {"nodes": []}, {"nodes": 7}, {"timeout": 0}, {"tls_dir": "/-"}],
)
def test_bad_arguments(options):
    with pytest.raises(InvalidRequest):
        Client(**options)


def test_bad_calls_leave_the_client_usable(shared_cluster):
    db = shared_cluster.client()
    for call in (
        lambda: db.execute({(1, 2): 3}),
        lambda: db.read({(1, 2): 3}),
        lambda: db.save("k", 1, labels={(1, 2): "x"}),
        lambda: db.read("k", consistency="strong"),
        lambda: db.admin("remove", 7),
        lambda: db.query("?"),
    ):
        with pytest.raises(InvalidRequest):
            call()
    assert db.save("usable", 1)


def test_no_cluster_names_each_address_and_its_trouble():
    first, second = free_address(), free_address()
    with pytest.raises(Unavailable, match=f"{first}: Connection refused; {second}: Conn"):
        Client([first, second], timeout=0.2).save("k", 1)
