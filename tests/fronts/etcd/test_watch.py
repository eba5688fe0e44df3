"""The Watch service, on simulated nodes."""

import pytest

from paxos import limits
from support.etcd_client import EtcdError, prefixed
from support.etcd_sim import SimulatedEtcd, fill, formed

ALL = {"key": b"\0", "range_end": b"\0"}


@pytest.fixture
def etcd():
    return SimulatedEtcd(formed(), "b")  # A follower.


def test_progress_comes_at_once_on_a_quiet_store_and_never_before_an_event(etcd):
    revision = fill(etcd, 2500)
    watch = etcd.watch(**prefixed(b"quiet/"), start_revision=revision + 1)
    watch.send(progress_request={})
    reply = watch.receive(timeout=0.01)
    assert (reply.watch_id, reply.header.revision) == (-1, revision)
    watch.send(create_request={**ALL, "start_revision": 1})
    watch.send(progress_request={})
    assert watch.receive().created and len(watch.events(2500)) == 2500
    reply = watch.receive(timeout=0.01)
    assert (reply.watch_id, reply.header.revision) == (-1, revision)


def test_a_watcher_that_starts_later_is_told_of_no_earlier_progress(etcd):
    revision = fill(etcd, 1)
    watch = etcd.watch(**ALL, start_revision=revision + 3, progress_notify=True)
    watch.send(progress_request={})
    etcd.cluster.run(3 * limits.ETCD_PROGRESS_S)
    fill(etcd, 3)
    assert [event.kv.mod_revision for event in watch.receive().events] == [revision + 3]


def test_progress_notify_reaches_only_quiet_watchers_that_asked(etcd):
    watch = etcd.watch(key=b"quiet")
    watch.send(create_request={"key": b"quiet", "progress_notify": True})
    asked = watch.receive().watch_id
    revision = fill(etcd, 3)
    reply = watch.receive()
    assert (reply.watch_id, reply.header.revision) == (asked, revision) and not watch.inbox


def test_compaction_is_exact(etcd):
    fill(etcd, 3)
    cut = etcd.DeleteRange(key=b"k/0001").header.revision
    fill(etcd, 1)
    etcd.Compact(revision=cut)
    for _ in range(2):  # Before the history is dropped, and after.
        assert etcd.Range(**ALL, revision=cut).count == 2
        with pytest.raises(EtcdError, match="has been compacted"):
            etcd.Range(**ALL, revision=cut - 1)
        assert etcd.watch(**ALL, start_revision=cut).events(2)[0].kv.mod_revision == cut
        reply = etcd.watch(key=b"quiet", start_revision=cut - 1).receive()
        assert (reply.canceled, reply.compact_revision) == (True, cut)
        etcd.cluster.run(5)


def test_a_compacted_watch_is_told_a_revision_that_works(etcd):
    etcd.Compact(revision=fill(etcd, 3))
    etcd.cluster.finish(etcd.cluster.client().set_retention(versions=0))
    revision = fill(etcd, 3)
    etcd.cluster.run(5)
    assert etcd.watch(**ALL, start_revision=1).receive().compact_revision == revision + 1


def test_a_watcher_that_is_held_back_loses_nothing_or_is_told(etcd):
    patient, late = etcd.watch(**ALL), etcd.watch(**ALL)
    patient.far.backlogged = late.far.backlogged = True
    fill(etcd, 50)
    revision = fill(etcd, 50)
    assert not patient.inbox
    patient.drain()
    assert len(patient.events(100)) == 100
    etcd.Compact(revision=fill(etcd, 1))
    etcd.cluster.run(5)
    late.drain()
    assert late.receive().compact_revision == revision + 1


def test_one_revision_is_one_reply_or_a_run_of_fragments(etcd, monkeypatch):
    fill(etcd, 100, value=bytes(100))
    monkeypatch.setattr(limits, "PAGE_ITEMS", 7)
    monkeypatch.setattr(limits, "MAX_ETCD_WRITE_BYTES", 2000)
    whole, split = (etcd.watch(**ALL, prev_kv=True, fragment=each) for each in (False, True))
    assert etcd.DeleteRange(**ALL).deleted == 100
    events = list(whole.receive().events)
    assert [len(event.prev_kv.value) for event in events] == [100] * 100
    replies = [split.receive()]
    while replies[-1].fragment:
        replies.append(split.receive())
    assert len(replies) > 5 and [event for each in replies for event in each.events] == events


def test_watchers_are_limited_freed_and_not_asked_about_other_keys(etcd, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ETCD_WATCHERS", 2)
    watches = [etcd.watch(key=b"one"), etcd.watch(**prefixed(b"some/"))]
    assert "limit of 2" in etcd.watch(key=b"k").created.cancel_reason
    etcd.cluster.run(0.01)
    polls = list(etcd.group._polls._polls)
    fill(etcd, 10)
    assert len(polls) == 2 and list(etcd.group._polls._polls) == polls
    watches[0].close()
    watches[1].send(cancel_request={"watch_id": 0})
    assert watches[1].receive().canceled and not etcd.group.counts()["watchers"]
    assert not any(etcd.watch(key=b"k").created.canceled for _ in range(2))
