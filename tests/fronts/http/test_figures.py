"""The figures of the status, at their source."""

import pytest

from paxos.fronts.http.metrics import Histogram, Metrics
from paxos.sim.cluster import Cluster


def status(host):
    metrics = Metrics(host.replica.clock, host.config.name, str)
    metrics.attach(host._node.group, ())
    return metrics.status()


def test_an_election_is_dated_by_its_winner():
    with Cluster(3) as cluster:
        a, b, _ = cluster.form()
        cluster.run(5)
        b.cut_power()
        b.start()
        cluster.wait(lambda: b.serving and b.paxos.heard_leader())
        cluster.run(0.5)
        [own], [heard] = status(a)["elections"], status(b)["elections"]
        assert own["ago_s"] > 5
        assert heard == own | {"ago_s": pytest.approx(own["ago_s"], abs=0.1)}


def test_an_election_has_no_date_if_its_winner_reports_none():
    with Cluster(3) as cluster:
        a, b, _ = cluster.form()
        a.replica.elections.won = lambda: None  # as an earlier release does
        b.cut_power()
        b.start()
        cluster.wait(lambda: b.serving and b.paxos.heard_leader())
        cluster.run(0.5)
        assert [(each["leader"], each["ago_s"]) for each in status(b)["elections"]] == [("a", None)]


def test_a_node_that_starts_alone_makes_up_no_figures():
    with Cluster(3) as cluster:
        a, *_ = hosts = cluster.form()
        cluster.finish(cluster.client().save("k", 1))
        assert all(each["lag"] is not None for each in status(a)["members"])
        for host in hosts:
            host.cut_power()
        a.start()
        cluster.wait(lambda: a.serving)
        own, *others = status(a)["members"]
        assert (own["applied"], own["lag"]) == (a.paxos.applied, None)
        unknown = "applied", "lag", "disk", "silent_s", "supports"
        assert [[each[name] for name in unknown] for each in others] == [[None] * 5] * 2


def test_a_percentile_is_never_less_than_the_call_took():
    histogram = Histogram()
    for took_s in 40.0, 8.0, 0.002:
        histogram.observe(took_s)
        assert histogram.sample(1.0)["p99_ms"] == took_s * 1000
