"""The node as one client of its own group, which writes for all of its etcd callers.

Their protocol has no request numbers, so the node numbers the writes. The group may then send an
entry again after an election, and each write is still applied once.
"""

from collections import deque
from random import Random
from typing import Any

from paxos import errors, limits
from paxos.formats import entries
from paxos.formats.client import NONCE_BYTES, REGISTRATION, opening, with_items
from paxos.fronts.etcd.calls import CallError, Code
from paxos.fronts.etcd.errors import TOO_MANY_REQUESTS
from paxos.fronts.etcd.tasks import Done
from paxos.group.caller import ReadBatch, Submission
from paxos.group.group import Group
from paxos.machine.base import StateMachine
from paxos.machine.encoding import packer

_ENTRY_BYTES = limits.MIB  # The write that crosses this is an entry's last.


class Writer:
    """A `Caller`. The writes of one turn share an entry."""

    closed = False

    def __init__(self, group: Group, machine: StateMachine, random: Random) -> None:
        self._group, self._random, self._weight = group, random, machine.weight
        self._pack = packer()
        self._client_id = b""
        self._registering = self._flush_due = False
        self._last = REGISTRATION
        # Unanswered writes, lowest number first: each one's `[number, command]`, weight and Done.
        self._open: dict[int, tuple[bytes, int, Done]] = {}
        self._open_bytes = 0
        self._unsent: deque[int] = deque()
        self.ready: deque[ReadBatch] = deque()
        self.polls: dict[ReadBatch, None] = {}

    def write(self, command: list[Any], done: Done) -> None:
        """Takes a checked command. `done` may be called at once."""
        if (gate := self._group.version_gate()) and (refusal := gate(command)):
            final = isinstance(refusal, errors.InvalidRequest)
            done(CallError(Code.FAILED_PRECONDITION, f"paxos: {refusal}") if final else refusal, 0)
        elif (gate := self._group.space_gate) and (refusal := gate(command)):
            done(refusal, None)
        elif self._open_bytes > limits.MAX_NODE_BUFFER_BYTES:
            done(CallError(*TOO_MANY_REQUESTS), None)
        else:
            self._last = number = self._last + 1
            request = self._pack((number, command))
            self._open[number] = request, self._weight(command), done
            self._open_bytes += len(request)
            self._unsent.append(number)
            if not self._flush_due:
                self.wake()

    def wake(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._group.clock.call_later(0, self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        group = self._group
        while self._unsent and not (self.closed or self._registering) and group.admit(self):
            if self._client_id:
                group.write(self, self._next_entry(), self._client_id, group.clock.now())
            else:
                self._registering = True
                nonce = self._random.randbytes(NONCE_BYTES)
                entry = Submission(self._pack((entries.REGISTER, nonce)), [REGISTRATION], 0)
                group.write(self, entry, nonce, group.clock.now())

    def _next_entry(self) -> Submission:
        numbers: list[int] = []
        unsent, requests, size, total = self._unsent, [], 0, 0
        while unsent and size < _ENTRY_BYTES and len(numbers) < limits.MAX_FRAME_REQUESTS:
            request, weight, _ = self._open[unsent[0]]
            if numbers and total + weight > limits.MAX_SLOT_WEIGHT:
                break
            numbers.append(unsent.popleft())
            requests.append(request)
            size += len(request)
            total += weight
        start = opening(entries.WRITE, self._client_id, next(iter(self._open)))
        return Submission(with_items(start, requests), numbers, min(total, limits.MAX_SLOT_WEIGHT))

    def answer(self, rows: list[Any]) -> None:
        for number, code, result in rows:
            if number == REGISTRATION:
                self._client_id, self._registering = result, False
                self.wake()
            elif code == errors.UnknownClient.code:  # The record ended first, so it has not run.
                self._client_id = b""
                self._unsent.append(number)
                self.wake()
            else:
                request, _, done = self._open.pop(number)
                self._open_bytes -= len(request)
                done(errors.from_wire(code, result) if code else None, result)

    def refuse(self, numbers: list[int], reason: str, proposed: bool = False) -> None:
        if numbers == [REGISTRATION]:
            numbers, proposed, self._registering = list(self._unsent), False, False
            self._unsent.clear()
        error = errors.OutcomeUnknown if proposed else errors.Unavailable
        for number in numbers:
            request, _, done = self._open.pop(number)
            self._open_bytes -= len(request)
            done(error(reason), None)

    def refuse_reads(self, batch: ReadBatch, reason: str) -> None:
        """It asks for none."""
