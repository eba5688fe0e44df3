"""The date is stepped under real daemons. The simulator has no date to step."""

import signal
import sys

import pytest

from paxos import Unavailable
from support.waiting import wait_until

# Twisted binds time.time as it is imported, so the replacement comes first.
STEPPABLE_TWISTD = """
import itertools, os, signal, time
real_time, offsets_s, offset_s = time.time, itertools.cycle([3600, -3600]), 0
def step(*_):
    global offset_s
    offset_s = next(offsets_s)
    os.write(2, b"the date was stepped\\n")
time.time = lambda: real_time() + offset_s
signal.signal(signal.SIGUSR2, step)
from twisted.scripts.twistd import run
run()
"""


def step_date(node):
    """To an hour ahead, then to an hour behind, by turns."""
    steps = node.log.count("the date was stepped")
    node.send(signal.SIGUSR2)
    wait_until(lambda: node.log.count("the date was stepped") > steps, "the date to be stepped")


@pytest.fixture
def cluster(make_cluster):
    twistd = (sys.executable, "-c", STEPPABLE_TWISTD)
    return make_cluster(twistd=twistd, proxied=True, options=["--time-scale", "4"])


def test_a_stepped_date_causes_no_election_stalled_timer_or_early_expiry(cluster):
    leader, follower = cluster.leader(), cluster.followers()[0]
    db, ballot = cluster.client(), cluster.status(leader)["ballot"]
    with db.session(ttl=600) as session:
        db.save("lasting", True, session=session)
        for node in (leader, leader, follower, follower):
            step_date(node)
            # Nobody renews this session, so only the leader's timers can end it.
            brief = db.execute(["open_session", 1.0])
            db.save("brief", True, session=brief)
            wait_until(lambda: not db.read_many(["brief"]), "a session to expire")
            assert cluster.client(node).read("lasting").value
    assert {cluster.status(node)["ballot"] for node in cluster} == {ballot}


def test_a_date_stepped_back_does_not_lengthen_the_lease_of_a_node_that_is_cut_off(cluster):
    leader, follower = cluster.leader(), cluster.followers()[0]
    writer, reader = cluster.client(leader), cluster.client(follower, timeout=1.0)
    step_date(follower)
    writer.save("k", "old")
    assert cluster.client(follower).read("k").value == "old"
    cluster.links.isolate(follower.name)
    step_date(follower)
    writer.save("k", "new")
    with pytest.raises(Unavailable):
        reader.read("k")
    cluster.links.heal()
    assert cluster.client(follower).read("k").value == "new"
