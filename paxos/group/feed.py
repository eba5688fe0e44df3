"""The admin verbs through which `paxos archive` follows the log.

`follow` gives slots that this replica has applied, and so only released ones. It first waits as a
linearizable read of everything would, so the caller can tell how far behind the cluster it is.
`keep-log` asks the node not to trim what an archive still lacks, which it grants within limits.
"""

from functools import partial
from typing import Any, NamedTuple

from paxos import limits
from paxos.consensus.messages import Room
from paxos.errors import Unavailable
from paxos.group.caller import Done, Trouble
from paxos.group.maintenance import AdminVerb, require_shape, require_token, verb
from paxos.group.ticker import Ticker
from paxos.replica import Replica

# One answer is read on the event loop, so it is kept to a few milliseconds of work.
PAGE_BYTES = 4 * limits.MIB
PAGE_SLOTS = 1000
_READ_BYTES = 256 * limits.KIB


class _Request(NamedTuple):
    first: int
    done: Done
    arrived_at: float


class _Wish(NamedTuple):
    after: int
    made_at: float


class Feed:
    def __init__(self, replica: Replica, trouble: Trouble, ticker: Ticker) -> None:
        self._replica, self._trouble, self._ticker = replica, trouble, ticker
        self._waiting: dict[object, _Request] = {}
        self._wishes: dict[bytes, _Wish] = {}  # By the archive's id.
        replica.checkpoints.wanted = self._wanted
        self.verbs: dict[str, AdminVerb] = {
            "follow": self._follow,
            "keep-log": verb(self._keep_log, str, bytes, int),
        }

    def _follow(self, argument: Any, done: Done) -> None:
        require_shape(argument, int)
        if len(self._waiting) >= limits.MAX_ARCHIVES:
            raise Unavailable(f"it has its limit of {limits.MAX_ARCHIVES} waiting archivers")
        reads, key = self._replica.paxos.reads, object()
        self._waiting[key] = _Request(argument[0], done, self._replica.turn.now())

        def confirmed() -> None:
            reads.when_applied(reads.blocker(None), partial(self._answer, key, None))

        if trouble := self._trouble():
            self._answer(key, trouble)
        elif reads.leased():
            confirmed()
        else:
            reads.confirm(confirmed, lease_will_do=True)
        if self._waiting:
            self._ticker.start()

    def tick(self, now: float) -> bool:
        since = now - self._replica.paxos.timing.retry_s
        for key in [key for key, request in self._waiting.items() if request.arrived_at < since]:
            self._answer(key, self._trouble() or "it is behind the cluster")
        return bool(self._waiting)

    def _answer(self, key: object, trouble: str | None) -> None:
        """A node that is cut off still gives what it has: that may be the last copy."""
        if (request := self._waiting.pop(key, None)) is None:
            return
        replica, first = self._replica, request.first
        values = [] if replica.refusal else self._read(first)
        if reason := replica.refusal or (None if values else trouble):
            request.done(Unavailable(reason), None)
            return
        applied, lineage = replica.executor.applied, replica.executor.lineage
        page = {
            "cluster_id": replica.origin.cluster_id,
            "applied": applied,
            "current": not trouble,
            "date": replica.turn.date(),
            "values": values,
            "before": lineage.at(first - 1) if first - 1 <= applied else None,
            "after": lineage.at(first - 1 + len(values)),
        }
        request.done(None, page)

    def _read(self, first: int) -> list[bytes]:
        values: list[bytes] = []
        size, most = 0, min(PAGE_SLOTS, self._replica.executor.applied + 1 - first)
        while size < PAGE_BYTES and len(values) < most:
            if not (more := self._replica.log.read(first + len(values), _READ_BYTES)):
                break
            values += more[: most - len(values)]
            size += sum(map(len, more))
        return values

    def _keep_log(self, cluster_id: str, archive_id: bytes, after: int) -> None:
        require_token(archive_id)
        if cluster_id == self._replica.origin.cluster_id:
            self._wishes.pop(archive_id, None)
            self._wishes[archive_id] = _Wish(after, self._replica.turn.now())
            if len(self._wishes) > limits.MAX_ARCHIVES:
                del self._wishes[next(iter(self._wishes))]

    def _wanted(self) -> list[int]:
        """The slots after which the log is kept. The archive that is furthest behind goes first."""
        replica, wishes = self._replica, self._wishes
        if not wishes or replica.space.usage.room != Room.AMPLE:
            return []
        since = replica.turn.now() - limits.KEPT_LOG_S
        slots = sorted(
            after
            for after, made_at in wishes.values()
            if made_at > since and after + 1 >= replica.log.first
        )
        if replica.log.size_bytes > limits.MAX_KEPT_LOG_BYTES:
            return [slot for slot in slots if slot > slots[0]]
        return slots
