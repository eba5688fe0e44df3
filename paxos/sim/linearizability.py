"""Decides whether a history of concurrent calls could have happened one at a time.

This is the search of Wing and Gong, with Lowe's memory of the positions already tried. A call
with an unknown outcome may take effect at any time after it began, or never.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol


class Operation(NamedTuple):
    """One call. Leave out `returned` if its outcome is unknown, and the call if it did nothing.

    Times that are equal count as overlapping.
    """

    key: Hashable
    command: tuple[Any, ...]
    called: float
    returned: float = math.inf
    result: Any = None


class Model(Protocol):
    """How one key behaves when calls come one at a time. States are hashable."""

    initial: Any

    def step(self, state: Any, command: tuple[Any, ...]) -> tuple[Any, Any]:
        """The next state, and the command's result."""

    def only_looks(self, operation: Operation) -> bool:
        """True if, given its result, this call cannot have changed any state."""


class Register:
    """("read",) -> value; ("write", value) -> None; ("cas", old, new) -> whether it matched."""

    def __init__(self, initial: Hashable = None) -> None:
        self.initial: Any = initial

    def step(self, state: Any, command: tuple[Any, ...]) -> tuple[Any, Any]:
        match command:
            case ("read",):
                return state, state
            case ("write", value):
                return value, None
            case ("cas", old, new):
                return (new, True) if state == old else (state, False)
        raise ValueError(f"not a command of this model: {command!r}")

    def only_looks(self, operation: Operation) -> bool:
        verb = operation.command[0]
        return verb == "read" or (verb == "cas" and operation.result is False)


class Text:
    """("read",) -> text; ("write", text) -> None; ("append", text) -> None. It starts empty.

    Texts that begin no read in the history all behave alike, so they share the state None.
    That spares the search every order of the appends that nobody saw.
    """

    def __init__(self, history: Iterable[Operation]) -> None:
        self.initial: Any = ""
        self._read = sorted({each.result for each in history if isinstance(each.result, str)})

    def step(self, state: Any, command: tuple[Any, ...]) -> tuple[Any, Any]:
        match command:
            case ("read",):
                return state, state
            case ("write", text):
                return self._if_seen(text), None
            case ("append", text):
                return None if state is None else self._if_seen(state + text), None
        raise ValueError(f"not a command of this model: {command!r}")

    def only_looks(self, operation: Operation) -> bool:
        return operation.command == ("read",)

    def _if_seen(self, text: str) -> str | None:
        at = bisect_left(self._read, text)
        return text if at < len(self._read) and self._read[at].startswith(text) else None


def find_violation(history: Iterable[Operation], model: Model) -> Operation | None:
    """None if the history is linearizable; else a call that no order of the others explains.

    Keys are independent, so each is checked alone.
    """
    by_key: dict[Hashable, list[Operation]] = {}
    for operation in history:
        if operation.returned < operation.called:
            raise ValueError(f"returned before it was called: {operation}")
        by_key.setdefault(operation.key, []).append(operation)
    for operations in by_key.values():
        if violation := _Search(operations, model).run():
            return violation
    return None


class _Position(NamedTuple):
    """Part of an order: the calls that it has placed, and the state they lead to."""

    first: int  # the earliest call to return that is not yet placed
    placed: int  # bit n: the call `first + n` is placed
    state: Hashable
    spent: int  # bit n: the nth call of unknown outcome is placed


class _Search:
    def __init__(self, operations: Sequence[Operation], model: Model) -> None:
        self._model = model
        self._known = sorted(
            (each for each in operations if each.returned < math.inf), key=lambda o: o.returned
        )
        self._unknown = sorted(
            (each for each in operations if each.returned == math.inf), key=lambda o: o.called
        )
        self._looks = [model.only_looks(each) for each in self._known]
        self._tried: dict[tuple[int, int, Hashable], list[int]] = {}
        # For each call, those that are in progress as it returns, itself first.
        self._open: list[list[int]] = [[] for _ in self._known]
        returns = [each.returned for each in self._known]
        for index, operation in enumerate(self._known):
            for first in range(bisect_left(returns, operation.called), index + 1):
                self._open[first].append(index)

    def run(self) -> Operation | None:
        stack = [_Position(0, 0, self._model.initial, 0)]
        furthest = 0
        while stack:
            position = stack.pop()
            if position.first == len(self._known):
                return None
            furthest = max(furthest, position.first)
            stack += reversed([each for each in self._moves(position) if self._is_new(each)])
        return self._known[furthest]

    def _moves(self, position: _Position) -> list[_Position]:
        first, placed, state, spent = position
        moves = []
        for index in self._open[first]:
            bit = 1 << (index - first)
            if placed & bit:
                continue
            after, result = self._model.step(state, self._known[index].command)
            if result == self._known[index].result:
                now_placed = placed | bit
                run = (~now_placed & (now_placed + 1)).bit_length() - 1  # the low bits that are set
                move = _Position(first + run, now_placed >> run, after, spent)
                if self._looks[index]:
                    return [move]  # It changes nothing, so nothing is gained by putting it off.
                moves.append(move)
        return [*moves, *self._unknown_moves(position)]

    def _unknown_moves(self, position: _Position) -> Iterator[_Position]:
        first, placed, state, spent = position
        begun = bisect_right(self._unknown, self._known[first].returned, key=lambda o: o.called)
        offered = []  # Equal commands that have both begun can stand in for each other.
        for index in range(begun):
            command = self._unknown[index].command
            if not spent >> index & 1 and command not in offered:
                offered.append(command)
                after, _ = self._model.step(state, command)
                if after != state:
                    yield _Position(first, placed, after, spent | 1 << index)

    def _is_new(self, position: _Position) -> bool:
        """Getting to the same place with more of the unknown calls spent opens no new way."""
        spendings = self._tried.setdefault(position[:3], [])
        if any(earlier & position.spent == earlier for earlier in spendings):
            return False
        spendings.append(position.spent)
        return True
