"""How a node is doing: for /health, /metrics and the status page."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sized
from itertools import accumulate
from math import inf
from typing import Any

from prometheus_client import ProcessCollector, core
from prometheus_client.registry import Collector

from paxos.fronts.http.expiry import Certificates, certificate_metrics
from paxos.group.group import Group
from paxos.host import Clock

# 10 us to 7 s, in steps of about a half
BOUNDS_S = [float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 1.5, 2, 3, 5, 7)]
SAMPLE_S = 1.0
SAMPLES = 120

_HISTOGRAMS = {
    "write": "Time from a write's arrival at this node to its answer.",
    "read": "Time from a read's arrival at this node to its answer.",
    "sync": "Time taken by each sync of the acceptor log.",
}
_COUNTERS = {
    "elections": "Changes of leader that this node has seen.",
    "lease_losses": "Times that this node has lost its read lease.",
    "read_rounds": "Rounds of messages sent to confirm reads.",
    "peer_messages": "Messages sent to other nodes.",
    "slots_fetched": "Slots fetched while catching up.",
    "snapshots_installed": "Snapshots installed while catching up.",
    "rewrites": "Times that the state file was rewritten to give space back.",
}
_DISK = {
    "disk_free_bytes": ("Free space on the data folder's volume.", "free_bytes"),
    "state_file_bytes": ("The size of the state file.", "file_bytes"),
    "state_used_bytes": ("The part of the state file that holds data.", "used_bytes"),
}


class Histogram:
    """Counts durations. Unlike prometheus_client's, it takes a frame's worth in one call."""

    def __init__(self) -> None:
        self._counts = [0] * (len(BOUNDS_S) + 1)
        self._sampled = list(self._counts)
        self._sum_s = 0.0
        self._ceiling_s = BOUNDS_S[-1]  # of the last bucket, since the last sample

    def observe(self, took_s: float, count: int = 1) -> None:
        self._counts[bisect_left(BOUNDS_S, took_s)] += count
        self._sum_s += took_s * count
        if took_s > self._ceiling_s:
            self._ceiling_s = took_s

    def family(self, name: str, meaning: str) -> core.Metric:
        buckets = zip([*map(str, BOUNDS_S), "+Inf"], accumulate(self._counts), strict=True)
        return core.HistogramMetricFamily(name, meaning, list(buckets), self._sum_s)

    def sample(self, elapsed_s: float) -> dict[str, float | None]:
        """Since the last sample: the rate, and the bounds that percentiles lie under."""
        new = [now - then for now, then in zip(self._counts, self._sampled, strict=True)]
        self._sampled = list(self._counts)
        *running, total = accumulate(new)
        bounds_s, self._ceiling_s = [*BOUNDS_S, self._ceiling_s], BOUNDS_S[-1]

        def percentile_ms(share: float) -> float | None:
            return round(bounds_s[bisect_left(running, total * share)] * 1000, 3) if total else None

        rate = round(total / elapsed_s, 1)
        return {"per_s": rate, "p50_ms": percentile_ms(0.5), "p99_ms": percentile_ms(0.99)}


class Metrics(Collector):
    """A node's health, status and measurements, from before it has a group onwards."""

    def __init__(self, clock: Clock, name: str, absence: Callable[[], str]) -> None:
        self._clock, self._name, self._absence = clock, name, absence
        self.certificates: Certificates | None = None
        self.group: Group | None = None
        self._connections: Sized = ()
        self._histograms = {kind: Histogram() for kind in _HISTOGRAMS}
        self._samples: deque[dict[str, Any]] = deque(maxlen=SAMPLES)
        self._sampled_at = clock.now()
        self._process = ProcessCollector(registry=None)
        clock.call_later(SAMPLE_S, self._sample)

    def attach(self, group: Group, connections: Sized) -> None:
        self.group, self._connections = group, connections
        group.measure(**{kind: each.observe for kind, each in self._histograms.items()})

    def _sample(self) -> None:
        now = self._clock.now()
        elapsed_s, self._sampled_at = now - self._sampled_at, now
        sample = {kind: each.sample(elapsed_s) for kind, each in self._histograms.items()}
        self._samples.append({"at": round(now, 3), **sample})
        self._clock.call_later(SAMPLE_S, self._sample)

    def trouble(self) -> str | None:
        """Why this node cannot do its job, if it cannot."""
        if self.certificates and (trouble := self.certificates.trouble()):
            return trouble
        return self._absence() if self.group is None else self.group.health()

    def warnings(self) -> dict[str, str]:
        """What needs attention although the node can serve, as fields for /health."""
        warning = self.group and self.group.warning()
        return {"warning": warning} if warning else {}

    def status(self, within_s: float = inf) -> dict[str, Any]:
        """What `paxos status --json` prints, with lags and the latest samples."""
        group, now = self.group, self._clock.now()
        status = group.status() if group else {"leader": None, "members": [], "elections": []}
        return status | {
            "node": self._name,
            "trouble": self.trouble(),
            "members": _with_lags(status["members"]),
            "now": round(now, 3),
            "samples": [each for each in self._samples if now - each["at"] <= within_s],
        }

    def collect(self) -> Iterator[core.Metric]:
        yield from self._process.collect()
        if self.certificates:
            yield from certificate_metrics(self.certificates)
        yield core.GaugeMetricFamily("paxos_healthy", "1 if /health passes.", not self.trouble())
        for kind, meaning in _HISTOGRAMS.items():
            yield self._histograms[kind].family(f"paxos_{kind}_duration_seconds", meaning)
        if self.group is None:
            return
        counts = self.group.counts()
        for name, meaning in _COUNTERS.items():
            yield core.CounterMetricFamily(f"paxos_{name}", meaning, counts[name])
        reads = core.CounterMetricFamily("paxos_reads", "Reads, by how they went.", labels=["path"])
        for path in ("local", "quorum", "stale"):
            reads.add_metric([path], counts[f"{path}_reads"])
        yield reads

        status = self.status()
        for name, meaning, value in (
            ("leader", "1 if this node leads.", status["leader"] == status["node"]),
            ("ballot", "The round of the leader's ballot.", status["ballot"]),
            ("applied_slot", "The last slot that this node applied.", counts["applied_slot"]),
            ("connections", "Connections from clients.", len(self._connections)),
            ("watchers", "Watches and other requests that wait.", counts["watchers"]),
        ):
            yield core.GaugeMetricFamily(f"paxos_{name}", meaning, value)
        for name, meaning, field in (
            ("reachable", "1 if the member answers this node.", "reachable"),
            ("lease", "1 if the member holds its read lease.", "local_reads"),
            ("lag_slots", "How far the member is behind the furthest one.", "lag"),
        ):
            family = core.GaugeMetricFamily(f"paxos_member_{name}", meaning, labels=["member"])
            # While a lost disk is replaced, two members share a name. The newer one is last.
            for member, value in {each["name"]: each[field] for each in status["members"]}.items():
                if value is not None:
                    family.add_metric([member], value)
            yield family
        yield from _disk_gauges(status)


def _with_lags(members: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Only a majority of the voters is sure to include one that knows how far the log goes."""
    voters = [each["reachable"] for each in members if each["voting"]]
    furthest = max((each["applied"] or 0 for each in members), default=0)
    known = 2 * sum(voters) > len(voters)
    return [
        each
        | {"lag": furthest - each["applied"] if known and each["applied"] is not None else None}
        for each in members
    ]


def _disk_gauges(status: dict[str, Any]) -> Iterator[core.Metric]:
    if status["keys"] is not None:
        yield core.GaugeMetricFamily("paxos_keys", "Documents in the store.", status["keys"])
    if disk := {each["name"]: each["disk"] for each in status["members"]}.get(status["node"]):
        for name, (meaning, field) in _DISK.items():
            yield core.GaugeMetricFamily(f"paxos_{name}", meaning, disk[field])
        for name, meaning, value in (
            ("low", "1 if this node's disk is nearly full, or full.", disk["room"] != "ample"),
            (
                "full",
                "1 if this node's disk makes the cluster refuse data.",
                disk["room"] == "full",
            ),
        ):
            yield core.GaugeMetricFamily(f"paxos_disk_{name}", meaning, value)
