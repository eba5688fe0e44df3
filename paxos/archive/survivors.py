"""What the folders of a stopped cluster add up to, found as phase 1 of Paxos would find it.

The furthest checkpoint comes first. Each later slot has the value that any log released, or else
that of the vote with the highest ballot, counting those kept under a snapshot. Slots are released
in order, so the log ends at the first that was not.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from paxos.archive import comparison
from paxos.archive.file import ArchiveError
from paxos.archive.source import FolderSource, Logged, stateless
from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.consensus.membership import Membership, is_majority, is_membership
from paxos.machine.base import StateMachine


class _Held(NamedTuple):
    logged: Logged
    folder: FolderSource


class _Run(NamedTuple):
    """Consecutive slots that are taken from one folder."""

    folder: FolderSource
    released: bool
    first: int
    last: int


class Survivors:
    """Raises ArchiveError, when made, unless the folders fit together."""

    def __init__(
        self, folders: Sequence[FolderSource], machine: StateMachine | None = None
    ) -> None:
        # Ties go by the nodes' names, and never by the order in which the folders were given.
        self._folders = sorted(folders, key=attrgetter("identity.name", "identity.id"))
        replicas = [folder for folder in self._folders if folder.has_state]
        if not replicas:
            raise stateless(self._folders[0].path)
        if len(folders) > 1:
            _require_one_cluster(self._folders)
            comparison.require_sound_checkpoints(self._folders)
            comparison.require_one_history(self._folders)
        donor = max(replicas, key=attrgetter("header.slot"))
        self.path, self.size_bytes = donor.path, donor.size_bytes
        self.header, self.chunks = donor.header, donor.chunks
        self._end = self.header.slot
        self._runs: list[_Run] = []
        self.stranded = 0  # Slots that have votes, and lie past the end.
        # Each membership that may have chosen a slot whose outcome no folder records.
        members = donor.counters().membership or donor.identity.founders
        self._memberships = [Membership.decode(members)] if members else []
        self._released = max(folder.released for folder in folders)
        self._guessed = 0  # The first released slot in which a vote that lost may have been taken.
        self._choose()
        self._uncompared = comparison.compare_states(replicas, machine, self._likeliest)
        self._doubt = self._find_doubt()
        self.sure = not self._doubt  # That every acknowledged write is here.

    def log(self) -> Iterator[Logged]:
        """The slots that follow the checkpoint."""
        for run in self._runs:
            yield from itertools.islice(run.folder.held(run.first), run.last + 1 - run.first)

    def notes(self) -> list[str]:
        notes = [f"Took the checkpoint of slot {self.header.slot} from {self.path}."]
        for folder, released, first, last in self._runs:
            slots = f"slot {first}" if first == last else f"slots {first} to {last}"
            how = "released" if released else "voted for"
            notes.append(f"Took {slots}, {how}, from {folder.path}.")
        if self.stranded:
            notes.append(
                f"Left out the votes in {self.stranded} later slot{'s' * (self.stranded != 1)}, "
                "which follow a gap or were overruled."
            )
        notes += self._uncompared
        if self._doubt:
            return [*notes, f"Acknowledged writes may be missing: {self._doubt}."]
        voters = ", ".join(each.name for each in self._memberships[-1].members if each.voting)
        met = f"the folders meet every majority of {voters}"
        return [*notes, f"No acknowledged write is missing: {met}."]

    def _candidates(self, first: int) -> Iterator[tuple[int, list[_Held]]]:
        logs = (map(_Held, each.held(first), itertools.repeat(each)) for each in self._folders)
        by_slot = attrgetter("logged.slot")
        for slot, group in itertools.groupby(heapq.merge(*logs, key=by_slot), by_slot):
            yield slot, list(group)

    def _likeliest(self, first: int) -> Iterator[Logged]:
        return (_best(candidates).logged for _, candidates in self._candidates(first))

    def _choose(self) -> None:
        # A leader whose value lost one slot released no later one. Its leftover votes could
        # overwrite what its successor acknowledged.
        overruled: set[Ballot | None] = set()
        for slot, candidates in self._candidates(0):
            best, folder = _best(candidates)
            if slot == self._end + 1 and (best.released or best.ballot not in overruled):
                self._take(best, folder)
            elif slot > self._end:
                self.stranded += 1
            overruled |= {each.ballot for each, _ in candidates if each.value != best.value}
        furthest = max(self._folders, key=attrgetter("released"))
        if furthest.released > self._end:
            raise ArchiveError(
                f"{furthest.path} shows that slots through {furthest.released} were acknowledged, "
                f"but no folder holds slot {self._end + 1}; add the folder of a replica that is "
                "further on, or leave that one out and lose those writes"
            )

    def _take(self, logged: Logged, folder: FolderSource) -> None:
        first = self._end = logged.slot
        if self._runs and self._runs[-1][:2] == (folder, logged.released):
            first = self._runs.pop().first
        self._runs.append(_Run(folder, logged.released, first, logged.slot))
        certain = logged.released
        if not certain and logged.slot <= self._released:
            # A majority chose it. If one of them still has its vote, the highest vote is right.
            heard = (each for each in self._folders if each.vouches_for(logged.slot))
            certain = not self._unheard(heard)
            if not certain:
                self._guessed = self._guessed or logged.slot
        if is_membership(logged.value):
            earlier = [] if certain else self._memberships
            self._memberships = [*earlier, Membership.decode(logged.value)]

    def _find_doubt(self) -> str:
        if not all(folder.with_log for folder in self._folders):
            return "the logs were not read"
        if not self._memberships:
            return "the folder belongs to no cluster"
        if names := self._unheard(self._folders):
            return f"no folder was given for a majority of the voters ({names})"
        if self._guessed:
            return f"slot {self._guessed} was released, but only a vote for it is left"
        return ""

    def _unheard(self, folders: Iterable[FolderSource]) -> str:
        """The names of a majority that could have chosen a value without these folders."""
        given = {folder.identity.id for folder in folders}
        for membership in self._memberships:
            absent = set(membership.voters) - given
            if is_majority(absent, membership.voters):
                return ", ".join(each.name for each in membership.members if each.id in absent)
        return ""


def _best(candidates: list[_Held]) -> _Held:
    def rank(held: _Held) -> tuple[bool, Ballot]:
        _, ballot, released, _ = held.logged
        return released, NO_BALLOT if released or ballot is None else ballot

    best = max(candidates, key=rank)
    for other in candidates:
        if rank(other) == rank(best) and other.logged.value != best.logged.value:
            raise comparison.differing(best.folder, other.folder, f"slot {best.logged.slot}")
    return best


def _require_one_cluster(folders: list[FolderSource]) -> None:
    for folder in folders:
        if not folder.header.cluster_id:
            raise ArchiveError(f"{folder.path} belongs to no cluster yet; leave it out")
    for one, other in itertools.pairwise(folders):
        if one.header.cluster_id != other.header.cluster_id:
            raise ArchiveError(f"{one.path} and {other.path} belong to different clusters")
