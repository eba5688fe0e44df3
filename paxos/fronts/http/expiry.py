"""The metrics of a node's certificates."""

from collections.abc import Iterator
from datetime import datetime
from typing import Protocol

from prometheus_client import core


class Certificates(Protocol):
    def trouble(self) -> str | None:
        """Why nobody can connect to this node, if nobody can."""

    def expiries(self) -> dict[str, datetime]: ...

    def renewal_refused(self) -> bool: ...


def certificate_metrics(certificates: Certificates) -> Iterator[core.Metric]:
    family = core.GaugeMetricFamily(
        "paxos_certificate_expiry_timestamp_seconds",
        "When the certificate in use expires.",
        labels=["certificate"],
    )
    for whose, expiry in certificates.expiries().items():
        family.add_metric([whose], expiry.timestamp())
    yield family
    yield core.GaugeMetricFamily(
        "paxos_certificate_files_refused",
        "1 if a file in --tls-dir does not fit, so that earlier ones are in use.",
        certificates.renewal_refused(),
    )
