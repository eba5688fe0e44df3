"""The sizes that the simulator shrinks, so that a short run reaches the rare paths."""

from typing import NamedTuple

from paxos.limits import KIB, MIB


class Tuning(NamedTuple):
    promise_bytes: int = 4 * MIB  # of the votes in one Promise
    passed_bytes: int = 4 * MIB  # of the skipped votes that a witness adds to it
    fetch_bytes: int = MIB  # of the slots in one Fetched
    eager_ticks: int = 10  # how long a follower stays eager after somebody last waited
    checkpoint_bytes: int = 16 * MIB
    scrub_rest_s: float = 5.0  # between two passes
    scrub_rows: int = 1000  # of the state, checked at a time
    scrub_bytes: int = 256 * KIB  # of the log, checked at a time
    segment_bytes: int = 16 * MIB
    slice_rows: int = 2000  # written to a checkpoint at a time
    # The next three are part of the formats, so every real node must have the same.
    chunk_rows: int = 4096  # It bounds the time that a snapshot's chunk takes on the event loop.
    run_changes: int = 32  # in a stored run of history
    bulk_keys: int = 1000  # that one command deletes; a larger deletion is swept


PRODUCTION = Tuning()
