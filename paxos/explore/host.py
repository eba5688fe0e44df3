"""What is handed to a participant: a journal, a runtime, an owner and a source of tags."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, cast

from attrs import Factory, define

from paxos.consensus.ballot import NO_BALLOT, Ballot
from paxos.consensus.messages import Fetched, Message, Report
from paxos.consensus.reads import Keys
from paxos.explore.facts import Sent, show


class Image(NamedTuple):
    """What a restart finds. The votes are never changed in place."""

    promised: Ballot
    votes: dict[int, tuple[Ballot, bytes]]
    log: tuple[bytes, ...]


@define
class Disk:
    """A journal. A crash keeps the synced records, and any prefix of the others."""

    # The synced image, and then the image after each later record.
    images: list[Image] = Factory(lambda: [Image(NO_BALLOT, {}, ())])

    def promise(self, ballot: Ballot) -> None:
        self.images.append(self.images[-1]._replace(promised=ballot))

    def accept(self, slot: int, ballot: Ballot, value: bytes) -> None:
        promised, votes, log = self.images[-1]
        self.images.append(Image(max(promised, ballot), votes | {slot: (ballot, value)}, log))

    def learn(self, slot: int, value: bytes) -> None:
        promised, votes, log = self.images[-1]
        later = {each: vote for each, vote in votes.items() if each > slot}
        self.images.append(Image(promised, later, (*log, value)))

    def release(self, through: int) -> None:
        if through > len(self.images[-1].log):
            self.learn(through, self.images[-1].votes[through][1])

    def skip(self, through: int) -> None:
        raise NotImplementedError("no scenario has a snapshot")

    def sync(self) -> None:
        del self.images[:-1]


@define
class Loop:
    """A runtime that only takes note. The search decides when anything happens."""

    _me: str
    time: float
    timers: dict[str, tuple[float, Callable[[], object]]] = Factory(dict)
    outbox: list[Sent] = Factory(list)

    def now(self) -> float:
        return self.time

    def later(self, delay_s: float, step: Callable[[], object]) -> None:
        # A microsecond late, so that rounding never leaves the clock just short of a deadline.
        due, call = round(self.time + delay_s + 1e-6, 6), cast("partial[object]", step)
        self.timers[f"{call.func.__name__}{show(call.args)} due at {due}"] = due, step

    def send(self, to: Collection[str], message: Message) -> None:
        self.outbox += [Sent(self._me, each, message) for each in to]

    def backlogged(self, peer: str) -> bool:
        return False

    def flush_soon(self) -> None:
        pass


class Bystander:
    """An owner that takes no hints, since applying and fetching may happen at any moment."""

    def released(self) -> None: ...
    def fetch(self, source: str) -> None: ...
    def role_changed(self, why: str) -> None: ...
    def leader_changed(self, old: Ballot, new: Ballot) -> None: ...

    def deduced(self, fetched: Fetched) -> None:
        raise NotImplementedError("no scenario has a witness")

    def complete(self, asker: str, report: Report) -> Report:
        return Report()  # Reports serve ticks and witnesses, and would only tell Grants apart.

    def touched_by(self, value: bytes) -> Keys:
        return {"key"}


@define
class Dice:
    """Stands in for `Random`. It outlives a crash, so no tag comes up twice."""

    thrown: int = 100

    def getrandbits(self, bits: int) -> int:
        self.thrown += 1
        return self.thrown

    def uniform(self, low: float, high: float) -> float:
        return low
