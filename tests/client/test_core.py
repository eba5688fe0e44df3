"""The client's rules, against a scripted node and a clock that the test moves."""

import random

import pytest

from paxos import Forbidden, InvalidRequest, OutcomeUnknown, Unavailable, limits
from paxos.client.core import Core
from paxos.client.operation import Admin, Read, Write
from paxos.formats.address import parse_addresses
from paxos.formats.frames import FrameReader, frame, pack, unpack


class World:
    """The core's clock, and every link that it dials."""

    def __init__(self, nodes="a:1,b:1,c:1"):
        self.time, self.timers, self.dialled, self.outcomes = 0.0, [], [], {}
        self.core = Core(parse_addresses(nodes), 5.0, self, self.dial, random.Random(0))

    def now(self):
        return self.time

    def call_later(self, delay_s, callback):
        self.timers.append((self.time + delay_s, callback))

    def run(self, for_s=0.0):
        end = self.time + for_s
        while due := [timer for timer in self.timers if timer[0] <= end]:
            timer = min(due, key=lambda timer: timer[0])
            self.timers.remove(timer)
            self.time = max(self.time, timer[0])
            timer[1]()
        self.time = end

    def dial(self, address, core):
        self.dialled.append(address.host)
        self.reader = FrameReader()
        return self

    def send(self, data):
        self.reader.unread += data

    def close(self):
        self.reader = None

    def call(self, kind, name, **options):
        def done(error, result):
            assert name not in self.outcomes
            self.outcomes[name] = type(error) if error else result

        self.core.submit(kind(name, **options), done)

    def heard(self):
        self.run()
        return [unpack(each) for each in iter(lambda: self.reader.next(2**30), None)]

    def say(self, *message):
        self.core.received(frame(pack(message)))

    def welcome(self, client_id=None):
        self.run()
        self.core.connected()
        assert self.heard() == [["hello", 1]]
        self.say("welcome", 1)
        if client_id:
            assert [message[0] for message in self.heard()] == ["register"]
            self.say("results", [[0, 0, client_id]])
        return self.heard()


@pytest.fixture
def world():
    return World()


@pytest.fixture
def writing(world):
    """Writes x and y are in flight on node a."""
    world.call(Write, "x")
    world.call(Write, "y")
    assert world.welcome(b"id") == [["write", b"id", 1, [[1, "x"], [2, "y"]]]]
    return world


def test_calls_of_one_turn_share_a_frame_and_reads_need_no_registration(world):
    world.call(Read, "p")
    world.call(Read, "q", consistency="stale")
    world.call(Read, "r")
    assert world.welcome() == [
        ["read", "current", [[1, "p"], [3, "r"]]],
        ["read", "stale", [[2, "q"]]],
    ]
    world.say("results", [[3, 0, "R"], [1, 2, "bad"], [2, 0, "Q"]])
    assert world.outcomes == {"p": InvalidRequest, "q": "Q", "r": "R"}
    world.run(1)
    assert not world.timers


def test_unanswered_writes_go_to_the_next_node_under_the_same_numbers(writing):
    writing.say("results", [[2, 0, "Y"]])
    writing.call(Write, "z")
    writing.core.lost("reset")
    assert writing.welcome() == [["write", b"id", 1, [[1, "x"], [3, "z"]]]]
    assert writing.dialled == ["a", "b"]


def test_a_silent_node_is_left_and_one_that_says_alive_is_not(writing):
    for _ in range(20):
        writing.run(0.1)
        writing.say("alive")
    assert writing.dialled == ["a"]
    writing.run(0.25)
    assert writing.dialled == ["a", "b"]


def test_our_own_pause_is_not_the_nodes_silence(writing):
    writing.time += 3
    writing.run()
    assert writing.dialled == ["a"]


