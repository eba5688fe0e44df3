"""What nodes say to each other. `net/roles.py` shows which role takes each message."""

from typing import NamedTuple

from attrs import frozen

from paxos.consensus.ballot import Ballot


class Message:
    __slots__ = ()


# The log


@frozen
class Prepare(Message):
    """Phase 1a, for every slot from `first` on."""

    ballot: Ballot
    first: int


@frozen
class Promise(Message):
    """Phase 1b. If the votes outgrow one message, `more` is the slot to ask from next.

    A witness that has skipped slots cannot supply them, so it lists all that it holds of those
    through `passed_through`.
    """

    ballot: Ballot
    released: int
    votes: tuple[tuple[int, Ballot, bytes], ...]
    more: int = 0
    first: int = 0  # that of the Prepare which it answers
    passed_through: int = 0
    passed: tuple[tuple[int, Ballot, bytes], ...] = ()


@frozen
class Accept(Message):
    """Phase 2a. It also announces the leader's released prefix."""

    ballot: Ballot
    slot: int
    value: bytes
    released: int = 0


@frozen
class Accepted(Message):
    """Phase 2b. It names each holder of a grant from this acceptor, with the seconds left."""

    ballot: Ballot
    slot: int
    holders: tuple[tuple[str, float], ...] = ()


@frozen
class Nack(Message):
    """Refuses `ballot`, because a higher one has been promised."""

    ballot: Ballot
    promised: Ballot


@frozen
class Released(Message):
    ballot: Ballot
    through: int


@frozen
class Hurry(Message):
    """Somebody waits at this follower, which would like each Released at once."""

    applied: int


# Election


@frozen
class Heartbeat(Message):
    """`roster` lists the replicas that keep up, and so may be granted a lease."""

    ballot: Ballot
    released: int
    roster: tuple[str, ...]


@frozen
class PreVote(Message):
    attempt: int


@frozen
class PreVoted(Message):
    """Support for a campaign. A refusal is silence."""

    attempt: int
    promised: Ballot


@frozen
class TakeOver(Message):
    """The leader of `ballot` asks its successor to campaign at once."""

    ballot: Ballot


# Reads


@frozen
class LeaseRequest(Message):
    tag: int
    duration_s: float


class Digests(NamedTuple):
    """What a replica has made of the log through `slot`."""

    slot: int
    lineage: int  # of the log itself
    effects: int | None  # of what applying it did; a witness has none
    copied: bool  # the state is from a snapshot that the others have yet to bear out
    audits: tuple[tuple[int, int], ...]  # the slot of each verify, and the whole state's digest


class Verdict:
    """What a replica has found on comparing another's digests with its own."""

    NONE = 0
    FORKED = 1  # the logs differ
    OUTVOTED = 2  # the states differ, and a majority shares this one's


class Delays(NamedTuple):
    """What a node has lately measured."""

    round_trip_s: float = 0.0  # to the furthest acceptor
    sync_s: float = 0.0
    transfer_s: float = 0.0  # how long values have been under way, while some are coming to it


class Room:
    """How full a node's disk is."""

    AMPLE, LOW, FULL = range(3)


class Usage(NamedTuple):
    room: int = Room.AMPLE
    free_bytes: int = 0  # on the volume
    file_bytes: int = 0  # of the state
    used_bytes: int = 0  # of that file


class Report(NamedTuple):
    """What a node says of itself. It travels with each Grant, which spares a message.

    It may be out of date. So safety rests only on the facts that stay true: that slots through
    `released` were chosen, and that those through `checkpointed` and `durable` are on its disk.
    """

    released: int = 0
    top: int = 0
    leader: str = ""  # the one that it hears
    leased: bool = False
    may_lead: bool = False
    eager: bool = False
    checkpointed: int = 0
    durable: int = 0  # the released prefix that it would find after a power cut
    log_after: int = 0  # its log holds the slots after this one
    founders: int = 0  # how many voters its start line names; 0 if it can found nothing
    digests: Digests | None = None
    verdict: int = Verdict.NONE  # on the asker
    version: int = 1  # the newest cluster version that it supports
    delays: Delays = Delays()
    receiving: bool = False  # a frame from the leader is part of the way in
    usage: Usage | None = None
    won: tuple[int, float] | None = None  # its latest round as leader, and how long ago that began


@frozen
class Grant(Message):
    """One voter's share of a lease. It is usable once the holder has applied through `floor`."""

    tag: int
    duration_s: float
    floor: int
    report: Report


@frozen
class Invalidate(Message):
    """Tells a lease holder to answer no read until it has applied this slot."""

    slot: int


@frozen
class Invalidated(Message):
    slot: int


# On the way to the leader. With `relay`, a receiver that does not lead passes it on, once.


@frozen
class Forward(Message):
    entries: tuple[tuple[bytes, int], ...]  # each with its weight
    relay: bool


@frozen
class ChangeRequest(Message):
    """Asks the leader to "admit", "remove" or "transfer" to the member with these fields."""

    verb: str
    member: tuple[str, str, str, str, bool]
    relay: bool


# Catch-up


@frozen
class Fetch(Message):
    """Asks for released slots. If there are none yet, the reply waits briefly for one."""

    first: int
    lineage: int | None = None  # of the asker's log before `first`, which must be the sender's too


@frozen
class Fetched(Message):
    first: int
    values: tuple[bytes, ...]


@frozen
class Trimmed(Message):
    """The log no longer holds `first`."""

    first: int


@frozen
class FetchChunk(Message):
    """Asks for a snapshot's next chunk. A witness wants the membership only."""

    transfer: int
    index: int
    witness: bool


@frozen
class Chunk(Message):
    """Part of the state at `slot`. None ends the snapshot, and slot 0 refuses it."""

    transfer: int
    index: int
    slot: int
    data: bytes | None
