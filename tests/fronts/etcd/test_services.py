"""The services on simulated nodes. test_differential.py has the meaning of each option."""

import json

import msgpack
import pytest

from paxos import limits
from paxos.consensus.messages import Accepted, PreVote, Released
from paxos.fronts.etcd import ranges, transactions
from paxos.tls import Permit
from support.etcd_client import HAS_LEADER, EtcdError, prefixed, put
from support.etcd_sim import SimulatedEtcd, fill, formed

ALL = {"key": b"\0", "range_end": b"\0"}
DENIED = "PERMISSION_DENIED: etcdserver: permission denied"


@pytest.fixture
def etcd():
    return SimulatedEtcd(formed(), "b")  # A follower.


@pytest.fixture
def cluster(etcd):
    return etcd.cluster


def keys(reply):
    return [kv.key for kv in reply.kvs]


# Documents


def test_both_interfaces_see_the_same_documents_and_revisions(cluster, etcd):
    db = cluster.client()
    assert etcd.Range(key=b"k").header.revision == 1  # 0 would mean "the latest".
    for given, stored in (b"caf\xc3\xa9", "café"), (b"\xff", b"\xff"), (b"", ""):
        revision = etcd.Put(key=b"k", value=given).header.revision
        assert cluster.finish(db.read("k"))[1:3] == (stored, revision)
    watch = etcd.watch(key=b"k")
    for value in {"n": [1, None]}, list(range(9000)), 7:
        revision = cluster.finish(db.save("k", value))
        [kv], [event] = etcd.Range(key=b"k").kvs, watch.events(1)
        assert (json.loads(kv.value), kv.mod_revision, event.kv) == (value, revision, kv)


@pytest.mark.parametrize(
    "stored",
    [msgpack.packb(["x" * 2000]), b"\x91" * 1000 + b"\1", b"\x81\x90\1", b"\x92\1"],
    ids=["large", "deep", "a list as a key", "cut short"],
)
def test_a_structure_that_json_cannot_show_comes_as_it_is_stored(etcd, monkeypatch, stored):
    monkeypatch.setattr(limits, "MAX_ETCD_STRUCTURE_BYTES", 2000)
    watch = etcd.watch(**ALL)
    etcd.on_node(etcd.services._store.writer.write, ["save", "odd", stored], lambda *_: None)
    [event] = watch.events(1)
    assert event.kv.value == stored and list(etcd.Range(**ALL).kvs) == [event.kv]


def test_compares_that_fail_give_way_to_other_calls(etcd, monkeypatch):
    etcd.Put(key=b"k", value=b"v")
    order, holds = [], transactions.holds

    def slowly(*arguments):
        etcd.cluster.scheduler.now += 0.002
        order.append(arguments[-1])
        return holds(*arguments)

    monkeypatch.setattr(transactions, "holds", slowly)
    for value in b"a", b"b":
        fails = {"request_txn": {"compare": [{"key": b"k", "target": "VALUE", "value": value}]}}
        call = etcd.begin("Txn", success=[fails] * 20)
    assert call.receive().succeeded and len(order) == 40 and order != sorted(order)


@pytest.mark.parametrize(
    ("key", "complaint"), [(b"\xff", "must be UTF-8"), (b"k" * 1025, "1 to 1024 UTF-8 bytes")]
)
def test_a_key_that_cannot_be_stored_is_refused_clearly(etcd, key, complaint):
    for name in "Put", "Range", "DeleteRange":
        with pytest.raises(EtcdError, match=f"INVALID_ARGUMENT: .*{complaint}"):
            etcd.call(name, key=key)
    assert complaint in etcd.watch(key=key).created.cancel_reason
    etcd.Put(key=b"k" * 1024)
    assert etcd.Range(key=b"k" * 2000, range_end=b"\xff" * 2000).count == 0
    assert etcd.Range(key=b"k" * 1024, range_end=b"k" * 2000).count == 1


def test_requests_and_replies_past_a_limit_are_refused(etcd, monkeypatch):
    large = bytes(limits.MAX_ETCD_WRITE_BYTES)
    for fields in {}, {"prev_kv": True}:
        with pytest.raises(EtcdError, match="etcdserver: request is too large"):
            etcd.Put(key=b"k", value=large, **fields)
    deep = {}
    for _ in range(limits.MAX_TXN_DEPTH):
        deep = {"success": [{"request_txn": deep}]}
    for request in deep, {"failure": [{"request_range": ALL}] * (limits.MAX_TXN_ITEMS + 1)}:
        with pytest.raises(EtcdError, match="too many operations"):
            etcd.Txn(**request)
    fill(etcd, 30, value=bytes(100))
    monkeypatch.setattr(limits, "MAX_ETCD_REPLY_BYTES", 1000)
    for sort in "KEY", "MOD":
        with pytest.raises(EtcdError, match="RESOURCE_EXHAUSTED"):
            etcd.Range(**ALL, sort_target=sort)
        assert etcd.Range(**ALL, sort_target=sort, limit=5).count == 30
    with pytest.raises(EtcdError, match="applied at revision"):
        etcd.DeleteRange(**ALL, prev_kv=True)
    assert etcd.Range(**ALL).count == 0


