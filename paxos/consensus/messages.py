"""What nodes say to each other. `channel` picks the connection that a message travels on."""

from typing import ClassVar, NamedTuple

from attrs import frozen

from paxos.consensus.ballot import Ballot


class Request:
    """From the node that dialled, as proposer."""

    __slots__ = ()
    channel: ClassVar[str] = "request"


class Reply:
    """From the node that was dialled, as acceptor."""

    __slots__ = ()
    channel: ClassVar[str] = "reply"


class BulkRequest:
    """From a learner, on a connection of its own, so that catch-up never delays a heartbeat."""

    __slots__ = ()
    channel: ClassVar[str] = "fetch"


class BulkReply:
    __slots__ = ()
    channel: ClassVar[str] = "fetched"


Message = Request | Reply | BulkRequest | BulkReply


# The log


@frozen
class Prepare(Request):
    """Phase 1a, for every slot from `first` on."""

    ballot: Ballot
    first: int


@frozen
class Promise(Reply):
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
class Accept(Request):
    """Phase 2a. It also announces the leader's released prefix."""

    ballot: Ballot
    slot: int
    value: bytes
    released: int = 0


@frozen
class Accepted(Reply):
    """Phase 2b. It names each holder of a grant from this acceptor, with the seconds left."""

    ballot: Ballot
    slot: int
    holders: tuple[tuple[str, float], ...] = ()


@frozen
class Nack(Reply):
    ballot: Ballot
    promised: Ballot


@frozen
class Released(Request):
    ballot: Ballot
    through: int


@frozen
class Hurry(Reply):
    """Somebody waits at this follower, which would like each Released at once."""

    applied: int


# Election


@frozen
class Heartbeat(Request):
    """`roster` lists the replicas that keep up, and so may be granted a term."""

    ballot: Ballot
    released: int
    roster: tuple[str, ...]


@frozen
class PreVote(Request):
    attempt: int


@frozen
class PreVoted(Reply):
    """Support for a campaign. A refusal is silence."""

    attempt: int
    promised: Ballot


@frozen
class TakeOver(Request):
    """The leader of `ballot` asks its successor to campaign at once."""

    ballot: Ballot


# Reads


@frozen
class LeaseRequest(Request):
    tag: int
    term_s: float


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


@frozen
class Grant(Reply):
    """The fields after `floor` are the sender's news. Leases rest on none of them."""

    tag: int
    term_s: float
    released: int
    floor: int
    leader: str = ""
    checkpointed: int = 0
    leased: bool = False
    may_lead: bool = False
    eager: bool = False
    durable: int = 0  # the released prefix that it would find after a power cut
    log_after: int = 0  # its log holds the slots after this one
    founders: int = 0  # how many voters its start line names; 0 if it can found nothing
    digests: Digests | None = None
    verdict: int = Verdict.NONE  # on the asker


@frozen
class Invalidate(Request):
    slot: int


@frozen
class Invalidated(Reply):
    slot: int


# On the way to the leader. With `relay`, a receiver that does not lead passes it on, once.


@frozen
class Forward(Request):
    entries: tuple[tuple[bytes, int], ...]  # each with its weight
    relay: bool


@frozen
class ChangeRequest(Request):
    """Asks the leader to "admit", "remove" or "transfer" to the member with these fields."""

    verb: str
    member: tuple[str, str, str, str, bool]
    relay: bool


# Catch-up


@frozen
class Fetch(BulkRequest):
    """Asks for released slots. If there are none yet, the reply waits briefly for one."""

    first: int
    lineage: int | None = None  # of the asker's log before `first`, which must be the sender's too


@frozen
class Fetched(BulkReply):
    first: int
    values: tuple[bytes, ...]


@frozen
class Trimmed(BulkReply):
    """The log no longer holds `first`."""

    first: int


@frozen
class FetchChunk(BulkRequest):
    """Asks for a snapshot's next chunk. A witness wants the membership only."""

    transfer: int
    index: int
    witness: bool


@frozen
class Chunk(BulkReply):
    """Part of the state at `slot`. None ends the snapshot."""

    transfer: int
    index: int
    slot: int
    data: bytes | None
