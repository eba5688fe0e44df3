"""The ways in which this front asks the store."""

from collections.abc import Callable
from functools import partial
from time import thread_time
from typing import Any

from twisted.internet.defer import Deferred, DeferredLock

from paxos.client.operation import Call
from paxos.errors import from_wire
from paxos.formats.frames import pack, unpack
from paxos.fronts.permissions import check_query
from paxos.fronts.web.channel import Request
from paxos.group.group import Group
from paxos.machine.base import StateMachine
from paxos.machine.failures import failure
from paxos.tls import Permit

Ask = Callable[[Call], Deferred[Any]]  # makes one call through a client in this process


class Glances:
    """The status page's queries. They read this node's copy as it is, and count as no client's.

    They take turns, one to each turn of the loop, so that many pages cannot delay a heartbeat.
    """

    def __init__(self) -> None:
        self._turn = DeferredLock()

    def asker(self, group: Group, machine: StateMachine, permit: Permit, request: Request) -> Ask:
        check, clock, spent_s = check_query(machine, permit), group.clock, 0.0

        def run(query: Any, answer: Deferred[Any]) -> None:
            nonlocal spent_s
            began = thread_time()
            try:
                check(query)
                result = group.query(query)
            except Exception as error:
                answer.errback(from_wire(*failure(error)))  # That raises if the node must stop.
                return
            # The page asks less often for what costs more.
            spent_s += thread_time() - began
            request.set_headers({"Server-Timing": f"store;dur={spent_s * 1000:.1f}"})
            answer.callback(result)

        def soon(call: Call) -> Deferred[Any]:
            answer: Deferred[Any] = Deferred()
            clock.call_later(0, partial(run, unpack(pack(call.body)), answer))
            return answer

        return lambda call: self._turn.run(soon, call)
