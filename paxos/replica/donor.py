"""Serving those who are behind: released slots from the log, or the state in chunks."""

from typing import TYPE_CHECKING

from attrs import define

from paxos.consensus.messages import Chunk, Fetch, FetchChunk, Fetched, Trimmed
from paxos.storage.state import Snapshot

if TYPE_CHECKING:
    from paxos.replica import Replica

FETCH_BYTES = 2**20
# An open snapshot pins the log and LMDB's freed pages, so one that nobody reads is dropped.
IDLE_SNAPSHOT_S = 10.0
BETWEEN_CHUNKS_S = 0.001  # one chunk a turn, so that heartbeats and writes get theirs


@define
class _Loan:
    """A snapshot being sent. The log after it is kept until the receiver has fetched that too."""

    transfer: int
    snapshot: Snapshot | None
    needed_after: int
    used_at: float
    asked: int = 0
    sent: int = 0

    def close(self) -> None:
        if self.snapshot:
            self.snapshot.close()
            self.snapshot = None


class Donor:
    def __init__(self, replica: "Replica") -> None:
        self._replica, self._now = replica, replica.clock.now
        self._open_fetches: dict[str, tuple[Fetch, float]] = {}
        self._loans: dict[str, _Loan] = {}

    def pinned(self) -> list[int]:
        return [loan.needed_after for loan in self._loans.values()]

    def handle_fetch(self, learner: str, fetch: Fetch) -> None:
        if max(fetch.first, 1) > self._replica.acceptor.released:
            self._open_fetches[learner] = (fetch, self._now())
            self._replica.listener.hurry()
        else:
            self._answer(learner, fetch)

    def _answer(self, learner: str, fetch: Fetch) -> None:
        replica = self._replica
        self._open_fetches.pop(learner, None)
        replica.agreement.compare_logs(learner, fetch.first - 1, fetch.lineage)
        if learner in replica.agreement.forked or not replica.state.checked:
            return
        if loan := self._loans.get(learner):
            loan.needed_after = max(loan.needed_after, fetch.first - 1)
        if max(fetch.first, 1) > replica.acceptor.released:
            replica.send(learner, Fetched(fetch.first, ()))
        elif values := replica.log.read(fetch.first, FETCH_BYTES):
            replica.send(learner, Fetched(fetch.first, tuple(values)))
        else:
            replica.send(learner, Trimmed(fetch.first))

    def wake(self) -> None:
        """Answer the open fetches that now have slots, or have waited long enough."""
        if self._open_fetches:
            released = self._replica.acceptor.released
            since = self._now() - self._replica.timing.election_s
            for learner, (fetch, asked_at) in list(self._open_fetches.items()):
                if max(fetch.first, 1) <= released or asked_at < since:
                    self._answer(learner, fetch)

    def handle_fetch_chunk(self, learner: str, request: FetchChunk) -> None:
        replica = self._replica
        unfit = replica.me.type == "witness" or replica.agreement.objection
        if (unfit and not request.witness) or not replica.state.checked:
            return
        if request.index == 0:
            self._end_loan(learner)
            snapshot = replica.state.snapshot(["meta"]) if request.witness else self._state_now()
            self._loans[learner] = _Loan(request.transfer, snapshot, snapshot.slot, self._now())
        loan = self._loans.get(learner)
        if loan and (loan.transfer, loan.asked) == (request.transfer, request.index):
            loan.asked, loan.used_at = loan.asked + 1, self._now()
            if loan.asked == loan.sent + 1:
                self._send_chunk_soon(learner, loan)

    def _state_now(self) -> Snapshot:
        self._replica.executor.flush()
        return self._replica.state.snapshot_now(self._replica.executor.applied)

    def _send_chunk_soon(self, learner: str, loan: _Loan) -> None:
        self._replica.later(BETWEEN_CHUNKS_S, lambda: self._send_chunk(learner, loan))

    def _send_chunk(self, learner: str, loan: _Loan) -> None:
        if not loan.snapshot:
            return
        chunk = Chunk(loan.transfer, loan.sent, loan.snapshot.slot, loan.snapshot.next_chunk())
        loan.sent += 1
        if chunk.data is None:
            loan.close()
        self._replica.send(learner, chunk)
        if loan.sent < loan.asked:
            self._send_chunk_soon(learner, loan)

    def tick(self) -> None:
        self.wake()
        for learner, loan in list(self._loans.items()):
            if self._now() - loan.used_at > IDLE_SNAPSHOT_S * self._replica.timing.scale:
                self._end_loan(learner)

    def stop(self) -> None:
        for learner in list(self._loans):
            self._end_loan(learner)

    def _end_loan(self, learner: str) -> None:
        if loan := self._loans.pop(learner, None):
            loan.close()
