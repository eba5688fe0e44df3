"""etcd's transactions. Only their compares and writes go through the log.

The command says what it decided. This node then reads the rest of the reply from the history, so
the other replicas do no work for it, and no client's record has to hold it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from paxos import limits
from paxos.documents.txn import holds
from paxos.errors import InvalidRequest, NotFound, PaxosError
from paxos.fronts.etcd import errors
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import Call, CallError, Code
from paxos.fronts.etcd.encoding import inner_header, nested, session_of, stored
from paxos.fronts.etcd.ranges import Reading, View, checked_span
from paxos.fronts.etcd.spans import Span, key_of, span_of
from paxos.fronts.etcd.store import Store
from paxos.fronts.etcd.tasks import Steps

# By the numbers of Compare's enums.
_RELATIONS = dict(enumerate(("=", ">", "<", "!=")))
_FIELDS = dict(enumerate(("version", "created", "revision", "value", "session")))
_OPERANDS = ("version", "create_revision", "mod_revision", "value", "lease")
# The fields of a ResponseOp.
RANGE, PUT, DELETE, TXN = 1, 2, 3, 4
RESPONSES = 3  # The field of a TxnResponse.
SUCCEEDED = pb.TxnResponse(succeeded=True).SerializeToString()


class Transaction:
    """One request, from its checks to its reply."""

    def __init__(self, store: Store, call: Call) -> None:
        self._store, self._call, self._permit = store, call, call.permit
        self._reading = Reading(store, call)
        self._items = 0
        self._writes = False
        self._serializable: set[bool] = set()
        self._outcomes: Iterator[Any] = iter(())
        self._view = View(store, 0)
        self._changed = False  # Whether the steps answered so far changed anything.

    def run(self, request: pb.TxnRequest, alone: bool = False) -> Steps[list[bytes]]:
        """If `alone`, the reply is that of the request's only operation."""
        store = self._store
        command = self._command(request)
        with self._reading:
            if self._writes:
                if request.ByteSize() > limits.MAX_ETCD_WRITE_BYTES:
                    raise CallError(*errors.TOO_LARGE)
                try:
                    revision, wrote, outcomes = yield from store.write(self._call, command)
                except NotFound:
                    if alone and (lease := request.success[0].request_put.lease):
                        store.query(["session", session_of(lease)])  # A Put reports this first.
                    raise
                self._view.at = revision - wrote
            else:
                revision = self._view.at = yield from store.cleared(self._serializable == {True})
                outcomes = yield from self._decide(request)
            self._outcomes = iter(outcomes)
            try:
                if alone:
                    next(self._outcomes)
                    _, parts = yield from self._answer(request.success[0])
                else:
                    parts = yield from self._answer_all(request)
            except (PaxosError, CallError) as error:
                if revision == self._view.at:  # Nothing was written.
                    raise
                text = f"paxos: applied at revision {revision}, but with no reply: {error}"
                raise CallError(Code.UNKNOWN, text) from None
        return [store.header(revision), *parts]

    # The command

    def _command(self, request: pb.TxnRequest, depth: int = 1) -> list[Any]:
        self._items += len(request.compare) + len(request.success) + len(request.failure)
        if self._items > limits.MAX_TXN_ITEMS or depth > limits.MAX_TXN_DEPTH:
            raise CallError(*errors.TOO_MANY_OPERATIONS)
        compares = [[self._span(each).target, *_condition(each)] for each in request.compare]
        success, failure = self._steps(request.success, depth), self._steps(request.failure, depth)
        return ["txn", compares, success, failure]

    def _steps(self, operations: Iterable[pb.RequestOp], depth: int) -> list[Any]:
        steps = []
        for operation in operations:
            match operation.WhichOneof("request"):
                case "request_put":
                    self._writes = True
                    steps.append(self._save(operation.request_put))
                case "request_delete_range":
                    self._writes = True
                    steps.append(["delete", self._span(operation.request_delete_range).target])
                case "request_range":
                    request = operation.request_range
                    checked_span(self._call, request)
                    self._serializable.add(request.serializable)
                    if request.revision > 0:
                        steps.append(["kept", request.revision])
                case "request_txn":
                    steps.append(self._command(operation.request_txn, depth + 1))
                case _:
                    raise CallError(*errors.KEY_NOT_FOUND)
        return steps

    def _save(self, request: pb.PutRequest) -> list[Any]:
        key = key_of(request.key, self._permit)
        if request.ignore_value and request.value:
            raise CallError(*errors.VALUE_PROVIDED)
        if request.ignore_lease and request.lease:
            raise CallError(*errors.LEASE_PROVIDED)
        verb = "update" if request.ignore_value or request.ignore_lease else "save"
        step: list[Any] = [verb, key, None if request.ignore_value else stored(request.value)]
        if request.ignore_lease:
            step.append({"keep_session": True})
        elif request.lease:
            session, prefix = session_of(request.lease), self._permit.prefix
            step.append({"session": [session, prefix] if prefix else session})
        return step

    def _span(self, request: pb.Compare | pb.DeleteRangeRequest) -> Span:
        return span_of(request.key, request.range_end, self._permit)

    # A transaction that cannot write is decided here, as the command would decide it.

    def _decide(self, request: pb.TxnRequest) -> Steps[list[bool]]:
        succeeded = True
        for compare in request.compare:
            if not (succeeded := (yield from self._holds(compare))):
                break
        outcomes = [succeeded]
        for operation in request.success if succeeded else request.failure:
            if operation.HasField("request_txn"):
                outcomes += yield from self._decide(operation.request_txn)
            elif (revision := operation.request_range.revision) > self._view.at:
                raise CallError(*errors.FUTURE_REVISION)
            elif revision > 0:
                self._store.require_kept(revision)
        return outcomes

    def _holds(self, compare: pb.Compare) -> Steps[bool]:
        condition, found = _condition(compare), False
        for page in self._view.pages(self._span(compare), keys_only=condition[0] != "value"):
            held = all(holds(entry[1:], *condition) for entry in page)
            yield None  # After a failure too, since each nested transaction may have one.
            if not held:
                return False
            found = found or bool(page)
        return found or holds(None, *condition)

    # The reply

    def _answer_all(self, request: pb.TxnRequest) -> Steps[list[bytes]]:
        succeeded = next(self._outcomes)
        parts = [SUCCEEDED] if succeeded else []
        for index, operation in enumerate(request.success if succeeded else request.failure):
            if index:
                yield None
            kind, answer = yield from self._answer(operation)
            header = inner_header(0 if kind == TXN else self._view.at + self._changed)
            parts += nested(RESPONSES, nested(kind, [header, *answer]))
        return parts

    def _answer(self, operation: pb.RequestOp) -> Steps[tuple[int, list[bytes]]]:
        view, reading = self._view, self._reading
        match operation.WhichOneof("request"):
            case "request_put":
                put = operation.request_put
                span = span_of(put.key, b"", self._permit)
                parts = (yield from reading.previous(2, span, view)) if put.prev_kv else []
                view.saved.append(span)
                self._changed = True
                return PUT, parts
            case "request_delete_range":
                delete = operation.request_delete_range
                span = self._span(delete)
                parts = (yield from reading.previous(3, span, view)) if delete.prev_kv else []
                count = next(self._outcomes)
                if type(count) is list:
                    count = yield from self._store.swept(span.prefix, *count)
                if count:
                    view.deleted.append(span)
                    self._changed = True
                return DELETE, [*parts, pb.DeleteRangeResponse(deleted=count).SerializeToString()]
            case "request_range":
                get = operation.request_range
                return RANGE, (yield from reading.range(get, checked_span(self._call, get), view))
        return TXN, (yield from self._answer_all(operation.request_txn))


def _condition(compare: pb.Compare) -> tuple[str, str, Any]:
    if compare.target not in _FIELDS or compare.result not in _RELATIONS:
        raise InvalidRequest("a compare has an unknown target or result")
    return (
        _FIELDS[compare.target],
        _RELATIONS[compare.result],
        getattr(compare, _OPERANDS[compare.target]),
    )