def test_only_a_write_that_may_have_been_proposed_has_an_unknown_outcome(writing):
    writing.call(Write, "lost")
    writing.call(Read, "read")
    writing.call(Admin, "remove")
    writing.heard()
    writing.say("refused", [1], False, "cut off", [])
    writing.call(Write, "unsent")
    assert writing.heard() == []
    writing.say("refused", [2], True, "cut off", [])
    writing.run(5.1)
    assert writing.outcomes == {
        "x": Unavailable,
        "y": OutcomeUnknown,
        "lost": OutcomeUnknown,
        "read": Unavailable,
        "remove": OutcomeUnknown,
        "unsent": Unavailable,
    }


def test_a_forgotten_client_resends_only_what_is_not_in_doubt(writing):
    writing.core.lost("reset")
    writing.call(Write, "z")
    writing.welcome()
    writing.say("results", [[number, 11, "unknown"] for number in (1, 2, 3)])
    assert writing.outcomes == {"x": OutcomeUnknown, "y": OutcomeUnknown}
    assert writing.welcome(b"new") == [["write", b"new", 3, [[3, "z"]]]]


def test_a_write_that_was_given_up_no_longer_holds_back_the_lowest_number(writing):
    writing.say("results", [[2, 0, "Y"]])
    for _ in range(51):
        writing.run(0.1)
        writing.say("alive")
    writing.call(Write, "z")
    assert writing.heard() == [["write", b"id", 3, [[3, "z"]]]]
    writing.say("results", [[1, 0, "late"]])
    assert writing.outcomes == {"x": OutcomeUnknown, "y": "Y"}


def test_writes_in_flight_are_bounded(writing):
    for index in range(limits.MAX_CONNECTION_REQUESTS):
        writing.call(Write, index)
    assert sum(len(each[3]) for each in writing.heard()) == limits.MAX_CONNECTION_REQUESTS - 2
    writing.say("results", [[1, 0, "X"]])
    assert [len(each[3]) for each in writing.heard()] == [1]


def test_a_witness_names_other_nodes():
    world = World("w:1")
    world.call(Read, "p")
    world.welcome()
    world.say("refused", [1], False, "a witness", ["full:1"])
    assert world.welcome() == [["read", "current", [[1, "p"]]]]
    assert world.dialled == ["w", "full"]


def test_dead_nodes_are_redialled_with_a_back_off(world):
    world.call(Write, "x")
    while not world.outcomes:
        world.run(0.001)
        world.core.lost("connection refused")
    assert world.outcomes == {"x": Unavailable}
    assert world.dialled[:4] == ["a", "b", "c", "a"] and len(world.dialled) < 200


def test_a_refused_certificate_fails_at_once(world):
    world.call(Read, "p")
    world.run()
    world.say("error", 9, "no role")
    assert world.outcomes == {"p": Forbidden}


def test_close_ends_every_call(writing):
    writing.call(Write, "z")
    writing.core.close()
    writing.run(1)
    assert writing.outcomes == {"x": OutcomeUnknown, "y": OutcomeUnknown, "z": Unavailable}
    assert writing.dialled == ["a"] and not writing.timers
    with pytest.raises(Unavailable, match="closed"):
        writing.call(Read, "p")


@pytest.mark.parametrize("body", [object(), 2**64, "\ud800", bytes(10 * 2**20)], ids=type)
def test_what_cannot_be_sent_is_refused_at_once(world, body):
    with pytest.raises(InvalidRequest):
        world.call(Write, body)


def test_only_a_caller_that_makes_one_call_at_a_time_skips_the_end_of_the_turn(world):
    def sent_at_once(*names):
        for name in names:
            world.call(Read, name)
        at_once = bool(world.reader.unread)
        for _, _, requests in world.heard():
            world.say("results", [[number, 0, None] for number, _ in requests])
        assert set(names) <= set(world.outcomes)
        return at_once

    world.call(Read, "first")
    world.welcome()
    world.say("results", [[1, 0, None]])
    turns = ["a", "b", "cde", "fgh", "i", "j"]
    assert [sent_at_once(*names) for names in turns] == [False, True, True, False, False, True]
