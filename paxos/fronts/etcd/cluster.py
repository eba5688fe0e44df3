"""The calls of the Cluster and Maintenance services that only look."""

import zlib
from collections.abc import Callable

from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import API_VERSION, Call, CallError, Code
from paxos.fronts.etcd.ranges import View
from paxos.fronts.etcd.spans import span_of
from paxos.fronts.etcd.store import Store
from paxos.fronts.etcd.tasks import Steps
from paxos.machine.encoding import packer

_pack = packer()


class Cluster:
    def __init__(self, store: Store, url_of: Callable[[str], str]) -> None:
        self._store, self._status, self._url_of = store, store.group.status, url_of

    def member_list(self, call: Call, request: pb.MemberListRequest) -> Steps[bytes]:
        if request.linearizable:
            yield from self._store.cleared()
        members = [
            pb.Member(
                ID=int(each["id"], 16),
                name=each["name"],
                peerURLs=[f"paxos://{each['address']}"],
                clientURLs=filter(None, [self._url_of(each["id"])]),
                isLearner=not each["voting"],
            )
            for each in self._status()["members"]
        ]
        return self._header() + pb.MemberListResponse(members=members).SerializeToString()

    def status(self, call: Call, request: pb.StatusRequest) -> None:
        group, status = self._store.group, self._status()
        applied = group.counts()["applied_slot"]
        reply = pb.StatusResponse(
            version=API_VERSION,
            raftIndex=applied,
            raftAppliedIndex=applied,
            raftTerm=status["ballot"],
            errors=filter(None, [group.health(), status["warning"]]),
        )
        for each in status["members"]:
            if each["name"] == status["leader"]:
                reply.leader = int(each["id"], 16)
            if each["name"] == status["node"]:
                reply.isLearner = not each["voting"]
                reply.dbSize = each["disk"]["file_bytes"]
                reply.dbSizeInUse = each["disk"]["used_bytes"]
        call.reply(self._header() + reply.SerializeToString())

    def alarm(self, call: Call, request: pb.AlarmRequest) -> None:
        alarms = [
            pb.AlarmMember(memberID=int(each["id"], 16), alarm=pb.NOSPACE)
            for each in self._status()["members"]
            if each["disk"] and each["disk"]["room"] == "full" and request.alarm != pb.CORRUPT
        ]
        if request.action == request.DEACTIVATE:  # Clearing one that is not raised does nothing.
            alarms = [each for each in alarms if each.memberID == request.memberID]
        if request.action != request.GET and (alarms or request.action != request.DEACTIVATE):
            text = "paxos: an alarm cannot be set or cleared; NOSPACE lasts while a disk is full"
            raise CallError(Code.UNIMPLEMENTED, text)
        call.reply(self._header() + pb.AlarmResponse(alarms=alarms).SerializeToString())

    def hash(self, call: Call, request: pb.HashRequest) -> Steps[bytes]:
        header, digest = yield from self._digest(call, 0)
        return header + pb.HashResponse(hash=digest).SerializeToString()

    def hash_kv(self, call: Call, request: pb.HashKVRequest) -> Steps[bytes]:
        header, digest = yield from self._digest(call, request.revision)
        reply = pb.HashKVResponse(hash=digest, compact_revision=self._store.cut or -1)
        return header + reply.SerializeToString()

    def _digest(self, call: Call, at: int) -> Steps[tuple[bytes, int]]:
        """Of the documents at one revision, so it is the same on every sound replica."""
        store, digest = self._store, 0
        everything = span_of(b"\0", b"\0", call.permit)
        revision = yield from store.cleared()
        if at > 0:
            store.require_kept(at)
        for page in View(store, at if at > 0 else revision).pages(everything):
            for entry in page:
                digest = zlib.crc32(_pack(entry), digest)
            yield None
        return store.header(revision), digest

    def _header(self) -> bytes:
        """A node that serves no data still says how the cluster is."""
        store = self._store
        return store.header(0 if store.group.refusal() else store.revision)
