"""Write an operation once, as a generator, and get it in all three clients.

    class Counters(Runner):
        @operation
        def add(self, name: str) -> Steps[int]:
            total: int = yield Write(["add", name])
            return total

Each `yield` gives back the call's result or raises its error. One operation uses another with
`yield from Counters.add.steps(self, name)`.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Iterator
from functools import wraps
from random import Random
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    get_args,
    overload,
)

from paxos.client.stored import PLAIN
from paxos.errors import InvalidRequest, PaxosError
from paxos.formats.client import READ_MODES
from paxos.net.clock import steady_now

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred

P = ParamSpec("P")
T = TypeVar("T")


class Flag:
    """An event that ends every `Sleep` that names it. Any thread or signal may set it."""

    def __init__(self) -> None:
        self.is_set = False
        self.wakers: set[Callable[[], object]] = set()

    def set(self) -> None:
        self.is_set = True
        for wake in self.wakers.copy():
            wake()

    def listen(self, wake: Callable[[], object]) -> None:
        """`wake` may be called more than once. Take it out of `wakers` afterwards."""
        self.wakers.add(wake)
        if self.is_set:
            wake()


NEVER = Flag()


class Call:
    """One request to the cluster. `timeout_s` stands in for the client's own time-out."""

    __slots__ = ("body", "deadline", "done", "doubt", "mode", "packed", "patient", "timeout_s")

    body: Any
    mode: str  # the kind of frame that carries it: "write", "admin" or a read mode
    patient: bool
    timeout_s: float | None
    until = NEVER  # A `Client` gives up a read once this is set. The others cancel it instead.
    # The core sets these. Keeping them here spares an object per call.
    deadline: float
    done: Callable[[Any, Any], object]
    doubt: bool  # an earlier attempt may have been proposed
    packed: bytes


class Write(Call):
    """A command for the state machine."""

    __slots__ = ()

    def __init__(self, command: object, timeout_s: float | None = None) -> None:
        self.body = command
        self.mode = "write"
        self.patient = False
        self.timeout_s = timeout_s


class Read(Call):
    """A query. A `patient` one is a long poll: the time a node may hold it is not counted."""

    __slots__ = ("until",)

    def __init__(
        self,
        query: object,
        consistency: str = "current",
        patient: bool = False,
        timeout_s: float | None = None,
    ) -> None:
        if consistency not in READ_MODES:
            raise InvalidRequest(f"consistency is current, quorum or stale, not {consistency!r}")
        self.body = query
        self.mode = consistency
        self.patient = patient
        self.until = NEVER
        self.timeout_s = timeout_s


class Admin(Call):
    """A request to a node, which the state machine does not see."""

    __slots__ = ()

    def __init__(self, verb: str, argument: object = None) -> None:
        self.body = (verb, argument)
        self.mode = "admin"
        self.patient = False
        self.timeout_s = None


class Sleep:
    """A pause in an operation, which `until` can cut short."""

    def __init__(self, delay_s: float, until: Flag | None = None) -> None:
        self.delay_s = delay_s
        self.until = until or NEVER


class Emit(Generic[T]):
    """Hands items to a stream's consumer. The stream goes on when they have all been taken.

    `place` is what the stream needs in order to go on after them, or None if they are its last.
    """

    def __init__(self, items: Iterable[T], place: object) -> None:
        self.items = items
        self.place = place

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)


Steps = Generator[Call | Sleep, Any, T]
StreamSteps = Generator[Call | Sleep | Emit[T], Any, None]


def until_emit(steps: StreamSteps[T], stop: Flag = NEVER) -> Steps[Emit[T] | None]:
    """Run a stream as far as its next items. None means that it has ended, or `stop` is set."""
    try:
        step = next(steps)
        while not stop.is_set:
            if isinstance(step, Emit):
                return step
            if step.until is NEVER:
                step.until = stop
            try:
                result = yield step
            except PaxosError as error:
                if not stop.is_set:
                    step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration:
        pass
    return None


class Runner:
    """Runs operations. Its underscored names are hidden from programs, but not from operations."""

    timeout: float
    random: Random
    _closed = False
    _codec = PLAIN

    def __init_subclass__(cls) -> None:
        """A class that can run steps gets plain methods, which `help` and `mock` understand."""
        if cls._run is not Runner._run:
            found = {name: each for base in cls.__mro__[::-1] for name, each in vars(base).items()}
            for name, each in found.items():
                if isinstance(each, Shared):
                    setattr(cls, name, each.method_of(cls))

    def _now(self) -> float:
        """Seconds on a clock that never steps, and counts a suspension where it can."""
        return steady_now()

    def _spawn(self, steps: Steps[None]) -> object:
        """Run `steps` in the background."""
        raise NotImplementedError

    def _spawn_awaitable(self, awaitable: Awaitable[object]) -> None:
        """Run the program's own coroutine in the background. It may outlive the client."""
        raise NotImplementedError

    def _run(self, steps: Steps[Any]) -> Any:
        raise NotImplementedError

    def _stream(self, steps: StreamSteps[Any]) -> Any:
        """Only a runner of none of the three kinds below defines this."""
        raise NotImplementedError

    @staticmethod
    def _method(steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
        """The method that runs `steps` in this runner's manner."""
        return lambda self, *args, **kwargs: self._run(steps(self, *args, **kwargs))


class BlockingRunner(Runner):
    """Its operations return their results."""


class AsyncioRunner(Runner):
    """Its operations are coroutines."""


class TwistedRunner(Runner):
    """Its operations return Deferreds, so calls from one context may belong to different jobs."""


class Shared:
    """Steps that are written once, and become a method of each kind of client."""

    steps: Callable[..., Any]

    def method_of(self, kind: type[Runner]) -> Any:
        raise NotImplementedError

    def _described(self, method: Callable[..., Any], returns: str) -> Any:
        """Give `method` the steps' name, help and arguments. In `returns`, {} is their result."""
        described: Any = wraps(self.steps)(method)
        signature = inspect.signature(self.steps)
        described.__signature__ = signature.replace(
            parameters=[each for each in signature.parameters.values() if each.name != "_place"],
            return_annotation=returns.format(_result_of(signature.return_annotation)),
        )
        described.steps = self.steps
        return described

    def _bound(self, runner: Runner | None) -> Any:
        return self if runner is None else self.method_of(type(runner)).__get__(runner)


def _result_of(steps: Any) -> str:
    """The T of an annotation `Steps[T]` or `StreamSteps[T]`, which may be text."""
    if isinstance(steps, str):
        return steps.partition("[")[2][:-1]
    yielded, _, result = get_args(steps) or (None, None, Any)
    emitted = get_args(get_args(yielded)[-1]) if yielded else ()
    return inspect.formatannotation(emitted[0] if emitted else result)


class operation(Shared, Generic[P, T]):
    """A method that blocks, is a coroutine or returns a Deferred, according to its client."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self.steps = steps
        self.__doc__ = steps.__doc__

    def method_of(self, kind: type[Runner]) -> Any:
        returns = "Deferred[{}]" if issubclass(kind, TwistedRunner) else "{}"
        return self._described(kind._method(self.steps), returns)

    @overload
    def __get__(self, runner: None, _: type) -> Self: ...
    @overload
    def __get__(self, runner: BlockingRunner, _: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, runner: AsyncioRunner, _: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, runner: TwistedRunner, _: type) -> Callable[P, Deferred[T]]: ...
    def __get__(self, runner: Any, _: type) -> Any:
        return self._bound(runner)
