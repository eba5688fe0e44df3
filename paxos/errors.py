"""Every way in which a call can fail, and how each travels on the wire."""

from typing import Any, ClassVar


class PaxosError(Exception):
    """A message, and perhaps some facts, which are also attributes: `error.revision`."""

    code: ClassVar[int] = 1

    def __init__(self, message: str = "", **facts: Any) -> None:
        super().__init__(message)
        self.facts = facts
        self.__dict__.update(facts)

    @property
    def detail(self) -> Any:
        """What stands in place of the result, beside `code`."""
        return [str(self), self.facts] if self.facts else str(self)


class InvalidRequest(PaxosError):
    """The request is malformed or past a limit. It changed nothing."""

    code = 2


class NotFound(PaxosError):
    """There is no such document, log or session."""

    code = 3


class Conflict(PaxosError):
    """A condition did not hold, or two edits overlap. Nothing was changed."""

    code = 4
    key: str | None = None
    revision: int | None = None
    # The sides of a merge that failed.
    base: Any = None
    ours: Any = None
    theirs: Any = None


class Compacted(PaxosError):
    """The revision or position asked for is no longer kept."""

    code = 5
    oldest: int | None = None


class Unavailable(PaxosError):
    """The cluster could not be used in time. The call was certainly not applied."""

    code = 6


class NoSpace(Unavailable):
    """A member's disk is full, and the write would add data. It was certainly not applied."""


class OutcomeUnknown(PaxosError):
    """No answer came in time. The write may have been applied, or may yet be, at most once."""

    code = 7


class CommandFailed(PaxosError):
    """A state machine raised an exception."""

    code = 8


class Forbidden(PaxosError):
    """The client's certificate does not allow this request."""

    code = 9


class LockLost(Conflict):
    """A lock or session has ended, so whatever depended on it was refused."""

    code = 10


class UnknownClient(PaxosError):
    """The cluster has no record under this client id and number. Clients handle it unaided."""

    code = 11


class StartError(Exception):
    """The node cannot run as it was started. The message is one line, with the cure."""


def needs_tls(address: str) -> StartError:
    return StartError(
        f"{address} is not a loopback address, so it needs TLS: "
        "make certificates with `paxos certs`, and pass --tls-dir"
    )


def in_the_future(revision: int, latest: int, **facts: Any) -> InvalidRequest:
    return InvalidRequest(f"revision {revision} is in the future; the latest is {latest}", **facts)


def no_space(reason: str) -> OutcomeUnknown:
    """A node cannot tell whether an earlier try was applied. The client can, in `from_wire`."""
    return OutcomeUnknown(f"{reason}; an earlier try, if any, may be applied", no_space=reason)


_BY_CODE = {
    kind.code: kind
    for kind in (
        InvalidRequest,
        NotFound,
        Conflict,
        Compacted,
        Unavailable,
        OutcomeUnknown,
        CommandFailed,
        Forbidden,
        LockLost,
        UnknownClient,
    )
}


def from_wire(code: int, detail: Any, only_try: bool = False) -> PaxosError:
    """The error whose `code` and `detail` these are. `only_try` if no other can be applied."""
    message, facts = (detail, {}) if isinstance(detail, str) else detail
    if only_try and code == OutcomeUnknown.code and "no_space" in facts:
        return NoSpace(facts["no_space"])
    return _BY_CODE.get(code, PaxosError)(message, **facts)
