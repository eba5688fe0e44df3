"""Each part of the replica, built with no replica around it."""

from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import msgpack
import pytest
from twisted.internet.task import Clock

from paxos.consensus import messages as m
from paxos.consensus.acceptor import Acceptor
from paxos.consensus.ballot import Ballot
from paxos.consensus.grantor import Grantor
from paxos.consensus.membership import Member, Membership
from paxos.consensus.participant import Follower, Participant
from paxos.consensus.timing import Timing
from paxos.consensus.voter import Voter
from paxos.documents.store import DocumentStore
from paxos.formats.entries import Batch, mark, read_batch
from paxos.host import InlineWorker
from paxos.machine.executor import Executor
from paxos.replica.admission import Admission
from paxos.replica.applier import Applier
from paxos.replica.batching import Batcher
from paxos.replica.catchup import CatchUp
from paxos.replica.catchup_server import CatchUpServer
from paxos.replica.checkpoints import Checkpoints
from paxos.replica.divergence import DivergenceCheck
from paxos.replica.routing import Router
from paxos.replica.turn import Turn
from paxos.sim.disk import Folder
from paxos.storage.log import AcceptorLog
from paxos.storage.state import State
from paxos.tuning import PRODUCTION

MEMBERS = Membership(tuple(Member(name, name, f"{name}:1") for name in "abc"))
BATCH = msgpack.packb(Batch(1.0, [mark(b"token")], 0.0))


@pytest.fixture
def node():
    """Node a: a real participant, log and executor. What it sends is in `sent`."""
    time, folder, sent = Clock(), Folder(), []
    clock = SimpleNamespace(now=time.seconds, date=time.seconds, call_later=time.callLater)
    peers = Mock(send=lambda to, message: sent.append(("".join(to), message)))
    turn = Turn("a", clock, peers, None)
    log = AcceptorLog(folder.disk, InlineWorker(), clock, b"a", 0)
    executor = Executor(State(folder.backend, InlineWorker()), DocumentStore())
    executor.load("cluster")
    voter = Voter(Acceptor(log), Grantor(0.2, 0.0, 0.0), turn)
    me, random = MEMBERS.members[0], Random(0)
    paxos = Participant(me, MEMBERS, 0, voter, Timing(), PRODUCTION, random, turn, Mock())
    paxos.serving = True
    return SimpleNamespace(**locals())


def lead(node):
    node.paxos.stand()
    for voter in "ab":
        node.paxos.handle_promise(voter, m.Promise(Ballot(1, "a"), 0, ()))
    for voter in "abc":
        node.paxos.detector.hear(voter, m.Report())
    node.sent.clear()
    return node.paxos.leader


def test_a_step_that_is_asked_for_during_another_runs_after_it(node):
    order = []

    def first():
        node.turn.run(order.append, "second")
        node.turn.post(order.append, "third")
        order.append("first")

    node.turn.run(first)
    node.turn.post(order.append, "fourth")
    assert order == ["first", "second", "third"]
    node.time.advance(0)
    node.turn.stopped = True
    node.turn.run(order.append, "never")
    assert order == ["first", "second", "third", "fourth"]


def test_a_leader_becomes_a_follower_when_it_promises_to_another(node):
    assert lead(node) is node.paxos.role
    node.paxos.handle_prepare("b", m.Prepare(Ballot(2, "b"), 1))
    assert isinstance(node.paxos.role, Follower) and node.paxos.leader is None
    assert not node.sent
    node.voter.synced(node.voter.begin_sync())
    assert node.sent == [("b", m.Promise(Ballot(2, "b"), 0, (), first=1))]


def test_the_batcher_gathers_entries_while_a_slot_is_in_flight(node):
    batcher = Batcher(node.executor, Mock(congested=False), node.turn, node.random)
    batcher.serve(lead(node))
    for token in (b"1", b"2", b"3"):
        batcher.enqueue(mark(token))
        batcher.propose()
    node.time.advance(0.01)
    batcher.propose()
    slots = [[entry.token for entry in read_batch(each.value)[1]] for _, each in node.sent]
    assert slots == [[b"1"], [b"2", b"3"]]


def test_the_router_goes_through_a_peer_that_hears_the_leader(node):
    router = Router(node.paxos, Mock(), node.turn)
    assert not router.submit(b"entry")
    node.paxos.detector.hear("c", m.Report(leader="b"))
    assert router.submit(b"entry")
    router.flush()
    assert node.sent == [("c", m.Forward(((b"entry", 0),), relay=True))]


def test_the_applier_applies_and_reports_a_new_membership(node):
    advanced, smaller = Mock(), MEMBERS.without("c")
    parts = Mock(applied_bytes=0), Mock(), Mock()
    applier = Applier(node.paxos, node.executor, *parts, node.turn, Mock(), advanced)
    applier.apply([(1, BATCH), (2, smaller.encode())])
    assert (node.paxos.applied, node.paxos.membership, node.executor.stamp) == (2, smaller, 1.0)
    advanced.assert_called_once_with(MEMBERS)


def test_a_checkpoint_is_written_for_whoever_waits(node):
    checkpoints = Checkpoints(node.paxos, node.log, node.executor, list, node.turn, node.random)
    node.executor.apply(1, BATCH)
    checkpoints.when_current(done := Mock())
    node.time.advance(0)
    assert done.called and node.executor.state.checkpointed == 1


def test_catch_up_asks_a_peer_that_is_ahead_and_is_not_the_leader(node):
    parts = Mock(), Mock(), Mock(), Mock(expecting=False)
    catch_up = CatchUp(node.paxos, node.executor, *parts, False, node.turn, node.random, Mock())
    for peer in "bc":
        node.paxos.detector.hear(peer, m.Report(released=5, leader="b"))
    catch_up.fetch()
    assert node.sent == [("c", m.Fetch(1))]


def test_the_catch_up_server_holds_a_fetch_until_it_has_the_slot(node):
    server = CatchUpServer(node.paxos, node.log, node.executor, Mock(forked=()), node.turn)
    server.handle_fetch("c", m.Fetch(1))
    assert not node.sent
    list(node.paxos.learn_from_peer(m.Fetched(1, (BATCH,))))
    server.wake()
    assert node.sent == [("c", m.Fetched(1, (BATCH,)))]


def test_the_divergence_check_objects_until_a_majority_shares_its_state(node):
    check = DivergenceCheck(node.paxos, node.executor, node.turn, Mock())
    node.executor.apply(1, BATCH)
    check.applied(1)
    check.handle_report("b", m.Report(digests=check.digests()._replace(effects=1)))
    assert "differs from that of b" in check.objection
    check.handle_report("c", m.Report(digests=check.digests()))
    assert not check.objection and check.verdict("b") == m.Verdict.OUTVOTED


def test_admission_lets_a_newcomer_in_without_a_vote(node):
    admission = Admission(node.paxos, Mock(), Mock(), (), node.turn, Mock())
    lead(node)
    assert "supports only 0" in admission.admit(Member("d", "d", "d:1"), newest=0)
    admission.handle_change_request(
        "b", m.ChangeRequest("admit", ("d", "d", "d:1", "full", True), False)
    )
    [(_, accept)] = node.sent
    assert Membership.decode(accept.value).get("d") == Member("d", "d", "d:1", voting=False)
