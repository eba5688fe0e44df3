"""A listing or a watch, for the two clients that do not block."""

from collections.abc import Generator, Iterator
from typing import Any, Generic, Self, TypeVar

from paxos.client.operation import Front, Steps, StreamSteps, until_emit

T = TypeVar("T")


class AsyncStream(Generic[T]):
    """Take the items one by one with `async for`, or all of them as a list with `await`."""

    def __init__(self, front: Front, steps: StreamSteps[T]) -> None:
        self._front = front
        self._steps = steps
        self._items: Iterator[T] = iter(())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while True:
            for item in self._items:
                return item
            items = await self._front._run(until_emit(self._steps))
            if items is None:
                raise StopAsyncIteration
            self._items = iter(items)

    def __await__(self) -> Generator[Any, Any, list[T]]:
        items: list[T] = yield from self.collect().__await__()
        return items

    def collect(self) -> Any:
        """The remaining items as a list: a coroutine, or for a `TwistedClient` a Deferred."""
        return self._front._run(self._rest())

    async def aclose(self) -> None:
        self._steps.close()

    def _rest(self) -> Steps[list[T]]:
        found = list(self._items)
        while (items := (yield from until_emit(self._steps))) is not None:
            found += items
        return found
