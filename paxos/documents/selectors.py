"""Label selectors, as in Kubernetes: `env=prod,tier in (web,db),!canary`."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from paxos.errors import InvalidRequest
from paxos.limits import MAX_SELECTOR_LENGTH, MAX_SELECTOR_TERMS

_WORD = r"[^\s,()=!<>]"
_TERM = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<label>{_WORD}++)\s*+(?:
            (?P<sign>==|=|!=)\s*+(?P<value>{_WORD}*+)
          | (?P<word>in|notin)\s*+\((?P<values>[^()]*+)\)
        )?
    )\s*+(?P<end>,|\Z)""",
    re.VERBOSE,
)
_VALUE = re.compile(rf"{_WORD}*")

Label = tuple[str, str | None]  # A name with one value, or with any.
NO_LABEL: Label = ("", None)  # In an index, for whatever cannot be filed under a label.


class Requirement(NamedTuple):
    """The label has one of `values` (any value, if that is None); or, if `negated`, it has not.

    An index of labels can serve any requirement that is not negated.
    """

    label: str
    values: tuple[str, ...] | None
    negated: bool

    @property
    def labels(self) -> list[Label]:
        """Unless it is negated, a document meets it by having one of these."""
        return [(self.label, value) for value in self.values or (None,)]

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = self.label in labels and (self.values is None or labels[self.label] in self.values)
        return found != self.negated


class Selector(NamedTuple):
    """Matches when all its requirements do, so an empty one matches everything."""

    requirements: tuple[Requirement, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


def labels_in(labels: Mapping[str, str]) -> Iterator[Label]:
    for name, value in labels.items():
        yield name, value
        yield name, None


def parse(text: str) -> Selector:
    if not isinstance(text, str):
        raise InvalidRequest(f"a selector is text, not {type(text).__name__}")
    return _parse(text)


@lru_cache(256)  # A request's selector is needed several times.
def _parse(text: str) -> Selector:
    if len(text) > MAX_SELECTOR_LENGTH:
        raise InvalidRequest(f"a selector is at most {MAX_SELECTOR_LENGTH} characters")
    if text.count(",") >= MAX_SELECTOR_TERMS:
        raise InvalidRequest(f"a selector has at most {MAX_SELECTOR_TERMS} terms and values")
    requirements = []
    at, more = 0, bool(text.strip())
    while more:
        if not (term := _TERM.match(text, at)):
            raise InvalidRequest(
                f"bad selector at character {at + 1} ({text[at : at + 40]!r}): "
                "expected a=x, a!=x, a in (x,y), a notin (x,y), a or !a"
            )
        requirements.append(_requirement(term))
        at, more = term.end(), bool(term["end"])
    return Selector(tuple(requirements))


def _requirement(term: re.Match[str]) -> Requirement:
    if term["absent"]:
        return Requirement(term["absent"], None, negated=True)
    if term["sign"]:
        return Requirement(term["label"], (term["value"],), negated=term["sign"] == "!=")
    if not term["word"]:
        return Requirement(term["label"], None, negated=False)
    values = sorted({value.strip() for value in term["values"].split(",")})
    for value in values:
        if not _VALUE.fullmatch(value):
            raise InvalidRequest(f"bad selector: {value!r} is not a value; put commas between them")
    return Requirement(term["label"], tuple(values), negated=term["word"] == "notin")