def test_replies_of_many_megabytes_arrive_whole(etcd):
    value, watch = b"\xff" * 1_000_000, etcd.watch(**ALL, prev_kv=True)
    fill(etcd, 3, value=value)
    nested = etcd.Txn(success=[{"request_txn": {"success": [{"request_range": ALL}]}}])
    lists = [
        etcd.Range(**ALL).kvs,
        nested.responses[0].response_txn.responses[0].response_range.kvs,
    ]
    lists.append(etcd.DeleteRange(**ALL, prev_kv=True).prev_kvs)
    lists.append([event.prev_kv for event in watch.events(6)[3:]])
    assert all([kv.value == value for kv in kvs] == [True] * 3 for kvs in lists)


@pytest.mark.parametrize("sort", ["KEY", "CREATE"])
def test_a_long_range_lets_writes_pass_and_keeps_to_one_revision(cluster, etcd, monkeypatch, sort):
    revision = fill(etcd, 300)
    monkeypatch.setattr(ranges, "STEP_ITEMS", 2)
    life, key_value = etcd.host.life, ranges.key_value

    def slowly(*arguments):
        cluster.scheduler.now += 0.0005
        return key_value(*arguments)

    monkeypatch.setattr(ranges, "key_value", slowly)
    scan = etcd.begin("Range", **ALL, sort_target=sort)
    began = life.now()
    etcd.DeleteRange(key=b"k/0299")
    assert not scan.inbox and life.now() - began < 0.1
    reply = scan.receive()
    assert (len(reply.kvs), reply.header.revision) == (300, revision)


@pytest.mark.parametrize("in_txn", [False, True])
def test_a_long_range_outlives_a_compaction(cluster, etcd, monkeypatch, in_txn):
    fill(etcd, 300)
    monkeypatch.setattr(ranges, "STEP_ITEMS", 2)
    key_value = ranges.key_value

    def slowly(*arguments):
        cluster.scheduler.now += 0.001
        return key_value(*arguments)

    monkeypatch.setattr(ranges, "key_value", slowly)
    txn = {"success": [{"request_range": ALL}]}
    scan = etcd.begin("Txn", **txn) if in_txn else etcd.begin("Range", **ALL)
    etcd.Put(key=b"k/0298")
    revision = etcd.Put(key=b"k/0299").header.revision
    etcd.Compact(revision=revision)
    reply = scan.receive()
    reply = reply.responses[0].response_range if in_txn else reply
    assert (len(reply.kvs), reply.header.revision) == (300, revision)


def test_no_reply_is_built_for_a_client_that_is_behind(cluster, etcd):
    fill(etcd, 1)
    requests = [ALL, {"key": b"k/0000"}] * limits.MAX_ETCD_SCANS
    calls = [etcd.begin("Range", backlogged=True, **request) for request in requests]
    assert etcd.Range(**ALL).count == etcd.Range(key=b"k/0000", limit=1).count == 1
    assert not any(call.inbox for call in calls)
    for call in calls:
        call.drain()
        assert call.receive().count == 1


def test_reads_stay_out_of_the_log_and_a_turns_writes_share_a_slot(etcd):
    fill(etcd, 1)
    executor = etcd.host.replica.executor
    slot = executor.applied
    compare = {"key": b"k/0000", "target": "VALUE", "value": b"v"}
    assert etcd.Txn(compare=[compare], success=[{"request_range": ALL}]).succeeded
    assert etcd.Range(**ALL).count == 1 and executor.applied == slot
    fill(etcd, 200)
    assert executor.applied == slot + 1


# Faults


def test_a_header_is_never_behind_a_write_that_another_node_acknowledged(cluster, etcd):
    leader = SimulatedEtcd(cluster, "a")
    fill(leader, 1)
    cluster.mail.drop(Released, to="b")
    revision = leader.Put(key=b"other").header.revision
    assert etcd.Range(key=b"k", serializable=True).header.revision < revision
    assert etcd.Range(key=b"k").header.revision == revision


def test_a_write_in_flight_at_an_election_is_applied_once(cluster, etcd):
    fill(etcd, 1)
    cluster.mail.drop(Accepted, to="a")
    calls = [etcd.begin("Put", key=b"k"), etcd.begin("Txn", success=[put(b"k"), put(b"j")])]
    cluster.wait(lambda: etcd.host.paxos.acceptor.votes)
    cluster["a"].kill()
    assert len({call.receive().header.revision for call in calls}) == 2
    cluster.run(3)
    assert etcd.Range(key=b"k").kvs[0].version == 2


