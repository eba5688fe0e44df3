"""Listings and watches. After any exception or cancellation, one goes on where it was.

A `@stream` is an operation that only reads, and also yields `Emit(items, place)`. If an exception
ends it, it is called again with the last place as `_place`, and must go on from there.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from copy import copy
from functools import partial
from itertools import chain
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from paxos.client.operation import (
    AsyncioRunner,
    BlockingRunner,
    Flag,
    Runner,
    Shared,
    Sleep,
    Steps,
    StreamSteps,
    TwistedRunner,
    until_emit,
)

P = ParamSpec("P")
T = TypeVar("T")


class Stream(Generic[T]):
    """The page of items in hand, and the place from which to fetch the next."""

    _resumes = False  # after its steps have ended, it can be iterated again

    def __init__(self, runner: Runner, start: Callable[..., StreamSteps[T]]) -> None:
        self._runner = runner
        self._start = start
        self._steps: StreamSteps[T] | None = start()
        self._items: Iterator[T] = iter(())
        self._place: object = None
        self._over = False  # nothing follows `_items`
        self._closing = Flag()

    def _turn_page(self) -> Steps[None]:
        # Should anything be raised, the generator is forgotten, and the next starts at `_place`.
        steps, self._steps = self._steps, None
        steps = steps or self._start(_place=self._place)
        page = yield from until_emit(steps, self._closing)
        if page is None:
            self._over = True
        else:
            items, place = iter(page), page.place
            if not self._closing.is_set:
                # One statement with no call in it, so no signal can part items from their place.
                self._items, self._place, self._over = items, place, place is None
                self._steps = steps

    def _in_hand(self) -> Iterator[T]:
        """The items that have come and have not been taken. Looking does not take them."""
        return copy(self._items)

    def _ended(self) -> None:
        """The consumer is being told that nothing follows."""
        self._over = self._closing.is_set or not self._resumes

    def close(self) -> None:
        """End the stream. Whoever is waiting for an item sees the iteration end."""
        self._closing.set()
        self._items, self._over, self._steps = iter(()), True, None


class BlockingStream(Stream[T]):
    """An iterator that fetches each page on the thread that needs it."""

    def __init__(self, runner: Runner, start: Callable[..., StreamSteps[T]]) -> None:
        super().__init__(runner, start)
        self._turning = threading.RLock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        while True:
            items = self._items
            # Python looks for signals after a call such as `next`, when the item would be lost.
            for item in items: return item  # noqa: E701  # fmt: skip
            with self._turning:
                if items is self._items:  # else another thread has turned the page
                    if self._over:
                        self._ended()
                        raise StopIteration
                    self._runner._run(self._turn_page())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Fetch(Flag):
    """A page on its way. It is set when the page, or an error, has come."""

    error: Exception | None = None
    cancel: Any = None


class AsyncStream(Stream[T]):
    """Take the items one by one with `async for`, or all of them as a list with `await`.

    A page is fetched in the background, so a caller that keeps timing out still gets it.
    """

    def __init__(self, runner: Runner, start: Callable[..., StreamSteps[T]]) -> None:
        super().__init__(runner, start)
        self._fetch: _Fetch | None = None
        self._gathered: deque[T] = deque()  # by a `collect` that has not returned them

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while True:
            if self._gathered:
                return self._gathered.popleft()
            for item in self._items:
                return item
            if self._over:
                self._ended()
                raise StopAsyncIteration
            await self._runner._run(self._await_page())

    def __await__(self) -> Generator[Any, Any, list[T]]:
        items: list[T] = yield from self.collect().__await__()
        return items

    def collect(self) -> Any:
        """The remaining items as a list: a coroutine, or for a `TwistedClient` a Deferred."""
        return self._runner._run(self._rest())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        super().close()
        self._gathered.clear()
        if self._fetch is not None:
            self._fetch.cancel()

    def _in_hand(self) -> Iterator[T]:
        return chain(self._gathered, super()._in_hand())

    def _rest(self) -> Steps[list[T]]:
        while True:
            self._gathered += self._items
            if self._over:
                found, self._gathered = list(self._gathered), deque()
                self._ended()
                return found
            yield from self._await_page()

    def _await_page(self) -> Steps[None]:
        fetch = self._fetch
        if fetch is None or fetch.is_set:
            fetch = self._fetch = _Fetch()
            steps = self._fetching(fetch)
            next(steps)
            fetch.cancel = self._runner._spawn(steps)
        yield Sleep(math.inf, fetch)
        if fetch.error is not None and not self._over:
            raise fetch.error

    def _fetching(self, fetch: _Fetch) -> Steps[None]:
        try:
            yield Sleep(0)  # never performed: it puts us inside the `try` from the start
            yield from self._turn_page()
        except Exception as error:
            fetch.error = error
        finally:
            fetch.set()


class stream(Shared, Generic[P, T]):
    """A method that returns an iterator, or an `AsyncStream`, according to its client."""

    kinds: tuple[type[Stream[Any]], type[Stream[Any]]] = BlockingStream, AsyncStream

    def __init__(self, steps: Callable[Concatenate[Any, P], StreamSteps[T]]) -> None:
        self.steps = steps
        self.__doc__ = steps.__doc__

    def method_of(self, kind: type[Runner]) -> Any:
        steps = self.steps
        if not issubclass(kind, BlockingRunner | AsyncioRunner | TwistedRunner):
            return self._described(
                lambda runner, *args, **kwargs: runner._stream(steps(runner, *args, **kwargs)),
                "Any",
            )
        made = self.kinds[not issubclass(kind, BlockingRunner)]
        return self._described(
            lambda runner, *args, **kwargs: made(runner, partial(steps, runner, *args, **kwargs)),
            made.__name__ + "[{}]" * bool(getattr(made, "__parameters__", ())),
        )

    @overload
    def __get__(self, runner: None, _: type) -> Self: ...
    @overload
    def __get__(self, runner: BlockingRunner, _: type) -> Callable[P, BlockingStream[T]]: ...
    @overload
    def __get__(
        self, runner: AsyncioRunner | TwistedRunner, _: type
    ) -> Callable[P, AsyncStream[T]]: ...
    def __get__(self, runner: Any, _: type) -> Any:
        return self._bound(runner)
