"""What passes between the transports, gRPC and JSON, and the services that answer them."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, Protocol

from attrs import frozen

from paxos.tls import Permit

# Below 3.5.13, Kubernetes stops asking for progress, and so for consistent lists from its cache.
API_VERSION = "3.5.13"


class Code(IntEnum):
    """The status codes of gRPC."""

    OK = 0
    CANCELED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class CallError(Exception):
    """Ends a call, if a method's `start` or a call's `on_message` raises it."""

    def __init__(self, code: Code, text: str) -> None:
        super().__init__(text)
        self.code, self.text = code, text


def _nothing(*_: object) -> None:
    pass


def parts_of(message: Any) -> list[bytes]:
    if isinstance(message, list):
        return message
    return [message if isinstance(message, bytes) else message.SerializeToString()]


class Call:
    """One call. A message to send is a protobuf message, its bytes, or a list of their parts.

    Nothing here calls back into a service, and everything does nothing once the call is closed.
    """

    permit: Permit
    needs_leader = False  # The client asks that the call fail while there is no leader.
    closed = False

    # A service replaces those that it needs. The first two are for streams.
    on_message: Callable[[Any], object] = staticmethod(_nothing)
    on_last_message: Callable[[], object] = staticmethod(_nothing)  # The client will send no more.
    on_drained: Callable[[], object] = staticmethod(_nothing)
    on_closed: Callable[[], object] = staticmethod(_nothing)  # Not after `reply` or `finish`.

    @property
    def backlogged(self) -> bool:
        """The client has yet to take much that was sent. If so, `on_drained` will be called."""
        return False

    def reply(self, message: Any) -> None:
        """Send the only answer, and finish."""
        raise NotImplementedError

    def send(self, message: Any) -> None:
        """Send one of a stream's answers."""
        raise NotImplementedError

    def finish(self, code: Code = Code.OK, text: str = "") -> None:
        raise NotImplementedError

    def pause(self) -> None:
        """Hold back a stream's further messages. They are also held while it is backlogged."""
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError


@frozen
class Method:
    path: str  # such as /etcdserverpb.KV/Range
    request: Any  # the classes of its messages
    response: Any
    json_paths: tuple[str, ...]  # such as /v3/kv/range
    # Takes the call and its request. For a stream, the request is None: see `Call.on_message`.
    start: Callable[[Call, Any], object]
    streams: bool = False


class Api(Protocol):
    """The services, as the transports see them."""

    @property
    def methods(self) -> Sequence[Method]: ...

    def flush(self) -> None:
        """One connection has handed over its calls for now, so those may go on as a batch."""

    def unimplemented(self, path: str) -> str:
        """What to tell a caller of any other path, gRPC's or JSON's."""

    def stop(self) -> None: ...
