"""The tables of verbs, and the store's short cuts past them."""

import pytest

from paxos import InvalidRequest
from paxos.documents.checks import check_request
from paxos.documents.store import DocumentStore
from paxos.documents.verbs import CLIENT_COMMANDS, COMMANDS, QUERIES, Command, Query
from paxos.formats.versions import NEWEST

NIL = b"\xc0"


def test_no_name_is_both_a_command_and_a_query():
    assert not COMMANDS.keys() & QUERIES.keys()


@pytest.mark.parametrize("verb", [*COMMANDS, *QUERIES])
def test_every_verb_is_in_a_version_that_this_release_supports(verb):
    assert 1 <= DocumentStore().version_needed([verb]) <= NEWEST


@pytest.mark.parametrize("request_", [["frob"], [], [1], [["save"]], "save", None, {0: "save"}])
def test_a_request_with_no_known_verb_has_no_version(request_):
    with pytest.raises(KeyError):
        DocumentStore().version_needed(request_)


def test_an_unknown_command_may_touch_any_key():
    assert DocumentStore().touches(["frob", "k"]) is None


@pytest.mark.parametrize("verb", ["expire", "tidy"])
def test_a_client_may_not_send_the_leaders_verbs(verb):
    assert verb in COMMANDS and verb not in CLIENT_COMMANDS
    with pytest.raises(InvalidRequest, match="a command is a list"):
        DocumentStore().check([verb])


@pytest.mark.parametrize(("kind", "keys"), [(Command, "touches"), (Query, "scope")])
def test_a_verb_must_state_its_keys_its_reach_and_its_version(kind, keys):
    stated = {keys: print, "reach": print, "since": 1}
    kind(print, [], **stated)
    for left_out in stated:
        with pytest.raises(TypeError, match=left_out):
            kind(print, [], **{name: each for name, each in stated.items() if name != left_out})


def test_the_short_cuts_agree_with_the_tables():
    store, save, read = DocumentStore(), COMMANDS["save"], QUERIES["read"]
    check_request(["save", "k", NIL], {"save": save.shape}, "command")
    for arguments in ["k", NIL], ["k", NIL, {"session": 1, "fence": ["lock", 1]}]:
        assert list(store.touches(["save", *arguments])) == save.touches(*arguments)
        assert store.weight(["save", *arguments]) == save.weight(*arguments)
    assert store.scope(["read", "k"]) == read.scope("k")
