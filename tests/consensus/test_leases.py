"""Grants, naming, release and the coordinator, rule by rule."""

from random import Random

import pytest

from paxos.consensus.ballot import Ballot
from paxos.consensus.coordinator import Coordinator
from paxos.consensus.election import Election
from paxos.consensus.grantor import Grantor
from paxos.consensus.messages import Accepted, Grant, Invalidated, LeaseRequest, Report
from paxos.consensus.proposer import Proposer
from paxos.consensus.roster import Roster
from paxos.consensus.timing import Timing

BALLOT = Ballot(1, "a")
VOTERS = ("a", "b", "c")


@pytest.fixture
def grantor():
    grantor = Grantor(0.2, 0, now=0)
    grantor.roster = ["c"]
    return grantor


def test_no_request_shortens_a_grant(grantor):
    grantor.grant("c", LeaseRequest(1, 0.2), now=0)
    grantor.grant("c", LeaseRequest(2, 0), now=0.05)
    assert grantor.holders(0.1) == (("c", pytest.approx(0.1)),)
    assert grantor.holders(0.2) == ()


def test_only_the_roster_gets_a_term_and_no_more_than_ours(grantor):
    assert grantor.grant("b", LeaseRequest(1, 0.2), now=0) == 0
    assert grantor.grant("c", LeaseRequest(1, 60), now=0) == 0.2


def test_a_restarted_grantor_waits_out_its_longest_term_and_the_margin():
    assert Grantor(0.2, 1.0, now=10).silent_until == pytest.approx(11.05)


@pytest.fixture
def chosen():
    """Slot 1 is chosen by a and b, and b names c for 0.2 s."""
    proposer = Proposer(BALLOT, VOTERS)
    proposer.propose(b"v")
    proposer.handle_accepted("b", Accepted(BALLOT, 1, (("c", 0.2),)), now=1)
    assert proposer.chosen() == []
    proposer.handle_accepted("a", Accepted(BALLOT, 1, (("c", 0.1),)), now=1)
    assert proposer.chosen() == [(1, 1)]
    assert not proposer.release(1)
    return proposer


def test_a_holder_that_accepts_releases_the_slot(chosen):
    chosen.handle_accepted("c", Accepted(BALLOT, 1), now=1)
    assert chosen.release(1)


def test_a_holder_that_is_invalidated_releases_the_slot(chosen):
    chosen.handle_invalidated("c", Invalidated(1))
    assert chosen.release(1)


def test_a_silent_holder_is_waited_out_with_the_margin(chosen):
    assert not chosen.release(1.209)
    assert chosen.release(1.211)


@pytest.fixture
def coordinator():
    return Coordinator(VOTERS, 0, Random(0))


def test_a_lease_needs_a_majority_and_runs_from_the_request(coordinator):
    tag = coordinator.request(0.2, now=1).tag
    for voter in ("a", "stranger"):
        coordinator.handle_grant(voter, Grant(tag, 0.2, 0, Report()))
    assert not coordinator.leased(1)
    coordinator.handle_grant("b", Grant(tag, 0.2, 0, Report()))
    assert coordinator.leased(1.189)
    assert not coordinator.leased(1.191)


def test_a_grant_is_usable_only_through_its_floor(coordinator):
    tag = coordinator.request(0.2, now=0).tag
    for voter in "ab":
        coordinator.handle_grant(voter, Grant(tag, 0.2, 5, Report()))
    coordinator.advance(4, VOTERS)
    assert (coordinator.leased(0), coordinator.confirmed_round) == (False, 0)
    coordinator.advance(5, VOTERS)
    assert (coordinator.leased(0), coordinator.confirmed_round) == (True, 1)


def test_a_grant_meant_for_an_earlier_life_is_ignored(coordinator):
    tag = Coordinator(VOTERS, 0, Random(1)).request(0.2, now=0).tag
    coordinator.request(0.2, now=0)
    for voter in VOTERS:
        coordinator.handle_grant(voter, Grant(tag, 0.2, 0, Report()))
    assert not coordinator.leased(0)


def test_a_lease_is_counted_again_among_new_voters(coordinator):
    tag = coordinator.request(0.2, now=0).tag
    for voter in "ab":
        coordinator.handle_grant(voter, Grant(tag, 0.2, 0, Report()))
    coordinator.advance(1, (*VOTERS, "d"))
    assert not coordinator.leased(0)


def test_a_flapping_replica_stays_off_the_roster_for_longer():
    roster = Roster(Timing())
    steps = [(0, False), (0.1, True), (0.21, True), (0.3, False), (0.51, True), (0.71, True)]
    listed = [bool(roster.update({"c": well}, now)) for now, well in steps]
    assert listed == [False, False, True, False, False, True]


def test_a_node_that_hears_a_leader_supports_no_rival():
    election = Election("b", Timing(), Random(0), now=0)
    election.hear_leader(BALLOT, now=0)
    assert not election.supports("c", now=0.1)
    assert election.supports("a", now=0.1)
    assert election.supports("c", now=0.16)
