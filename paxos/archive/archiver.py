"""`paxos archive`: the threads that keep an archive level with its cluster.

One fetches the log into a bounded backlog, one stores it, and one takes checkpoints. One for each
node asks it to keep what is not yet stored. None waits for another's store or node, and each tries
again for as long as its trouble lasts.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from paxos.archive.backlog import Backlog
from paxos.archive.checkpoints import prune, sound, take_checkpoint
from paxos.archive.file import ArchiveError
from paxos.archive.follower import Follower
from paxos.archive.moments import describe
from paxos.archive.objects import Archive, Checkpoint, Foreign, Label, slot_of
from paxos.archive.store import StoreRefusal
from paxos.archive.writer import Say, Writer, claim
from paxos.client.blocking import Client
from paxos.errors import Forbidden, InvalidRequest, PaxosError
from paxos.limits import MIB
from paxos.net.threads import in_thread

T = TypeVar("T")

# A write waits for at most these two, and then for the store.
POLL_S = 0.25
GATHER_S = 0.75
SLOW_S = 1.0  # A wait this long is reported as a trouble.
RETRY_S = 0.25
LONGEST_RETRY_S = 60.0  # for a checkpoint, since each try is work for a node
KEEP_LOG_S, IDLE_KEEP_LOG_S = 1.0, 10.0
# A checkpoint is also due once the log since the last is this large, and twice that one's size.
LOG_BYTES = 256 * MIB

Errors = tuple[type[PaxosError], ...]
_SETTINGS: Errors = (ArchiveError, StoreRefusal, Forbidden, InvalidRequest)


class Report(NamedTuple):
    slot: int | None  # The last one stored.
    # Every write acknowledged longer ago than this can be restored. None if that is not known.
    lag_s: float | None
    troubles: list[str]


class _Stopped(Exception):
    pass


class Archiver:
    def __init__(
        self,
        url: str,
        addresses: Sequence[str],
        connect: Callable[[Sequence[str]], Client],
        say: Say,
        keep_s: float | None,
        checkpoint_s: float,
    ) -> None:
        """With no `keep_s`, the archive keeps the retention that it has."""
        self._archive, self._say = Archive(url), say
        self._keep_s, self._checkpoint_s = keep_s, checkpoint_s
        self._db, self._snapshots = connect(addresses), connect(addresses)
        self._nodes = [connect([address]) for address in addresses]
        self._backlog = Backlog()
        self._writer: Writer | None = None
        self._troubles: dict[str, str] = {}  # By part: the cluster, the store or the checkpoint.
        self._busy_since: dict[str, float] = {}
        self._error: Exception | None = None
        self._stopping, self._ended = threading.Event(), threading.Event()

    def start(self) -> None:
        self._spawn(self._run)

    def wait(self, timeout_s: float) -> bool:
        """Whether it has ended. Raises the error that ended it, if one did."""
        ended = self._ended.wait(timeout_s)
        if ended and self._error:
            raise self._error
        return ended

    def stop(self) -> None:
        """Have it store what has been acknowledged by now, and end."""
        self._stopping.set()

    def close(self) -> None:
        self._stopping.set()
        self._ended.set()
        for client in (self._db, self._snapshots, *self._nodes):
            client.close()

    def report(self) -> Report:
        writer, now = self._writer, time.monotonic()
        waits = {
            part: f"no answer for {now - since:.0f} s"
            for part, since in self._busy_since.copy().items()
            if now - since > SLOW_S and part != "checkpoint"
        }
        if writer and not writer.head.restorable:
            waits["checkpoint"] = "none leads into the log yet"
        troubles = [f"{part}: {text}" for part, text in (waits | self._troubles).items()]
        if writer is None:
            return Report(None, None, troubles)
        at = writer.complete_at
        return Report(writer.head.slot, None if at is None else max(0.0, now - at), troubles)

    def _spawn(self, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                work()
            except _Stopped:
                pass
            except Exception as error:
                self._error = self._error or error
                self._ended.set()

        in_thread("paxos-archive", guarded)

    def _run(self) -> None:
        archive = self._archive
        # At the start somebody is watching, and a wrong setting is better said than waited out.
        found = self._insist("cluster", partial(self._db.admin, "follow", [0]), _SETTINGS)
        archive.cluster_id = found["cluster_id"]
        claiming = partial(claim, archive, found["applied"], self._keep_s, self._say)
        label, head = self._insist("store", claiming, _SETTINGS)
        self._say(
            f"archiving cluster {archive.cluster_id} after slot {head.slot}, "
            f"with a retention of {label.keep_s / 86_400:.3g} days"
        )
        writer = self._writer = Writer(archive, head, self._say)
        follower = Follower(self._db, self._nodes, archive.cluster_id, head)
        self._spawn(partial(self._fetch, follower))
        self._spawn(partial(self._take_checkpoints, writer))
        for node in self._nodes:
            self._spawn(partial(self._ask_to_keep, node, label, writer))
        taken_at = 0.0
        while page := self._backlog.take(taken_at + GATHER_S - time.monotonic()):
            if page.values != []:  # So the first write after a lull is stored at once.
                taken_at = time.monotonic()
            self._insist("store", partial(writer.add, page))
        while not (writer.head.restorable or self._error or self._ended.wait(POLL_S)):
            pass  # The log is of no use until the checkpoint that is under way has been stored.
        self._insist("store", writer.finish)
        self._ended.set()

    def _fetch(self, follower: Follower) -> None:
        try:
            while True:
                last_round = self._stopping.is_set()
                self._backlog.add(page := self._insist("cluster", follower.next_page))
                if page.complete and last_round:  # A node that is cut off may have had less.
                    break
                if follower.level:
                    self._stopping.wait(POLL_S)
        except Foreign as error:  # What has been fetched of the old cluster is stored first.
            self._error = error
        self._backlog.close()

    def _take_checkpoints(self, writer: Writer) -> None:
        name, newest, due_at, due_bytes = "", None, 0.0, 0
        while not self._ended.is_set():
            head = writer.head
            if head.checkpoint != name:  # Perhaps another archiver's.
                name = head.checkpoint
                if newest := self._insist("checkpoint", partial(sound, self._archive, name)):
                    age_s = max(0.0, time.time() - newest.taken_at)
                    due_at = time.monotonic() + self._checkpoint_s - age_s
                    due_bytes = writer.stored_bytes + max(LOG_BYTES, 2 * newest.size_bytes)
                else:
                    self._say(f"{self._archive.where(name)} is missing or damaged")
            due = time.monotonic() > due_at or writer.stored_bytes > due_bytes
            if not (newest and head.restorable) or (
                due and head.slot > slot_of(name) and not self._stopping.is_set()
            ):
                self._checkpoint(writer)
            self._ended.wait(POLL_S)

    def _checkpoint(self, writer: Writer) -> None:
        def prepare(coming: Checkpoint) -> None:
            # A cluster that was put back from copies has the same id, and lacks archived writes.
            follower = Follower(self._snapshots, [], self._archive.cluster_id, writer.head)
            follower.require_same_history()
            if "checkpoint" in self._troubles:  # The store may be full of what is no longer needed.
                self._prune(coming)

        taking = partial(take_checkpoint, self._snapshots, self._archive, prepare)
        name, checkpoint = self._insist("checkpoint", taking, longest_s=LONGEST_RETRY_S)
        self._insist("checkpoint", partial(writer.add_checkpoint, name))
        moment = describe(checkpoint.revision, checkpoint.date)
        self._say(f"stored a checkpoint of slot {slot_of(name)}, {moment}")
        self._prune(checkpoint)

    def _prune(self, newest: Checkpoint) -> None:
        try:
            prune(self._archive, newest)
        except PaxosError as error:  # A store that forbids deletion must not hold checkpoints up.
            self._say(f"could not delete what is past the retention: {error}")

    def _ask_to_keep(self, node: Client, label: Label, writer: Writer) -> None:
        asked, asked_at = -1, 0.0
        while True:
            slot = writer.head.slot
            if slot != asked or time.monotonic() - asked_at > IDLE_KEEP_LOG_S:
                with contextlib.suppress(PaxosError):  # It is down, or is a witness.
                    node.admin("keep-log", [self._archive.cluster_id, label.id, slot])
                asked, asked_at = slot, time.monotonic()
            if self._ended.wait(KEEP_LOG_S):
                return

    def _insist(
        self, part: str, job: Callable[[], T], fatal: Errors = (Foreign,), longest_s: float = 1.0
    ) -> T:
        """Try until it works, and say so when the trouble begins and when it ends."""
        pause_s, self._busy_since[part] = RETRY_S, time.monotonic()
        while True:
            try:
                result = job()
            except fatal:
                raise
            except PaxosError as error:
                if self._ended.is_set():
                    raise _Stopped from error
                known, self._troubles[part] = part in self._troubles, str(error)
                if not known:
                    self._say(f"trouble with the {part}: {error}; trying again")
                self._ended.wait(pause_s)
                pause_s = min(2 * pause_s, longest_s)
            else:
                del self._busy_since[part]
                if self._troubles.pop(part, None):
                    self._say(f"the trouble with the {part} is over")
                return result