def test_the_node_registers_again_once_its_record_has_gone(etcd, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_KEPT_RESULTS", 2)
        fill(etcd, 3)
        etcd.cluster.run(0.5)
    fill(etcd, 3)
    assert [kv.version for kv in etcd.Range(**ALL).kvs] == [2, 2, 2]


def test_a_node_that_is_cut_off_fails_its_calls_and_ends_its_watches(cluster, etcd):
    fill(etcd, 1)
    plain, needy = etcd.watch(**ALL), etcd.watch(HAS_LEADER, **ALL)
    cluster.isolate("b")
    with pytest.raises(EtcdError, match="UNAVAILABLE: etcdserver: request timed out"):
        etcd.Put(key=b"k")
    with pytest.raises(EtcdError, match="UNAVAILABLE: paxos: try another node"):
        plain.receive()
    with pytest.raises(EtcdError, match="UNAVAILABLE: etcdserver: no leader"):
        needy.receive()
    for name in "Range", "Put":
        with pytest.raises(EtcdError, match="try another node"):
            etcd.call(name, key=b"k")
    assert etcd.Range(**ALL, serializable=True).count == 1
    assert etcd.Status().errors and not etcd.group.counts()["watchers"]
    cluster.heal()
    cluster.run(3)
    assert etcd.Put(HAS_LEADER, key=b"k")


def test_a_deletion_that_is_applied_but_not_yet_counted_is_not_called_refused(cluster, etcd):
    revision = fill(etcd, 400)
    call = etcd.begin("DeleteRange", **ALL)
    cluster.wait(lambda: etcd.group.machine.revision > revision)
    cluster.isolate("b")
    with pytest.raises(EtcdError, match=f"UNKNOWN: paxos: applied at revision {revision + 1}"):
        call.receive()


def test_hasleader_fails_calls_and_streams_while_a_majority_has_no_leader(cluster, etcd):
    fill(etcd, 1)
    streams = [etcd.watch(HAS_LEADER, **ALL), etcd.stream("LeaseKeepAlive", HAS_LEADER)]
    cluster.mail.drop(PreVote)
    cluster["a"].kill()
    for stream in streams:
        with pytest.raises(EtcdError, match="no leader"):
            stream.receive()
    with pytest.raises(EtcdError, match="no leader"):
        etcd.Range(HAS_LEADER, key=b"k", serializable=True)


# Leases


def test_a_lease_counts_down_is_renewed_and_takes_its_keys_at_one_revision(cluster, etcd):
    granted = etcd.LeaseGrant(TTL=10)
    assert etcd.LeaseGrant(TTL=0).TTL == 2
    etcd.Txn(success=[put(b"k%d" % n, lease=granted.ID) for n in range(50)])
    watch = etcd.watch(**ALL)
    cluster.run(6.5)
    assert etcd.LeaseTimeToLive(ID=granted.ID).TTL == 3
    renewals = etcd.stream("LeaseKeepAlive")
    for lease in granted.ID, 5, 0, granted.ID:
        renewals.send(ID=lease)
    renewals.end()
    assert [renewals.receive().TTL for _ in range(4)] == [10, 0, 0, 10]
    assert renewals.receive() is None
    cluster.run(9.5)
    assert len(etcd.LeaseTimeToLive(ID=granted.ID, keys=True).keys) == 50
    assert len(watch.receive(timeout=1).events) == 50
    assert etcd.LeaseTimeToLive(ID=granted.ID).TTL == -1


# Permissions


def inside_else(operation):
    return {"success": [put(b"a/k")], "failure": [{"request_txn": {"failure": [operation]}}]}


def test_a_prefix_holds_on_every_range_and_branch(etcd):
    confined = etcd.as_role(Permit("writer", "a/"))
    for span in prefixed(b"a/"), {"key": b"a/x", "range_end": b"a0"}, {"key": b"a/k"}:
        assert confined.Txn(**inside_else({"request_delete_range": span})).succeeded
        assert not confined.watch(**span).created.canceled
    outside = [ALL, {"key": b"a"}, {"key": b"a/", "range_end": b"\0"}, prefixed(b"a")]
    outside += [{"key": b"a/", "range_end": b"a0\0"}, {"key": b"a.", "range_end": b"a/z"}]
    for span in outside:
        calls = [("Range", span), ("DeleteRange", span), ("Txn", {"compare": [span]})]
        calls += [("Txn", inside_else({f"request_{v}": span})) for v in ("range", "delete_range")]
        for name, request in calls:
            with pytest.raises(EtcdError, match=DENIED):
                confined.call(name, **request)
        assert "permission denied" in confined.watch(**span).created.cancel_reason
    others = {"Put": {"key": b"b"}, "Txn": inside_else(put(b"b")), "Compact": {"revision": 1}}
    for name, request in (*others.items(), ("Hash", {}), ("HashKV", {})):
        with pytest.raises(EtcdError, match=DENIED):
            confined.call(name, **request)
    assert [(kv.key, kv.version) for kv in etcd.Range(**ALL).kvs] == [(b"a/k", 3)]


def assert_no_renewal(etcd, lease):
    renewals = etcd.stream("LeaseKeepAlive")
    renewals.send(ID=lease)
    with pytest.raises(EtcdError, match=DENIED):
        renewals.receive()


def test_a_reader_changes_nothing(etcd):
    reader, lease = etcd.as_role(Permit("reader")), etcd.LeaseGrant(TTL=60).ID
    assert reader.Txn(success=[{"request_range": ALL}]).succeeded
    assert reader.LeaseTimeToLive(ID=lease).grantedTTL == 60
    for name, request in [
        ("Put", {"key": b"k"}),
        ("Put", {"key": b"k", "lease": lease}),
        ("DeleteRange", ALL),
        ("Txn", {"failure": [put(b"k")]}),
        ("LeaseGrant", {}),
        ("LeaseRevoke", {"ID": lease}),
        ("Compact", {"revision": 1}),
    ]:
        with pytest.raises(EtcdError, match=DENIED):
            reader.call(name, **request)
    assert_no_renewal(reader, lease)


def test_a_lease_belongs_to_the_prefix_that_granted_it(etcd):
    own, other = (etcd.as_role(Permit("writer", prefix)) for prefix in ("a/", "b/"))
    lease, wide = own.LeaseGrant(TTL=60).ID, etcd.LeaseGrant(TTL=60).ID
    own.Put(key=b"a/k", lease=lease)
    for foreign in lease, wide:
        for name in "LeaseRevoke", "LeaseTimeToLive":
            with pytest.raises(EtcdError, match=DENIED):
                other.call(name, ID=foreign)
        with pytest.raises(EtcdError, match=DENIED):
            other.Put(key=b"b/k", lease=foreign)
        assert_no_renewal(other, foreign)
    with pytest.raises(EtcdError, match=DENIED):  # Or `own` could delete it, by revoking.
        etcd.Put(key=b"b/k", lease=lease)
    assert [len(each.LeaseLeases().leases) for each in (other, own, etcd)] == [0, 1, 2]
    etcd.LeaseRevoke(ID=lease)
    assert etcd.Range(**ALL).count == 0


# The cluster


def test_members_status_and_hashes_are_the_clusters_own(cluster, etcd):
    first, other = fill(etcd, 5), SimulatedEtcd(cluster, "c")
    members = {member.name: member for member in etcd.MemberList(linearizable=True).members}
    status = etcd.Status()
    assert (status.leader, status.header.member_id) == (members["a"].ID, members["b"].ID)
    assert status.raftTerm == status.header.raft_term > 0 and not status.errors
    assert list(members["c"].clientURLs) == [f"http://{cluster['c'].identity}"]
    before = etcd.Hash().hash
    etcd.Put(key=b"k/0001", value=b"w")
    assert other.HashKV(revision=first).hash == before != other.Hash().hash == etcd.HashKV().hash


def test_alarms_follow_the_disks_and_cannot_be_set(cluster, etcd):
    assert not etcd.Alarm().alarms and not etcd.Alarm(action="DEACTIVATE", alarm="NOSPACE").alarms
    with pytest.raises(EtcdError, match="UNIMPLEMENTED"):
        etcd.Alarm(action="ACTIVATE", alarm="NOSPACE")
    fill(etcd, 1)
    etcd.host.folder.disk.free = 0
    cluster.wait(lambda: etcd.group.space_gate)
    [alarm] = etcd.Alarm().alarms
    assert alarm.memberID == etcd.Status().header.member_id
    with pytest.raises(EtcdError, match="UNIMPLEMENTED"):
        etcd.Alarm(action="DEACTIVATE", alarm="NOSPACE", memberID=alarm.memberID)
    with pytest.raises(EtcdError, match=r"RESOURCE_EXHAUSTED: .* database space exceeded"):
        etcd.Put(key=b"k")
    assert etcd.DeleteRange(**ALL).deleted == 1


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/etcdserverpb.Maintenance/Snapshot", "paxos backup"),
        ("/v3/cluster/member/remove", "paxos member remove"),
        ("/etcdserverpb.Auth/Authenticate", "paxos certs"),
        ("/what", "docs/etcd.md"),
    ],
)
def test_other_calls_name_our_way(etcd, path, advice):
    assert advice in etcd.services.unimplemented(path)
