"""The table of the calls that are served, and the advice for those that are not."""

from collections.abc import Callable
from inspect import isgeneratorfunction
from random import Random
from typing import Any

from paxos.errors import PaxosError
from paxos.fronts.etcd import rpc_pb2 as pb
from paxos.fronts.etcd.calls import Call, CallError, Method
from paxos.fronts.etcd.cluster import Cluster
from paxos.fronts.etcd.errors import NO_LEADER
from paxos.fronts.etcd.kv import Kv
from paxos.fronts.etcd.leases import KeepAliveStream, Leases
from paxos.fronts.etcd.store import Store
from paxos.fronts.etcd.streams import Streams
from paxos.fronts.etcd.watch import Watching, WatchStream
from paxos.fronts.scheduler import Scheduler
from paxos.group.group import Group
from paxos.host import Clock, Worker

Handler = Callable[[Call, Any], Any]  # It replies itself, or is a generator: see `tasks`.

# By a word in the path, in lower case and without its slashes and hyphens.
_ADVICE = {
    "auth": "give each client a certificate with a role and a prefix, from `paxos certs`",
    "memberadd": "start the new node with --join",
    "memberpromote": "a node that joins becomes a voter by itself",
    "memberremove": "use `paxos member remove`",
    "memberupdate": "remove the node, and join it again at its new address",
    "snapshot": "use `paxos backup`",
    "defragment": "a node rewrites its state file by itself",
    "moveleader": "use `paxos member transfer`",
    "transferleadership": "use `paxos member transfer`",
    "downgrade": "see docs/upgrading.md",
    "lock": "use your client's own locks, `etcdctl lock` or `paxos lock`",
    "election": "use your client's own elections, or `etcdctl elect`",
    "rangestream": "use Range, with a limit",
}


class Services:
    """The `Api` of one group."""

    def __init__(
        self,
        group: Group,
        clock: Clock,
        worker: Worker,
        random: Random,
        scheduler: Scheduler,
        url_of: Callable[[str], str],
    ) -> None:
        self._store = store = Store(group, worker, random, scheduler)
        self._kv = kv = Kv(store)
        self._streams = streams = Streams(store)
        leases, cluster, watching = Leases(store, random), Cluster(store, url_of), Watching()

        def watch(call: Call, _: None) -> None:
            streams.start(WatchStream(store, watching, call))

        def keep_alive(call: Call, _: None) -> None:
            streams.start(KeepAliveStream(store, call))

        method = self._method
        self.methods = [
            method("KV.Range", kv.range, "kv/range"),
            method("KV.Put", kv.put, "kv/put"),
            method("KV.DeleteRange", kv.delete_range, "kv/deleterange"),
            method("KV.Txn", kv.txn, "kv/txn"),
            method("KV.Compact", kv.compact, "kv/compaction"),
            method("Watch.Watch", watch, "watch"),
            method("Lease.LeaseGrant", leases.grant, "lease/grant"),
            method("Lease.LeaseRevoke", leases.revoke, "lease/revoke", "kv/lease/revoke"),
            method("Lease.LeaseKeepAlive", keep_alive, "lease/keepalive"),
            method(
                "Lease.LeaseTimeToLive",
                leases.time_to_live,
                "lease/timetolive",
                "kv/lease/timetolive",
            ),
            method("Lease.LeaseLeases", leases.list_all, "lease/leases", "kv/lease/leases"),
            method("Cluster.MemberList", cluster.member_list, "cluster/member/list"),
            method("Maintenance.Alarm", cluster.alarm, "maintenance/alarm"),
            method("Maintenance.Status", cluster.status, "maintenance/status"),
            method("Maintenance.Hash", cluster.hash, "maintenance/hash"),
            method("Maintenance.HashKV", cluster.hash_kv, "maintenance/hashkv"),
        ]

    def _method(self, name: str, handler: Handler, *json_paths: str) -> Method:
        store, stepwise = self._store, isgeneratorfunction(handler)

        def start(call: Call, request: Any) -> None:
            try:
                if call.needs_leader and store.leaderless():
                    call.finish(*NO_LEADER)
                elif stepwise:
                    store.tasks.start(call, handler(call, request))
                else:
                    handler(call, request)
            except (PaxosError, CallError) as error:
                store.fail(call, error)

        service, verb = name.split(".")
        described = pb.DESCRIPTOR.services_by_name[service].methods_by_name[verb]
        return Method(
            f"/{pb.DESCRIPTOR.package}.{service}/{verb}",
            getattr(pb, described.input_type.name),
            getattr(pb, described.output_type.name),
            tuple(f"/v3/{path}" for path in json_paths),
            start,
            described.client_streaming,
        )

    def flush(self) -> None:
        self._kv.flush()
        self._store.tasks.run()

    def unimplemented(self, path: str) -> str:
        words = path.lower().replace("/", "").replace("-", "")
        advice = next((text for word, text in _ADVICE.items() if word in words), "see docs/etcd.md")
        return f"paxos does not serve this call: {advice}"

    def stop(self) -> None:
        self._store.writer.closed = True
        self._streams.stop()
        self._store.tasks.stop()
