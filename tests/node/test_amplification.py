"""A few bytes from a client cannot cost a node a great many."""

import asyncio
import contextlib
import tracemalloc
from functools import partial

import pytest

from paxos import AsyncClient, InvalidRequest, limits
from paxos.documents.checks import check_value
from paxos.documents.store import DocumentStore
from paxos.documents.versions import INLINE_BYTES
from paxos.formats import peer
from paxos.formats.client import parse_request
from paxos.formats.frames import pack, unpack
from paxos.formats.greeting import BadGreeting, Greeting
from paxos.fronts.native.screening import Screen
from paxos.tls import Permit
from support.machines import Copy
from support.waiting import wait_until

BULK = ["transact", {}, [["save", str(n), b"\x01"] for n in range(1000)]]


@pytest.mark.parametrize(
    "decode", [check_value, parse_request, Greeting.decode, partial(peer.decode, knows=bool)]
)
def test_no_room_is_made_for_arrays_that_are_not_there(decode):
    payload = (b"\xdc\x0f\xff" * 1000).ljust(4096, b"\0")
    tracemalloc.start()
    with pytest.raises((InvalidRequest, ValueError, BadGreeting)):
        decode(payload)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limits.MIB


def test_a_heavy_frame_is_divided_in_order():
    writes = [[number, BULK] for number in range(1, 11)]
    screen = Screen(DocumentStore(), Permit("admin", ""))
    entries = screen.check(pack(["write", b"c" * 28, 1, writes])).passed
    assert [entry.numbers for entry in entries] == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]
    assert [entry.weight for entry in entries] == [4000, 4000, 2000]
    assert [each for entry in entries for each in unpack(entry.payload)[3]] == writes


def test_the_journal_of_a_large_batch_is_stored_and_trimmed_in_parts(tmp_path):
    with contextlib.closing(Copy(tmp_path, DocumentStore)) as store:
        large = [["save", key, pack(bytes(INLINE_BYTES))] for _, key, *_ in BULK[2]]
        store.batch(*[["transact", {}, large]] * 6)
        assert store.rows("journal") == 2
        store.execute("retain", 0, 0)
        store.wait(1)
        assert [store.rows(name) for name in ("journal", "changes", "blobs")] == [0, 0, 1000]
        assert store.query("retention")["kept_bytes"] == 0


def applied(cluster):
    return max(member["applied"] for member in cluster.client().status()["members"])


def test_pipelined_transactions_all_apply_in_order(cluster):
    async def pipeline():
        async with AsyncClient(cluster.addresses, timeout=30) as db:
            return await asyncio.gather(*[db.execute(BULK) for _ in range(20)])

    before = applied(cluster)
    revisions = asyncio.run(pipeline())
    assert revisions == list(range(revisions[0], revisions[0] + 20))
    wait_until(lambda: applied(cluster) - before >= 1 + 20_000 // limits.MAX_SLOT_WEIGHT)
