import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paxos import CommandFailed, InvalidRequest, PaxosError, limits
from paxos.documents import checks
from paxos.documents.store import DocumentStore
from paxos.documents.verbs import CLIENT_COMMANDS, QUERIES
from paxos.machine.base import NotYet

NIL = b"\xc0"
PADDING = ["x" * 100] * 2000  # Enough to be decoded in chunks.


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("save", "a command is a list"),
        (["expire"], "a command is a list"),
        (["save", "k"], "takes 2 to 3 arguments"),
        (["save", "", NIL], "1 to 1024"),
        (["save", "é" * 513, NIL], "not 1026"),
        (["save", b"k", NIL], "must be text"),
        (["save", "k", "text"], "sent as bytes"),
        (["save", "k", msgpack.packb(bytes(limits.MAX_VALUE_BYTES + 1))], "at most"),
        (["save", "k", NIL, {"if_revision": True}], "whole number"),
        (["save", "k", NIL, {"if_revison": 1}], "options are"),
        (["save", "k", NIL, {"labels": {"a b": "c"}}], "cannot hold"),
        (["save", "k", NIL, {"labels": {"a": 1}}], "are text"),
        (["save", "k", NIL, {"labels": {str(n): "" for n in range(33)}}], "at most 32"),
        (["save", "k", NIL, {"labels": {str(n): "é" * 128 for n in range(8)}}], "2,048 bytes"),
        (["transact", {}, [["delete", "k"], ["save", "k", NIL]]], "only once"),
        (["transact", {}, [["delete", str(n)] for n in range(1001)]], "to 1000"),
        (["open_session", float("nan")], "ttl must be"),
        (["append", "log", []], "1 to 1000"),
        (["save", "k", NIL, {"ttl": 0}], "ttl must be"),
        (["save", "k", NIL, {"ttl": True}], "ttl must be"),
        (["increment", "k", 1.0], "whole number"),
        (["increment", "k", 1 << 63], "whole number"),
        (["delete_range", "", {"start": "b", "end": "a"}], "reversed"),
        (["retain", None, None, -1], "an age must be"),
        (["acquire", "gpus", 1, NIL, 0], "the permits"),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else "",
)
def test_a_bad_command_is_refused_with_its_cause(command, cause):
    with pytest.raises(InvalidRequest, match=cause):
        DocumentStore().check(command)


@pytest.mark.parametrize("head", [b"", b"\x92" + msgpack.packb(PADDING)], ids=["small", "large"])
@pytest.mark.parametrize(
    "tail",
    [
        b"",
        b"\xc1",
        NIL + NIL,
        b"\xa1\xff",  # Not UTF-8.
        msgpack.packb({(1, 2): 3}),
        b"\x81\x80\xc0",  # A map as a key.
        b"\xd5\xff\0\0",  # A timestamp of the wrong size.
        b"\x91" * 1100 + NIL,
        b"\xdd\0\x40\0\0" * 100,  # Arrays that claim millions of items.
    ],
    ids=lambda tail: tail[:6].hex(),
)
def test_a_value_that_would_not_read_back_is_refused(head, tail):
    with pytest.raises(InvalidRequest, match="read back"):
        checks.check_value(head + tail)


@pytest.mark.parametrize("value", [{1: None, b"k": [1.5, {}]}, PADDING, [bytes(200_000), {2: 3}]])
def test_good_values_come_back_equal(db, value):
    db.save("key", value)
    assert db.read("key").value == value


def test_a_value_may_be_as_large_as_the_limit(db):
    db.save("key", bytes(limits.MAX_VALUE_BYTES))
    assert len(db.read("key").value) == limits.MAX_VALUE_BYTES
    with pytest.raises(InvalidRequest, match="at most"):
        db.save("key", bytes(limits.MAX_VALUE_BYTES + 1))


ATOMS = [None, True, -1, 0, 1, 2, (1 << 63) - 1, 1 << 63, 0.5, "", "k", "k" * 500, "a=b", NIL]
OPTIONS = ["if_revision", "labels", "session", "fence", "k"]
OPTIONS += ["start", "at", "selector", "limit", "exact", "wait", "seen"]
ARGUMENTS = st.recursive(
    st.sampled_from([*ATOMS, ["k", 1], [NIL], [["save", "k", NIL]], [["delete", "k"]], {}]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(OPTIONS), inner, max_size=2)
    ),
    max_leaves=3,
)


def test_whatever_passes_the_checks_can_be_applied_or_answered(store):
    passed = set()

    def attempt(request):
        is_command = request[0] in CLIENT_COMMANDS
        try:
            (store.machine.check if is_command else store.machine.check_query)(request)
        except InvalidRequest:
            return
        passed.add(request[0])
        store.machine.reach(request)
        (store.machine.touches if is_command else store.machine.scope)(request)
        try:
            (store.execute if is_command else store.query)(*request)
        except (PaxosError, NotYet) as error:
            assert not isinstance(error, CommandFailed), request

    verbs = [*CLIENT_COMMANDS, *QUERIES]

    @settings(max_examples=400, derandomize=True, deadline=None, database=None)
    @given(ARGUMENTS, ARGUMENTS)
    def run(one, other):
        for verb in verbs:
            starts = [], ["k"], ["k", NIL], ["k", 1], [1], [{}], [{}, []], ["k", [NIL]], [[]]
            for start in starts:
                for rest in ([], [one], [one, other]):
                    attempt([verb, *start, *rest])

    run()
    assert passed == set(verbs)
