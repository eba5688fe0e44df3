"""Schedules in which a replica's log or state comes to differ from the others', in silence."""

import copy

import pytest

from paxos import Unavailable
from paxos.client.operation import Admin
from paxos.consensus.messages import Grant
from paxos.sim.cluster import TINY
from paxos.sim.losses import stray
from support.stories import everyone_reads, outrun_the_log, read, save, story


def refuses(cluster, name, why):
    task = cluster.client(name, 0.5).read("k", consistency="stale")
    cluster.wait(lambda: task.done)
    return isinstance(task.error, Unavailable) and why in str(task.error)


def set_aside(cluster):
    return cluster.counters["folders_set_aside"]


@pytest.mark.parametrize("name", "ab", ids=["leader", "follower"])
def test_a_replica_that_differs_stops_within_a_second_and_is_mended(name):
    with story() as cluster:
        odd, identity = cluster[name], cluster[name].identity
        stray(odd)
        save(cluster, "c", "new")
        cluster.run(1)
        assert set_aside(cluster) == 1
        cluster.wait(lambda: odd.serving and odd.paxos.member and odd.paxos.member.voting)
        assert odd.identity != identity and not odd.strayed
        everyone_reads(cluster, "new")


def test_one_against_one_neither_answers_until_the_third_decides():
    with story() as cluster:
        _, b, c = cluster.hosts.values()
        c.kill()
        stray(b)
        save(cluster, "a", "new")
        cluster.run(1)
        assert all(refuses(cluster, name, "no majority shows which is right") for name in "ab")
        assert not set_aside(cluster)
        c.start()
        cluster.wait(lambda: set_aside(cluster))
        everyone_reads(cluster, "new")
        assert not b.strayed


def test_a_copy_does_not_help_its_donor_to_outvote_the_healthy_replica():
    with story(tuning=TINY) as cluster:
        a, b, c = cluster.hosts.values()
        b.kill()
        outrun_the_log(cluster)
        unseen = cluster.mail.drop(Grant, sender="c")
        unheard = cluster.mail.drop(Grant, sender="a", to="c")
        stray(a)
        save(cluster, "a", "new")
        cluster.run(0.02)
        c.kill()
        a.checkpoint()
        b.damaged = c.damaged = True  # Either may stop, for the assertions below to see.
        b.start()
        cluster.wait(lambda: b.strayed)
        b.restart()

        unseen.lift()
        unheard.lift()
        c.start()
        cluster.run(3)
        assert not set_aside(cluster)
        assert all(refuses(cluster, name, "no majority shows") for name in "abc")

        for wrong in (a, b):  # The operator knows better.
            cluster.finish(cluster.via["c"].call(Admin("remove", wrong.name)))
            wrong.scrap()
        everyone_reads(cluster, "new")


def fork(cluster, later):
    """Only a and b have a write. Then b's folder is put back, and it goes on with c."""
    a, b, c = cluster.hosts.values()
    c.kill()
    b.kill()
    earlier = copy.deepcopy(b.folder)
    b.start()
    for _ in range(10):
        save(cluster, "a", "acknowledged")
    cluster.run(0.2)
    a.kill()
    b.kill()
    b.folder = earlier
    cluster.audit.suspend()
    b.start()
    c.start()
    save(cluster, "b", "forked")
    later()
    a.start()
    cluster.run(1)
    return a, b, c


