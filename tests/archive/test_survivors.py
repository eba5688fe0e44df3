"""Restoring from several folders. Most are written here, slot by slot."""

import contextlib
import itertools
import random
import shutil

import pytest

from paxos import Replay
from paxos.archive.restore import restore
from paxos.archive.source import open_folders
from paxos.archive.survivors import Survivors
from paxos.consensus.acceptor import Acceptor
from paxos.consensus.ballot import Ballot
from paxos.consensus.learner import Learner
from paxos.consensus.messages import Accepted, Promise
from paxos.consensus.proposer import Proposer
from support.cluster import run_cli
from support.survivors import members, new_folder, refusal, save


@pytest.fixture
def folder(tmp_path):
    def write(name, released=(), votes=(), checkpoint=0, skipped=0, voters="abc", cluster="c1"):
        """`votes` are (slot, round, value). The log lacks the first `skipped` slots."""
        with new_folder(tmp_path / name, voters, cluster) as (log, executor):
            log.skip(skipped)
            for slot, value in enumerate(released, 1):
                log.learn(slot, value)
                log.release(slot)
                executor.apply(slot, value)
                if slot == max(checkpoint, skipped):
                    executor.flush()
                    executor.state.checkpoint(slot, lambda: None)
            for slot, number, value in votes:
                log.accept(slot, Ballot(number, "x"), value)
        return tmp_path / name

    return write


@pytest.fixture
def outcome(tmp_path):
    """What every order of the folders gives: the report, and the documents."""
    targets = (tmp_path / f"new{number}" for number in itertools.count())

    def restore_all(*paths, **options):
        found = []
        for order, target in zip(itertools.permutations(paths), targets, strict=False):
            restored = restore(order, target, **options)
            with Replay(target) as past:
                found.append((restored, {each.key: each.value for each in past.list()}))
        assert all(each == found[0] for each in found)
        return found[0]

    return restore_all


LOG = [save(f"k{slot}") for slot in range(1, 7)]


def test_each_part_comes_from_the_folder_that_has_it(folder, outcome):
    a = folder("a", LOG[:2], [(6, 3, LOG[5])], checkpoint=2, voters="abw")
    b = folder("b", LOG[:1], [(5, 1, save("lost"))], checkpoint=1, voters="abw")
    w = folder("w", LOG[:4], [(5, 2, LOG[4])], checkpoint=4, voters="abw")
    restored, documents = outcome(a, b, w)
    assert list(documents) == [f"k{slot}" for slot in range(1, 7)]
    assert restored.notes == [
        f"Took the checkpoint of slot 2 from {a}.",
        f"Took slots 3 to 4, released, from {w}.",
        f"Took slot 5, voted for, from {w}.",
        f"Took slot 6, voted for, from {a}.",
        "No acknowledged write is missing: the folders meet every majority of a, b, w.",
    ]


@pytest.mark.parametrize("released", [True, False])
def test_a_deposed_leaders_votes_overwrite_nothing(folder, outcome, released):
    old = folder("a", LOG[:1], [(slot, 1, save("k", "in doubt")) for slot in range(2, 9)])
    write = save("k", "acknowledged")
    new = folder("b", [LOG[0], write]) if released else folder("b", LOG[:1], [(2, 2, write)])
    restored, documents = outcome(old, new)
    assert (documents["k"], restored.slot, restored.stranded) == ("acknowledged", 2, 6)
    assert restored.sure


def test_an_older_ballot_counts_if_the_next_leader_only_repeated_it(folder, outcome):
    a = folder("a", votes=[(1, 1, LOG[0]), (2, 1, LOG[1])])
    b = folder("b", votes=[(1, 2, LOG[0])])
    assert list(outcome(a, b)[1]) == ["k1", "k2"]


def test_one_folder_fills_anothers_gap_and_nothing_passes_a_gap_in_all(folder, outcome):
    a = folder("a", votes=[(slot, 1, LOG[slot - 1]) for slot in (1, 3, 5)])
    b = folder("b", votes=[(2, 1, LOG[1])])
    restored, documents = outcome(a, b)
    assert (list(documents), restored.stranded, restored.sure) == (["k1", "k2", "k3"], 1, True)


