"""The KV service.

Most calls are plain puts and reads of one key, so those have short paths of their own. Any other
write is a transaction.
"""

from functools import partial
from typing import Any

from paxos import limits
from paxos.documents.txn import content
from paxos.errors import InvalidRequest, PaxosError
from paxos.fronts.etcd import errors
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import Call, CallError
from paxos.fronts.etcd.encoding import field, inner_header, key_value, stored
from paxos.fronts.etcd.ranges import STEP_ITEMS, Reading, View, afresh, checked_span
from paxos.fronts.etcd.spans import key_of
from paxos.fronts.etcd.store import Store
from paxos.fronts.etcd.tasks import Steps
from paxos.fronts.etcd.transactions import PUT, RESPONSES, SUCCEEDED, Transaction
from paxos.fronts.permissions import check_writer

_COUNT_OF_ONE = pb.RangeResponse(count=1).SerializeToString()

_Get = tuple[Call, pb.RangeRequest, str]


class Kv:
    def __init__(self, store: Store) -> None:
        self._store, self._start, self._header = store, store.tasks.start, store.header
        self._gets: tuple[list[_Get], list[_Get]] = [], []  # Linearizable, and serializable.

    def range(self, call: Call, request: pb.RangeRequest) -> None:
        key, serializable = request.key, request.serializable
        # Asking for the size is far quicker than looking at each option. A key's field takes two
        # or three bytes more than the key, and any other field takes at least two.
        if request.ByteSize() - len(key) - 2 * serializable <= 3:
            self._gets[serializable].append((call, request, key_of(key, call.permit)))
        else:
            self._start(call, self._range(call, request))

    def flush(self) -> None:
        for serializable, gets in enumerate(self._gets):
            if gets:
                self._start(None, self._get_all(gets.copy(), bool(serializable)))
                gets.clear()

    def _get_all(self, gets: list[_Get], serializable: bool) -> Steps[None]:
        store = self._store
        try:
            yield from store.cleared(serializable, len(gets))
        except (PaxosError, CallError) as error:
            for call, _, _ in gets:
                store.fail(call, error)
            return
        while gets:
            keys = [key for _, _, key in gets[:STEP_ITEMS]]
            revision, documents = store.query(["read_many", keys])
            header = self._header(revision)
            for (call, request, key), document in zip(gets, documents, strict=False):
                if document is None:
                    call.reply(header)
                elif call.backlogged or (value := content(document[0])) is None:
                    self._start(call, self._range(call, request))
                else:
                    kv = field(2, key_value([key, *document], value))
                    call.reply(header + kv + _COUNT_OF_ONE)
            del gets[: len(documents)]
            if gets:
                yield None

    def _range(self, call: Call, request: pb.RangeRequest) -> Steps[list[bytes]]:
        return afresh(partial(self._read, call, request))

    def _read(self, call: Call, request: pb.RangeRequest) -> Steps[list[bytes]]:
        store, span = self._store, checked_span(call, request)
        yield from store.cleared(request.serializable)
        with Reading(store, call) as reading:
            yield from reading.make_room(span)  # First, or the revision could grow old meanwhile.
            revision = store.revision
            if request.revision > 0:
                store.require_kept(request.revision)
            parts = yield from reading.range(request, span, View(store, revision))
        return [self._header(revision), *parts]

    def put(self, call: Call, request: pb.PutRequest) -> None:
        if not self._save(call, request, in_txn=False):
            self._alone(call, pb.RequestOp(request_put=request))

    def delete_range(self, call: Call, request: pb.DeleteRangeRequest) -> None:
        self._alone(call, pb.RequestOp(request_delete_range=request))

    def txn(self, call: Call, request: pb.TxnRequest) -> None:
        if not request.compare and not request.failure and len(success := request.success) == 1:
            only = success[0]
            if only.HasField("request_put") and self._save(call, only.request_put, in_txn=True):
                return
        # One that wrote never fails as compacted, so it is not run again.
        self._start(call, afresh(lambda: Transaction(self._store, call).run(request)))

    def _alone(self, call: Call, operation: pb.RequestOp) -> None:
        request = pb.TxnRequest(success=[operation])
        self._start(call, Transaction(self._store, call).run(request, alone=True))

    def _save(self, call: Call, request: pb.PutRequest, in_txn: bool) -> bool:
        """Takes the put if it is a plain one."""
        if request.lease or request.prev_kv or request.ignore_value or request.ignore_lease:
            return False
        key, value = request.key, request.value
        if len(key) + len(value) > limits.MAX_ETCD_WRITE_BYTES:
            raise CallError(*errors.TOO_LARGE)
        check_writer(call.permit)
        command = ["save", key_of(key, call.permit), stored(value)]
        self._store.writer.write(command, partial(self._saved, call, in_txn))
        return True

    def _saved(self, call: Call, in_txn: bool, error: Exception | None, revision: Any) -> None:
        if error:
            self._store.fail(call, error)
        elif in_txn:
            response = field(RESPONSES, field(PUT, inner_header(revision)))
            call.reply(self._header(revision) + SUCCEEDED + response)
        else:
            call.reply(self._header(revision))

    def compact(self, call: Call, request: pb.CompactionRequest) -> Steps[bytes]:
        command = ["compact", max(request.revision, 0)]
        try:
            yield from self._store.write(call, command)
        except InvalidRequest:
            raise CallError(*errors.FUTURE_REVISION) from None
        return self._header(self._store.revision)
