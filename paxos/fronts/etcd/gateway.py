"""etcd's calls as JSON over HTTP/1.1, and its `/version` and `/health`."""

# mypy: allow-untyped-calls

import json
import re
from collections import deque
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from twisted.internet.defer import Deferred

from paxos import limits
from paxos.errors import InvalidRequest
from paxos.fronts.etcd import transcoding
from paxos.fronts.etcd.calls import API_VERSION, Call, CallError, Code, Method, parts_of
from paxos.fronts.etcd.hub import Hub, too_many_calls
from paxos.fronts.web.channel import JSON, HungUp, Refusal, Request
from paxos.fronts.web.origins import Origin
from paxos.host import Worker
from paxos.tls import Permit, TLSError, permit_of

T = TypeVar("T")

# Converting more than this could hold up a heartbeat, so it is done on a thread.
QUICK_ITEMS, QUICK_BYTES = 200, 4 * limits.KIB

_OLD_PREFIX = re.compile(r"^/v3(alpha|beta)/")
_STATUS = {
    Code.CANCELED: 408,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 412,
    Code.ABORTED: 409,
    Code.OUT_OF_RANGE: 400,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}
_REFUSAL_CODES = {
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    413: Code.RESOURCE_EXHAUSTED,
    503: Code.UNAVAILABLE,
}


class Gateway:
    def __init__(
        self, hub: Hub, worker: Worker, origin: Origin, trouble: Callable[[], str | None]
    ) -> None:
        """`trouble` says why the node is not healthy."""
        self._hub, self._worker, self._origin, self._trouble = hub, worker, origin, trouble

    async def answer(self, request: Request) -> None:
        request.set_headers({"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"})
        try:
            await self._route(request)
        except CallError as error:
            await _reply_error(request, error.code, error.text)
        except Refusal as refusal:
            code = _REFUSAL_CODES.get(refusal.status, Code.UNIMPLEMENTED)
            await _reply_error(request, code, str(refusal), refusal.status)
        except InvalidRequest as error:
            await _reply_error(request, Code.INVALID_ARGUMENT, str(error))
        except TLSError as error:
            await _reply_error(request, Code.PERMISSION_DENIED, str(error))

    async def _route(self, request: Request) -> None:
        path = _OLD_PREFIX.sub("/v3/", request.decoded_path())
        permit = permit_of(request.connection.transport)
        self._origin.refuse_others(request)
        refusal = request.refusal
        if len(request.body) > limits.MAX_ETCD_JSON_BYTES or (refusal and refusal.status == 413):
            raise Refusal(413, f"a request's JSON is at most {limits.MAX_ETCD_JSON_BYTES:,} bytes")
        if refusal:
            raise refusal
        if path == "/version":
            request.require_method("GET", "HEAD")
            series = API_VERSION.rpartition(".")[0]
            await request.reply(_compact({"etcdserver": API_VERSION, "etcdcluster": f"{series}.0"}))
        elif path == "/health":
            request.require_method("GET", "HEAD")
            trouble = self._trouble()
            health = {"health": "false" if trouble else "true", "reason": trouble or ""}
            await request.reply(_compact(health), JSON, 503 if trouble else 200)
        elif not path.startswith("/v3/"):
            raise Refusal(404, "this port has only /v3/..., /version and /health")
        elif method := self._hub.json_methods.get(path):
            request.require_method("POST")
            await self._call(request, method, permit)
        else:
            raise self._hub.unknown(path)

    async def _call(self, request: Request, method: Method, permit: Permit) -> None:
        hub, body = self._hub, bytes(request.body)
        if (items := transcoding.count_items(body)) > (most := limits.MAX_ETCD_JSON_ITEMS):
            raise Refusal(413, f"a request's JSON has at most {most:,} items")
        decode = partial(transcoding.decode, method.request, body)
        messages = await self._convert(decode, items <= QUICK_ITEMS)
        if len(messages) > 1 and not method.streams:
            raise CallError(Code.INVALID_ARGUMENT, "this call takes only one request")
        if hub.calls >= limits.MAX_ETCD_CALLS:
            raise too_many_calls()
        if not request.connection.open:
            raise HungUp
        call = JsonCall(hub, permit, request.header("Grpc-Metadata-Hasleader") == "true")
        request.notifyFinish().addErrback(lambda _: call.cancel())
        try:
            if method.streams:
                call.begin_stream(method, messages)
            else:
                call.run(method.start, call, messages[0] if messages else method.request())
            while (payload := await call.next_answer()) is not None:
                await self._send(request, method, payload)
        finally:
            call.cancel()
        if not request.connection.open:
            raise HungUp
        if call.error and not method.streams:
            raise call.error
        if call.error:
            _end_stream(request, call.error.code, call.error.text)

    async def _send(self, request: Request, method: Method, payload: bytes) -> None:
        def encode() -> bytes:
            return transcoding.encode(method.response.FromString(payload)).encode()

        if len(payload) > (most := limits.MAX_ETCD_JSON_REPLY_BYTES):
            reason = f"paxos: an answer of over {most:,} bytes needs gRPC; or ask for less"
            raise CallError(Code.RESOURCE_EXHAUSTED, reason)
        request.hold(3 * len(payload))  # Converting it makes copies.
        text = await self._convert(encode, len(payload) <= QUICK_BYTES)
        if method.streams:
            request.hold(len(text))
            await request.connection.room()
            _write_chunk(request, b'{"result":%b}\n' % text)
            await request.connection.room()
            request.hold(0)
        else:
            await request.reply(text)

    async def _convert(self, job: Callable[[], T], is_quick: bool) -> T:
        if is_quick:
            await _Turn(self._hub).wait()
            return _timed(self._hub, job)

        def attempt() -> tuple[Any, Exception | None]:
            try:
                return job(), None
            except Exception as error:  # It would stop the worker, and the node.
                return None, error

        done: Deferred[tuple[T, Exception | None]] = Deferred()
        self._worker.run(attempt, done.callback)
        result, error = await done
        if error:
            raise error
        return result


