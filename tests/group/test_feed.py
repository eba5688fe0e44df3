"""What a node gives an archiver, and what it keeps for one."""

import pytest

from paxos import InvalidRequest, Unavailable, limits
from paxos.consensus.messages import Accepted
from paxos.limits import MIB
from paxos.sim.cluster import TINY, Cluster


def ask(host, verb, *argument):
    outcomes = []
    host._node.group.admin(verb, list(argument), lambda *outcome: outcomes.append(outcome))
    return outcomes


def follow(cluster, host, first):
    outcomes = ask(host, "follow", first)
    cluster.wait(lambda: outcomes)
    return outcomes[0][0] or outcomes[0][1]


def has(page, text):
    return any(text in value for value in page["values"])


def test_a_slot_is_given_only_once_it_is_released():
    with Cluster(3) as cluster:
        _, b, _ = cluster.form()
        db = cluster.client("a")
        cluster.finish(db.save("first", 1))
        replies = cluster.mail.hold(Accepted, to="a")
        saving = db.save("second", 2)
        cluster.wait(lambda: len(replies.caught) == 2)
        page = follow(cluster, b, 1)
        assert has(page, b"first") and not has(page, b"second") and not page["current"]
        replies.release()
        cluster.finish(saving)
        page = follow(cluster, b, 1)
        assert has(page, b"second") and page["current"]


@pytest.mark.parametrize("type", ["full", "read-only"])
def test_a_current_answer_has_every_acknowledged_write(type):
    with Cluster(3) as cluster:
        cluster.form()
        host, db = cluster.join(type), cluster.client("a")
        cluster.finish(db.save("first", 1))
        cluster.wait(lambda: host.serving and host.replica.executor.machine.revision)
        cluster.wait(lambda: not host.replica.refusal)
        for number in range(5):
            cluster.finish(db.save(f"key-{number}", 1))
            page = follow(cluster, host, host.replica.log.first)
            assert page["current"] and has(page, b"key-%d" % number)


def test_a_node_that_is_cut_off_gives_what_it_has_but_never_as_current():
    with Cluster(3) as cluster:
        _, _, c = cluster.form()
        db = cluster.client("a")
        cluster.finish(db.save("before", 1))
        last = follow(cluster, c, 1)["applied"]
        cluster.isolate("c")
        cluster.finish(db.save("after", 1))
        page = follow(cluster, c, 1)
        assert has(page, b"before") and not page["current"]
        assert isinstance(follow(cluster, c, last + 1), Unavailable)
        cluster.heal()
        cluster.wait(lambda: c._node.group.health() is None)
        assert has(follow(cluster, c, last + 1), b"after")


def test_bad_requests_are_refused_and_waiting_ones_are_bounded():
    with Cluster(3) as cluster:
        _, b, _ = cluster.form()
        for request in (["follow"], ["follow", "1"], ["keep-log", "id", b"short", 1]):
            assert type(ask(b, *request)[0][0]) is InvalidRequest
        for first in (-5, 0, 2**63):
            assert follow(cluster, b, first)["values"] == []
        cluster.isolate("b")
        cluster.wait(lambda: not b.replica.paxos.reads.leased())
        asked = [ask(b, "follow", 10**6) for _ in range(limits.MAX_ARCHIVES + 1)]
        assert not any(asked[:-1]) and "limit" in str(asked[-1][0][0])
        cluster.wait(lambda: all(asked))
        cluster.heal()


@pytest.mark.parametrize("end", ["stored", "too much", "too long", "no room", "another cluster"])
def test_the_log_is_kept_for_an_archive_within_limits(end, monkeypatch):
    with Cluster(1, tuning=TINY) as cluster:
        [a] = cluster.form()
        db, log, cluster_id = cluster.client(), a.replica.log, a.replica.origin.cluster_id

        def write():
            for _ in range(100):
                cluster.finish(db.save("k", bytes(500)))

        after = a.replica.executor.applied
        ask(a, "keep-log", "other" if end == "another cluster" else cluster_id, bytes(16), after)
        write()
        assert bool(follow(cluster, a, after + 1)["values"]) == (end != "another cluster")
        later = a.replica.executor.applied
        if end == "stored":
            ask(a, "keep-log", cluster_id, bytes(16), later)
        elif end == "too much":
            monkeypatch.setattr(limits, "MAX_KEPT_LOG_BYTES", log.size_bytes * 3 // 2)
            ask(a, "keep-log", cluster_id, b"one that is near", later)
        elif end == "too long":
            monkeypatch.setattr(limits, "KEPT_LOG_S", 0.01)
        elif end == "no room":
            a.folder.disk.free = 1000 * MIB
        write()
        cluster.wait(lambda: log.first > after + 1)
        assert follow(cluster, a, after + 1)["values"] == []
        assert bool(follow(cluster, a, later + 1)["values"]) == (end in ("stored", "too much"))
