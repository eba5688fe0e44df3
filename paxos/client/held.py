"""What sessions, locks and recipes share: a beginning and an end that no exception can spoil."""

from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

from paxos.client.exits import after_block, watched_exit
from paxos.client.operation import BlockingRunner, Steps
from paxos.client.renewal import LeaseOwner, Tenure
from paxos.errors import InvalidRequest, PaxosError

T = TypeVar("T", bound=Tenure)


class Held(Generic[T]):
    """Use it in `with` for a `Client`, and otherwise in `async with`.

    Below, `scoped` says that the call comes from such a block.
    """

    _runner: LeaseOwner

    def _new(self, scoped: bool) -> T:
        raise NotImplementedError

    def _begin(self, tenure: T) -> Steps[None]:
        raise NotImplementedError

    def _drop(self, scoped: bool) -> T | None:
        """Drop the tenure that the caller means, if any, and return it."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        if not isinstance(self._runner, BlockingRunner):
            raise TypeError("this client does not block: use `async with`")
        return self._take(scoped=True)  # type: ignore[no-any-return]

    @watched_exit
    def __exit__(self, kind: object, *error: object) -> None:
        self._end_block(failed=kind is not None)

    async def __aenter__(self) -> Self:
        if isinstance(self._runner, BlockingRunner):
            raise TypeError("this client blocks: use a plain `with`")
        return await self._take(scoped=True)  # type: ignore[no-any-return]

    async def __aexit__(self, kind: object, *error: object) -> None:
        await self._end_block(failed=kind is not None)

    def _end_block(self, failed: bool) -> Any:
        return self._leave(scoped=True)

    def _take(self, scoped: bool) -> Any:
        tenure = self._new(scoped)
        if scoped:
            tenure.guard = after_block(self, tenure.drop)
        try:
            return self._runner._run(self._taking(tenure))
        except BaseException:  # a signal can strike between the steps, or after the last
            tenure.drop()
            raise

    def _taking(self, tenure: T) -> Steps[Self]:
        yield from or_end(tenure, self._begin(tenure))
        return self

    def _leave(self, scoped: bool) -> Any:
        try:
            tenure = self._drop(scoped)
        except BaseException:  # from a signal, which must not leave it held
            self._drop(scoped)
            raise
        return self._runner._run(_leaving(tenure))


def or_end(tenure: Tenure, steps: Steps[None]) -> Steps[None]:
    """Run `steps`, and end `tenure` if anything cuts them short."""
    try:
        yield from steps
    except GeneratorExit:
        tenure.drop()
        raise
    except BaseException:
        with suppress(PaxosError):
            yield from tenure.end(briefly=True)
        raise


def _leaving(tenure: Tenure | None) -> Steps[None]:
    if tenure is not None:
        yield from tenure.end()


def admit(tenure: T, inside: set[T], room: int = 1) -> bool:
    """Add `tenure` if the live ones leave room. A mutex could be left held by a signal or fork."""
    inside.add(tenure)
    for other in inside - {tenure}:
        if other.dropped or other.inherited:
            inside.discard(other)
        elif not (room := room - 1):
            inside.discard(tenure)
            return False
    return True


class HeldOnce(Held[T]):
    """It has one life. But an opening that fails does not count."""

    def __init__(self, runner: LeaseOwner) -> None:
        self._runner = runner
        self._tenure = self._new(scoped=False)
        self._opened = False
        self._openers: set[T] = set()

    def open(self) -> Any:
        """Like `close`, this blocks or gives something to await, according to the client."""
        return self._take(scoped=False)

    def close(self) -> Any:
        return self._leave(scoped=False)

    def _open(self, tenure: T) -> Steps[None]:
        raise NotImplementedError

    def _begin(self, tenure: T) -> Steps[None]:
        if self._opened or not admit(tenure, self._openers):
            raise InvalidRequest(f"a {self._kind} opens only once: ask the client for another")
        self._tenure = tenure
        yield from self._open(tenure)
        self._opened = True

    def _drop(self, scoped: bool) -> T:
        self._tenure.drop()
        return self._tenure

    def _require_opened(self) -> None:
        if not self._opened:
            raise InvalidRequest(f"this {self._kind} is not open: use it in `with`, or call open()")

    @property
    def _kind(self) -> str:
        return type(self).__name__.lower()