class JsonCall(Call):
    """Its answers wait here for the coroutine that writes them."""

    def __init__(self, hub: Hub, permit: Permit, needs_leader: bool) -> None:
        self._hub, self.permit, self.needs_leader = hub, permit, needs_leader
        self.error: CallError | None = None
        self._steps: deque[Callable[[], object]] = deque()  # which deliver a stream's messages
        self._answers: deque[bytes] = deque()
        self._answer_bytes = 0
        self._paused = self._blocked = False
        self._waiter: Deferred[None] | None = None
        hub.calls += 1

    def begin_stream(self, method: Method, messages: list[Any]) -> None:
        self._steps.extend(partial(lambda each: self.on_message(each), each) for each in messages)
        self._steps.append(lambda: self.on_last_message())
        self.run(method.start, self, None)

    def run(self, step: Callable[..., object], *arguments: Any) -> None:
        _timed(self._hub, partial(self._hub.run, self, step, *arguments))
        _timed(self._hub, self._hub.flush)

    async def next_answer(self) -> bytes | None:
        """None once the call is over."""
        while not self._answers:
            await _Turn(self._hub).wait()
            if self._answers:
                break
            if self.closed:
                return None
            if self._blocked:
                self._blocked = False
                self.run(self.on_drained)
            elif self._steps and not self._paused:
                self.run(self._steps.popleft())
            else:
                self._waiter = Deferred()
                await self._waiter
        self._answer_bytes -= len(self._answers[0])
        return self._answers.popleft()

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None:
            self._hub.clock.call_later(0, partial(waiter.callback, None))

    @property
    def backlogged(self) -> bool:
        full = self._answer_bytes > limits.MAX_CONNECTION_BACKLOG_BYTES
        self._blocked |= full
        return full

    def reply(self, message: Any) -> None:
        self.send(message)
        self.finish()

    def send(self, message: Any) -> None:
        if not self.closed:
            self._answers.append(b"".join(parts_of(message)))
            self._answer_bytes += len(self._answers[-1])
            self._wake()

    def finish(self, code: Code = Code.OK, text: str = "") -> None:
        if not self.closed:
            self.closed = True
            self._hub.calls -= 1
            self.error = CallError(code, text) if code else None
            self._wake()

    def cancel(self, code: Code = Code.CANCELED, text: str = "") -> None:
        if not self.closed:
            self.finish(code, text)
            self._hub.run(self, self.on_closed)

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._wake()


class _Turn:
    """Waits until the node has time left for its clients."""

    def __init__(self, hub: Hub) -> None:
        self._scheduler = hub.scheduler
        self._come: Deferred[None] = Deferred()

    async def wait(self) -> None:
        if self._scheduler.slice_left_s <= 0:
            self._scheduler.schedule(self)
            await self._come

    def work(self) -> None:
        self._come.callback(None)


def _timed(hub: Hub, job: Callable[[], T]) -> T:
    began = hub.clock.now()
    try:
        return job()
    finally:
        hub.scheduler.spend(hub.clock.now() - began)


def _compact(value: object) -> bytes:
    """With no spaces, since scripts look for such text as `"health":"true"`."""
    return json.dumps(value, separators=(",", ":")).encode()


def _write_chunk(request: Request, message: bytes) -> None:
    """Clients take each chunk for one message."""
    request.set_headers({"Content-Type": JSON})
    request.write(message)


def _end_stream(request: Request, code: Code, text: str) -> None:
    status = HTTPStatus(_STATUS.get(code, 500))
    if not request.startedWriting:
        request.setResponseCode(status.value)
    error = {"grpc_code": code, "http_code": status, "message": text, "http_status": status.phrase}
    _write_chunk(request, _compact({"error": error}) + b"\n")


async def _reply_error(request: Request, code: Code, text: str, status: int = 0) -> None:
    if request.startedWriting:
        _end_stream(request, code, text)
    else:
        error = {"error": text, "code": code, "message": text}
        await request.reply(_compact(error), JSON, status or _STATUS.get(code, 500))
