"""The production client core and operations, on the simulated network. It records every call."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from queue import Empty
from random import Random
from typing import Any

from attrs import Factory, define
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure

from paxos.client.coordination import Coordination
from paxos.client.core import Core
from paxos.client.documents import Documents
from paxos.client.identity import Trust
from paxos.client.link import LinkObserver
from paxos.client.operation import NEVER, Call, Emit, Flag, Sleep, Steps
from paxos.client.recipes import Recipes
from paxos.errors import OutcomeUnknown, PaxosError, Unavailable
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

    @property
    def options(self) -> dict[str, Any]:
        return self.body[-1] if isinstance(self.body[-1], dict) else {}

    @property
    def answered(self) -> bool:
        return self.returned < math.inf and not isinstance(self.error, Unavailable | OutcomeUnknown)

    @property
    def in_doubt(self) -> bool:
        return self.returned == math.inf or isinstance(self.error, OutcomeUnknown)


@define
class Task:
    """An operation in progress. A stream's output gathers in `items`."""

    ended: Flag = Factory(Flag)
    result: Any = None
    error: Exception | None = None
    items: list[Any] = Factory(list)

    @property
    def done(self) -> bool:
        return self.ended.is_set


def result_of(task: Task) -> Steps[Any]:
    """Lets one operation wait for another."""
    yield Sleep(math.inf, task.ended)
    if task.error:
        raise task.error
    return task.result


class Client(Documents, Coordination, Recipes):
    """It has the methods of the real clients. Each returns a Task."""

    def __init__(
        self, world: World, history: list[Record], name: str, addresses: list[str], timeout_s: float
    ) -> None:
        self.name, self.timeout = name, timeout_s
        self.random = Random(world.random.getrandbits(64))
        self.process = Process(world.scheduler, name)
        self._world, self._history, self._leases = world, history, set()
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

    _run = _stream = _spawn = run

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
            task.result = stop.value
            task.ended.set()
        except (PaxosError, Empty) as failure:
            task.error = failure
            task.ended.set()
        else:
            if isinstance(step, Sleep):
                self._sleep(step, lambda: self._resume(task, steps, None, None))
            else:
                self._submit(task, steps, step)

    def _sleep(self, step: Sleep, woken: Callable[[], None]) -> None:
        asleep = [woken]

        def wake() -> None:
            step.until.wakers.discard(wake_soon)
            if asleep:
                asleep.pop()()

        def wake_soon() -> None:
            self.process.call_later(0, wake)

        if step.delay_s < math.inf:
            self.process.call_later(step.delay_s, wake)
        if step.until is not NEVER:
            step.until.listen(wake_soon)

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