@pytest.mark.parametrize(
    ("voters", "change", "how", "sure"),
    [
        ("abcd", None, None, True),
        ("abcde", None, None, False),
        ("abcd", "abcde", "checkpointed", False),
        ("abcd", "abcde", "released", False),
        ("abcd", "abcde", "voted", False),
        ("abcde", "abcd", "checkpointed", True),
        ("abcde", "abcd", "released", True),
        ("abcde", "abcd", "voted", False),  # c, d and e may have chosen something else.
        ("acd", None, None, False),  # b has no vote.
    ],
)
def test_it_is_sure_only_if_the_missing_voters_are_no_majority(
    folder, outcome, voters, change, how, sure
):
    value = members(change).encode() if change else b""
    held = {"votes": [(1, 1, value)]} if how == "voted" else {"released": [value]}
    a = folder("a", **held, checkpoint=int(how == "checkpointed"), voters=voters)
    restored, _ = outcome(a, folder("b", voters=voters))
    assert restored.sure == sure
    assert ("may be missing" in restored.notes[-1] and "c, d" in restored.notes[-1]) != sure


def test_released_slots_that_no_log_holds(folder, outcome, tmp_path):
    w = folder("w", LOG, skipped=3, voters="abw")
    a = folder("a", LOG[:2], voters="abw")
    error = refusal(tmp_path, a, w)
    assert str(w) in error and "slot 3" in error
    # The witness never voted in slot 3, so b's vote is one of those that chose it.
    restored, documents = outcome(folder("b", LOG[:2], [(3, 1, LOG[2])], voters="abw"), w)
    assert (len(documents), restored.sure) == (6, True)


def skip(log, executor, slot):
    executor.state.checkpoint(slot, lambda: None)
    log.skip(slot)


@pytest.mark.parametrize("how", ["voted", "released", "fetched"])
def test_what_a_witness_keeps_under_a_snapshot_is_used(folder, outcome, tmp_path, how):
    b = folder("b", LOG[:1], [(2, 1, save("lost"))], voters="abcw")
    with new_folder(tmp_path / "w", "abcw") as (log, executor):
        log.skip(1)
        for slot in (2, 3):
            if how == "fetched":
                log.learn(slot, LOG[slot - 1])
            else:
                log.accept(slot, Ballot(2, "x"), LOG[slot - 1])
        log.release(0 if how == "voted" else 2)
        skip(log, executor, 3)
        log.accept(4, Ballot(2, "x"), LOG[3])
    restored, documents = outcome(b, tmp_path / "w")
    assert (list(documents), restored.sure) == (["k1", "k2", "k3", "k4"], True)


def test_a_change_of_voters_under_a_snapshot_is_known_to_be_chosen(folder, outcome, tmp_path):
    with new_folder(tmp_path / "w", "abw") as (log, executor):
        log.accept(1, Ballot(1, "x"), members("abcw").encode())
        log.accept(2, Ballot(1, "x"), members("abcdw").encode())
        skip(log, executor, 2)
    restored, _ = outcome(folder("b", voters="abw"), tmp_path / "w")
    assert "a majority of the voters (a, c, d)" in restored.notes[-1]


def test_a_vote_may_have_lost_if_the_witness_has_dropped_its_own(folder, outcome, tmp_path):
    with new_folder(tmp_path / "w", "abw") as (log, executor):
        log._segments.full_bytes = 1  # Each group fills a segment.
        for slot, value in enumerate(LOG, 1):
            log.accept(slot, Ballot(2, "x"), value)
            log.release(slot)
            log.sync(lambda: None)
        executor.state.checkpoint(6, lambda: None)
        log.trim(1)
        assert log.first == 2
    restored, _ = outcome(folder("b", votes=[(1, 1, save("lost"))], voters="abw"), tmp_path / "w")
    assert not restored.sure and "slot 1 was released" in restored.notes[-1]


def test_without_the_logs_the_furthest_checkpoint_is_taken(folder, outcome):
    paths = folder("a", LOG, checkpoint=1), folder("b", LOG, checkpoint=2)
    restored, documents = outcome(*paths, folder("w", LOG, checkpoint=5), with_log=False)
    assert (list(documents), restored.sure) == (["k1", "k2"], False)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"cluster": "c2"}, "different clusters"),
        ({"cluster": ""}, "no cluster"),
        ({"released": [save("other"), LOG[1]], "checkpoint": 1}, "differ in slot 1"),
        ({"released": [save("other"), LOG[1]], "skipped": 2}, "checkpoints of slot 2"),
        ({"released": LOG[:2], "votes": [(3, 1, save("other"))]}, "differ in slot 3"),
    ],
)
def test_folders_that_disagree_are_named(folder, tmp_path, other, cause):
    a, b = folder("a", LOG[:2], [(3, 1, LOG[2])], checkpoint=2), folder("b", **other)
    error = refusal(tmp_path, a, b)
    assert cause in error and str(b) in error


