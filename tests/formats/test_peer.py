"""The bytes that nodes send each other, which two releases must read alike."""

import msgpack
import pytest
from attrs import evolve

from paxos.consensus import messages as m
from paxos.consensus.ballot import Ballot
from paxos.consensus.membership import Member, Membership
from paxos.formats import peer
from paxos.formats.entries import mark
from paxos.formats.greeting import PROPOSE, Greeting

B, OLD = Ballot(3, "a"), Ballot(2, "b")
MEMBER = ("1f", "a", "h:1", "full", True)
REPORT = m.Report(
    released=1,
    top=2,
    leader="a",
    leased=True,
    may_lead=False,
    eager=True,
    checkpointed=3,
    durable=4,
    log_after=5,
    founders=6,
    digests=m.Digests(slot=7, lineage=8, effects=9, copied=False, audits=((1, 2),)),
    verdict=2,
    version=10,
    delays=m.Delays(round_trip_s=0.1, sync_s=0.2, transfer_s=0.3),
    receiving=True,
    usage=m.Usage(room=2, free_bytes=11, file_bytes=12, used_bytes=13),
    won=(14, 0.4),
)
REPORTED = (1, 2, "a", True, False, True, 3, 4, 5, 6, (7, 8, 9, False, ((1, 2),)), 2, 10)
REPORTED += ((0.1, 0.2, 0.3), True, (2, 11, 12, 13), (14, 0.4))
VOTES = ((5, OLD, b"v"),)
# Fields are named, so that moving one in its class fails here. Only ever add to a line's end.
PINNED = [
    (m.Prepare(ballot=B, first=1), (1, (3, "a"), 1)),
    (
        m.Promise(ballot=B, released=1, votes=VOTES, more=2, first=3, passed_through=4, passed=()),
        (2, B, 1, VOTES, 2, 3, 4, ()),
    ),
    (m.Accept(ballot=B, slot=2, value=b"v", released=1), (3, B, 2, b"v", 1)),
    (m.Accepted(ballot=B, slot=2, holders=(("a", 0.5),)), (4, B, 2, (("a", 0.5),))),
    (m.Nack(ballot=OLD, promised=B), (5, OLD, B)),
    (m.Released(ballot=B, through=1), (6, B, 1)),
    (m.Hurry(applied=1), (7, 1)),
    (m.Heartbeat(ballot=B, released=1, roster=("a",)), (8, B, 1, ("a",))),
    (m.PreVote(attempt=1), (9, 1)),
    (m.PreVoted(attempt=1, promised=B), (10, 1, B)),
    (m.TakeOver(ballot=B), (11, B)),
    (m.LeaseRequest(tag=1, duration_s=0.5), (12, 1, 0.5)),
    (m.Grant(tag=1, duration_s=0.5, floor=2, report=REPORT), (13, 1, 0.5, 2, REPORTED)),
    (m.Invalidate(slot=1), (14, 1)),
    (m.Invalidated(slot=1), (15, 1)),
    (m.Forward(entries=((mark(b"t"), 1),), relay=True), (16, ((b"\x92\xa4mark\xc4\1t", 1),), True)),
    (m.ChangeRequest(verb="admit", member=MEMBER, relay=True), (17, "admit", MEMBER, True)),
    (m.Fetch(first=1, lineage=2), (18, 1, 2)),
    (m.Fetched(first=1, values=(b"v",)), (19, 1, (b"v",))),
    (m.Trimmed(first=1), (20, 1)),
    (m.FetchChunk(transfer=1, index=2, witness=True), (21, 1, 2, True)),
    (m.Chunk(transfer=1, index=2, slot=3, data=b"d"), (22, 1, 2, 3, b"d")),
]


def decode(*fields):
    return peer.decode(msgpack.packb(fields), knows=bool)


@pytest.mark.parametrize(("message", "fields"), PINNED, ids=lambda each: type(each).__name__)
def test_a_message_keeps_its_bytes_and_a_later_field_is_ignored(message, fields):
    assert peer.encode(message) == msgpack.packb(fields)
    assert decode(*fields) == decode(*fields, "later") == message


def test_every_message_is_pinned():
    kinds = {kind for kind in vars(m).values() if isinstance(kind, type)}
    assert {type(message) for message, _ in PINNED} == {
        k for k in kinds if m.Message in k.__bases__
    }


def test_ballots_keep_their_type():
    promise = decode(2, B, 1, VOTES)
    assert (promise.ballot.round, promise.votes[0][1].node) == (3, "b")


def test_a_field_that_an_earlier_release_lacks_takes_its_default():
    assert decode(13, 1, 0.5, 2, REPORTED[:1]).report == m.Report(released=1)


def test_an_unknown_message_is_none():
    assert decode(99, "later") is None


@pytest.mark.parametrize("payload", [b"", b"\x01", b"\x90", b"\x91\xa3abc", b"\x91\x03", b"\xc1"])
def test_a_malformed_message_is_a_value_error(payload):
    with pytest.raises(ValueError, match="malformed peer message"):
        peer.decode(payload, knows=bool)


def test_a_greeting_may_have_later_fields():
    greeting = Greeting(PROPOSE, Member(*MEMBER))
    *head, fields = msgpack.unpackb(greeting.encode())
    fields["later"] = fields["member"]["later"] = 1
    assert Greeting.decode(msgpack.packb([*head, fields])) == greeting


def test_a_membership_keeps_its_bytes_and_its_version():
    first = Membership((Member(*MEMBER),), ("0e",))
    assert first.encode() == b"M" + msgpack.packb([[MEMBER], ["0e"]])
    second = evolve(first, version=2)
    assert second.encode() == b"M" + msgpack.packb([[MEMBER], ["0e"], 2])
    changed = second.with_member(Member("2a", "b", "h:2")).without("1f")
    assert Membership.decode(changed.encode()).version == 2
