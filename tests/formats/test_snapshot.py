import hashlib

from paxos.host import InlineWorker
from paxos.sim.disk import Folder
from paxos.storage.state import State


def test_a_state_keeps_its_chunks():
    """`paxos verify` compares their digests, so a release that cut them otherwise would differ."""
    state = State(Folder().backend, InlineWorker())
    for number in range(5000):
        state.table("small").put(b"%05d" % number, b"v")
        state.table("large").put(b"%05d" % (number % 5), bytes(400_000))
    chunks = list(iter(state.snapshot_now(7).next_chunk, None))
    assert (len(chunks), hashlib.sha256(b"".join(chunks)).hexdigest()[:16]) == (
        3,
        "5fa8881f0455b6d1",
    )
