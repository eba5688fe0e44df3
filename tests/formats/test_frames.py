import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paxos import errors, limits
from paxos.formats.address import parse_address
from paxos.formats.client import opening, parse_request, with_items
from paxos.formats.frames import FrameError, FrameReader, frame, pack, unpack

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
words = st.sampled_from(["read", "write", "register", "admin", "current", b"n" * 16, b"i" * 28, 1])
values = st.recursive(
    words | st.none() | st.booleans() | st.integers(-5, 2**64 - 1) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=10,
)


@seeded
@given(st.lists(st.binary(max_size=300)), st.integers(1, 700))
def test_frames_survive_any_cutting(payloads, step):
    stream, reader, found = b"".join(map(frame, payloads)), FrameReader(), []
    for start in range(0, len(stream), step):
        if (payload := reader.next(300, stream[start : start + step])) is not None:
            found.append(payload)
        found += iter(lambda: reader.next(300), None)
    assert found == payloads and not reader.unread


@pytest.mark.parametrize("arrived", [0, 301])
def test_an_oversized_frame_is_refused_at_its_length(arrived):
    with pytest.raises(FrameError, match="301 bytes is over the limit of 300"):
        FrameReader().next(300, (301).to_bytes(4) + bytes(arrived))


@seeded
@given(st.binary() | values.map(pack), st.sampled_from([1, 1500]))
def test_any_payload_is_parsed_or_refused(payload, times):
    with contextlib.suppress(FrameError):
        assert parse_request(payload * times)[0] in ("read", "write", "register", "admin")


@seeded
@given(st.lists(values), st.lists(values))
def test_packed_items_make_the_same_message(head, items):
    assert unpack(with_items(opening(*head), [pack(item) for item in items])) == [*head, items]


@pytest.mark.parametrize(
    "body", [[[]] * (limits.MAX_FRAME_ITEMS + 1), [[[]] * 1000] * 1000], ids=["flat", "nested"]
)
def test_a_small_frame_cannot_unpack_into_a_huge_one(body):
    with pytest.raises(FrameError):
        parse_request(pack(["read", "stale", [[1, body]]]))


def test_errors_come_back_with_their_kind_and_facts():
    for kind in (errors.PaxosError, errors.LockLost, *errors.PaxosError.__subclasses__()):
        if kind.__module__ == errors.__name__:
            sent = kind("why", key="k")
            error = errors.from_wire(*unpack(pack([sent.code, sent.detail])))
            assert (type(error), str(error), error.key) == (kind, "why", "k")


@pytest.mark.parametrize("text", ["127.0.0.1:1", "[::1]:7401", "db-1.example.org:65535"])
def test_addresses(text):
    assert str(parse_address(text)) == text


@pytest.mark.parametrize(
    "text", ["", "a", "a:", ":1", "a:0", "a:65536", "::1:80", "a b:1", "a..b:1"]
)
def test_bad_addresses(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        parse_address(text)
