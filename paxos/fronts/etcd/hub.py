"""What all the calls at a node's etcd port share, whichever transport brought them."""

from collections.abc import Callable
from typing import Any, Protocol

from twisted.logger import Logger

from paxos import limits
from paxos.fronts.etcd.calls import Api, CallError, Code, Method
from paxos.fronts.scheduler import Scheduler
from paxos.group.ticker import Ticker
from paxos.host import Clock
from paxos.machine.failures import FATAL, failure

log = Logger()


class Cancellable(Protocol):
    def cancel(self, code: Code, text: str) -> None:
        """End the call, and tell both its client and its service."""


class Writer(Protocol):
    def write_out(self) -> None: ...


class Upload(Protocol):
    def try_to_proceed(self) -> None: ...


class Hub:
    def __init__(self, clock: Clock, absence: Callable[[], str], buffer_bytes: int) -> None:
        """`absence` says why there are no services yet."""
        self.clock, self._absence = clock, absence
        self.scheduler = Scheduler(clock, Ticker(clock), 0, buffer_bytes)  # until `attach`
        self.methods: dict[bytes, Method] = {}  # by gRPC path
        self.json_methods: dict[str, Method] = {}
        self.calls = 0
        self._api: Api | None = None
        self._writers: list[Writer] = []
        # Large requests wait their turn for memory before they are read.
        self.upload_room_bytes = min(limits.MAX_NODE_REQUEST_BYTES, buffer_bytes // 2)
        self.waiting_uploads: dict[Upload, None] = {}
        self._uploads_due = False

    def attach(self, api: Api, scheduler: Scheduler) -> None:
        self._api, self.scheduler = api, scheduler
        for method in api.methods:
            self.methods[method.path.encode()] = method
            self.json_methods |= dict.fromkeys(method.json_paths, method)

    def unknown(self, path: str) -> CallError:
        if self._api is None:
            return CallError(Code.UNAVAILABLE, self._absence())
        return CallError(Code.UNIMPLEMENTED, self._api.unimplemented(path[:200]))

    def flush(self) -> None:
        if self._api is not None:
            try:
                self._api.flush()
            except FATAL as error:
                self._stop_node(error)

    def run(self, call: Cancellable, step: Callable[..., object], *arguments: Any) -> None:
        """Run a service's code on behalf of a call."""
        try:
            step(*arguments)
        except Exception as error:
            self.failed(call, error)

    def failed(self, call: Cancellable, error: Exception) -> None:
        if isinstance(error, CallError):
            call.cancel(error.code, error.text)
            return
        call.cancel(Code.INTERNAL, "the node failed to answer; its log has the cause")
        if isinstance(error, FATAL):
            self._stop_node(error)
        else:
            log.failure("An etcd call failed")

    def _stop_node(self, error: Exception) -> None:
        """Raised from a timer, it stops the node. From a socket it would end only a connection."""
        self.clock.call_later(0, lambda: failure(error))

    def write_soon(self, writer: Writer) -> None:
        """At the end of the turn, so that all of a socket's answers go in one write."""
        if not self._writers:
            self.clock.call_later(0, self._write)
        self._writers.append(writer)

    def _write(self) -> None:
        writers, self._writers = self._writers, []
        for writer in writers:
            writer.write_out()

    def free_upload(self, size: int) -> None:
        self.upload_room_bytes += size
        if self.waiting_uploads and not self._uploads_due:
            self._uploads_due = True
            self.clock.call_later(0, self._admit_uploads)

    def _admit_uploads(self) -> None:
        self._uploads_due = False
        for upload in list(self.waiting_uploads):
            if self.upload_room_bytes <= 0:
                break
            upload.try_to_proceed()


def too_many_calls() -> CallError:
    return CallError(Code.RESOURCE_EXHAUSTED, "etcdserver: too many requests")