@pytest.mark.parametrize("distance", ["behind", "past the log"])
def test_logs_that_differ_are_never_mixed_and_both_are_kept(distance):
    with story(tuning=TINY) as cluster:
        far = distance == "past the log"
        a, b, c = fork(cluster, lambda: far and [outrun_the_log(cluster, name) for name in "bcb"])
        assert refuses(cluster, "a", "the log of a differs from that of b, c")
        for host in (a, b, c):
            host.restart()
        save(cluster, "b", "later")
        cluster.run(1)
        assert all("the log of" in host.replica.divergence.trouble for host in (a, b, c))
        assert refuses(cluster, "a", "the log of a differs")
        assert b"acknowledged" in a.replica.state.table("heads").get(b"k")
        assert not set_aside(cluster)

        a.wipe()
        a.start()
        everyone_reads(cluster, "later")
        assert not any(host.replica.divergence.trouble for host in (a, b, c))


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_log_cut_short_is_never_taken_for_whole(power_cut):
    with story() as cluster:
        a, b, c = cluster.hosts.values()
        c.kill()
        save(cluster, "a", "acknowledged")
        a.kill()
        b.cut_power() if power_cut else b.kill()
        disk, name = b.folder.disk, "log-0000000001"
        disk.cut(name, disk.pread(name, 0, disk.size(name)).index(b"acknowledged") // 512 * 512)
        b.damaged = True
        for host in (b, c, a):
            host.start()
            cluster.run(1)
        everyone_reads(cluster, "acknowledged")


@pytest.mark.parametrize(("bits", "power_cut"), [(2, False), (1, True)])
def test_damage_to_the_last_vote_is_not_taken_for_a_torn_write(bits, power_cut):
    with story() as cluster:
        a, b, c = cluster.hosts.values()
        c.kill()
        cluster.run(1)
        save(cluster, "a", "acknowledged")
        a.kill()
        b.cut_power() if power_cut else b.kill()
        disk, name = b.folder.disk, "log-0000000001"
        start = disk.pread(name, 0, disk.size(name)).index(b"acknowledged")
        for offset in range(start, start + bits):
            disk.flip_bit(name, offset)
        b.damaged = True
        for host in (b, c, a):
            host.start()
            cluster.run(1)
        everyone_reads(cluster, "acknowledged")


def hide_k(host):
    host.checkpoint()
    host.damaged = True
    rows = host.folder.backend.rows
    return {key: row for key, row in rows.items() if key[1:] != b"k"}


@pytest.mark.parametrize("large", [False, True])
def test_a_row_hidden_while_a_node_was_stopped_is_never_taken_for_absent(large):
    with story() as cluster:
        b = cluster["b"]
        rows = hide_k(b)
        b.kill()
        b.folder.backend.rows, b.large = rows, large
        b.start()
        cluster.wait(lambda: set_aside(cluster) or (b.serving and not b.replica.refusal))
        assert set_aside(cluster) and read(cluster, "b") == "old"


def test_a_node_votes_while_it_checks_its_state_but_answers_nothing():
    with story() as cluster:
        _, b, c = cluster.hosts.values()
        b.kill()
        c.kill()
        b.large = True
        b.start()
        b.workers["state"].hold()
        save(cluster, "a", "new")
        assert refuses(cluster, "b", "is checking its data")
        b.workers["state"].release()
        assert read(cluster, "b") == "new"


@pytest.mark.parametrize("where", ["state", "log"])
def test_the_scrub_finds_damage_that_nobody_reads(where):
    with story() as cluster:
        b = cluster["b"]
        rows = hide_k(b)
        if where == "state":
            b.folder.backend.rows = rows
        else:
            b.folder.disk.flip_bit("log-0000000001", 30)
        cluster.run(10)
        assert set_aside(cluster) == 1
        everyone_reads(cluster, "old")


def test_a_donor_does_not_pass_on_a_state_that_lacks_a_row(monkeypatch):
    monkeypatch.setattr("paxos.replica.scrubber.SLICE_S", 100)
    with story(tuning=TINY) as cluster:
        a, b, c = cluster.hosts.values()
        b.kill()
        outrun_the_log(cluster)
        c.kill()
        a.folder.backend.rows = hide_k(a)
        a.replica.state.checkpoint(a.replica.executor.applied, lambda: None)  # To meet the damage.
        cluster.run(0.2)
        b.start()
        cluster.run(2)
        assert cluster.counters["damage_found"] and not b.replica.counters["snapshots_installed"]
        c.start()
        everyone_reads(cluster, "old")


def test_a_restart_does_not_forget_what_a_verify_found():
    with story(types={"c": "witness"}, clients="ab") as cluster:
        a, b, _ = cluster.hosts.values()
        cluster.audit.differences_expected = True
        for digest, host in enumerate((a, b)):
            host.replica.divergence.audited(1, digest)
        for later in range(2, 20):  # In these, b takes no part.
            a.replica.divergence.audited(later, 0)
        for host in (b, a):
            cluster.run(1)
            host.restart()
        cluster.run(1)
        assert all(refuses(cluster, name, "no majority shows") for name in "ab")
        cluster.finish(cluster.via["a"].call(Admin("remove", "b")))
        assert read(cluster, "a") == "old"


def test_the_replica_that_the_operator_keeps_is_the_one_that_newcomers_copy():
    with story(2) as cluster:
        a, b = cluster.hosts.values()
        stray(a)
        save(cluster, "a", "new")
        cluster.run(1)
        cluster.finish(cluster.via["a"].call(Admin("remove", "b")))
        a.checkpoint()
        a.restart()
        b.wipe()
        b.restart_joining()
        cluster.run(3)
        assert b.strayed and b.paxos.member.voting
        save(cluster, "b", "newer")
        everyone_reads(cluster, "newer")


def test_a_restart_does_not_end_a_dispute():
    with story(types={"c": "witness"}, clients="ab") as cluster:
        a, b, _ = cluster.hosts.values()
        stray(a)
        save(cluster, "b", "new")
        cluster.run(1)
        a.checkpoint()
        b.kill()
        a.restart()
        cluster.run(2)
        assert a.strayed and "no majority shows" in (a.replica.refusal or "")
        b.start()
        cluster.wait(lambda: b.serving and b.replica.divergence.trouble)
        a.wipe()
        a.start()
        assert read(cluster, "b") == "new"
