"""A node's etcd port. It answers from the start, and gets its services once there is a group."""

from collections.abc import Callable
from random import Random

from paxos.fronts.etcd.gateway import Gateway
from paxos.fronts.etcd.hub import Hub
from paxos.fronts.etcd.port import EtcdPort
from paxos.fronts.etcd.services import Services
from paxos.fronts.web.origins import Origin
from paxos.host import Worker
from paxos.net.tcp import TcpNetwork
from paxos.node.certificates import CertificateWatch
from paxos.node.node import Node


def serve_etcd(
    node: Node,
    address: str,
    network: TcpNetwork,
    worker: Worker,
    certificates: CertificateWatch | None,
) -> Callable[[], object]:
    """Returns a way to stop."""

    def attach() -> None:
        if node.group is not None and node.server is not None and node.peers is not None:
            scheduler, url_of = node.server.scheduler, node.peers.etcd_url
            services = Services(node.group, node.clock, worker, Random(), scheduler, url_of)
            hub.attach(services, scheduler)
            stops.append(services.stop)

    def trouble() -> str | None:
        if node.group is None:
            return node.absence
        return (certificates and certificates.trouble()) or node.group.health()

    def stop_listening() -> None:
        while listeners:
            listeners.pop()()

    def stop() -> None:
        for each in stops:
            each()

    config, allowance = node.config, node.config.allowance
    hub = Hub(node.clock, lambda: node.absence, allowance.buffer_bytes)
    gateway = Gateway(hub, worker, Origin(address, config.tls_dir is not None), trouble)
    port = EtcdPort(hub, gateway, allowance.etcd, allowance.http_buffer_bytes)
    listeners = [network.serve(address, port, http2=True)]
    stops: list[Callable[[], object]] = [
        stop_listening,
        lambda: port.stop(f"node {config.name} is stopping"),
    ]
    node.on_ready.append(attach)
    node.on_leaving += [stop_listening, port.go_away]
    return stop
