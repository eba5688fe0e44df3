"""Whether stopped nodes' folders agree, by the digests that running replicas compare."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from paxos.archive.file import ArchiveError
from paxos.archive.source import (
    FolderSource,
    Logged,
    executor_for,
    faults_named,
    machine_for,
)
from paxos.machine.base import StateMachine
from paxos.machine.lineage import Lineage
from paxos.storage.snapshot import decode_chunk

# Which of these a checkpoint has depends on the release that wrote it.
_DIGEST_ROWS = (b"digest", b"lineage", b"effects")


def differing(one: FolderSource, other: FolderSource, where: str) -> ArchiveError:
    return ArchiveError(
        f"{one.path} and {other.path} differ in {where}, so one of them is wrong; "
        "read each with `paxos replay`, and leave out the one that you judge wrong"
    )


def require_one_history(folders: Sequence[FolderSource]) -> None:
    """A lineage shows a fork even in slots that a log no longer holds."""
    lineages = [(folder, *_lineage(folder)) for folder in folders]
    for (one, ours, end), (other, theirs, other_end) in itertools.combinations(lineages, 2):
        slot = min(end, other_end)
        if len({ours.at(slot), theirs.at(slot)} - {None}) > 1:
            raise differing(one, other, f"their logs through slot {slot}")


def require_sound_checkpoints(folders: Sequence[FolderSource]) -> None:
    """Reading a checkpoint checks its rows. Those of one slot must also be equal."""
    for one, other in itertools.combinations(folders, 2):
        ours, theirs = dict(one.state.audits), dict(other.state.audits)
        slot = max(ours.keys() & theirs.keys(), default=0)
        if ours.get(slot) != theirs.get(slot):
            raise differing(one, other, f"what `paxos verify` found at slot {slot}")
    seen: dict[int, tuple[FolderSource, bytes]] = {}
    for folder in folders:
        digest, slot = hashlib.sha256(), folder.header.slot
        for chunk in folder.chunks(folder.tables() - {"meta"}):
            digest.update(chunk)
        for chunk in folder.chunks({"meta"}):
            rows = decode_chunk(chunk).tables.get("meta", ())
            digest.update(repr([row for row in rows if row[0] not in _DIGEST_ROWS]).encode())
        if folder.has_state:
            first, expected = seen.setdefault(slot, (folder, digest.digest()))
            if digest.digest() != expected:
                raise differing(first, folder, f"their checkpoints of slot {slot}")


def compare_states(
    replicas: Sequence[FolderSource],
    machine: StateMachine | None,
    log: Callable[[int], Iterator[Logged]],
) -> list[str]:
    """Replay each checkpoint up to the next, so no slot twice. Notes those out of reach."""
    notes = []
    for one, other in itertools.pairwise(sorted(replicas, key=attrgetter("header.slot"))):
        goal, slot = other.counters(), other.header.slot
        if not goal.lineage.runs:  # Format 2 has no digests.
            continue
        with faults_named(one.path):
            executor = one.counters()
            if one.header.slot < slot:
                executor = executor_for(one.scratch(), one.header, machine_for(one.header, machine))
                for logged in log(executor.applied + 1):
                    if logged.slot != executor.applied + 1 or logged.slot > slot:
                        break
                    executor.apply(logged.slot, logged.value)
        # The lineage tells whether the votes among those slots were the ones chosen.
        if executor.applied != slot or executor.lineage.at(slot) != goal.lineage.at(slot):
            notes.append(
                f"Could not compare the state of {one.path} with that of {other.path}: "
                "the logs do not lead from one checkpoint to the other."
            )
        elif executor.effects != goal.effects:
            raise differing(one, other, f"their states at slot {slot}")
    return notes


def _lineage(folder: FolderSource) -> tuple[Lineage, int]:
    """That of all the slots that the folder knows to be released, and the last of them."""
    executor = folder.counters()
    for logged in folder.held(folder.header.slot + 1):
        if logged.released:
            executor.apply(logged.slot, logged.value)
    return executor.lineage, max(folder.header.slot, folder.released)
