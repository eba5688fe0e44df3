"""Reading snapshots from running replicas: one for a backup, or all to compare them."""

import contextlib
import itertools
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from paxos.archive.file import Header
from paxos.client.blocking import Client
from paxos.errors import PaxosError, Unavailable
from paxos.limits import HOLD_TOKEN_BYTES
from paxos.storage.snapshot import decode_chunk

POLL_S = 0.05


class Held:
    """A snapshot that one replica holds for us. group/maintenance.py is the other side."""

    def __init__(self, db: Client, token: bytes, at_once: bool = False) -> None:
        self._db, self._token = db, token
        self._facts = db.admin("hold", [token, at_once])
        self.node: str = self._facts["node"]
        self.slot = 0

    @property
    def header(self) -> Header:
        facts = self._facts
        return Header(self.slot, facts["cluster_id"], facts["machine"], facts["restored_at"])

    def wait(self, propose: bool) -> None:
        """Until the replica has applied the mark, which it is to `propose` or not."""
        deadline = time.monotonic() + self._db.timeout
        while (slot := self._db.admin("mark", [self._token, self.node, propose])) is None:
            if time.monotonic() > deadline:
                raise Unavailable(f"node {self.node} is behind, or cut off from a majority")
            time.sleep(POLL_S)
        self.slot = slot

    def moment(self) -> tuple[int, float]:
        """The snapshot's revision and date."""
        revision, date = self._db.admin("moment", [self._token, self.node])
        return revision, date

    def chunk(self, index: int, digest: bool = False) -> bytes | None:
        chunk: bytes | None = self._db.admin("chunk", [self._token, self.node, index, digest])
        return chunk

    def chunks(self) -> Iterator[bytes]:
        for index in itertools.count():
            if (chunk := self.chunk(index)) is None:
                return
            yield chunk

    def report(self, difference: str) -> None:
        with contextlib.suppress(PaxosError):  # It may have stopped to mend itself already.
            self._db.admin("differs", [self.node, difference])

    def close(self) -> None:
        with contextlib.suppress(PaxosError):  # The node lets go by itself in the end.
            self._db.admin("let-go", [self._token])


@contextlib.contextmanager
def hold(db: Client, stale: bool = False) -> Iterator[Held]:
    """A snapshot with every write acknowledged so far; if `stale`, with what one node has."""
    with contextlib.closing(Held(db, secrets.token_bytes(HOLD_TOKEN_BYTES), stale)) as held:
        held.wait(propose=True)
        yield held


class Comparison(NamedTuple):
    slot: int
    groups: list[list[str]]  # Of replicas that are equal, the largest first.
    differing: list[str]  # Those outside the group that most are in; all, if there is none.
    where: str  # The first row on which they part.
    unchecked: dict[str, str]  # With the reason.


def compare(clients: Mapping[str, Client], progress: Callable[[], object]) -> Comparison:
    """Compare the named replicas at one slot, which they then also do among themselves."""
    unchecked: dict[str, str] = {}
    with contextlib.ExitStack() as stack:
        holds = _hold_together(clients, stack, unchecked)
        slot, where = holds[0].slot, ""
        digests: dict[str, list[bytes | None]] = {held.node: [] for held in holds}
        for index in itertools.count():
            latest = _chunks(holds, index, True, unchecked)
            if not any(latest.values()):
                break
            if not where and len(set(latest.values())) > 1:
                where = _first_difference(list(_chunks(holds, index, False, unchecked).values()))
            for name, digest in latest.items():
                digests[name].append(digest)
            progress()
        alike: dict[tuple[bytes | None, ...], list[str]] = {}
        for held in holds:
            alike.setdefault(tuple(digests[held.node]), []).append(held.node)
        groups = sorted(alike.values(), key=len, reverse=True)
        trusted = groups[0] if 2 * len(groups[0]) > len(holds) else []
        differing = [held.node for held in holds if held.node not in trusted]
        for held in holds:
            if held.node in differing:
                held.report(f"this replica's state differed at slot {slot}, first in {where}")
        return Comparison(slot, groups, differing, where, unchecked)


def _chunks(
    holds: list[Held], index: int, digest: bool, unchecked: dict[str, str]
) -> dict[str, bytes | None]:
    """One that fails leaves `holds`: it may have met damage, and stopped to mend itself."""
    chunks = {}
    for held in list(holds):
        try:
            chunks[held.node] = held.chunk(index, digest)
        except PaxosError as error:
            if len(holds) == 1:
                raise
            unchecked[held.node] = str(error)
            holds.remove(held)
    return chunks


def _hold_together(
    clients: Mapping[str, Client], stack: contextlib.ExitStack, unchecked: dict[str, str]
) -> list[Held]:
    token = secrets.token_bytes(HOLD_TOKEN_BYTES)
    asked: list[Held] = []
    holds: list[Held] = []
    for name, db in clients.items():
        try:
            held = stack.enter_context(contextlib.closing(Held(db, token)))
            if held.node != name:
                raise Unavailable(f"node {held.node} answered in its place")
            asked.append(held)
        except Unavailable as error:
            unchecked[name] = str(error)
    for held in asked:  # Only now that all of them are watching for the mark.
        try:
            held.wait(propose=not holds)
            if holds and held.slot != holds[0].slot:
                raise Unavailable("it passed that slot by way of a snapshot")
            holds.append(held)
        except Unavailable as error:
            unchecked[held.node] = str(error)
    if not holds:
        raise Unavailable("; ".join(unchecked.values()) or "no replica is reachable")
    return holds


def _first_difference(chunks: list[bytes | None]) -> str:
    rows = [
        {(table, *row) for table, rows in decode_chunk(chunk).tables.items() for row in rows}
        if chunk
        else set()
        for chunk in chunks
    ]
    if not (unshared := [row for other in rows for row in rows[0] ^ other]):
        return ""
    table, key, _ = min(unshared)
    return f"table {table!r}, key {repr(key)[1:]}"