def test_a_mix_that_makes_no_sense_is_refused(folder, tmp_path):
    a, file = folder("a", LOG), tmp_path / "monday.backup"
    file.touch()
    assert f"{file} is not a folder" in refusal(tmp_path, a, file)
    assert "both node a's" in refusal(tmp_path, a, a)
    assert "both node a's" in refusal(tmp_path, a, shutil.copytree(a, tmp_path / "copy"))
    assert "witness" in refusal(tmp_path, folder("w", LOG))


@pytest.mark.parametrize("name", ["identity", "log-0000000001", "state.mdb"])
def test_a_damaged_folder_is_named_even_if_nothing_is_needed_from_it(folder, tmp_path, name):
    a, b = folder("a", LOG, checkpoint=6), folder("b", LOG[:3], checkpoint=2)
    (b / name).write_bytes((b / name).read_bytes().replace(b"k1", b"K1").replace(b"c1", b"C1"))
    assert f"{b} is damaged" in refusal(tmp_path, a, b)


def lossy_run(chance, acceptors):
    """Leaders come and go, and lose messages. Returns the values that they released."""
    released, values = {}, (save("k", number) for number in itertools.count())
    for number in range(1, 7):
        name = chance.choice(list(acceptors))
        leader = acceptors[name]
        proposer = Proposer(Ballot(number, name), list(acceptors), leader.released)
        for peer in chance.sample(list(acceptors), 3):
            if isinstance(reply := acceptors[peer].handle_prepare(proposer.prepare()), Promise):
                proposer.handle_promise(peer, reply)
        while leader.released < proposer.must_learn:
            leader.release_value(released[leader.released + 1])
        accepts = proposer.recover(leader.released)
        accepts += [proposer.propose(next(values)) for _ in range(chance.randrange(5))]
        reach = chance.choice([0.2, 0.5, 0.9])
        for accept, (peer, acceptor) in itertools.product(accepts, acceptors.items()):
            if chance.random() < reach and isinstance(
                reply := acceptor.handle_accept(accept), Accepted
            ):
                proposer.handle_accepted(peer, reply, 0)
        proposer.release(0)
        released |= {each.slot: each.value for each in accepts if each.slot <= proposer.released}
        learner = Learner(chance.choice(list(acceptors.values())))
        learner.handle_announcement(proposer.ballot, proposer.released)
        list(learner.from_votes())
    return [released[slot] for slot in sorted(released)]


def test_any_three_of_five_hold_all_that_was_released(tmp_path):
    lengths = []
    for seed in range(60):
        paths = [tmp_path / str(seed) / name for name in "abcde"]
        with contextlib.ExitStack() as stack:
            logs = {path.name: stack.enter_context(new_folder(path, "abcde"))[0] for path in paths}
            acceptors = {name: Acceptor(log) for name, log in logs.items()}
            released = lossy_run(random.Random(seed), acceptors)
        with open_folders(paths) as sources:
            for three in itertools.combinations(sources, 3):
                survivors = Survivors(three)
                found = [logged.value for logged in survivors.log()]
                assert survivors.sure and found[: len(released)] == released, seed
        lengths.append(len(released))
        shutil.rmtree(tmp_path / str(seed))
    assert sum(map(bool, lengths)) > 40


def test_a_witness_gives_the_writes_that_the_surviving_replica_missed(make_cluster):
    old = make_cluster(node_options={"c": ["--type", "witness"]})
    old.client().save("before", 1)
    old["b"].kill()
    revision = old.client(old["a"]).save("after", 2)
    old["a"].wipe()
    old["c"].kill()
    new, paths = make_cluster(2, start=False), [old["b"].data_dir, old["c"].data_dir]
    for node, order in zip(new, itertools.permutations(paths), strict=True):
        notes = run_cli("restore", *order, "--data-dir", node.data_dir).stderr.decode()
        assert f"from {paths[1]}." in notes and "No acknowledged write is missing" in notes
    assert new.start().client().read("after").revision == revision
