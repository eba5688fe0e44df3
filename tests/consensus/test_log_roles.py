"""The acceptor, proposer and learner, rule by rule."""

from unittest.mock import Mock, call

import pytest

from paxos.consensus import acceptor as acceptor_module
from paxos.consensus.acceptor import Acceptor
from paxos.consensus.ballot import NO_OP, Ballot
from paxos.consensus.learner import Learner
from paxos.consensus.membership import Member, Membership
from paxos.consensus.messages import Accept, Accepted, Fetched, Nack, Prepare, Promise
from paxos.consensus.proposer import Proposer

LOW, MIDDLE, HIGH = Ballot(1, "a"), Ballot(2, "b"), Ballot(3, "c")


@pytest.fixture
def journal():
    return Mock()


@pytest.fixture
def acceptor(journal):
    return Acceptor(journal)


def test_a_promise_is_journalled_and_shuts_out_lower_ballots(acceptor, journal):
    assert acceptor.handle_prepare(Prepare(HIGH, 1)) == Promise(HIGH, 0, (), first=1)
    assert acceptor.handle_prepare(Prepare(LOW, 1)) == Nack(LOW, HIGH)
    assert acceptor.handle_accept(Accept(LOW, 7, b"v")) == Nack(LOW, HIGH)
    assert journal.mock_calls == [call.promise(HIGH)]


def test_accepting_also_promises(acceptor):
    assert acceptor.handle_accept(Accept(HIGH, 1, b"v")) == Accepted(HIGH, 1)
    assert acceptor.handle_prepare(Prepare(MIDDLE, 1)) == Nack(MIDDLE, HIGH)


def test_an_accept_never_alters_a_released_slot(acceptor, journal):
    acceptor.release_value(b"fetched")
    journal.reset_mock()
    acceptor.handle_accept(Accept(LOW, 1, b"late"))
    assert acceptor.votes == {}
    assert journal.mock_calls == [call.promise(LOW)]


def test_a_full_acceptor_still_takes_the_next_slot(acceptor, monkeypatch):
    monkeypatch.setattr(acceptor_module, "MAX_VOTES", 2)
    replies = [acceptor.handle_accept(Accept(LOW, slot, b"v")) for slot in (5, 6, 7, 1)]
    assert replies == [Accepted(LOW, 5), Accepted(LOW, 6), None, Accepted(LOW, 1)]


def test_a_snapshot_keeps_the_promise_and_later_votes(acceptor):
    for slot in (1, 2, 3):
        acceptor.handle_accept(Accept(HIGH, slot, b"v"))
    acceptor.skip(2)
    assert (acceptor.promised, acceptor.released, list(acceptor.votes)) == (HIGH, 2, [3])


def test_a_long_backlog_is_promised_in_pages(journal):
    acceptor = Acceptor(journal, promise_bytes=10)
    values = [bytes([slot]) * 8 for slot in range(1, 8)]
    for slot, value in enumerate(values, 1):
        acceptor.handle_accept(Accept(LOW, slot, value))
    proposer = Proposer(HIGH, ["a"])
    prepare, pages = proposer.prepare(), 0
    while prepare:
        assert not proposer.may_recover(0)
        prepare, pages = proposer.handle_promise("a", acceptor.handle_prepare(prepare)), pages + 1
    assert pages == 4
    assert [accept.value for accept in proposer.recover(0)] == values


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_recovery_takes_the_highest_vote_and_fills_holes(order):
    votes = {"a": ((1, LOW, b"old"), (3, LOW, b"last")), "b": ((1, MIDDLE, b"new"),)}
    proposer = Proposer(HIGH, "abc")
    for name in order:
        assert not proposer.may_recover(0)
        proposer.handle_promise(name, Promise(HIGH, 0, votes[name]))
    assert proposer.may_recover(0)
    assert [accept.value for accept in proposer.recover(0)] == [b"new", NO_OP, b"last"]


def test_a_candidate_behind_a_promise_must_catch_up_first():
    proposer = Proposer(HIGH, "abc")
    proposer.handle_promise("a", Promise(HIGH, 9, ()))
    proposer.handle_promise("b", Promise(HIGH, 0, ()))
    assert not proposer.may_recover(8)
    assert proposer.may_recover(9)


def test_recovery_stops_at_a_membership_change():
    change = Membership((Member("a", "a", "a:1"),)).encode()
    proposer = Proposer(HIGH, "a")
    proposer.handle_promise("a", Promise(HIGH, 0, ((1, LOW, change), (2, LOW, b"later"))))
    assert [accept.value for accept in proposer.recover(0)] == [change]
    assert proposer.closed


def test_only_voters_at_this_ballot_choose_a_slot():
    proposer = Proposer(HIGH, "abc")
    proposer.propose(b"v")
    for name, ballot in [("a", HIGH), ("a", HIGH), ("newcomer", HIGH), ("b", LOW)]:
        proposer.handle_accepted(name, Accepted(ballot, 1), 0)
    assert not proposer.release(0)
    proposer.handle_accepted("b", Accepted(HIGH, 1), 0)
    assert proposer.release(0)


def test_slots_are_released_in_order():
    proposer = Proposer(HIGH, "a")
    proposer.propose(b"v")
    proposer.propose(b"w")
    proposer.handle_accepted("a", Accepted(HIGH, 2), 0)
    assert not proposer.release(0)
    proposer.handle_accepted("a", Accepted(HIGH, 1), 0)
    assert proposer.release(0)
    assert proposer.released == 2


def test_a_learner_trusts_only_votes_at_the_announcing_ballot(acceptor):
    learner = Learner(acceptor)
    acceptor.handle_accept(Accept(LOW, 1, b"lost"))
    acceptor.handle_accept(Accept(HIGH, 2, b"second"))
    learner.handle_announcement(HIGH, 2)
    assert list(learner.from_votes()) == []
    assert learner.behind
    assert list(learner.from_peer(Fetched(1, (b"won",)))) == [(1, b"won")]
    assert list(learner.from_votes()) == [(2, b"second")]
