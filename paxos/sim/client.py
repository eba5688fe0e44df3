"""The production client core and operations, on the simulated network. It records every call."""

from __future__ import annotations

import math
from collections.abc import Generator
from random import Random
from typing import Any

from attrs import Factory, define
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure

from paxos.client.core import Core
from paxos.client.documents import Documents
from paxos.client.identity import Trust
from paxos.client.link import LinkObserver
from paxos.client.operation import Call, Emit, Sleep
from paxos.errors import PaxosError
from paxos.formats.address import Address, parse_address
from paxos.sim.scheduler import Process
from paxos.sim.world import World


@define
class Record:
    """One call. The slots are the last that were released, anywhere, as it began and ended."""

    client: str
    mode: str
    body: Any
    called: float
    first_slot: int
    deadline: float
    returned: float = math.inf
    last_slot: int = 0
    error: PaxosError | None = None
    result: Any = None


@define
class Task:
    """An operation in progress. A stream's output gathers in `items`."""

    done: bool = False
    result: Any = None
    error: PaxosError | None = None
    items: list[Any] = Factory(list)


class Client(Documents):
    """It has the methods of the real clients. Each returns a Task."""

    def __init__(
        self, world: World, history: list[Record], name: str, addresses: list[str], timeout_s: float
    ) -> None:
        self.name, self.timeout = name, timeout_s
        self.random = Random(world.random.getrandbits(64))
        self.process = Process(world.scheduler, name)
        self._world, self._history = world, history
        nodes = [parse_address(address) for address in addresses]
        dial = Trust(timeout_s).guard(self.process, self._dial)
        self._core = Core(nodes, timeout_s, self.process, dial, self.random)

    def run(self, steps: Generator[Any, Any, Any]) -> Task:
        task = Task()
        self._resume(task, steps, None, None)
        return task

    def tell(self, address: str) -> None:
        """Add a node to its list, as an operator would."""
        self._core.route.add(parse_address(address))

    def call(self, call: Call) -> Task:
        def steps() -> Generator[Call, Any, Any]:
            return (yield call)

        return self.run(steps())

    _run = _stream = run

    def _now(self) -> float:
        return self.process.now()

    def _resume(
        self, task: Task, steps: Generator[Any, Any, Any], error: PaxosError | None, result: Any
    ) -> None:
        try:
            step = steps.throw(error) if error else steps.send(result)
            while isinstance(step, Emit):
                task.items += step.items
                step = steps.send(None)
        except StopIteration as stop:
            task.done, task.result = True, stop.value
        except PaxosError as failure:
            task.done, task.error = True, failure
        else:
            if isinstance(step, Sleep):
                self.process.call_later(step.delay_s, lambda: self._resume(task, steps, None, None))
            else:
                self._submit(task, steps, step)

    def _submit(self, task: Task, steps: Generator[Any, Any, Any], call: Call) -> None:
        scheduler, log = self._world.scheduler, self._world.audit.log

        def done(error: PaxosError | None, result: Any) -> None:
            record.returned, record.last_slot = scheduler.now, len(log)
            record.error, record.result = error, result
            self._resume(task, steps, error, result)

        self._core.submit(call, done)
        # After whatever has returned at this instant, since the request has yet to travel.
        called = math.nextafter(scheduler.now, math.inf)
        record = Record(self.name, call.mode, call.body, called, len(log), call.deadline)
        self._history.append(record)

    def _dial(self, address: Address, listener: LinkObserver) -> _Link:
        link = _Link(listener)
        self._world.network.connect(self.process, str(address), link, link.lost)
        return link


class _Link(Protocol):
    transport: Any

    def __init__(self, listener: LinkObserver) -> None:
        self._listener: LinkObserver | None = listener

    def connectionMade(self) -> None:
        if self._listener is None:
            self.close()
        else:
            self._listener.connected()

    def dataReceived(self, data: bytes) -> None:
        if self._listener is not None:
            self._listener.received(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.lost("the connection was lost")

    def lost(self, reason: str) -> None:
        if self._listener is not None:
            self._listener.lost(reason)

    def send(self, data: bytes) -> None:
        self.transport.write(data)

    def close(self) -> None:
        self._listener = None
        if self.transport is not None:
            self.transport.abortConnection()
