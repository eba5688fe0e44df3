"""Serving those who are behind: released slots from the log, or the state in chunks."""

from attrs import Factory, define

from paxos.consensus.messages import Chunk, Fetch, FetchChunk, Fetched, Trimmed
from paxos.consensus.participant import Participant
from paxos.machine.executor import Executor
from paxos.replica.divergence import DivergenceCheck
from paxos.replica.turn import Turn
from paxos.storage.log import AcceptorLog
from paxos.storage.state import Snapshot

# An open snapshot pins the log and LMDB's freed pages, so one that nobody reads is dropped.
IDLE_SNAPSHOT_S = 10.0
BETWEEN_CHUNKS_S = 0.001  # one chunk a turn, so that heartbeats and writes get theirs


@define
class _Transfer:
    """A snapshot being sent. The log after it is kept until the receiver has fetched that too."""

    id: int
    snapshot: Snapshot | None
    needed_after: int
    used_at: float
    asked: int = 0
    sent: int = 0

    def close(self) -> None:
        if self.snapshot:
            self.snapshot.close()
            self.snapshot = None


@define(eq=False)
class CatchUpServer:
    _paxos: Participant
    _log: AcceptorLog
    _executor: Executor
    _divergence: DivergenceCheck
    _turn: Turn
    _open_fetches: dict[str, tuple[Fetch, float]] = Factory(dict)
    _transfers: dict[str, _Transfer] = Factory(dict)

    def pinned(self) -> list[int]:
        return [transfer.needed_after for transfer in self._transfers.values()]

    def handle_fetch(self, learner: str, fetch: Fetch) -> None:
        if max(fetch.first, 1) > self._paxos.acceptor.released:
            self._open_fetches[learner] = (fetch, self._turn.now())
            self._paxos.hurry()
        else:
            self._answer(learner, fetch)

    def _answer(self, learner: str, fetch: Fetch) -> None:
        self._open_fetches.pop(learner, None)
        self._divergence.compare_logs(learner, fetch.first - 1, fetch.lineage)
        if learner in self._divergence.forked or not self._executor.state.checked:
            return
        if transfer := self._transfers.get(learner):
            transfer.needed_after = max(transfer.needed_after, fetch.first - 1)
        if max(fetch.first, 1) > self._paxos.acceptor.released:
            self._turn.send((learner,), Fetched(fetch.first, ()))
        elif values := self._log.read(fetch.first, self._executor.state.tuning.fetch_bytes):
            self._turn.send((learner,), Fetched(fetch.first, tuple(values)))
        else:
            self._turn.send((learner,), Trimmed(fetch.first))

    def wake(self) -> None:
        """Answer the open fetches that now have slots, or have waited long enough."""
        if self._open_fetches:
            released = self._paxos.acceptor.released
            since = self._turn.now() - self._paxos.timing.election_s
            for learner, (fetch, asked_at) in list(self._open_fetches.items()):
                if max(fetch.first, 1) <= released or asked_at < since:
                    self._answer(learner, fetch)

    def handle_fetch_chunk(self, learner: str, request: FetchChunk) -> None:
        unfit = self._paxos.me.type == "witness" or self._divergence.objection
        if (unfit and not request.witness) or not self._executor.state.checked:
            if request.index == 0:
                self._turn.send((learner,), Chunk(request.transfer, 0, 0, None))
            return
        if request.index == 0:
            self._end_transfer(learner)
            snapshot = (
                self._executor.state.snapshot(["meta"]) if request.witness else self._state_now()
            )
            self._transfers[learner] = _Transfer(
                request.transfer, snapshot, snapshot.slot, self._turn.now()
            )
        transfer = self._transfers.get(learner)
        if transfer and (transfer.id, transfer.asked) == (request.transfer, request.index):
            transfer.asked, transfer.used_at = transfer.asked + 1, self._turn.now()
            if transfer.asked == transfer.sent + 1:
                self._send_chunk_soon(learner, transfer)

    def _state_now(self) -> Snapshot:
        self._executor.flush()
        return self._executor.state.snapshot_now(self._executor.applied)

    def _send_chunk_soon(self, learner: str, transfer: _Transfer) -> None:
        self._turn.later(BETWEEN_CHUNKS_S, lambda: self._send_chunk(learner, transfer))

    def _send_chunk(self, learner: str, transfer: _Transfer) -> None:
        if not transfer.snapshot or transfer.snapshot.closed:
            return
        chunk = Chunk(
            transfer.id, transfer.sent, transfer.snapshot.slot, transfer.snapshot.next_chunk()
        )
        transfer.sent += 1
        if chunk.data is None:
            transfer.close()
        self._turn.send((learner,), chunk)
        if transfer.sent < transfer.asked:
            self._send_chunk_soon(learner, transfer)

    def tick(self) -> None:
        self.wake()
        for learner, transfer in list(self._transfers.items()):
            idle = self._turn.now() - transfer.used_at > IDLE_SNAPSHOT_S * self._paxos.timing.scale
            if idle or (transfer.snapshot and transfer.snapshot.closed):
                self._end_transfer(learner)

    def stop(self) -> None:
        for learner in list(self._transfers):
            self._end_transfer(learner)

    def _end_transfer(self, learner: str) -> None:
        if transfer := self._transfers.pop(learner, None):
            transfer.close()
