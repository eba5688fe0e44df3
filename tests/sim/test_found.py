"""Faults that the simulator, or reading for it, has found. Each test failed before its fix."""

from paxos.client.operation import Write
from paxos.consensus.messages import Heartbeat, Released
from paxos.sim.cluster import Cluster


def test_the_revision_never_goes_back_over_a_command_that_touches_no_key():
    with Cluster(3) as cluster:
        cluster.form()
        at_a, at_b = cluster.client("a"), cluster.client("b")
        cluster.finish(at_a.save("k", 1))
        cluster.finish(at_b.revision())
        news = cluster.mail.hold((Released, Heartbeat), to="b")
        cluster.finish(at_a.call(Write(("open_session", 60))))
        latest = cluster.finish(at_a.revision())
        asking = at_b.revision()
        cluster.run(0.01)
        news.release()
        assert cluster.finish(asking) == latest
