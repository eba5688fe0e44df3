"""What the two kinds of stream share: a queue of requests, and an eye on the cluster."""

from typing import Any

from paxos.fronts.etcd.calls import Call
from paxos.fronts.etcd.errors import NO_LEADER
from paxos.fronts.etcd.store import Store
from paxos.fronts.etcd.tasks import Done, Steps

_BATCH = 100  # Requests that are taken together. The transport holds back any more.
_TICK_S = 0.25
_LEADERLESS_TICKS = 6  # An ordinary election ends no stream.


class Stream:
    """A stream is one task, which sleeps while it has nothing to do."""

    def __init__(self, store: Store, call: Call) -> None:
        self.store, self.call = store, call
        self.requests: list[Any] = []
        self.ended = False  # The client will send no more.
        self._sleeper: Done | None = None
        call.on_message, call.on_last_message = self._add, self._end

    def serve(self) -> Steps[None]:
        raise NotImplementedError

    def tick(self, now: float) -> None:
        """Called a few times a second."""

    def take(self) -> list[Any]:
        requests, self.requests = self.requests, []
        if len(requests) >= _BATCH:
            self.call.resume()
        return requests

    def sleep(self, done: Done) -> None:
        self._sleeper = done

    def wake(self) -> None:
        if done := self._sleeper:
            self._sleeper = None
            done(None, None)

    def _add(self, request: Any) -> None:
        self.requests.append(request)
        if len(self.requests) == _BATCH:
            self.call.pause()
        self.wake()

    def _end(self) -> None:
        self.ended = True
        self.wake()


class Streams:
    """Ticks the open streams, and ends those that need a leader when there is none."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[Stream, Steps[None]] = {}
        self._ticking = False
        self._leaderless_ticks = 0

    def start(self, stream: Stream) -> None:
        self._open[stream] = steps = stream.serve()
        self._store.tasks.start(stream.call, steps)
        self._tick_later()

    def stop(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _tick_later(self) -> None:
        if self._open and not self._ticking:
            self._ticking = True
            self._store.clock.call_later(_TICK_S, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        if not self._open:
            return
        self._leaderless_ticks = self._leaderless_ticks + 1 if self._store.leaderless() else 0
        now = self._store.clock.now()
        for stream in list(self._open):
            if stream.call.needs_leader and self._leaderless_ticks >= _LEADERLESS_TICKS:
                stream.call.finish(*NO_LEADER)
            if stream.call.closed:
                self._open.pop(stream).close()
            else:
                stream.tick(now)
        self._tick_later()
