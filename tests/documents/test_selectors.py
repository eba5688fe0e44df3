import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paxos.documents.selectors import Requirement, parse
from paxos.errors import InvalidRequest
from paxos.limits import MAX_SELECTOR_LENGTH, MAX_SELECTOR_TERMS

LABELS = {"env": "prod", "example.org/tier": "web", "blank": "", "in": "notin"}


@pytest.mark.parametrize(
    "text",
    ["", " ", "env", "!gone", "env=prod", " env == prod ", "env!=dev", "gone!=x", "blank=",
     "env in (dev, prod)", "env in(prod)", "gone notin (x)", "blank in (x,)", "in in (notin)",
     "env=prod,example.org/tier in (web,db),!canary"],
)  # fmt: skip
def test_matches(text):
    assert parse(text).matches(LABELS)


@pytest.mark.parametrize(
    "text",
    ["gone", "!env", "env=pro", "env!=prod", "gone=", "env in ()", "env notin (prod)", "env,gone"],
)
def test_does_not_match(text):
    assert not parse(text).matches(LABELS)


@pytest.mark.parametrize(
    "text",
    [",", "a,", "=x", "a=b=c", "a b", "!a=b", "a in x", "a in (x", "a in (x y)", "ain(x)", "a>1",
     "!", None, "a" * (MAX_SELECTOR_LENGTH + 1), "a," * MAX_SELECTOR_TERMS + "a"],
    ids=lambda text: str(text)[:12],
)  # fmt: skip
def test_refused(text):
    with pytest.raises(InvalidRequest, match="selector"):
        parse(text)


def test_the_error_says_where():
    with pytest.raises(InvalidRequest, match=r"character 5 \('c d'\)"):
        parse("a=b,c d")


words = st.text("abin./-é", min_size=1, max_size=4)
values = st.sets(words, min_size=1, max_size=3).map(sorted).map(tuple)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.builds(Requirement, words, st.none() | values, st.booleans()), max_size=4))
def test_what_is_written_is_read_back(requirements):
    def write(label, values, negated):
        if values is None:
            return "!" * negated + label
        return f"{label} {'notin' if negated else 'in'} ({', '.join(values)})"

    assert list(parse(",".join(write(*each) for each in requirements)).requirements) == requirements


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text() | st.lists(st.sampled_from([*"a,()=! \n\0", "in", "notin"])).map("".join))
def test_any_text_is_parsed_or_refused(text):
    with contextlib.suppress(InvalidRequest):
        assert bool(parse(text).requirements) == bool(text.strip())
