"""The client, with no I/O: batching, failover, deadlines, and each write applied once.

It talks to one node at a time. When that node dies, falls silent or refuses, everything
unanswered goes to the next under the same numbers. A write is *in doubt* once an attempt may
have been proposed; from then on it can end in `OutcomeUnknown`, but never in `Unavailable`.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import Any

import msgpack

from paxos.client.link import NodeLink
from paxos.client.operation import Call
from paxos.client.route import Route
from paxos.errors import (
    InvalidRequest,
    OutcomeUnknown,
    PaxosError,
    Unavailable,
    UnknownClient,
    from_wire,
)
from paxos.formats.address import Address, parse_address
from paxos.formats.client import (
    CHANGING_VERBS,
    HELLO,
    NONCE_BYTES,
    READ_MODES,
    REGISTRATION,
    is_readable,
    opening,
    with_items,
)
from paxos.formats.frames import FrameError, FrameReader, frame, pack, unpack
from paxos.host import Clock
from paxos.limits import (
    KIB,
    LONG_POLL_S,
    MAX_CONNECTION_REQUESTS,
    MAX_FRAME_REQUESTS,
    MAX_REPLY_BYTES,
    MAX_REQUEST_BYTES,
    MIB,
)

TICK_S = 0.02
BATCH_BYTES = 240 * KIB
WINDOW_BYTES = 16 * MIB  # of writes in flight
PARTING_S = 1.0  # how long a node that has refused gets to account for the other writes
WATCHER_JITTER_S = 0.1
CLOSED = "the client is closed"

_READS = {mode: opening("read", mode) for mode in READ_MODES}

Done = Callable[[PaxosError | None, Any], object]
Dial = Callable[[Address, "Core"], NodeLink]


class Core:
    """Keeps every unanswered call, and the link to the node that is being tried."""

    def __init__(
        self, addresses: list[Address], timeout_s: float, clock: Clock, dial: Dial, random: Random
    ) -> None:
        self.route = Route(addresses, random)
        self.closed = False
        self._timeout_s = timeout_s
        self._clock = clock
        self._dial = dial
        self._random = random
        self._pack = msgpack.Packer().pack
        self._number = 0
        self._client_id: bytes | None = None
        # An unanswered call is in exactly one of these, each in order of number.
        self._queued: dict[str, deque[tuple[int, Call]]] = {
            mode: deque() for mode in ("write", *READ_MODES, "admin")
        }
        self._writing: dict[int, Call] = {}
        self._asking: dict[int, Call] = {}
        self._refused: dict[int, Call] = {}
        self._next_deadline = math.inf
        self._flush_due = self._ticking = self._backing_off = False
        self._alone = False  # the last call was the only one in progress
        self._reset_link()

    def _reset_link(self) -> None:
        self._link: NodeLink | None = None
        self._reader = FrameReader()
        self._welcomed = self._registering = self._forgotten = False
        self._parting: tuple[str, float] | None = None  # why we are leaving, and by when
        self._writing_bytes = 0
        self._silent_s = 0.0
        self._dialled_at = 0.0

    # Calls

    def submit(self, call: Call, done: Done) -> None:
        """Either raise, or call `done(error, result)` exactly once, later."""
        if self.closed:
            raise Unavailable(CLOSED)
        number = self._number = self._number + 1
        try:
            call.packed = self._pack((number, call.body))
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidRequest(f"msgpack cannot hold this request: {error}") from None
        if len(call.packed) > MAX_REQUEST_BYTES:
            raise InvalidRequest(
                f"a request of {len(call.packed):,} bytes is over the limit of "
                f"{MAX_REQUEST_BYTES:,}"
            )
        now = self._clock.now()
        deadline = now + (call.timeout_s or self._timeout_s)
        if call.patient:
            deadline += LONG_POLL_S
        if deadline < self._next_deadline:
            self._next_deadline = deadline
        call.deadline, call.done, call.doubt = deadline, done, False
        self._queued[call.mode].append((number, call))
        was_alone = self._alone
        self._alone = self._welcomed and not (self._flush_due or self._writing or self._asking)
        if self._alone and was_alone:
            self._flush()  # this caller makes one call at a time, so there is none to wait for
        elif not self._flush_due:
            self._flush_soon()
        if not self._ticking:
            self._tick_soon(now)

    def withdraw(self, call: Call) -> None:
        """Nobody wants this call now. It runs out of time at the next tick."""
        call.deadline = self._next_deadline = -math.inf

    def close(self) -> None:
        self.closed = True
        self._hang_up()
        self._give_up(lambda call: True, CLOSED)

    def _unanswered(self) -> Iterator[Call]:
        for calls in (self._writing, self._asking, self._refused):
            yield from calls.values()
        for queue in self._queued.values():
            yield from (call for _, call in queue)

    def _give_up(
        self, doomed: Callable[[Call], bool], why: str, error: PaxosError | None = None
    ) -> None:
        self._doubt_sent(doomed)
        ended = [call for call in self._unanswered() if doomed(call)]
        for calls in (self._writing, self._asking, self._refused):
            for number in [number for number, call in calls.items() if doomed(call)]:
                del calls[number]
        for mode, queue in self._queued.items():
            self._queued[mode] = deque(item for item in queue if not doomed(item[1]))
        self._writing_bytes = sum(len(call.packed) for call in self._writing.values())
        self._next_deadline = min((call.deadline for call in self._unanswered()), default=math.inf)
        for call in ended:
            if call.doubt:
                call.done(OutcomeUnknown(f"the change may or may not be applied: {why}"), None)
            else:
                call.done(error or Unavailable(why), None)

    def _doubt_sent(self, among: Callable[[Call], bool]) -> None:
        for call in filter(among, self._writing.values()):
            call.doubt = True
        for call in filter(among, self._asking.values()):
            if call.mode == "admin" and call.body[0] in CHANGING_VERBS:
                call.doubt = True

    # Sending

    def _flush_soon(self) -> None:
        """At the end of the turn, so that all calls made in it share a frame."""
        self._flush_due = True
        self._clock.call_later(0, self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        if self._link is None:
            if not (self._backing_off or self.closed) and any(self._queued.values()):
                self._dialled_at = self._clock.now()
                self._link = self._dial(self.route.address, self)
        elif self._welcomed and not self._parting:
            frames: list[bytes] = []
            for mode, queue in self._queued.items():
                if queue:
                    self._add_frames(frames, mode, queue)
            if frames:
                self._link.send(b"".join(frames))

    def _add_frames(self, frames: list[bytes], mode: str, queue: deque[tuple[int, Call]]) -> None:
        if mode in _READS:
            while queue:
                items = _batch(queue, self._asking, MAX_FRAME_REQUESTS)
                frames.append(frame(with_items(_READS[mode], items)))
        elif mode == "admin":
            while queue:
                number, call = queue.popleft()
                self._asking[number] = call
                frames.append(frame(pack(["admin", number, *call.body])))
        elif self._client_id is not None:
            writing = self._writing
            while queue and self._writing_bytes < WINDOW_BYTES:
                room = min(MAX_CONNECTION_REQUESTS - len(writing), MAX_FRAME_REQUESTS)
                if not room:
                    break
                items = _batch(queue, writing, room)
                self._writing_bytes += sum(map(len, items))
                start = opening("write", self._client_id, next(iter(writing)))
                frames.append(frame(with_items(start, items)))
        elif not self._registering:
            self._registering = True
            frames.append(frame(pack(["register", self._random.randbytes(NONCE_BYTES)])))

    # What the link reports

    def connected(self) -> None:
        if self._link is not None:
            self._link.send(frame(HELLO))

    def received(self, data: bytes) -> None:
        self._silent_s = 0.0
        reader = self._reader
        try:
            payload = reader.next(MAX_REPLY_BYTES, data)
            while payload is not None:
                self._handle(unpack(payload))
                more = reader.unread and reader is self._reader
                payload = reader.next(MAX_REPLY_BYTES) if more else None
        except FrameError as error:
            self.lost(str(error))
        if self._parting:
            self._part()

    def lost(self, reason: str, silent: bool = False) -> None:
        if self._link is None:
            return
        dropped_watcher = self._welcomed and all(call.patient for call in self._unanswered())
        # A node that has merely forgotten us has done nothing wrong.
        pause_s = 0.0 if self._forgotten else self.route.failed(reason, silent)
        if dropped_watcher and self._asking:
            pause_s += self._random.uniform(0, WATCHER_JITTER_S)
        self._backing_off = True
        self._clock.call_later(pause_s, self._redial)
        self._hang_up()

    def _redial(self) -> None:
        self._backing_off = False
        self._flush()

    def _hang_up(self) -> None:
        if self._link is not None:
            self._link.close()
        self._doubt_sent(lambda call: True)
        returned = self._writing | self._asking | self._refused
        for number in sorted(returned, reverse=True):
            self._queued[returned[number].mode].appendleft((number, returned[number]))
        self._writing, self._asking, self._refused = {}, {}, {}
        forgotten = self._forgotten
        self._reset_link()
        if forgotten:
            # Under a new id, a write that was applied under the old would be applied again.
            self._client_id = None
            self._give_up(lambda call: call.doubt, "the cluster no longer has this client's record")

    def _handle(self, message: Any) -> None:
        match message:
            case ["results", results] if type(results) is list:
                self._handle_results(results)
            case ["alive"]:
                pass
            case ["welcome", _]:
                self._welcomed = True
                self.route.greeted(self._clock.now() - self._dialled_at)
                self._flush()
            case ["refused", list(numbers), bool(proposed), str(reason), list(addresses)]:
                self._handle_refused(numbers, proposed, reason, addresses)
            case ["error", int(code), str(reason)]:
                hopeless = not self._welcomed and code != Unavailable.code
                self.lost(reason)
                if hopeless:
                    self._give_up(lambda call: True, reason, from_wire(code, reason))
                elif code == InvalidRequest.code:
                    self._drop_unreadable(reason)
            case _:
                raise FrameError("it does not speak this protocol")

    def _drop_unreadable(self, reason: str) -> None:
        """msgpack packs things that it cannot unpack. Such a call must not spoil the others."""
        unreadable = {call for call in self._unanswered() if not is_readable(call.packed)}
        for call in unreadable:
            call.doubt = False
        self._give_up(unreadable.__contains__, reason, InvalidRequest(reason))

    def _handle_results(self, results: list[Any]) -> None:
        self.route.answered()
        reader = self._reader
        for number, code, result in results:
            if (call := self._asking.pop(number, None)) is None:
                if (call := self._writing.pop(number, None)) is None:
                    if number == REGISTRATION and self._registering:
                        self._handle_registration(code, result)
                    continue
                self._writing_bytes -= len(call.packed)
            if not code:
                call.done(None, result)
            elif code == UnknownClient.code and call.mode == "write":
                self._forgotten = True
                self._refused[number] = call
                self._start_parting(result)
            else:
                call.done(from_wire(code, result, not call.doubt), None)
            if reader is not self._reader:
                return  # `done` closed the client
        if self._queued["write"] and not self._flush_due:
            self._flush_soon()

    def _handle_registration(self, code: int, result: Any) -> None:
        self._registering = False
        if code:
            error = from_wire(code, result)
            self._give_up(lambda call: call.mode == "write", str(error), error)
        else:
            self._client_id = result

    def _handle_refused(
        self, numbers: list[int], proposed: bool, reason: str, addresses: list[str]
    ) -> None:
        for address in addresses:
            self.route.add(parse_address(address))
        for number in numbers:
            if call := self._writing.pop(number, None) or self._asking.pop(number, None):
                call.doubt |= proposed
                self._refused[number] = call
                self._start_parting(reason)
            elif number == REGISTRATION:
                self._start_parting(reason)

    def _start_parting(self, reason: str) -> None:
        self._parting = self._parting or (reason, self._clock.now() + PARTING_S)

    def _part(self) -> None:
        """Leave once the node has dealt with the rest, so that no write is in doubt needlessly."""
        if self._parting:
            reason, latest = self._parting
            owed = self._writing or not all(call.patient for call in self._asking.values())
            if not owed or self._clock.now() >= latest:
                self.lost(reason)

    # Time

    def _tick_soon(self, now: float) -> None:
        self._ticking = True
        self._clock.call_later(TICK_S, partial(self._tick, now))

    def _tick(self, last: float) -> None:
        now = self._clock.now()
        if now >= self._next_deadline:
            why = f"no node could serve the call in time ({self.route.troubles})"
            self._give_up(lambda call: call.deadline <= now, why)
            self._flush()  # the window may have room again
        self._part()
        awaited = self._writing or self._asking or self._registering or not self._welcomed
        if self._link is not None and awaited:
            # If it is we who were held up, the answer may be waiting unread.
            self._silent_s += min(now - last, 2 * TICK_S)
            if self._silent_s >= self.route.silence_s:
                self.lost("it fell silent", silent=True)
        if self._writing or self._asking or self._refused or any(self._queued.values()):
            self._tick_soon(now)
        else:
            self._ticking = False


def _batch(queue: deque[tuple[int, Call]], sent: dict[int, Call], room: int) -> list[bytes]:
    """Move one frame's worth of calls from `queue` to `sent`. A large one travels alone."""
    items: list[bytes] = []
    size = 0
    while queue and room:
        number, call = queue[0]
        size += len(call.packed)
        if size > BATCH_BYTES and items:
            break
        queue.popleft()
        room -= 1
        sent[number] = call
        items.append(call.packed)
    return items
