"""The replica's share of the event loop. It runs one step at a time, each to its end."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, Protocol

from paxos.consensus.membership import Membership
from paxos.consensus.messages import Message
from paxos.host import NodeClock

Step = Callable[..., object]
Slots = Iterable[tuple[int, bytes]]


class Peers(Protocol):
    """The links to the other nodes, and the one to this node, which goes through `Turn.post`."""

    def send(self, to: Iterable[str], message: Message) -> None: ...
    def backlogged(self, peer: str) -> bool: ...
    def update(self, membership: Membership) -> None: ...


class Observer(Protocol):
    """The simulator's view of a replica. Each method is to carry on with what it is given."""

    def created(self, replica: Any) -> None: ...
    def sending(self, to: Collection[str], message: Message) -> Collection[str]: ...
    def receiving(self, message: Message, handle: Step) -> None: ...
    def applying(self, slots: Slots) -> Slots: ...


class Turn:
    """The core's `Runtime`. A step that is asked for during another waits in a queue."""

    def __init__(self, me: str, clock: NodeClock, peers: Peers, observer: Observer | None) -> None:
        self._me, self._clock, self._peers, self.observer = me, clock, peers, observer
        self.now, self.date, self.backlogged = clock.now, clock.date, peers.backlogged
        self.counters: Counter[str] = Counter()
        self.on_propose: Step = lambda: None  # The two steps of a flush.
        self.on_flush: Step = lambda: None
        self.stopped = self._busy = self._flush_due = False
        self._steps: deque[tuple[Step, tuple[Any, ...]]] = deque()

    def run(self, step: Step, *arguments: Any) -> None:
        """Run this step, and all that it leads to. Within a step, it only joins the queue."""
        steps = self._steps
        if self._busy:
            steps.append((step, arguments))
        elif not self.stopped:
            self._busy = True
            step(*arguments)
            while steps and not self.stopped:
                step, arguments = steps.popleft()
                step(*arguments)
            self._busy = False

    def post(self, step: Step, *arguments: Any) -> None:
        """Run this step soon, but never before the caller has finished."""
        if self._busy:
            self._steps.append((step, arguments))
        else:
            self.later(0, partial(step, *arguments))

    def later(self, delay_s: float, step: Step) -> None:
        self._clock.call_later(delay_s, partial(self.run, step))

    def send(self, to: Collection[str], message: Message) -> None:
        if self.observer:
            to = self.observer.sending(to, message)
        self.counters["peer_messages"] += len(to) - (self._me in to)
        self._peers.send(to, message)

    def flush_soon(self) -> None:
        """All that arrives in one turn of the event loop shares a slot, a round and a sync."""
        if not self._flush_due:
            self._flush_due = True
            self._clock.call_later(0, self._flush)

    def _flush(self) -> None:
        self.run(self.on_propose)  # First, so that a leader's own vote shares the sync.
        self._flush_due = False
        self.run(self.on_flush)
