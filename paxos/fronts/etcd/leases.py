"""The Lease service. A lease is a session, confined to the prefix of whoever granted it."""

from contextlib import suppress
from functools import partial
from math import ceil
from random import Random
from typing import Any

from paxos import limits
from paxos.errors import Conflict, Forbidden, NotFound
from paxos.fronts.etcd import errors
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import Call, CallError
from paxos.fronts.etcd.encoding import field, lease_of, session_of
from paxos.fronts.etcd.ranges import Reading
from paxos.fronts.etcd.store import Store
from paxos.fronts.etcd.streams import Stream
from paxos.fronts.etcd.tasks import Done, Steps, drained
from paxos.fronts.permissions import check_writer

_LEAST_TTL_S = 2  # As in etcd, a shorter one is lengthened, and the reply says so.
# A replica knows the cluster's time only as of its last slot, so this brings that up to date.
_NOTHING: list[Any] = ["txn", [], [], []]


def _find(store: Store, call: Call, lease: int) -> tuple[int, int, str] | None:
    """A lease's TTL, whole seconds left and prefix, if it exists."""
    try:
        ttl_s, left_s, prefix, *_ = store.query(["session", session_of(lease)])
    except NotFound:
        return None
    if not prefix.startswith(call.permit.prefix):
        raise Forbidden
    return ceil(ttl_s), max(int(left_s), 0), prefix


class Leases:
    def __init__(self, store: Store, random: Random) -> None:
        self._store, self._random = store, random

    def grant(self, call: Call, request: pb.LeaseGrantRequest) -> Steps[bytes]:
        if request.TTL > limits.MAX_GRANT_TTL_S:
            raise CallError(*errors.TTL_TOO_LARGE)
        ttl_s = max(request.TTL, _LEAST_TTL_S)
        # Far above any revision, since those are the ids of other sessions.
        lease = request.ID or self._random.randrange(1 << 62, 1 << 63)
        try:
            command = ["grant", session_of(lease), ttl_s, call.permit.prefix]
            yield from self._store.write(call, command)
        except Conflict:
            raise CallError(*errors.LEASE_EXISTS) from None
        return self._header() + pb.LeaseGrantResponse(ID=lease, TTL=ttl_s).SerializeToString()

    def revoke(self, call: Call, request: pb.LeaseRevokeRequest) -> Steps[bytes]:
        store = self._store
        check_writer(call.permit)
        yield from store.cleared()
        if found := _find(store, call, request.ID):
            with suppress(NotFound):
                command = ["close_session", session_of(request.ID), found[2], True]
                yield from store.write(call, command)
                return self._header()
        raise CallError(*errors.LEASE_NOT_FOUND)

    def time_to_live(self, call: Call, request: pb.LeaseTimeToLiveRequest) -> Steps[list[bytes]]:
        store, lease, keys = self._store, request.ID, []
        yield partial(store.writer.write, _NOTHING)
        with Reading(store, call) as reading:
            start = "" if request.keys else None
            if request.keys:
                yield from store.scans.take(call)
            while (found := _find(store, call, lease)) and start is not None:
                *_, page, start = store.query(["session", session_of(lease), found[2], start])
                keys += reading.kept([field(5, key.encode()) for key in page])
                yield None
        if not found:
            return [
                self._header(),
                pb.LeaseTimeToLiveResponse(ID=lease, TTL=-1).SerializeToString(),
            ]
        reply = pb.LeaseTimeToLiveResponse(ID=lease, TTL=found[1], grantedTTL=found[0])
        return [self._header(), reply.SerializeToString(), *keys]

    def list_all(self, call: Call, request: pb.LeaseLeasesRequest) -> Steps[bytes]:
        store, leases = self._store, []
        yield from store.cleared()
        with Reading(store, call) as reading:
            yield from store.scans.take(call)
            after = 0
            while after is not None:
                ids, after = store.query(["sessions", call.permit.prefix, after])
                page = pb.LeaseLeasesResponse(leases=[{"ID": lease_of(each)} for each in ids])
                leases += reading.kept([page.SerializeToString()])
                yield None
        return b"".join((self._header(), *leases))

    def _header(self) -> bytes:
        return self._store.header(self._store.revision)


class KeepAliveStream(Stream):
    """One stream may carry thousands of leases, so the renewals that it has ready share a slot."""

    def serve(self) -> Steps[None]:
        store, call = self.store, self.call
        check_writer(call.permit)
        while self.requests or not self.ended:
            if not self.requests:
                yield self.sleep
                continue
            yield from drained(call)
            leases = [request.ID for request in self.take()]
            yield from store.cleared(count=0)
            found = {lease: each for lease in leases if (each := _find(store, call, lease))}
            if found:
                yield partial(self._renew, found)
            header = store.header(store.revision)
            for lease in leases:
                ttl_s = found[lease][0] if lease in found else 0
                reply = pb.LeaseKeepAliveResponse(ID=lease, TTL=ttl_s)
                call.send(header + reply.SerializeToString())
        call.finish()

    def _renew(self, found: dict[int, tuple[int, int, str]], done: Done) -> None:
        """Takes out of `found` those that have ended meanwhile."""
        waiting, failures = set(found), []

        def renewed(lease: int, error: Exception | None, _: object) -> None:
            if isinstance(error, NotFound):
                del found[lease]
            elif error:
                failures.append(error)
            waiting.remove(lease)
            if not waiting:
                done(failures[0] if failures else None, None)

        for lease, (_, _, prefix) in list(found.items()):
            self.store.writer.write(["renew", session_of(lease), prefix], partial(renewed, lease))
